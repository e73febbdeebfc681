// Package link supervises the tasks that move messages between brokers. A kind
// of link says which should exist. The supervisor gives each to one node, starts
// it there, reconnects it, and stops it when it is paused, changed or removed.
// It also remembers the queues that links have at their sources, each a [Buffer],
// and sees that none is left behind or deleted with messages unasked.
package link

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/leveret/leveret/topology/linkspec"
)

// The kinds of link. The last two are federation's.
const (
	Shovel   = "shovel"
	Exchange = "exchange"
	Queue    = "queue"
)

// ID names a link throughout the cluster.
type ID struct {
	Kind  string `json:"kind"`
	VHost string `json:"vhost"`
	// Name is that of the parameter: the shovel or the upstream.
	Name string `json:"name"`
	// Target is the federated exchange or queue, and Source its counterpart upstream.
	Target string `json:"target"`
	Source string `json:"source"`
}

// Component returns that of the link's parameter.
func (id ID) Component() string {
	if id.Kind == Shovel {
		return linkspec.Shovel
	}
	return linkspec.Upstream
}

// Compare orders links by vhost and name.
func (id ID) Compare(other ID) int {
	return cmp.Or(cmp.Compare(id.VHost, other.VHost), cmp.Compare(id.Name, other.Name), cmp.Compare(id.Kind, other.Kind),
		cmp.Compare(id.Target, other.Target), cmp.Compare(id.Source, other.Source))
}

// key names the link in its placement and its notes, which are stored.
func (id ID) key() string {
	return fmt.Sprintf("%s %q %q %q %q", id.Kind, id.VHost, id.Name, id.Target, id.Source)
}

// shelfName differs for each link of a vhost.
func (id ID) shelfName() string {
	sum := sha256.Sum256([]byte(id.key()))
	return fmt.Sprintf("link backlog: %.50s (%x)", id.Name, sum[:8])
}

// Kind returns the links that should exist. It reads only the topology, so all nodes agree.
type Kind func() []Spec

// Spec is a link that should exist.
type Spec struct {
	ID
	// Settings restarts the link when it changes. For a federated exchange's link it is the definition. It is never shown.
	Settings string
	Paused   bool
	// ReconnectDelay is the first wait after a failure. With 0, a link that fails stays down.
	ReconnectDelay time.Duration
	// Details are shown in the status.
	Details map[string]string
	// New is called each time that the link is started on a node.
	New func() Task
	// HasBuffer says that the link takes from an exchange, and so has a present [Buffer].
	HasBuffer bool
	// FirstBuffer returns the one that the first release has for such a link.
	FirstBuffer func() Buffer
	// Set is the upstream set that a federation link comes from, if any.
	Set string

	// cleansUp is for a link that is gone.
	cleansUp bool
	// onlyHere says that no other node knows of the clean-up, so that it needs no placement.
	onlyHere bool
}

// status is that of a link about which only its node is known.
func (s Spec) status(node string) Status {
	status := Status{ID: s.ID, Node: node, State: Starting, Details: map[string]string{}}
	maps.Copy(status.Details, s.Details)
	if s.Paused {
		status.State = Paused
	}
	if s.cleansUp {
		status.State = Deleting
	}
	return status
}

// Task is a link's work, and what it remembers from one connection to the next.
type Task interface {
	// Run connects, and works until it fails or ctx ends. Then it has a few
	// seconds to finish what is in flight. Returning nil earlier ends the link.
	Run(ctx context.Context, r *Run) error
}

// The causes for which a task's context ends.
var (
	ErrRemoved = errors.New("the link is removed")
	ErrChanged = errors.New("the link's settings have changed")
	errStopped = errors.New("the link is stopped")
)

// State is what a link is doing.
type State string

// A Blocked link is connected to a target that does not take its messages. A
// Terminated one has failed, and waits to try again if its settings allow. A
// Deleting one is gone, and has failed so far to delete its queue at its source.
const (
	Starting   State = "starting"
	Running    State = "running"
	Blocked    State = "blocked"
	Terminated State = "terminated"
	Paused     State = "paused"
	Deleting   State = "deleting"
)

// These details of a status need attention. Each goes on from "The link".
const (
	// DetailStranded says why a former buffer cannot be emptied.
	DetailStranded = "stranded"
	// DetailShared says that the present buffer has another consumer.
	DetailShared = "shared"
	// DetailSkipped says how many messages a stream has removed before they were moved.
	DetailSkipped = "skipped"
)

// DetailLost is in the status of a Deleting link that nobody has deleted, as damage took its parameter.
const DetailLost = "lost"

// Status is a link's report. It holds no password. Its counts start when the link does on a node.
type Status struct {
	ID
	// Node is empty while none has the link.
	Node  string    `json:"node"`
	State State     `json:"state"`
	Since time.Time `json:"since,omitzero"`
	// Error is the last one, and stays when the link has recovered.
	Error   string    `json:"error"`
	ErrorAt time.Time `json:"error_at,omitzero"`

	Forwarded int64 `json:"forwarded"`
	// Pending messages are taken from the source and not acknowledged. Lag adds those that wait there.
	Pending  int64 `json:"pending"`
	Lag      int64 `json:"lag"`
	Restarts int64 `json:"restarts"`
	// Rate is in messages a second.
	Rate    float64           `json:"rate"`
	Details map[string]string `json:"details"`
}

func (s *Status) enter(state State) {
	s.State = state
	s.Since = time.Now()
}
