package export

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"

	"github.com/leveret/leveret/auth"
	"github.com/leveret/leveret/topology"
	"github.com/leveret/leveret/vhost"
)

// Options says how to import.
type Options struct {
	// VHost, if set, takes the file's policies, parameters, queues, exchanges
	// and bindings, whichever vhost they name. The rest is ignored.
	VHost string
	// DryRun reports what the import would do, and changes nothing.
	DryRun bool
	// PauseLinks pauses the shovels and upstreams that the import adds.
	PauseLinks bool
	// Approve, unless it is nil, is shown the very changes that are about to be made, and may refuse them.
	Approve func(Report) error
	// By is the user whom events name.
	By string
	// PasswordAlgorithm hashes plain passwords, and is that of a hash which
	// names none. It is SHA-256 if empty.
	PasswordAlgorithm auth.Algorithm
}

// Report is what an import did, a line each. It holds no password or hash.
type Report struct {
	Changes []string `json:"changes"`
	// Notices tell what was skipped, kept as it was, or stored but not put to work.
	Notices []string `json:"notices"`
	// Policies are those among the changes, by vhost.
	Policies map[string][]vhost.SetPolicy `json:"-"`
	// Rewired are the exchanges that are added or get a binding, by vhost. A new queue is bound to the default exchange.
	Rewired map[string][]string `json:"-"`
	// StartedLinks counts the shovels and upstreams that are added, and not paused.
	StartedLinks int `json:"-"`
	// Digest stands for the file, the changes and all that they overwrite.
	Digest []byte `json:"-"`
}

// ErrOtherDifference refuses an import whose changes are not those that were approved.
var ErrOtherDifference = errors.New("the broker or the file has changed since the difference was shown: look at the difference again")

// Import applies a definitions file, in UTF-8 or UTF-16, in one commit. If it
// fails it has changed nothing, and the error names the entry at fault.
func Import(t *topology.Topology, text []byte, o Options) (Report, error) {
	o.PasswordAlgorithm = cmp.Or(o.PasswordAlgorithm, auth.SHA256)
	if o.VHost != "" && t.VHost(o.VHost) == nil {
		return Report{}, fmt.Errorf("there is no vhost %q", o.VHost)
	}
	p, err := approvedPlan(t, text, o)
	if err != nil {
		return Report{}, err
	}
	if err := p.run(); err != nil {
		return Report{}, err
	}
	return p.Report, nil
}

func approvedPlan(t *topology.Topology, text []byte, o Options) (*plan, error) {
	p, err := newPlan(t, text, o)
	if err != nil || o.Approve == nil {
		return p, err
	}
	if err := o.Approve(p.Report); err != nil {
		return nil, err
	}
	// An approval may read messages for seconds, in which the node can change.
	approved := p.Digest
	p, err = newPlan(t, text, o)
	if err == nil && !slices.Equal(p.Digest, approved) {
		return nil, ErrOtherDifference
	}
	return p, err
}

func newPlan(t *topology.Topology, text []byte, o Options) (*plan, error) {
	p := &plan{
		Options:  o,
		Report:   Report{Changes: []string{}, Notices: []string{}, Policies: map[string][]vhost.SetPolicy{}, Rewired: map[string][]string{}},
		topology: t, reader: reader{noticed: map[string]bool{}}, skipped: map[string]bool{}, digest: sha256.New(),
	}
	d, err := p.reader.document(text)
	if err != nil {
		return nil, err
	}
	p.digest.Write(text)
	if err := p.build(d); err != nil {
		return nil, err
	}
	p.Digest = p.digest.Sum(nil)
	return p, nil
}
