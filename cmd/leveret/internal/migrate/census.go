package migrate

import (
	"cmp"
	"context"
	"slices"
	"time"
)

// rabbitTick is more than the 5 s at which RabbitMQ counts a quorum queue or a stream.
const rabbitTick = 6 * time.Second

// census is what the source holds when a run ends. Exit status 0 rests on it.
type census struct {
	queues    []queueInfo
	exchanges []exchangeInfo
	// fault says why there are no counts.
	fault error
}

// takeCensus outlasts the Ctrl-C that ends a run which follows. Any other interruption is in a hurry.
//
// No one source will do for RabbitMQ's quorum queues. A declaration is answered
// at once, and counts a client that holds messages as a consumer, but it leaves
// out letters that wait, and says 0 if the leader is slow. The API counts all, a tick late.
func (v *mover) takeCensus(ctx context.Context, workers []*worker) census {
	began := time.Now()
	c := v.count()
	if v.interrupted(ctx) {
		return c
	}
	tick := cmp.Or(v.tick, rabbitTick)
	if v.lags(c) {
		v.out.line("Waiting for the source to count its quorum queues and streams.")
		time.Sleep(time.Until(began.Add(tick)))
		c = v.count()
		// On a busy source the tick is late, and still shows what this run has moved.
		for time.Since(began) < 2*tick && slices.ContainsFunc(c.queues, v.mayShowMoved) {
			time.Sleep(tick / 6)
			c = v.count()
		}
	}
	ctx = context.WithoutCancel(ctx)
	v.eachJob(ctx, workers, func(w *worker, j *job) { w.lookAgain(ctx, j) })
	return c
}

func (v *mover) interrupted(ctx context.Context) bool { return ctx.Err() != nil && !v.Follow }

// count takes the exchanges first, as their messages pass into the queues.
func (v *mover) count() (c census) {
	c.exchanges, c.fault = listExchanges(v.From)
	if c.fault == nil {
		c.queues, c.fault = v.source.listQueues(v.From)
	}
	return c
}

func (v *mover) lags(c census) bool {
	return slices.ContainsFunc(c.queues, func(q queueInfo) bool { return q.lags && v.chooses(q.place) })
}

func (v *mover) mayShowMoved(q queueInfo) bool {
	j := v.byPlace[q.place]
	return j != nil && q.lags && !q.isStream() && j.moved.Load() > 0 && q.Messages > j.left.Load()
}

// lookAgain finds what has come since the last pass, where the API would not show it.
func (w *worker) lookAgain(ctx context.Context, j *job) {
	if j.hindrance != "" || j.gone || !j.lags && !j.isStream() {
		return
	}
	ready, consumers, err := w.look(ctx, j)
	switch {
	case err != nil || j.gone:
	case j.isStream():
		_, err = w.measureStream(j, ready)
	default:
		j.left.Store(ready)
		err = w.yieldTo(j, consumers)
	}
	if err != nil {
		j.hindrance = err.Error()
	}
}
