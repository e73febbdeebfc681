package link

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/amqp/client"
	"github.com/leveret/leveret/link/dial"
	"github.com/leveret/leveret/topology/linkspec"
)

// Buffer is a queue that a link from an exchange has at its source, where
// messages gather while the link is down. A link notes a buffer before it binds
// it, so none is forgotten. It has at most one present buffer. The others are
// former ones, which it empties and deletes.
//
// A request to unbind or delete a former buffer may arrive long after its
// worker was stopped. So a former buffer's name is never used again. Where the
// name is fixed and has to be, a lock shows that no such request is left.
type Buffer struct {
	// Definition is the parameter's value when it was last used, which says how to reach it.
	Definition string `json:"definition"`
	// Broker is the cluster name that was seen there.
	Broker string `json:"broker"`
	// Queues are the names that it may have. The first tells it from another buffer.
	Queues []string `json:"queues"`
	// FixedName says that RabbitMQ or the first release would look for it by that name.
	FixedName bool `json:"fixed_name,omitempty"`
	// A shovel's is bound to Exchange by Key. A federation link's is fed by Exchanges of its own.
	Exchange  string   `json:"exchange,omitempty"`
	Key       string   `json:"key,omitempty"`
	Exchanges []string `json:"exchanges,omitempty"`
	// Identity is the name that this cluster has in a federation link's names.
	Identity string `json:"identity,omitempty"`
	// AutoDelete says that the federated exchange is, so that its backlog goes with it.
	AutoDelete bool `json:"auto_delete,omitempty"`
	// Presumed says that it has not been seen. The first release would have made it, if the link ever ran.
	Presumed bool `json:"presumed,omitempty"`
}

// Name returns that of its first queue.
func (b Buffer) Name() string { return b.Queues[0] }

func (b Buffer) is(other Buffer) bool {
	return b.Definition == other.Definition && b.Name() == other.Name()
}

// bufferNote is what a link remembers of its buffers.
type bufferNote struct {
	Link ID `json:"link"`
	// Buffers are in the order of their use. The last is the present one, unless Retired.
	Buffers []Buffer `json:"buffers"`
	Retired bool     `json:"retired,omitempty"`
	// Purged says that the link is gone, and that a user has chosen to have its backlog deleted.
	Purged bool `json:"purged,omitempty"`
}

func decodeBuffers(value string) (n bufferNote) {
	_ = json.Unmarshal([]byte(value), &n) // an absent note is empty, and has none
	return n
}

func (n bufferNote) present() (b Buffer, found bool) {
	if n.Retired || len(n.Buffers) == 0 {
		return Buffer{}, false
	}
	return n.Buffers[len(n.Buffers)-1], true
}

func (n bufferNote) formers() []Buffer {
	if _, found := n.present(); found {
		return n.Buffers[:len(n.Buffers)-1]
	}
	return n.Buffers
}

func (b *notebook) buffers(id ID) bufferNote { return decodeBuffers(b.get(id.key()).Value) }

// changeBuffers stores the change, unless the note has changed meanwhile. A note with no buffer is deleted.
func (b *notebook) changeBuffers(id ID, change func(*bufferNote)) error {
	old := b.get(id.key()).Value
	buffers := decodeBuffers(old)
	buffers.Link = id
	change(&buffers)

	n := id.note(id.key())
	n.Lingers = true
	if len(buffers.Buffers) > 0 {
		value, _ := json.Marshal(buffers) // it has only strings and flags
		n.Value = string(value)
	}
	if err := b.set(n, old); err != nil {
		return fmt.Errorf("cannot store the names of the link's queues: %w", err)
	}
	return nil
}

// insistOnChange is changeBuffers for an operator, whose request must not fail because the link was at work.
func (b *notebook) insistOnChange(id ID, change func(*bufferNote)) (err error) {
	const attempts = 10
	for range attempts {
		before := b.get(id.key()).Value
		err = b.changeBuffers(id, change)
		if err == nil || b.get(id.key()).Value == before {
			break
		}
	}
	return err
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

// source reads a definition of the link: where it takes from, and whether it leaves its buffer there for good.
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
	return a.Name() == b.Name() && linkspec.ShareAddress(aURIs, bURIs)
}

