package link

import (
	"context"
	"fmt"
	"time"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/link/dial"
	"github.com/leveret/leveret/link/pump"
	"github.com/leveret/leveret/topology"
	"github.com/leveret/leveret/topology/linkspec"
)

// redeclareTime is how long a transient exchange, which a restart has taken with its link, has to be declared again.
const redeclareTime = time.Hour

// A link that is gone and still has buffers lives on as its clean-up, under the
// same key. So the clean-up is placed and retried as a link is, starts only when
// the link has finished, and ends if the link is wanted again.

// addCleanups needs the lock.
func (s *Supervisor) addCleanups() {
	starting := s.unseen == nil
	unseen := map[string]bool{}
	add := func(n topology.LinkNote, inMemory bool) {
		if _, wanted := s.wanted[n.Key]; wanted || !n.Lingers {
			return
		}
		id := decodeBuffers(n.Value).Link
		task := cleanup{}
		if (starting || s.unseen[n.Key]) && s.lacksOnlyItsExchange(id) {
			unseen[n.Key] = true
			task.notBefore = s.started.Add(redeclareTime)
		}
		s.wanted[n.Key] = Spec{
			ID: id, Settings: fmt.Sprint("clean-up ", task.notBefore.IsZero()), ReconnectDelay: linkspec.DefaultReconnectDelay,
			New: func() Task { return task }, cleansUp: true, onlyHere: inMemory,
		}
	}
	for _, n := range s.options.Topology.LinkNotes() {
		add(n, false)
	}
	for _, n := range s.notes.inMemory() {
		add(n, true)
	}
	s.unseen = unseen
}

func (s *Supervisor) lacksOnlyItsExchange(id ID) bool {
	_, defined := s.options.Topology.Parameter(id.VHost, id.Component(), id.Name)
	v := s.options.Topology.VHost(id.VHost)
	if id.Kind != Exchange || !defined || v == nil {
		return false
	}
	_, exists := v.Exchange(id.Target)
	return !exists
}

type cleanup struct{ notBefore time.Time }

func (c cleanup) Run(ctx context.Context, r *Run) error {
	select {
	case <-time.After(time.Until(c.notBefore)):
	case <-ctx.Done():
		return nil
	}
	var failure error
	for _, b := range r.Buffers() {
		err := r.deleteBuffer(ctx, b)
		if err == nil {
			err = r.worker.notes.forget(r.worker.ID, b)
		}
		if err != nil {
			failure = fmt.Errorf("cannot delete its queue %q: %w", b.Queues[0], err)
		}
	}
	if failure == nil {
		r.Log.Info().Msg("link cleaned up")
	}
	return failure
}

func (r *Run) deleteBuffer(ctx context.Context, b Buffer) error {
	w := r.worker
	uris, keep := w.notes.access(w.ID, b)
	if keep || w.isInherited(w.ID, b) {
		return nil
	}
	at, err := r.Dial(ctx, "", uris)
	if isVHostGone(err) {
		return nil
	} else if err != nil {
		return err
	}
	_, consumers, err := b.count(at)
	switch {
	case err != nil:
		return err
	case consumers > 0:
		return pump.ErrInUse
	case ctx.Err() != nil: // the link may be wanted again
		return ctx.Err()
	}
	for _, name := range b.Exchanges {
		if err := at.Do(&amqp.ExchangeDelete{Exchange: name}); err != nil {
			return err
		}
	}
	for _, name := range b.Queues {
		if err := at.Do(&amqp.QueueDelete{Queue: name}); err != nil {
			return err
		}
	}
	return nil
}

func (b Buffer) count(at *dial.Conn) (ready, consumers int64, err error) {
	for _, name := range b.Queues {
		q, err := at.Inspect(name)
		if dial.IsMissing(err) {
			continue
		} else if err != nil {
			return 0, 0, err
		}
		ready += int64(q.MessageCount)
		consumers += int64(q.ConsumerCount)
	}
	return ready, consumers, nil
}

// isInherited reports whether a link's buffer is the present one of another,
// as when an upstream is replaced by one of a new name.
func (s *Supervisor) isInherited(id ID, b Buffer) bool {
	if id.Kind == Shovel { // its name is in that of its buffer
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, other := range s.wanted {
		if other.cleansUp || other.ID == id || other.Kind != id.Kind || other.VHost != id.VHost || other.Target != id.Target {
			continue
		}
		if all := s.notes.buffers(other.ID); len(all) > 0 {
			present := all[len(all)-1]
			if id.atOneAddress(b, present) || b.Queues[0] == present.Queues[0] && b.Broker == present.Broker {
				return true
			}
		}
	}
	return false
}

// GiveUp has the chosen links forget their former buffers, or all if they are
// gone, which then stay at their brokers. It reports whether there was any.
func (s *Supervisor) GiveUp(chosen func(ID) bool) (found bool, err error) {
	for _, link := range s.specs(func(link Spec) bool { return chosen(link.ID) }) {
		err := s.notes.changeBuffers(link.ID, func(all []Buffer) []Buffer {
			kept := 0
			if link.HasBuffer {
				kept = min(len(all), 1)
			}
			found = found || len(all) > kept
			return all[len(all)-kept:]
		})
		if err != nil {
			return found, err
		}
	}
	return found, nil
}

func (s *Supervisor) specs(chosen func(Spec) bool) (all []Spec) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.refresh()
	for _, link := range s.wanted {
		if chosen(link) {
			all = append(all, link)
		}
	}
	return all
}
