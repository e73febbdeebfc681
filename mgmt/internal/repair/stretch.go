package repair

import (
	"context"
	"slices"

	"github.com/leveret/leveret/mgmt/internal/browse"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost/transfer"
)

// stretch is the part of its source that a job goes through. It always goes
// forwards, so that the newest messages too keep their order where they arrive.
type stretch struct{ from, to browse.Place }

// findStretch starts where a listing with the same offsets and order would.
func (j *Job) findStretch(ctx context.Context) (stretch, error) {
	if j.only != nil {
		return j.only.stretch, nil // the head may have moved, so an offset would now mean other messages
	}
	streamOffset := int64(-1)
	if j.order.StreamOffset != nil {
		streamOffset = int64(*j.order.StreamOffset)
	}
	w := browse.NewWalk(j.source.Queue)
	w.Start(ctx, int64(j.order.Offset), streamOffset, bool(j.order.Reverse))
	if !j.order.Reverse {
		return stretch{from: w.At, to: browse.FarEnd}, context.Cause(ctx)
	}
	s := stretch{to: w.At}
	if j.order.Limit == nil || j.order.IDs != nil {
		return s, context.Cause(ctx)
	}
	var err error
	s.from, err = j.goBack(ctx, w, int64(*j.order.Limit))
	return s, err
}

// goBack returns the place from which so many messages can be acted on before w.
func (j *Job) goBack(ctx context.Context, w *browse.Walk, count int64) (browse.Place, error) {
	for !w.Finished(true) && ctx.Err() == nil {
		chosen := slices.DeleteFunc(w.Step(true), func(s queue.Browsed) bool { return j.isNew(s) || !j.chooses(&s) })
		outcomes, err := j.foresee(chosen)
		if err != nil {
			return browse.Place{}, err
		}
		for i, o := range outcomes {
			// Which ones a full target refuses depends on the order, and is found on the way forwards.
			if o.Fate == transfer.Transferred || o.Fate == transfer.Refused {
				count--
			}
			if count == 0 {
				return browse.IDOf(&chosen[i]).Place, nil
			}
		}
	}
	return browse.Place{}, context.Cause(ctx)
}

func (j *Job) foresee(chosen []queue.Browsed) ([]transfer.Outcome, error) {
	if j.question.action == Download {
		return make([]transfer.Outcome, len(chosen)), nil
	}
	who, err := j.reopen()
	if err != nil {
		return nil, err
	}
	rehearsed := j.transfer
	rehearsed.Rehearsal = new(transfer.Rehearsal)
	outcomes, _, err := rehearsed.Do(who, j.source.Queue, chosen)
	return outcomes, err
}
