package pump

import (
	"cmp"
	"context"
	"time"
)

// A retry sends one message at a time, which keeps their order and shows which is
// at fault. That costs the target a commit for each, so once it has taken many in
// a row, the batches double. A target that then refuses again is one that fills up,
// and could take a later message of a batch before an earlier one. It gets no more batches.

// singleRetries is how many messages in a row the target must take before it gets batches.
const singleRetries = 32

// retryHeld sends the held messages again, and keeps those behind one that is refused. None may be flying.
func (t *Transfer) retryHeld(ctx context.Context) error {
	if err := t.reopenOutlet(); err != nil {
		return err
	}
	t.retryWait = min(2*t.retryWait, longestRetry)
	var failure error
	var batch []*flight
	inARow := 0
	for _, f := range t.takePending() {
		way := routeOf(&f.out)
		if t.halted || t.stuck[way] || failure != nil || ctx.Err() != nil {
			t.held = append(t.held, f)
			t.stuck[way] = true
			continue
		}
		t.out.send(f, t.pump.Mandatory)
		batch = append(batch, f)
		// What could not be sent must be held before the next of its route is looked at.
		if f.fate != unanswered || t.retriesSingly || len(batch) > inARow-singleRetries {
			inARow, failure = t.settleRetried(batch, inARow)
			batch = nil
		}
	}
	_, lastFailure := t.settleRetried(batch, inARow)
	if len(t.held) == 0 {
		t.heldSince = time.Time{}
		t.retriesSingly = false
		t.pump.Meter.refusal.Store(nil)
	}
	return cmp.Or(failure, lastFailure)
}

// settleRetried waits for a batch's answers. It is given, and returns, how many the target has taken in a row.
func (t *Transfer) settleRetried(batch []*flight, inARow int) (int, error) {
	t.out.awaitAll()
	var failure error
	for _, f := range batch {
		if f.fate == confirmed {
			inARow++
			t.retryWait = firstRetry
		} else {
			inARow = 0
			t.retriesSingly = t.retriesSingly || len(batch) > 1
		}
		failure = cmp.Or(failure, t.acknowledgeOrHold(f))
	}
	return inARow, failure
}
