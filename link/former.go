package link

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/amqp/client"
	"github.com/leveret/leveret/internal/clock"
	"github.com/leveret/leveret/link/dial"
	"github.com/leveret/leveret/link/pump"
	"github.com/leveret/leveret/topology/linkspec"
)

// CatchUp comes before a link consumes. It forwards what is on the shelf, and
// then what is in the former buffers, with the pump that from makes for their
// broker. A former buffer that is out of reach does not hold the link up:
// the context that is returned ends, and the link starts again, once it is worth another try.
func (r *Run) CatchUp(ctx context.Context, source *dial.Conn, from func(*dial.Conn) pump.Pump) (context.Context, error) {
	if r.hasShelf() {
		r.Running()
		if err := from(source).EmptyShelf(ctx); err != nil {
			return ctx, err
		}
	}
	if !r.worker.HasBuffer {
		if err := r.retire(ctx); err != nil {
			return ctx, err
		}
	}
	r.SetDetail(DetailStranded, "")
	var stranded []Buffer
	for _, b := range r.buffers().formers() {
		err := r.catchUpWith(ctx, b, source, from)
		if err == nil {
			continue
		}
		if ctx.Err() != nil || errors.Is(err, pump.ErrAgain) || source.Err() != nil {
			return ctx, err
		}
		stranded = append(stranded, b)
		r.SetDetail(DetailStranded, fmt.Sprintf("cannot empty its former queue %q: %v", b.Name(), err))
	}
	if stranded == nil {
		return ctx, nil
	}
	ctx, startAgain := context.WithCancel(ctx)
	r.watchers.Go(func() {
		defer startAgain()
		r.again.Store(r.awaitStranded(stranded))
	})
	return ctx, nil
}

// IsBehind reports whether CatchUp has anything to forward.
func (r *Run) IsBehind() bool {
	formers := r.buffers().formers()
	if !r.worker.HasBuffer {
		formers = r.Buffers()
	}
	return len(formers) > 0 || r.hasShelf()
}

func (r *Run) hasShelf() bool {
	return r.worker.shelf != nil && r.worker.supervisor.hasShelf(r.worker.ID)
}

// catchUpWith empties, deletes and forgets a former buffer.
func (r *Run) catchUpWith(ctx context.Context, b Buffer, source *dial.Conn, from func(*dial.Conn) pump.Pump) error {
	at, err := r.reachFormer(ctx, b, source)
	if err != nil {
		return err
	}
	if at == nil {
		return r.Forget(b)
	}
	if at != source {
		defer at.Close() //nolint:errcheck // what it has not acknowledged comes again
	}
	r.Running()
	return r.dismantle(ctx, at, b, func() error { return b.drain(ctx, from(at)) })
}

// dismantle unbinds a former buffer, has remove delete its queues, and forgets it.
func (r *Run) dismantle(ctx context.Context, at *dial.Conn, b Buffer, remove func() error) error {
	err := r.Exclusively(ctx, at, b, func() error {
		// Another link notes a buffer before it takes the lock, so one that has come meanwhile is seen here.
		if r.worker.supervisor.isInherited(r.worker.ID, b) {
			return nil
		}
		found, err := b.awaitUnused(ctx, at)
		if err != nil {
			return err
		}
		// Without a queue, only a federation link that has run may still have exchanges there.
		if found.queues == 0 && (b.Presumed || b.Exchanges == nil) {
			return nil
		}
		if err := b.unbind(at); err != nil {
			return err
		}
		return remove()
	})
	if err != nil {
		return err
	}
	return r.Forget(b)
}

// awaitUnused gives a broker time to see that the link's own consumer is gone.
func (b Buffer) awaitUnused(ctx context.Context, at *dial.Conn) (found census, err error) {
	inUse := retry(ctx, func() error {
		found, err = b.count(at)
		if found.consumers > 0 {
			return pump.ErrInUse
		}
		return nil
	})
	return found, cmp.Or(err, inUse)
}

// drain forwards what is in a buffer that is unbound, and deletes its queues.
func (b Buffer) drain(ctx context.Context, p pump.Pump) error {
	for _, queue := range b.Queues {
		if err := p.Drain(ctx, queue); err != nil {
			return err
		}
	}
	return nil
}

// reachFormer returns no connection and no error for a buffer that needs nothing done.
func (r *Run) reachFormer(ctx context.Context, b Buffer, source *dial.Conn) (*dial.Conn, error) {
	w := r.worker
	uris, keep := w.notes.access(w.ID, b)
	if keep || w.supervisor.isInherited(w.ID, b) {
		return nil, nil
	}
	// One of the present buffer's name is that buffer, if the two addresses lead to one broker.
	present, hasPresent := r.PresentBuffer()
	mayBePresent := hasPresent && present.Name() == b.Name()
	if !mayBePresent && linkspec.ShareAddress(uris, []linkspec.URI{source.URI}) {
		return source, nil
	}

	// An address that was silent is left to awaitStranded, or each start would wait for it.
	var at *dial.Conn
	err := w.unreachable(b)
	if err == nil {
		at, err = r.Dial(ctx, "", uris)
	}
	if isVHostGone(err) {
		return nil, nil
	}
	if err != nil {
		// A name that is not fixed stays only if the queue was found at the new address.
		hasMoved := mayBePresent && (!b.FixedName || b.Broker == source.Broker() && uris[0].VHost == source.URI.VHost)
		if hasMoved {
			return nil, nil
		}
		w.setUnreachable(b, err)
		return nil, err
	}
	if mayBePresent {
		if same, _ := source.IsSameVHost(at, b.Name()); same {
			_ = at.Close() // it holds nothing
			return nil, nil
		}
	}
	return at, nil
}

// isVHostGone relies on the text, as a missing permission has the same code.
func isVHostGone(err error) bool {
	refusal, ok := errors.AsType[*client.Refusal](err)
	if !ok || refusal.Code != amqp.NotAllowed {
		return false
	}
	return strings.HasPrefix(refusal.Text, "NOT_ALLOWED - vhost ") && strings.HasSuffix(refusal.Text, " not found")
}

// awaitStranded reports whether the link should start again, as a buffer
// answers or is given up. It returns false once the attempt is over.
func (r *Run) awaitStranded(stranded []Buffer) bool {
	w := r.worker
	for {
		w.strandedWait = min(max(2*w.strandedWait, w.ReconnectDelay, shortestWait), longestWait)
		if !clock.Sleep(r.over, w.strandedWait) {
			return false
		}
		if len(r.buffers().formers()) < len(stranded) {
			return true
		}
		for _, b := range stranded {
			uris, _ := w.notes.access(w.ID, b)
			at, err := r.Dial(r.over, "", uris)
			if err == nil {
				_ = at.Close() // it holds nothing
			}
			if err == nil || isVHostGone(err) {
				w.setUnreachable(b, nil)
				return true
			}
		}
	}
}

func (w *worker) unreachable(b Buffer) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.silent[b.Definition]
}

func (w *worker) setUnreachable(b Buffer, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.silent[b.Definition] = err
}
