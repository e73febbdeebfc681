package repair

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/leveret/leveret/mgmt/internal/browse"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost"
	"github.com/leveret/leveret/vhost/transfer"
)

const (
	// scanBudget is about what one commit moves.
	scanBudget = 512 << 10
	// batchesASecond is how finely a rate is kept.
	batchesASecond = 10
)

// Source is a queue, or an exchange's waiting messages, and who works on them.
type Source struct {
	Type, Name string
	Queue      *vhost.Queue
	Reader     *browse.Reader
	// Reopen looks the source up anew, under the rights that the user has now.
	Reopen func() (vhost.Actor, *vhost.Queue, error)
}

// Job is one run of an order.
type Job struct {
	work
	cancel context.CancelCauseFunc
	ended  chan struct{}
	// counted is nil unless the job is a preview. Once that has ended, Jobs.mu guards it.
	counted *counted

	mu     sync.Mutex
	report Report // its ID and StartedAt never change once it is listed
}

// work belongs to the goroutine that runs the job.
type work struct {
	source Source
	order  Order
	log    zerolog.Logger
	walk   *browse.Walk
	// act deals with one batch.
	act       func(context.Context, vhost.Actor, []queue.Browsed) error
	transfer  transfer.Order
	remaining int64 // of the limit
	nextTurn  time.Time
	question  question
	stretch   stretch
	only      *counted // nil unless the job keeps to a preview
}

// New checks an order, the user's rights and the target. The job ends at the
// messages that are there now.
func New(action Action, source Source, order Order, log zerolog.Logger) (*Job, error) {
	if err := order.check(action, source.Reader.Stream); err != nil {
		return nil, err
	}
	asked, err := order.transfer(action)
	if err != nil {
		return nil, err
	}
	who, _, err := source.Reopen()
	if err != nil {
		return nil, err
	}
	j := &Job{ended: make(chan struct{}), work: work{source: source, order: order, log: log, transfer: asked, remaining: record.Never}}
	j.act = j.countOnly // a download that is no preview replaces it
	if action != Download {
		// With no messages, this only checks the target and the rights.
		if _, _, err := asked.Do(who, source.Queue, nil); err != nil {
			return nil, err
		}
		j.act = j.takeOut
	}
	j.walk = browse.NewWalk(source.Queue)
	j.walk.Budget = scanBudget
	if order.Until != nil {
		j.walk.End = min(j.walk.End, record.Seq(*order.Until))
	}
	if order.Limit != nil {
		j.remaining = int64(*order.Limit)
	}
	j.report = Report{
		Action: action, VHost: source.Queue.VHost().Name(), SourceType: source.Type, Source: source.Name, User: who.Name(),
		Preview: bool(order.Preview), Rate: int64(order.Rate), Until: j.walk.End, State: Running, Total: j.walk.Count,
	}
	j.report.Total = max(j.report.Total-int64(order.Offset), 0)
	if order.IDs != nil {
		j.keepToIDs()
	}
	j.question = questionOf(action, source, who.Name(), j.order)
	if order.Preview {
		j.counted = &counted{question: j.question, words: map[record.Seq]uint64{}}
	}
	return j, nil
}

// keepToIDs puts the named messages in the order of a walk, which then reads as little as it can.
func (j *Job) keepToIDs() {
	ids := j.order.IDs
	slices.SortFunc(ids, browse.ID.Compare)
	ids = slices.Compact(ids)
	if j.order.Reverse {
		ids = ids[max(int64(len(ids))-j.remaining, 0):]
	}
	j.order.IDs = ids
	j.walk.Budget = 1
	j.report.Total = int64(len(ids))
}

// Report returns the job as it stands.
func (j *Job) Report() Report {
	j.mu.Lock()
	defer j.mu.Unlock()
	r := j.report
	r.Targets = append([]Target{}, r.Targets...)
	return r
}

func (j *Job) update(change func(*Report)) {
	j.mu.Lock()
	defer j.mu.Unlock()
	change(&j.report)
}

// Cancel has the job stop after its present batch.
func (j *Job) Cancel() { j.cancel(nil) }

// Wait returns the report once the job has ended, or else after so long.
func (j *Job) Wait(ctx context.Context, longest time.Duration) Report {
	select {
	case <-j.ended:
	case <-ctx.Done():
	case <-time.After(longest):
	}
	return j.Report()
}
