package session

import (
	"errors"
	"sync"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost/publish"
)

// work is what one read has brought and Flush has yet to act on. It is
// pooled, so an idle session has none.
type work struct {
	publisher *Channel
	publishes []publish.Message // views into the read buffer
	mandatory []int             // indexes into publishes
	blobs     []record.Blob     // pinned
	batch     publish.Batch

	settled []unacked
	outcome queue.Outcome
	settler settler
}

var workPool = sync.Pool{New: func() any { return new(work) }}

func (s *Session) startWork() *work {
	if s.work == nil {
		s.work = workPool.Get().(*work)
	}
	return s.work
}

// Flush acts on the publishes and settlements that have gathered. It publishes
// first, as a worker's result should be safe no later than the acknowledgement of its task.
func (s *Session) Flush() {
	if s.work != nil {
		s.flushPublishes()
		s.flushSettled()
	}
}

// Interruption returns what has ended a wait in the middle of a flush, or nil.
// It ends the session, so the protocol must look before each request.
func (s *Session) Interruption() error { return s.interrupted }

// CatchUp comes before any request but a publish or a settlement, so that it
// sees the effect of all that came before. Any channel may be closing afterwards.
// An error ends the session.
func (s *Session) CatchUp() error {
	s.Flush()
	if s.interrupted != nil {
		return s.interrupted
	}
	return s.RunPosts()
}

// EndRead flushes, and lets go of the read buffer.
func (s *Session) EndRead() {
	s.Flush()
	s.stopBorrowing()
	if s.work != nil {
		workPool.Put(s.work)
		s.work = nil
	}
}

func (s *Session) flushPublishes() {
	w := s.work
	ch := w.publisher
	if ch == nil {
		return
	}
	var err error
	if ch.tx != nil {
		err = ch.tx.add(ch, w)
	} else {
		err = ch.publish(w)
	}
	s.unpin(w.blobs)
	w.publisher = nil
	w.publishes = emptied(w.publishes)
	w.mandatory = w.mandatory[:0]
	w.blobs = w.blobs[:0]
	if err == nil {
		return
	}
	reason, coded := errors.AsType[*amqp.Error](err)
	if !coded {
		reason = &amqp.Error{Code: amqp.PreconditionFailed, Detail: err.Error()}
	}
	s.flushSettled()
	ch.closeWith(reason, amqp.BasicPublishID)
}

func (s *Session) unpin(blobs []record.Blob) {
	for _, blob := range blobs {
		s.hub.Store.Unpin(blob)
	}
}

// emptied keeps the memory of s, and nothing that s pointed to.
func emptied[T any](s []T) []T {
	clear(s)
	return s[:0]
}

// pending is the publishes of one read that have yet to be routed.
type pending struct {
	publishes []publish.Message
	mandatory []int // indexes into publishes
}

func (w *work) pending() pending { return pending{w.publishes, w.mandatory} }

// skip drops the first count publishes.
func (p *pending) skip(count int) {
	p.publishes = p.publishes[count:]
	for len(p.mandatory) > 0 && p.mandatory[0] < count {
		p.mandatory = p.mandatory[1:]
	}
	for i := range p.mandatory {
		p.mandatory[i] -= count
	}
}

// route moves publishes from rest to batch, until that costs limit. It hands
// back those that are mandatory and reach nothing.
func (ch *Channel) route(batch *publish.Batch, rest *pending, limit int, handBack func(*record.Content)) (added int, err error) {
	s := ch.session
	batch.From = s.asSender()
	added, err = batch.AddUpTo(s.vhost, s.rights().grant, rest.publishes, limit)
	returned := 0
	for _, i := range rest.mandatory {
		if i < added && rest.publishes[i].Targets == 0 {
			handBack(&rest.publishes[i].Content)
			returned++
		}
	}
	ch.countPublishes(rest.publishes[:added], rest.mandatory, returned)
	ch.tracePublishes(rest.publishes[:added])
	rest.skip(added)
	return added, err
}

// publish delivers w's publishes step by step. All but a wide fanout take one.
func (ch *Channel) publish(w *work) error {
	s := ch.session
	rest := w.pending()
	for {
		added, err := ch.route(&w.batch, &rest, s.vhost.Budget().Step(), ch.returnUnroutable)
		if added > 0 {
			ch.deliver(&w.batch, added)
		}
		if err != nil || len(rest.publishes) == 0 {
			return err
		}
		if s.mustHoldBack() {
			s.holdBackBetweenSteps(w)
		}
		if ch.closing || s.interrupted != nil {
			return nil
		}
	}
}

func (ch *Channel) deliver(batch *publish.Batch, count int) {
	var out publish.Delivered
	if ch.confirming {
		confirm := ch.expectConfirm(count)
		out = batch.Deliver(confirm)
		confirm.Release()
	} else {
		out = batch.Deliver(nil)
	}
	s := ch.session
	s.congested = append(s.congested, out.Congested...)
	s.missed += len(out.Missed)
}

// holdBackBetweenSteps sets w aside, so that nothing that runs during the wait
// flushes it again. If the channel or the session ends meanwhile, w's other publishes are dropped.
func (s *Session) holdBackBetweenSteps(w *work) {
	s.work = nil
	s.interrupted = s.holdBack()
	s.work = w
	dropsTheRest := s.interrupted != nil || w.publisher.closing
	if dropsTheRest && (w.outcome == queue.Ack || w.outcome == queue.Discard) {
		w.outcome = queue.Requeue // a task must not be done with while its result is dropped
	}
}

func (ch *Channel) returnUnroutable(m *record.Content) {
	ch.session.mu.Lock()
	defer ch.session.mu.Unlock()
	ch.wire.SendReturn(m)
}
