package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/amqp/client"
	"github.com/leveret/leveret/cmd/leveret/internal/ctl/remote"
	"github.com/leveret/leveret/internal/clock"
	"github.com/leveret/leveret/message/verbatim"
	"github.com/leveret/leveret/vhost/setting"
)

var (
	errConsumed = errors.New("it has consumers at the source")
	errSilent   = errors.New("the source does not deliver its messages")
	errNoPolicy = errors.New("the source has not said which policy it has")
	errFull     = errors.New("the target queue is at its length limit")
	errMissing  = errors.New("the target has no such queue; declare it, or use --reimport")
)

// attempt moves what a queue holds, and says why if some of it has to stay.
func (w *worker) attempt(ctx context.Context, j *job) error {
	ready, consumers, err := w.look(ctx, j)
	if err != nil || j.gone {
		return cmp.Or(w.deliverRescued(ctx, j), err)
	}
	if j.isStream() {
		return w.copyStream(ctx, j, ready)
	}
	j.left.Store(ready)
	if err := w.deliverRescued(ctx, j); err != nil {
		return err
	}
	if w.Follow && j.has(setting.Expires) {
		_, _ = w.offer(ctx, j, nil, 0) // a use, so that the target's queue is still there when it is needed
	}
	if exchange := w.rehashedBy(j.place); exchange != "" && ready > 0 {
		return errHashed(exchange)
	}
	if err := w.yieldTo(j, consumers); err != nil {
		return err
	}
	if ready == 0 {
		return nil
	}
	if j.Policy == nil { // and so neither its TTL nor its delivery limit
		return errNoPolicy
	}
	target, err := w.offer(ctx, j, nil, 0)
	if err == nil {
		err = w.checkTarget(j, target)
	}
	if err != nil {
		return err
	}
	return w.drain(ctx, j, ready, target)
}

// look returns the queue's counts, or finds that it is gone.
func (w *worker) look(ctx context.Context, j *job) (ready int64, consumers int, err error) {
	err = w.connect(ctx, j.VHost)
	if err == nil {
		ready, consumers, err = w.conn.look(j.Name)
		if err != nil {
			err = fmt.Errorf("the source: %w", err)
		}
	}
	missing := client.RefusedWith(err, amqp.NotFound) || client.RefusedWith(err, amqp.NotAllowed) // the queue, or its vhost
	j.gone = missing && w.isDeleted(j)
	if j.gone {
		j.left.Store(0)
		return 0, 0, nil
	}
	return ready, consumers, err
}

// isDeleted is needed as a queue whose node is down is not found either.
func (m *migration) isDeleted(j *job) bool {
	return remote.IsMissing(m.From.Get(remote.API("queues", j.VHost, j.Name).With("columns", "name"), nil))
}

// yieldTo leaves a queue to its consumers, who would else get some of its messages and miss the others.
func (w *worker) yieldTo(j *job, consumers int) error {
	if consumers == 0 || w.EvenWithConsumers {
		return nil
	}
	j.consumedAt = time.Now()
	if j.history.received > 0 {
		j.history.giveUp()
	}
	return errConsumed
}

func (w *worker) checkTarget(j *job, target verbatim.Receipt) error {
	ttl := j.limit(setting.MessageTTL)
	switch {
	case w.Follow && target.Consumers == 0 && time.Since(j.consumedAt) < w.Patience:
		// They may only be restarting.
		return errors.New("its consumers have left the source, and none has come to the target yet")
	case !w.AllowShorterTTL && target.MessageTTL != none && (ttl == none || target.MessageTTL < ttl):
		return fmt.Errorf("its messages would expire sooner at the target, after %d ms; --allow-shorter-ttl accepts that", target.MessageTTL)
	}
	return nil
}

