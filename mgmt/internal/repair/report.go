package repair

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/vhost/transfer"
)

// The states of a job.
const (
	Running   = "running"
	Done      = "done"
	Cancelled = "cancelled"
	Failed    = "failed"
)

const maxTargets = 100

// Report is a job's progress, and in the end its result.
type Report struct {
	ID         string     `json:"id"`
	Action     Action     `json:"action"`
	VHost      string     `json:"vhost"`
	SourceType string     `json:"source_type"`
	Source     string     `json:"source"`
	User       string     `json:"user"`
	Preview    bool       `json:"preview"`
	Rate       int64      `json:"rate"`
	Until      record.Seq `json:"until"`
	// PreviewID is a preview's own id. A member of the first release gives none, and takes none.
	PreviewID string `json:"preview_id,omitempty"`

	State     string `json:"state"`
	Reason    string `json:"reason"`
	StartedAt int64  `json:"started_at"`
	EndedAt   *int64 `json:"ended_at"`

	Total   int64 `json:"total"`
	Scanned int64 `json:"scanned"`
	Matched int64 `json:"matched"`
	Done    int64 `json:"done"`
	Bytes   int64 `json:"bytes"`
	Left    struct {
		InUse         int64 `json:"in_use"`
		Gone          int64 `json:"gone"`
		NotDeadLetter int64 `json:"not_dead_letter"`
		NoTarget      int64 `json:"no_target"`
		Refused       int64 `json:"refused"`
	} `json:"left"`
	Targets []Target `json:"targets"` // in order of name
}

// Target is a queue that messages reached, or would have if it existed.
type Target struct {
	Queue    string `json:"queue"`
	Exists   bool   `json:"exists"`
	Durable  bool   `json:"durable"`
	Messages int64  `json:"messages"`
}

func (r *Report) end(err error) {
	r.EndedAt = new(time.Now().UnixMilli())
	switch {
	case err == nil:
		r.State = Done
	case errors.Is(err, context.Canceled):
		r.State = Cancelled
	default:
		r.State = Failed
		r.Reason = amqp.Reason(err)
	}
}

func (r *Report) count(o transfer.Outcome, bodySize int) {
	r.Matched++
	switch o.Fate {
	case transfer.Transferred:
		r.Done++
		r.Bytes += int64(bodySize)
		for _, q := range o.Targets {
			r.countAt(Target{Queue: q.Name(), Exists: true, Durable: q.Durable()})
		}
	case transfer.InUse:
		r.Left.InUse++
	case transfer.Gone:
		r.Left.Gone++
	case transfer.NotDeadLetter:
		r.Left.NotDeadLetter++
	case transfer.NoTarget:
		r.Left.NoTarget++
		if o.Missing != "" {
			r.countAt(Target{Queue: o.Missing})
		}
	case transfer.Refused:
		r.Left.Refused++
	}
}

// countAt gives a queue that comes or goes during the job two entries.
func (r *Report) countAt(t Target) {
	i, _ := slices.BinarySearchFunc(r.Targets, t.Queue, func(t Target, name string) int { return strings.Compare(t.Queue, name) })
	for ; i < len(r.Targets) && r.Targets[i].Queue == t.Queue; i++ {
		if r.Targets[i].Exists == t.Exists {
			r.Targets[i].Messages++
			return
		}
	}
	t.Messages = 1
	if len(r.Targets) < maxTargets {
		r.Targets = slices.Insert(r.Targets, i, t)
	}
}

// Missing returns the names of the targets that do not exist.
func (r *Report) Missing() (names []string) {
	for _, t := range r.Targets {
		if !t.Exists {
			names = append(names, t.Queue)
		}
	}
	return names
}
