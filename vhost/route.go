package vhost

import (
	"iter"
	"slices"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/exchange"
	"github.com/leveret/leveret/internal/ordered"
	"github.com/leveret/leveret/internal/stats"
	"github.com/leveret/leveret/message"
	"github.com/leveret/leveret/persist/record"
)

// Router finds where messages go, for publishes, dead letters, moves, forecasts
// and explanations alike. Lock it, Enter an exchange, Route any number of
// messages, and Unlock it. What it has found lasts until the next Route.
//
// The zero Router is ready. It keeps its buffers, and one goroutine may reuse it for any vhost.
type Router struct {
	guard guard
	entry *exchangeNode
	// allowedKeys is nil if the entry takes any key from the actor.
	allowedKeys func(string) bool

	// The message in hand.
	matched    exchange.Message
	properties amqp.Properties // parsed only if matched points to them
	matches    []*destination  // at one exchange

	// Where it goes.
	queues       ordered.Set[*Queue]
	exchanges    ordered.Set[*exchangeNode]
	replies      []Reply
	keysDecide   bool
	edges        []edge // noted only while some exchange deduplicates
	passesFilter bool
	way          []Hop
}

// Reply is a requester that a message reaches with no queue between.
type Reply struct {
	To      Replier
	Address []byte
}

// edge is a part of a message's way. The first comes from nil.
type edge struct {
	from *exchangeNode
	to   *destination
}

// Lock holds the vhost's topology still, and routes for who. Until Unlock, its
// caller must call nothing that takes the vhost's lock, nor wait for a commit.
func (r *Router) Lock(v *VHost, who Actor) {
	v.mu.RLock()
	r.guard = guard{v: v, who: who}
}

// Unlock undoes Lock.
func (r *Router) Unlock() { r.guard.v.mu.RUnlock() }

// Enter chooses the exchange at which messages start. It fails if there is none, or the actor may not publish to it.
func (r *Router) Enter(name []byte) error {
	x, err := r.guard.publishTo(name)
	if err != nil {
		return err
	}
	r.entry = x
	r.allowedKeys = r.guard.topicKeys(Write, x)
	r.keysDecide = false
	return nil
}

// IsAt reports whether the exchange of that name is the one entered.
func (r *Router) IsAt(name []byte) bool { return string(name) == r.entry.declared.Name }

// IsAtStorage reports whether a queue is the storage of the exchange entered.
func (r *Router) IsAtStorage(q *Queue) bool {
	return r.entry.storage != nil && r.entry.storage.queue == q
}

// HasBindings reports whether any leads out of the exchange entered.
func (r *Router) HasBindings() bool { return r.entry.outgoing.len() > 0 }

// Count adds to a count of the exchange entered.
func (r *Router) Count(what stats.Kind, n int) { r.entry.tally.Add(what, int64(n)) }

// CheckKeys fails if the actor may not publish with one of the message's routing keys.
func (r *Router) CheckKeys(c *record.Content) error {
	if r.allowedKeys == nil {
		return nil
	}
	return r.guard.needKeysOf(c, r.entry, r.allowedKeys)
}

// Route follows the bindings from the exchange entered, and passes each exchange once.
func (r *Router) Route(c *record.Content) {
	r.begin(c)
	r.reach(nil, &r.entry.destination)
	for i := 0; i < r.exchanges.Len(); i++ {
		x := r.exchanges.Members()[i]
		r.pass(x, c)
		for _, d := range r.matches {
			r.reach(x, d)
		}
	}
}

// begin forgets the last message.
func (r *Router) begin(c *record.Content) {
	r.matched.Keys = message.AppendKeys(r.matched.Keys[:0], c)
	r.matched.Properties = nil
	r.queues.Reset()
	r.exchanges.Reset()
	r.replies = r.replies[:0]
	r.keysDecide = true
	r.edges = r.edges[:0]
	r.passesFilter = false
}

// passage is how a message leaves an exchange.
type passage uint8

const (
	byMatching passage = iota // which may find nothing
	intoStorage
	toAlternate
)

// pass is all that one exchange does with the message in hand. It sets r.matches to where that goes next.
func (r *Router) pass(x *exchangeNode, c *record.Content) passage {
	r.matches = r.matches[:0]
	if x.isDefault() {
		r.matchByName()
		return byMatching
	}
	if x.delays || !x.table.KeysDecide() {
		r.keysDecide = false
		r.parse(c)
	}
	if x.delays && message.Delay(r.properties.Headers) > 0 {
		r.matches = append(r.matches, &x.storage.queue.destination)
		return intoStorage
	}
	r.matches = x.table.Match(&r.matched, r.matches)
	if len(r.matches) > 0 {
		return byMatching
	}
	if alternate := r.guard.v.alternateOf(x); alternate != nil {
		r.matches = append(r.matches, &alternate.destination)
		return toAlternate
	}
	return byMatching
}

func (r *Router) parse(c *record.Content) {
	if r.matched.Properties == nil {
		r.properties = message.Properties(c)
		r.matched.Properties = &r.properties
	}
}

// matchByName is the default exchange.
func (r *Router) matchByName() {
	v := r.guard.v
	for _, key := range r.matched.Keys {
		if q := v.queues[string(key)]; q != nil {
			r.matches = append(r.matches, &q.destination)
			continue
		}
		to := v.findReplier(key)
		if to != nil && !slices.ContainsFunc(r.replies, func(earlier Reply) bool { return earlier.To == to }) {
			r.replies = append(r.replies, Reply{To: to, Address: key})
		}
	}
}

func (r *Router) reach(from *exchangeNode, to *destination) {
	if to.queue != nil {
		r.queues.Add(to.queue)
	} else {
		r.exchanges.Add(to.exchange)
		r.passesFilter = r.passesFilter || to.exchange.deduplicates
	}
	if r.guard.v.deduplicatingCount > 0 {
		r.edges = append(r.edges, edge{from, to})
	}
}

// Queues returns those that the message reaches, each once. One in which it first waits is among them.
func (r *Router) Queues() []*Queue { return r.queues.Members() }

// Replies returns the requesters that it reaches.
func (r *Router) Replies() []Reply { return r.replies }

// KeysDecide reports whether another message with the same routing keys would go the same way.
func (r *Router) KeysDecide() bool { return r.keysDecide }

// Exchanges yields the name of each exchange that it passes, and the type that does the matching there.
func (r *Router) Exchanges() iter.Seq2[string, string] {
	return func(yield func(name, routing string) bool) {
		for _, x := range r.exchanges.Members() {
			if !yield(x.declared.Name, x.declared.routing()) {
				return
			}
		}
	}
}

// PassesFilter reports whether an exchange on its way deduplicates.
func (r *Router) PassesFilter() bool { return r.passesFilter }

// Hop is a part of a message's way, from an exchange to a queue or to another exchange.
type Hop struct {
	// From is empty for the hop into the first exchange. The default exchange is on no way that passes a filter.
	From     string
	Queue    *Queue // or else Exchange
	Exchange string
	// Keys is the storage of that exchange, if it deduplicates.
	Keys *Queue
}

// Way returns every hop of a message that PassesFilter.
func (r *Router) Way() []Hop {
	r.way = r.way[:0]
	for _, e := range r.edges {
		hop := Hop{Queue: e.to.queue}
		if e.from != nil {
			hop.From = e.from.declared.Name
		}
		if x := e.to.exchange; x != nil {
			hop.Exchange = x.declared.Name
			if x.deduplicates {
				hop.Keys = x.storage.queue
			}
		}
		r.way = append(r.way, hop)
	}
	return r.way
}