// drain asks the source for no more than the target has room for, as each
// message that is given back comes closer to its delivery limit.
func (w *worker) drain(ctx context.Context, j *job, ready int64, target verbatim.Receipt) error {
	if !j.hasRoomAt(target) {
		return errFull
	}
	if err := w.guardAgainstLimit(j); err != nil {
		return err
	}
	if j.deliveryLimit() != none {
		j.window = 1 // a client may have given messages back since the last attempt
	}
	if j.history.received == 0 {
		j.history.length = ready
	}
	goal := j.moved.Load() + ready
	began := time.Now()
	for ready > 0 && j.moved.Load() < goal && !w.turnIsOver(ctx, began) {
		if !j.hasRoomAt(target) {
			return errFull
		}
		n := min(j.window, ready)
		if target.RoomMessages != none {
			n = min(n, target.RoomMessages)
		}
		r := &round{worker: w, job: j, target: target}
		fault := r.run(ctx, request{queue: j.Name, count: uint16(n), byGet: j.AutoDelete, first: firstWait, between: usualWait})
		target = r.target
		if r.lostSource {
			r.doubtSettlement()
			return fault
		}
		remaining := ready - r.taken - r.rescued
		var consumers int
		var err error
		ready, consumers, err = w.lookAfterRound(j)
		if err != nil {
			r.doubtSettlement() // only this answer shows that the settlements have arrived
			return cmp.Or(fault, fmt.Errorf("the source: %w", err))
		}
		if fault != nil {
			j.left.Store(max(ready, remaining)) // what was given back may not be counted yet
			return fault
		}
		j.left.Store(ready)
		if err := w.yieldTo(j, consumers); err != nil {
			return err
		}
		if r.received == 0 && ready > 0 {
			return errSilent
		}
	}
	return nil
}

func (j *job) hasRoomAt(target verbatim.Receipt) bool {
	return target.RoomMessages != 0 && (target.RoomBytes == none || target.RoomBytes >= j.needsBytes)
}

// turnIsOver lets the other queues have theirs in a run that follows.
func (w *worker) turnIsOver(ctx context.Context, began time.Time) bool {
	return ctx.Err() != nil || w.Follow && time.Since(began) > followTurn
}

// lookAfterRound waits out its own consumer, which a quorum queue counts until it has applied the acknowledgements.
func (w *worker) lookAfterRound(j *job) (ready int64, consumers int, err error) {
	for wait := time.Millisecond; ; wait *= 2 {
		ready, consumers, err = w.conn.look(j.Name)
		if err != nil || consumers == 0 || w.EvenWithConsumers || wait > time.Second {
			return ready, consumers, err
		}
		time.Sleep(wait)
	}
}

// offer sends messages to the target, or with none only asks about the queue.
// It tries once even if ctx has ended, so that an interruption repeats nothing.
func (w *worker) offer(ctx context.Context, j *job, messages []byte, howMany int) (receipt verbatim.Receipt, err error) {
	began := time.Now()
	for wait := 50 * time.Millisecond; ; wait = min(2*wait, 2*time.Second) {
		w.noteFolder(j)
		err = w.To.Do(http.MethodPost, remote.API("queues", j.VHost, j.Name, "import"), messages, &receipt)
		status := remote.Status(err)
		switch {
		case err == nil && (receipt.Taken > howMany || receipt.Taken < 0 || receipt.Taken < howMany && receipt.Refusal == ""):
			return verbatim.Receipt{}, fmt.Errorf("the target answers that it took %d of %d messages, and gives no reason", receipt.Taken, howMany)
		case err == nil:
			return receipt, nil
		case status == http.StatusNotFound:
			return receipt, errMissing
		case status != 0 && status < http.StatusInternalServerError:
			return receipt, fmt.Errorf("the target: %w", err)
		}
		w.repeated.Add(int64(howMany)) // the target may have taken some
		if time.Since(began) > w.Patience || !clock.Sleep(ctx, wait) {
			return verbatim.Receipt{}, fmt.Errorf("%w: %w", errTargetGone, err)
		}
	}
}
