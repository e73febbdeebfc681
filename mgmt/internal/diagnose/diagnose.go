// Package diagnose says in plain words what is wrong with a consumer, a queue
// or a node. It changes nothing.
package diagnose

import (
	"cmp"
	"slices"
	"time"

	"github.com/leveret/leveret/cluster"
	"github.com/leveret/leveret/internal/senders"
	"github.com/leveret/leveret/mgmt/internal/object"
	"github.com/leveret/leveret/session"
)

// UsualStuckAfter is how long a consumer may hold a message and settle none.
const UsualStuckAfter = time.Minute

// Doctor serves one request.
type Doctor struct {
	Hub        *session.Hub
	Cluster    *cluster.Node // nil on a single node
	Now        time.Time
	StuckAfter time.Duration
	// Sees reports whether the asker may see a user's connections.
	Sees func(user string) bool
}

func (d Doctor) since(unixMillis int64) int64 { return max(d.Now.UnixMilli()-unixMillis, 0) }

// Severity says how urgent a finding is.
type Severity string

// From the mildest to the worst.
const (
	OK       Severity = "ok"
	Info     Severity = "info"
	Warning  Severity = "warning"
	Critical Severity = "critical"
)

func worstFirst(a, b Severity) int {
	order := []Severity{Critical, Warning, Info, OK}
	return cmp.Compare(slices.Index(order, a), slices.Index(order, b))
}

// Finding is one thing that is wrong, and what to do about it.
type Finding struct {
	Code     string   `json:"code"`
	Severity Severity `json:"severity"`
	Summary  string   `json:"summary"`
	Advice   string   `json:"advice"`
}

func (d Doctor) sender(s senders.Sender) object.Object {
	if s.Kind == senders.Connection && !d.Sees(s.User) {
		s = senders.Sender{Kind: "hidden"}
	}
	return object.Object{"kind", string(s.Kind), "name", s.Name, "user", s.User, "client_name", s.ClientName}
}
