package link

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/internal/clock"
	"github.com/leveret/leveret/link/dial"
	"github.com/leveret/leveret/link/pump"
	"github.com/leveret/leveret/topology"
	"github.com/leveret/leveret/topology/linkspec"
)

// A link that is gone and still has buffers lives on as its clean-up, under the
// same key. So the clean-up is placed and retried as a link is, starts only when
// the link has finished, and ends if the link is wanted again.
//
// It deletes messages only if a user has deleted the link's own parameter, which
// says how many go. A federation link also goes when a policy, a set or its
// exchange changes. Then its backlog moves first, or waits until it can.
// If damage has taken the parameter, nothing is touched until a user decides.

// redeclareTime is how long a transient exchange, which a restart has taken with its link, has to be declared again.
const redeclareTime = time.Hour

var errLost = errors.New("its definition is lost to damage, and its messages wait at its source")

// cleanup is the task of a link that is gone.
type cleanup struct {
	// discards says that a user has chosen to lose the backlog.
	discards bool
	// isLost says that the parameter is missing, and that nobody has deleted it.
	isLost bool
	// awaits is what has to happen before the backlog can move, if anything.
	awaits    string
	notBefore time.Time
}

// addCleanups needs s.mu.
func (s *Supervisor) addCleanups() {
	unseen := map[string]bool{}
	add := func(n topology.LinkNote, inMemory bool) {
		if _, wanted := s.wanted[n.Key]; wanted || !n.Lingers {
			return
		}
		buffers := decodeBuffers(n.Value)
		task, lacksExchange := s.cleanupOf(buffers, inMemory || n.Final != "")
		if lacksExchange && !buffers.Retired && !buffers.Purged && (s.unseen == nil || s.unseen[n.Key]) {
			unseen[n.Key] = true
			task.notBefore = s.started.Add(redeclareTime)
		}
		details := map[string]string{}
		if task.isLost {
			details[DetailLost] = "true"
		}
		s.wanted[n.Key] = Spec{
			ID:             buffers.Link,
			Settings:       fmt.Sprint("clean-up ", task.discards, task.isLost, task.awaits, task.notBefore.IsZero()),
			ReconnectDelay: linkspec.DefaultReconnectDelay,
			Details:        details,
			New:            func() Task { return task },
			cleansUp:       true,
			onlyHere:       inMemory,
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

// cleanupOf decides what becomes of the backlog of a link that is gone.
// wasDeleted says that a user has deleted its parameter, if that is missing. A note in
// memory has no record of that and needs none, as a member never runs without a definition.
func (s *Supervisor) cleanupOf(n bufferNote, wasDeleted bool) (task cleanup, lacksExchange bool) {
	id := n.Link
	t := s.options.Topology
	_, defined := t.Parameter(id.VHost, id.Component(), id.Name)
	v := t.VHost(id.VHost)
	if !defined || v == nil {
		task.discards = wasDeleted || n.Purged
		task.isLost = !task.discards
		return task, false
	}
	_, exists := v.Exchange(id.Target)
	wasAutoDeleted := !exists && n.Buffers[len(n.Buffers)-1].AutoDelete && !t.IsIncomplete()
	switch {
	case n.Purged, wasAutoDeleted:
		task.discards = true
	case !exists:
		task.awaits = fmt.Sprintf("the exchange %q to be declared again", id.Target)
	case t.IsPaused(id.VHost, id.Component(), id.Name):
		task.awaits = "the upstream to be resumed"
	}
	return task, !exists
}

func (c cleanup) Run(ctx context.Context, r *Run) error {
	if c.isLost {
		return errLost
	}
	if !clock.Sleep(ctx, time.Until(c.notBefore)) {
		return nil
	}
	if err := r.awaitHeirs(ctx); err != nil {
		return err
	}
	if err := r.retire(ctx); err != nil {
		return err
	}
	var failure error
	for _, b := range r.Buffers() {
		err := c.remove(ctx, r, b)
		if errors.Is(err, pump.ErrAgain) {
			return err
		}
		if err != nil {
			failure = fmt.Errorf("cannot delete its queue %q: %w", b.Name(), err)
		}
	}
	if failure == nil {
		r.Log.Info().Msg("link cleaned up")
	}
	return failure
}

func (c cleanup) remove(ctx context.Context, r *Run, b Buffer) error {
	w := r.worker
	uris, keep := w.notes.access(w.ID, b)
	if keep || w.supervisor.isInherited(w.ID, b) {
		return r.Forget(b)
	}
	at, err := r.Dial(ctx, "", uris)
	if isVHostGone(err) {
		return r.Forget(b)
	}
	if err != nil {
		return err
	}
	return r.dismantle(ctx, at, b, func() error {
		found, err := b.count(at)
		switch {
		case err != nil:
			return err
		case c.discards:
			return r.discard(at, b, found.ready)
		case c.awaits == "":
			return r.moveBacklog(ctx, at, b)
		case found.ready > 0:
			return fmt.Errorf("it has messages (%d), which wait for %s", found.ready, c.awaits)
		}
		var failure error
		for _, queue := range b.Queues {
			failure = cmp.Or(failure, at.DeleteIdle(queue))
		}
		return failure
	})
}

func (r *Run) discard(at *dial.Conn, b Buffer, ready int64) error {
	for _, queue := range b.Queues {
		if err := at.Do(&amqp.QueueDelete{Queue: queue}); err != nil {
			return err
		}
	}
	if ready > 0 {
		r.Log.Info().Str("queue", b.Name()).Int64("messages", ready).Msg("link's backlog deleted")
	}
	return nil
}

func (r *Run) moveBacklog(ctx context.Context, at *dial.Conn, b Buffer) error {
	w := r.worker
	p, err := w.supervisor.options.LastPump(ctx, r, w.ID, b.Definition, at)
	if err != nil {
		return err
	}
	if r.hasShelf() {
		if err := p.EmptyShelf(ctx); err != nil {
			return err
		}
	}
	return b.drain(ctx, p)
}

// awaitHeirs gives a link that takes this one's place, as when a policy names
// another upstream, time to take over its buffer. Unbinding that first would
// leave a gap. One at another address may lead elsewhere, and is waited for only briefly.
func (r *Run) awaitHeirs(ctx context.Context) error {
	present, found := r.PresentBuffer()
	if !found {
		return nil
	}
	w := r.worker
	uris, _ := w.notes.access(w.ID, present)
	var sharesAddress bool
	err := retry(ctx, func() error {
		heir, found := w.supervisor.unstartedHeir(w.ID)
		if !found {
			return nil
		}
		heirURIs, _ := heir.source(heir.Settings)
		sharesAddress = linkspec.ShareAddress(uris, heirURIs)
		return fmt.Errorf("keeps its queue %q for the link from the upstream %q, which has not connected yet", present.Name(), heir.Name)
	})
	if !sharesAddress {
		return ctx.Err()
	}
	return err
}

// siblings returns the other links of the same federated exchange, also those that are gone. It needs s.mu.
func (s *Supervisor) siblings(id ID) (all []Spec) {
	if id.Kind != Exchange {
		return nil
	}
	for _, other := range s.wanted {
		if other.ID != id && other.Kind == id.Kind && other.VHost == id.VHost && other.Target == id.Target {
			all = append(all, other)
		}
	}
	return all
}

// unstartedHeir returns a link between the same exchanges that is about to note its buffer.
func (s *Supervisor) unstartedHeir(id ID) (heir Spec, found bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, other := range s.siblings(id) {
		_, hasBuffer := s.notes.buffers(other.ID).present()
		if other.Source == id.Source && !other.Paused && !other.cleansUp && !hasBuffer {
			return other, true
		}
	}
	return Spec{}, false
}

// isInherited reports whether a link's buffer is the present one of another,
// as when an upstream is replaced by one of a new name. If that link is gone too, its clean-up sees to the buffer.
func (s *Supervisor) isInherited(id ID, b Buffer) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, other := range s.siblings(id) {
		present, found := s.notes.buffers(other.ID).present()
		if found && id.isSameQueue(b, present) {
			return true
		}
	}
	return false
}

// isSameQueue also takes two addresses for one if the clusters' names and the vhosts are the same.
func (id ID) isSameQueue(a, b Buffer) bool {
	if id.atOneAddress(a, b) {
		return true
	}
	aURIs, _ := id.source(a.Definition)
	bURIs, _ := id.source(b.Definition)
	return a.Name() == b.Name() && !a.Presumed && a.Broker == b.Broker && aURIs[0].VHost == bURIs[0].VHost
}

// GiveUp has the chosen links forget their former buffers, or all if they are
// gone, which then stay at their brokers. It reports whether there was any.
func (s *Supervisor) GiveUp(chosen func(ID) bool) (found bool, err error) {
	for _, link := range s.specs(func(link Spec) bool { return chosen(link.ID) }) {
		err := s.notes.insistOnChange(link.ID, func(n *bufferNote) {
			var kept []Buffer
			if present, hasPresent := n.present(); hasPresent && link.HasBuffer {
				kept = append(kept, present)
			}
			found = found || len(n.Buffers) > len(kept)
			n.Buffers = kept
		})
		if err != nil {
			return found, err
		}
	}
	return found, nil
}

// Purge has those of the chosen links that are gone delete their backlogs. It reports whether there was any.
func (s *Supervisor) Purge(chosen func(ID) bool) (found bool, err error) {
	for _, link := range s.specs(func(link Spec) bool { return link.cleansUp && chosen(link.ID) }) {
		found = true
		if err := s.notes.insistOnChange(link.ID, func(n *bufferNote) { n.Purged = true }); err != nil {
			return found, err
		}
	}
	return found, nil
}
