package repair

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/internal/clock"
	"github.com/leveret/leveret/mgmt/internal/browse"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost"
	"github.com/leveret/leveret/vhost/transfer"
)

func (j *Job) run(ctx context.Context) (err error) {
	j.stretch, err = j.findStretch(ctx)
	if err != nil {
		return err
	}
	j.walk.At = j.stretch.from
	if j.counted != nil {
		j.counted.stretch = j.stretch
	}
	for j.remaining > 0 {
		if j.hasSeenAll() {
			_, err := j.reopen() // a source that was deleted only seems to be finished
			return err
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if err := j.handle(ctx, j.step()); err != nil {
			return err
		}
	}
	return nil
}

func (j *Job) hasSeenAll() bool {
	if j.order.IDs != nil {
		return len(j.order.IDs) == 0
	}
	return j.walk.Finished(false) || !j.walk.At.Before(j.stretch.to)
}

func (j *Job) step() []queue.Browsed {
	if j.order.IDs != nil {
		return j.nextNamed()
	}
	return slices.DeleteFunc(j.walk.Step(false), j.isBeyond)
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
			r.count(transfer.Outcome{Fate: transfer.Gone}, 0)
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
		batch, scanned := j.choose(ctx, seen, most)
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if err := j.runBatch(ctx, batch); err != nil {
			return err
		}
		j.update(func(r *Report) { r.Scanned += int64(scanned - len(batch)) })
		seen = seen[scanned:]
	}
	return nil
}

// choose returns up to so many messages, in the memory of seen, and how many it has looked at.
func (j *Job) choose(ctx context.Context, seen []queue.Browsed, most int64) (batch []queue.Browsed, scanned int) {
	batch = seen[:0]
	for scanned < len(seen) && int64(len(batch)) < most && ctx.Err() == nil {
		if j.chooses(&seen[scanned]) {
			batch = append(batch, seen[scanned])
		}
		scanned++
	}
	return batch, scanned
}

func (j *Job) paced() bool { return j.order.Rate > 0 && !bool(j.order.Preview) }

func (j *Job) runBatch(ctx context.Context, batch []queue.Browsed) error {
	if len(batch) == 0 {
		return nil
	}
	if wait := time.Until(j.nextTurn); wait > 0 {
		clock.Sleep(ctx, wait)
	}
	who, err := j.reopen()
	if err := cmp.Or(context.Cause(ctx), err); err != nil {
		return err
	}
	began := time.Now()
	before := j.remaining
	err = j.act(ctx, who, batch)
	if j.paced() {
		done := before - j.remaining
		j.nextTurn = began.Add(time.Duration(done) * time.Second / time.Duration(j.order.Rate))
	}
	return err
}

// reopen fails once the source is deleted, or the user has lost the right to it.
func (j *Job) reopen() (vhost.Actor, error) {
	who, q, err := j.source.Reopen()
	if err == nil && q != j.source.Queue {
		err = amqp.Errorf(amqp.NotFound, "the %s was deleted", j.source.Type)
	}
	return who, err
}

func (j *Job) record(batch []queue.Browsed, outcomes []transfer.Outcome) {
	j.update(func(r *Report) {
		before := r.Done
		for i, o := range outcomes {
			r.count(o, batch[i].Message.BodySize())
			if j.counted != nil && o.Fate == transfer.Transferred {
				j.counted.add(batch[i].Seq)
			}
		}
		r.Scanned += int64(len(outcomes))
		j.remaining -= r.Done - before
	})
}

func (j *Job) countOnly(_ context.Context, _ vhost.Actor, batch []queue.Browsed) error {
	j.record(batch, make([]transfer.Outcome, len(batch)))
	return nil
}

func (j *Job) takeOut(ctx context.Context, who vhost.Actor, batch []queue.Browsed) error {
	outcomes, congested, err := j.transfer.Do(who, j.source.Queue, batch)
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
