package link

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"time"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/amqp/client"
	"github.com/leveret/leveret/internal/clock"
	"github.com/leveret/leveret/link/dial"
	"github.com/leveret/leveret/vhost/setting"
)

// The lock on a buffer with a fixed name is an exclusive queue beside it. The
// broker keeps that for as long as it may still act on a request of the holder's
// connection. So whoever gets the lock next knows that none is on its way.

// patience bounds the wait for a lock, a lease or another link, after which the attempt fails.
const patience = 5 * time.Second

var (
	errLocked      = errors.New("another connection is still changing the link's queue")
	errNotInCharge = errors.New("this node cannot tell that it still has the link")
)

// Exclusively calls change, which may unbind or delete a buffer, once the worker
// is known to be in charge of the link. If the name is fixed, it holds the lock meanwhile.
func (r *Run) Exclusively(ctx context.Context, at *dial.Conn, b Buffer, change func() error) error {
	if b.FixedName {
		unlock, err := lock(ctx, at, b)
		if err != nil {
			return err
		}
		defer unlock()
	}
	// This comes second, so that a successor which it does not see yet has to wait for the lock.
	if err := retry(ctx, r.checkCharge); err != nil {
		return err
	}
	return change()
}

func (r *Run) checkCharge() error {
	if !r.worker.supervisor.isInCharge(r.worker) {
		return errNotInCharge
	}
	return nil
}

// lock does without if the user may not declare the queue, or the vhost may have no more.
func lock(ctx context.Context, at *dial.Conn, b Buffer) (unlock func(), err error) {
	sum := sha256.Sum256([]byte(b.Name()))
	// It starts like the buffer's name, for the sake of the user's permissions.
	name := fmt.Sprintf("%.50s (lock %x)", b.Name(), sum[:8])
	request := &amqp.QueueDeclare{Queue: name, Exclusive: true, Arguments: amqp.Table{{Name: setting.PurposeArgument, Value: "link"}}}
	var answer error
	err = retry(ctx, func() error {
		answer = at.Do(request)
		if client.RefusedWith(answer, amqp.ResourceLocked) {
			return errLocked
		}
		return nil
	})
	switch {
	case err != nil:
		return nil, err
	case client.RefusedWith(answer, amqp.AccessRefused), client.RefusedWith(answer, amqp.PreconditionFailed):
		return func() {}, nil
	case answer != nil:
		return nil, answer
	}
	return func() {
		if at.Do(&amqp.QueueDelete{Queue: name}) != nil {
			at.Cut() // which deletes it too
		}
	}, nil
}

// retry calls try, ever less often, until it succeeds or patience has run out.
func retry(ctx context.Context, try func() error) error {
	deadline := time.Now().Add(patience)
	for wait := shortestWait; ctx.Err() == nil; wait *= 2 {
		err := try()
		if err == nil || time.Now().After(deadline) {
			return err
		}
		clock.Sleep(ctx, wait)
	}
	return ctx.Err()
}
