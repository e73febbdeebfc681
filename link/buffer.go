package link

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/amqp/client"
	"github.com/leveret/leveret/link/dial"
	"github.com/leveret/leveret/link/pump"
	"github.com/leveret/leveret/topology/linkspec"
)

// DetailStranded is the detail of a status that says why a former buffer cannot be emptied.
const DetailStranded = "stranded"

// Buffer is a queue that a link from an exchange has at its source, where
// messages gather while the link is down. A link notes a buffer before it binds
// it, so none is forgotten. Its last buffer is the present one. The others are
// former ones, which it empties and deletes. When the link is gone, all are deleted.
type Buffer struct {
	// Definition is the parameter's value when it was last used, which says how to reach it.
	Definition string `json:"definition"`
	// Broker is the cluster name that was seen there.
	Broker string `json:"broker"`
	// Queues are the names that it may have. The first tells it from another buffer.
	Queues []string `json:"queues"`
	// A shovel's is bound to Exchange by Key. A federation link's is fed by Exchanges of its own.
	Exchange  string   `json:"exchange,omitempty"`
	Key       string   `json:"key,omitempty"`
	Exchanges []string `json:"exchanges,omitempty"`
	// Identity is the name that this cluster has in a federation link's names.
	Identity string `json:"identity,omitempty"`
}

// bufferNote is the value of a link's note.
type bufferNote struct {
	Link    ID       `json:"link"`
	Buffers []Buffer `json:"buffers"`
}

func decodeBuffers(value string) (n bufferNote) {
	_ = json.Unmarshal([]byte(value), &n) // an absent note is empty, and has none
	return n
}

func (b *notebook) buffers(id ID) []Buffer { return decodeBuffers(b.get(id.key()).Value).Buffers }

func (b *notebook) changeBuffers(id ID, change func([]Buffer) []Buffer) error {
	old := b.get(id.key()).Value
	n := id.note(id.key())
	n.Lingers = true
	if buffers := change(decodeBuffers(old).Buffers); len(buffers) > 0 {
		value, _ := json.Marshal(bufferNote{id, buffers}) // it has only strings
		n.Value = string(value)
	}
	if err := b.set(n, old); err != nil {
		return fmt.Errorf("cannot store the names of the link's queues: %w", err)
	}
	return nil
}

func (b *notebook) forget(id ID, gone Buffer) error {
	return b.changeBuffers(id, func(all []Buffer) []Buffer {
		return slices.DeleteFunc(all, func(other Buffer) bool {
			return other.Definition == gone.Definition && other.Queues[0] == gone.Queues[0]
		})
	})
}

// access says how to reach a buffer, and whether the link's settings say to
// leave it. The parameter may have changed since, as when a password was renewed.
func (b *notebook) access(id ID, buffer Buffer) (uris []linkspec.URI, keep bool) {
	latest, defined := b.options.Topology.Parameter(id.VHost, id.Component(), id.Name)
	if !defined {
		latest = b.get(id.key()).Final
	}
	uris, keep = id.source(buffer.Definition)
	latestURIs, latestKeep := id.source(latest)
	if linkspec.ShareAddress(uris, latestURIs) {
		uris = latestURIs
	}
	return uris, keep || latestKeep
}

func (id ID) source(definition string) (uris []linkspec.URI, keep bool) {
	if id.Kind == Shovel {
		s, _ := linkspec.ParseShovel(definition)
		return s.Source.URIs, false
	}
	u, _ := linkspec.ParseUpstream(id.VHost, definition)
	return u.URIs, u.KeepsResources
}

// atOneAddress reports whether two buffers are known, without asking, to be one.
func (id ID) atOneAddress(a, b Buffer) bool {
	aURIs, _ := id.source(a.Definition)
	bURIs, _ := id.source(b.Definition)
	return a.Queues[0] == b.Queues[0] && linkspec.ShareAddress(aURIs, bURIs)
}

// Buffers returns those that the link has noted, oldest first.
func (r *Run) Buffers() []Buffer { return r.worker.notes.buffers(r.worker.ID) }

// Use notes the present buffer. Any other becomes a former one.
func (r *Run) Use(present Buffer) error {
	id := r.worker.ID
	return r.worker.notes.changeBuffers(id, func(all []Buffer) []Buffer {
		all = slices.DeleteFunc(all, func(b Buffer) bool { return id.atOneAddress(b, present) })
		return append(all, present)
	})
}

// unbind stops messages from coming to a buffer.
func (b Buffer) unbind(at *dial.Conn) error {
	for _, name := range b.Exchanges {
		if err := at.Do(&amqp.ExchangeDelete{Exchange: name}); err != nil {
			return err
		}
	}
	if b.Exchange == "" {
		return nil
	}
	err := at.Do(&amqp.QueueUnbind{Queue: b.Queues[0], Exchange: b.Exchange, RoutingKey: b.Key})
	if dial.IsMissing(err) {
		return nil
	}
	return err
}

