package repair

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/mgmt/internal/browse"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost"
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
	transfer  vhost.Transfer
	remaining int64 // of the limit
	nextTurn  time.Time
	question  question
	stretch   stretch
	only      *counted // nil unless the job keeps to a preview
}

// New checks an order, the user's rights and the target. The job ends at the
// messages that are there now.
func New(action Action, source Source, order Order, log zerolog.Logger) (*Job, error) {
	transfer, err1 := order.transfer(action)
	who, _, err2 := source.Reopen()
	if err := cmp.Or(order.check(action, source.Reader.Stream), err1, err2); err != nil {
		return nil, err
	}
	j := &Job{ended: make(chan struct{}), work: work{source: source, order: order, log: log, transfer: transfer, remaining: record.Never}}
	if j.act = j.countOnly; action != Download {
		if _, _, err := source.Queue.Transfer(who, transfer, nil); err != nil {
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
		slices.SortFunc(order.IDs, browse.ID.Compare)
		j.order.IDs, j.walk.Budget = slices.Compact(order.IDs), 1
		if order.Reverse {
			j.order.IDs = j.order.IDs[max(int64(len(j.order.IDs))-j.remaining, 0):]
		}
		j.report.Total = int64(len(j.order.IDs))
	}
	j.question = questionOf(action, source, who.Name(), j.order)
	if order.Preview {
		j.counted = &counted{question: j.question, words: map[record.Seq]uint64{}}
	}
	return j, nil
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

func (j *Job) run(ctx context.Context) (err error) {
	j.stretch, err = j.findStretch(ctx)
	j.walk.At = j.stretch.from
	if j.counted != nil {
		j.counted.stretch = j.stretch
	}
	for byID := j.order.IDs != nil; err == nil && j.remaining > 0; {
		switch {
		case byID && len(j.order.IDs) == 0, !byID && (j.walk.Finished(false) || !j.walk.At.Before(j.stretch.to)):
			_, err = j.reopen() // a source that was deleted only seems to be finished
			return err
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case byID:
			err = j.handle(ctx, j.nextNamed())
		default:
			err = j.handle(ctx, slices.DeleteFunc(j.walk.Step(false), j.isBeyond))
		}
	}
	return err
}

func (j *Job) isNew(s queue.Browsed) bool { return s.Seq >= j.walk.End }

func (j *Job) isBeyond(s queue.Browsed) bool {
	return j.isNew(s) || !browse.IDOf(&s).Before(j.stretch.to)
}

func (j *Job) chooses(s *queue.Browsed) bool {
	if j.only != nil && !j.only.has(s.Seq) {
		return false
	}
	return j.order.Match == nil || j.source.Reader.Matches(j.order.Match, s)
}

// nextNamed goes to the next id, and returns the named messages in one step from there.
func (j *Job) nextNamed() (found []queue.Browsed) {
	ids := j.order.IDs
	j.walk.At = ids[0].Place
	seen := j.walk.Step(false)
	passed := 1
	for passed < len(ids) && ids[passed].Before(j.walk.At) {
		passed++
	}
	for i := range seen {
		if _, named := slices.BinarySearchFunc(ids[:passed], browse.IDOf(&seen[i]), browse.ID.Compare); named && !j.isNew(seen[i]) {
			found = append(found, seen[i])
		}
	}
	j.order.IDs = ids[passed:]
	j.update(func(r *Report) {
		for range passed - len(found) {
			r.Scanned++
			r.count(vhost.Outcome{Fate: vhost.Gone}, 0)
		}
	})
	return found
}

// handle deals with what one step has seen, in batches that keep to the rate and the limit.
func (j *Job) handle(ctx context.Context, seen []queue.Browsed) error {
	for len(seen) > 0 && j.remaining > 0 {
		most := j.remaining
		if j.paced() {
			most = min(most, max(int64(j.order.Rate)/batchesASecond, 1))
		}
		batch, scanned := seen[:0], 0
		for ; scanned < len(seen) && int64(len(batch)) < most && ctx.Err() == nil; scanned++ {
			if j.chooses(&seen[scanned]) {
				batch = append(batch, seen[scanned])
			}
		}
		if err := cmp.Or(context.Cause(ctx), j.runBatch(ctx, batch)); err != nil {
			return err
		}
		j.update(func(r *Report) { r.Scanned += int64(scanned - len(batch)) })
		seen = seen[scanned:]
	}
	return nil
}

func (j *Job) paced() bool { return j.order.Rate > 0 && !bool(j.order.Preview) }

func (j *Job) runBatch(ctx context.Context, batch []queue.Browsed) error {
	if len(batch) == 0 {
		return nil
	}
	if wait := time.Until(j.nextTurn); wait > 0 {
		select {
		case <-ctx.Done():
		case <-time.After(wait):
		}
	}
	who, err := j.reopen()
	if err = cmp.Or(context.Cause(ctx), err); err != nil {
		return err
	}
	began, before := time.Now(), j.remaining
	if err = j.act(ctx, who, batch); j.paced() {
		j.nextTurn = began.Add(time.Duration(before-j.remaining) * time.Second / time.Duration(j.order.Rate))
	}
	return err
}

func (j *Job) reopen() (vhost.Actor, error) {
	who, q, err := j.source.Reopen()
	if err == nil && q != j.source.Queue {
		err = amqp.Errorf(amqp.NotFound, "the %s was deleted", j.source.Type)
	}
	return who, err
}

func (j *Job) record(batch []queue.Browsed, outcomes []vhost.Outcome) {
	j.update(func(r *Report) {
		before := r.Done
		for i, o := range outcomes {
			r.count(o, batch[i].Message.BodySize())
			if j.counted != nil && o.Fate == vhost.Transferred {
				j.counted.add(batch[i].Seq)
			}
		}
		r.Scanned += int64(len(outcomes))
		j.remaining -= r.Done - before
	})
}

func (j *Job) countOnly(_ context.Context, _ vhost.Actor, batch []queue.Browsed) error {
	j.record(batch, make([]vhost.Outcome, len(batch)))
	return nil
}

func (j *Job) takeOut(ctx context.Context, who vhost.Actor, batch []queue.Browsed) error {
	outcomes, congested, err := j.source.Queue.Transfer(who, j.transfer, batch)
	if err != nil {
		return err
	}
	j.record(batch, outcomes)
	for _, relief := range congested {
		select {
		case <-relief:
		case <-ctx.Done():
		}
	}
	return nil
}
