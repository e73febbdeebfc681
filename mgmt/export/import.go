package export

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"reflect"
	"slices"
	"strings"

	"github.com/leveret/leveret/amqp"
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

// plan gathers the commands that make up the difference between a file and the node.
type plan struct {
	Options
	Report
	topology *topology.Topology
	reader   reader
	digest   hash.Hash

	at      place // the entry in hand
	steps   []step
	limits  []limitsStep
	skipped map[string]bool // queues and exchanges, by their String
	version3
}

type step struct {
	from    place
	command topology.Command
}

// place is an entry and where the file has it.
type place struct {
	section string
	index   int
	entry   entry
}

func (p place) fault(err error) error {
	if coded := (*amqp.Error)(nil); errors.As(err, &coded) {
		err = errors.New(coded.Detail)
	}
	return fmt.Errorf("%s[%d], %.600s: %w", p.section, p.index, p.entry, err)
}

// build takes the sections so that each finds what it needs. Policies precede
// queues, as a policy that is set looks through all that there are.
func (p *plan) build(d *Document) (err error) {
	p.readVersion(d)
	p.readVersion3(d)
	for _, section := range []func() error{
		func() error { return ofNode(p, "users", d.Users, p.user) },
		func() error { return ofNode(p, "vhosts", d.VHosts, p.virtualHost) },
		func() error { return ofNode(p, "permissions", d.Permissions, p.permission) },
		func() error { return ofNode(p, "topic_permissions", d.TopicPermissions, p.topicPermission) },
		func() error { return ofNode(p, "global_parameters", d.GlobalParameters, p.globalParameter) },
		func() error { return ofVHost(p, "policies", d.Policies, p.policy) },
		func() error { return ofVHost(p, "parameters", d.Parameters, p.parameter) },
		func() error { return ofVHost(p, "exchanges", d.Exchanges, p.exchange) },
		func() error { return ofVHost(p, "queues", d.Queues, p.queue) },
		func() error { return ofVHost(p, "bindings", d.Bindings, p.binding) },
	} {
		if err := section(); err != nil {
			return err
		}
	}
	p.setLimits()
	p.noticeVersion3()
	p.Notices = append(p.Notices, p.reader.unknown...)
	return nil
}

func ofNode[E entry](p *plan, section string, entries []E, take func(E) error) error {
	if p.VHost == "" {
		return each(p, section, entries, take)
	}
	if len(entries) > 0 {
		p.notice("the section %s is ignored in an import into one vhost", section)
	}
	return nil
}

func ofVHost[E entry](p *plan, section string, entries []E, take func(E) error) error {
	moved := 0
	for i := range entries {
		switch vhost := vhostOf(&entries[i]); {
		case p.VHost != "":
			if name := vhost.String(); name != "" && name != p.VHost {
				moved++
			}
			vhost.SetString(p.VHost)
		case vhost.String() == "":
			return place{section, i, entries[i]}.fault(errors.New(`"vhost" is missing; the export of one vhost must be imported into a vhost`))
		}
	}
	if moved > 0 {
		p.notice("%d of the %s name another vhost, and go into %q", moved, section, p.VHost)
	}
	return each(p, section, entries, take)
}

func vhostOf[E entry](e *E) reflect.Value { return reflect.ValueOf(e).Elem().FieldByName("VHost") }

func each[E entry](p *plan, section string, entries []E, take func(E) error) error {
	seen := make(map[string]int, len(entries))
	for i, e := range entries {
		p.at = place{section, i, e}
		name := e.String()
		if earlier, repeated := seen[name]; !repeated {
			seen[name] = i
			if err := take(e); err != nil {
				return p.at.fault(err)
			}
		} else if changed := differences(entries[earlier], e); changed != "" {
			return p.at.fault(fmt.Errorf("%s[%d] defines it otherwise: %s", section, earlier, changed))
		}
	}
	return nil
}

func (p *plan) notice(format string, args ...any) {
	p.Notices = append(p.Notices, fmt.Sprintf(format, args...))
}

func (p *plan) add(what string, commands ...topology.Command) {
	p.Changes = append(p.Changes, what)
	p.digest.Write([]byte(what + "\n"))
	for _, c := range commands {
		p.steps = append(p.steps, step{p.at, c})
	}
}

// put plans the commands unless the node has what is wanted. Both are structs
// of one type, but that present is nil if the node has no such thing.
func (p *plan) put(present, wanted any, commands ...topology.Command) {
	if present == nil {
		p.add("add "+p.at.entry.String(), commands...)
	} else if changed := differences(present, wanted); changed != "" {
		p.add(fmt.Sprintf("change %s: %s", p.at.entry, changed), commands...)
		p.digest.Write(encode(present)) // the line hides secrets
	}
}

func differences(present, wanted any) string {
	var all []string
	for _, k := range keysOf(reflect.TypeOf(present)) {
		from, to := reflect.ValueOf(present).FieldByIndex(k.index).Interface(), reflect.ValueOf(wanted).FieldByIndex(k.index).Interface()
		if reflect.DeepEqual(from, to) {
			continue
		}
		switch from, to := encode(from), encode(to); {
		case slices.Equal(from, to):
		case k.secret:
			all = append(all, k.name)
		default:
			all = append(all, fmt.Sprintf("%s %s -> %s", k.name, from, to))
		}
	}
	return strings.Join(all, "; ")
}

func (p *plan) run() (err error) {
	commands := make([]topology.Command, len(p.steps))
	for i, s := range p.steps {
		commands[i] = s.command
	}
	if p.DryRun {
		err = p.topology.Rehearse(commands...)
	} else {
		err = p.topology.DoAll(p.By, commands...)
	}
	if failed := (*topology.CommandError)(nil); errors.As(err, &failed) {
		return p.steps[failed.Index].from.fault(failed.Err)
	}
	return err
}