// isVHostGone relies on the text, as a missing permission has the same code.
func isVHostGone(err error) bool {
	refusal, ok := errors.AsType[*client.Refusal](err)
	return ok && refusal.Code == amqp.NotAllowed && strings.HasPrefix(refusal.Text, "NOT_ALLOWED - vhost ") && strings.HasSuffix(refusal.Text, " not found")
}

// CatchUp comes before a link consumes. It forwards what is on the shelf, and
// then what is in the former buffers, with the pump that from makes for their
// broker. A former buffer that is out of reach does not hold the link up:
// the context that is returned ends, and the link starts again, once it is worth another try.
func (r *Run) CatchUp(ctx context.Context, source *dial.Conn, prefetch int, from func(*dial.Conn) pump.Pump) (context.Context, error) {
	w := r.worker
	if w.shelf != nil && hasShelf(w.notes.options.Topology, w.ID) {
		r.Running()
		if err := from(source).EmptyShelf(ctx); err != nil {
			return ctx, err
		}
	}
	r.SetDetail(DetailStranded, "")
	var stranded []Buffer
	for _, b := range r.FormerBuffers() {
		at, err := r.reachFormer(ctx, b, source)
		if at != nil {
			r.Running()
			err = r.emptyFormer(ctx, b, from(at), prefetch)
		}
		if err == nil {
			err = w.notes.forget(w.ID, b)
		} else if ctx.Err() != nil || errors.Is(err, pump.ErrAgain) || source.Err() != nil {
			return ctx, err
		}
		if at != nil && at != source {
			_ = at.Close() // what it has not acknowledged comes again
		}
		if err != nil {
			stranded = append(stranded, b)
			r.SetDetail(DetailStranded, fmt.Sprintf("cannot empty its former queue %q: %v", b.Queues[0], err))
		}
	}
	if stranded == nil {
		return ctx, nil
	}
	ctx, again := context.WithCancel(ctx)
	r.watchers.Go(func() {
		defer again()
		r.again.Store(r.awaitStranded(stranded))
	})
	return ctx, nil
}

// FormerBuffers returns those that are still to be emptied.
func (r *Run) FormerBuffers() []Buffer {
	all := r.Buffers()
	if !r.worker.HasBuffer || len(all) == 0 {
		return all
	}
	return all[:len(all)-1]
}

// reachFormer returns no connection and no error for a buffer that needs nothing done.
func (r *Run) reachFormer(ctx context.Context, b Buffer, source *dial.Conn) (*dial.Conn, error) {
	w := r.worker
	uris, keep := w.notes.access(w.ID, b)
	if keep || w.isInherited(w.ID, b) {
		return nil, nil
	}
	if linkspec.ShareAddress(uris, []linkspec.URI{source.URI}) && !r.mayBePresent(b) {
		return source, nil
	}
	// An address that was silent is left to awaitStranded, or each start would wait for it.
	var at *dial.Conn
	err := w.unreachable(b)
	if err == nil {
		at, err = r.Dial(ctx, "", uris)
	}
	switch {
	case isVHostGone(err):
		return nil, nil
	case err != nil && r.mayBePresent(b) && b.Broker == source.Broker() && uris[0].VHost == source.URI.VHost:
		return nil, nil // the broker has moved to the new address
	case err != nil:
		w.setUnreachable(b, err)
		return nil, err
	}
	if r.mayBePresent(b) {
		if same, _ := source.IsSameVHost(at, b.Queues[0]); same {
			_ = at.Close() // it holds nothing
			return nil, nil
		}
	}
	return at, nil
}

// mayBePresent reports whether a former buffer has the present one's name, and so is that if the broker is the same.
func (r *Run) mayBePresent(b Buffer) bool {
	all := r.Buffers()
	return r.worker.HasBuffer && len(all) > 0 && all[len(all)-1].Queues[0] == b.Queues[0]
}

func (r *Run) emptyFormer(ctx context.Context, b Buffer, p pump.Pump, prefetch int) error {
	if err := b.unbind(p.Source); err != nil {
		return err
	}
	for _, queue := range b.Queues {
		if err := p.Drain(ctx, queue, prefetch); err != nil {
			return err
		}
	}
	return nil
}

// awaitStranded reports whether the link should start again, as a buffer
// answers or is given up. It returns false once the attempt is over.
func (r *Run) awaitStranded(stranded []Buffer) bool {
	w := r.worker
	for {
		w.strandedWait = min(max(2*w.strandedWait, w.ReconnectDelay, shortestWait), longestWait)
		select {
		case <-time.After(w.strandedWait):
		case <-r.over.Done():
			return false
		}
		if len(r.FormerBuffers()) < len(stranded) {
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