// Buffers returns all that the link has noted, oldest first.
func (r *Run) Buffers() []Buffer { return r.buffers().Buffers }

// PresentBuffer returns the one that the link has last used, unless that has become a former one.
func (r *Run) PresentBuffer() (b Buffer, found bool) { return r.buffers().present() }

func (r *Run) buffers() bufferNote { return r.worker.notes.buffers(r.worker.ID) }

var errFormerName = errors.New("the link may not use the name of a former queue again")

// Use notes the present buffer, so that any other becomes a former one, and
// calls setUp to declare and bind it. No request about a former buffer can reach it then.
func (r *Run) Use(ctx context.Context, at *dial.Conn, present Buffer, setUp func() error) error {
	id := r.worker.ID
	var refusal error
	err := r.worker.notes.changeBuffers(id, func(n *bufferNote) {
		last, hasPresent := n.present()
		goesOn := hasPresent && last.Name() == present.Name()
		isNoted := slices.ContainsFunc(n.Buffers, func(b Buffer) bool { return b.Name() == present.Name() })
		if isNoted && !goesOn && !present.FixedName {
			refusal = errFormerName
			return
		}
		others := slices.DeleteFunc(n.Buffers, func(b Buffer) bool { return id.atOneAddress(b, present) })
		*n = bufferNote{Link: id, Buffers: append(others, present)}
	})
	if err != nil || refusal != nil {
		return errors.Join(err, refusal)
	}
	if !present.FixedName {
		return setUp()
	}
	return r.Exclusively(ctx, at, present, setUp)
}

// AddFormer notes a buffer that the link has found at its source, and is to empty.
func (r *Run) AddFormer(found Buffer) error {
	id := r.worker.ID
	return r.worker.notes.changeBuffers(id, func(n *bufferNote) {
		if !slices.ContainsFunc(n.Buffers, func(b Buffer) bool { return id.atOneAddress(b, found) }) {
			n.Retired = n.Retired || len(n.Buffers) == 0
			n.Buffers = slices.Insert(n.Buffers, 0, found)
		}
	})
}

// Forget is for a buffer that does not exist, or that is no longer the link's concern.
func (r *Run) Forget(gone Buffer) error {
	return r.worker.notes.changeBuffers(r.worker.ID, func(n *bufferNote) {
		if present, found := n.present(); found && present.is(gone) {
			n.Retired = true // or the one before it would pass for the present one
		}
		n.Buffers = slices.DeleteFunc(n.Buffers, gone.is)
	})
}

// retire makes the present buffer a former one. That comes before any request to unbind or delete it.
func (r *Run) retire(ctx context.Context) error {
	if _, found := r.PresentBuffer(); !found {
		return nil
	}
	if err := retry(ctx, r.checkCharge); err != nil {
		return err
	}
	return r.worker.notes.changeBuffers(r.worker.ID, func(n *bufferNote) { n.Retired = true })
}

// census is what a broker says of a buffer's queues.
type census struct {
	queues           int
	ready, consumers int64
}

func (b Buffer) count(at *dial.Conn) (c census, err error) {
	for _, name := range b.Queues {
		q, err := at.Inspect(name)
		// A user who may not look at the queue has not declared it either.
		if dial.IsMissing(err) || b.Presumed && client.RefusedWith(err, amqp.AccessRefused) {
			continue
		}
		if err != nil {
			return census{}, err
		}
		c.queues++
		c.ready += int64(q.MessageCount)
		c.consumers += int64(q.ConsumerCount)
	}
	return c, nil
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
	err := at.Do(&amqp.QueueUnbind{Queue: b.Name(), Exchange: b.Exchange, RoutingKey: b.Key})
	if dial.IsMissing(err) {
		return nil
	}
	return err
}
