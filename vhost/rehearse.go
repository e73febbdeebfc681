package vhost

import (
	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/exchange"
	"github.com/leveret/leveret/message"
	"github.com/leveret/leveret/persist/record"
)

// Rehearsal is the way that a message would go.
type Rehearsal struct {
	// Keys has the routing key, and then those from CC and BCC.
	Keys   [][]byte
	Visits []Visit
	Queues []Reached
	// Delay is the milliseconds that the message would wait, or 0.
	Delay int64
	// Refusal is what a publish by the actor would fail with, or nil.
	Refusal error
}

// Leg says when a message gets somewhere, and whether that is left to chance.
type Leg struct{ Delayed, ByChance bool }

// Reached is a queue on a message's way. It may be reached on several legs.
type Reached struct {
	Name string
	Leg
}

// Visit is an exchange on a message's way.
type Visit struct {
	Leg
	Exchange, Type string
	// Routing is the type that does its matching.
	Routing   string
	Arguments amqp.Table
	// Via says how the message came from the exchange From.
	Via, From string
	// Properties are the message's here, as a delay changes a header.
	Properties *amqp.Properties
	// Alternate is the one in force, or empty.
	Alternate                             string
	AlternateExists, Holds, PicksAtRandom bool
	// Matches counts the bindings that the table chose, once for each key.
	Matches int
	// Bindings has some of the BindingCount, or all.
	Bindings     []Candidate
	BindingCount int
}

// The ways to an exchange.
const (
	ViaPublish   = "publish"
	ViaBinding   = "binding"
	ViaAlternate = "alternate"
	ViaDelay     = "delay"
)

// Candidate is a binding, and whether the table chose its destination by it or by another.
type Candidate struct {
	Binding
	Chosen bool
}

// Scope bounds what a rehearsal describes. Its queues are always complete.
type Scope struct {
	Visits, Bindings int
	// Similar are keys whose bindings are wanted even from a table that is too large to show.
	Similar [][]byte
}

// Rehearse routes a prepared message without publishing or counting it. It
// must agree with router.route, and with exchangeStorage.route after a delay.
func (v *VHost) Rehearse(who Actor, c record.Content, scope Scope) (Rehearsal, error) {
	v.mu.RLock()
	defer v.mu.RUnlock()
	x := v.exchanges[string(c.Exchange)]
	if x == nil {
		return Rehearsal{}, v.notFound("exchange", string(c.Exchange))
	}
	r := rehearsal{v: v, scope: scope, seen: map[stop]bool{}, now: message.Properties(&c)}
	g := guard{v: v, who: who}
	if _, r.Refusal = g.publishTo(c.Exchange); r.Refusal == nil {
		r.Refusal = g.needKeysOf(&c, x, g.topicKeys(Write, x))
	}
	r.Keys = message.AppendKeys(nil, &c)
	message.EndDelay(&c, nil)
	r.later = message.Properties(&c)

	// What is certain goes first, so that chance does not claim an exchange which both reach.
	r.certain = []hop{{to: &x.destination, via: ViaPublish}}
	for _, hops := range []*[]hop{&r.certain, &r.byChance} {
		for i := 0; i < len(*hops); i++ {
			r.follow((*hops)[i])
		}
	}
	return r.Rehearsal, nil
}

type rehearsal struct {
	Rehearsal
	v                 *VHost
	scope             Scope
	now, later        amqp.Properties
	certain, byChance []hop
	seen              map[stop]bool
}

type hop struct {
	Leg
	to        *destination
	via, from string
}

type stop struct {
	at      *destination
	delayed bool
}

func (r *rehearsal) add(h hop) {
	if h.ByChance {
		r.byChance = append(r.byChance, h)
	} else {
		r.certain = append(r.certain, h)
	}
}

func (r *rehearsal) follow(h hop) {
	if r.seen[stop{h.to, h.Delayed}] {
		return
	}
	r.seen[stop{h.to, h.Delayed}] = true
	if h.to.queue != nil {
		r.Queues = append(r.Queues, Reached{h.to.queue.Name(), h.Leg})
		return
	}
	x := h.to.exchange
	visit := Visit{
		Leg: h.Leg, Exchange: x.declared.Name, Type: x.declared.Type, Routing: x.declared.routing(), Via: h.via, From: h.from,
		Arguments: x.declared.Arguments, Properties: &r.now, Alternate: x.alternate, AlternateExists: x.alternate != "" && r.v.exchanges[x.alternate] != nil, BindingCount: len(x.outgoing),
	}
	if h.Delayed {
		visit.Properties = &r.later
	}
	var matches []*destination
	if delay := message.Delay(visit.Properties.Headers); x.delays && delay > 0 {
		visit.Holds, r.Delay = true, delay
		r.add(hop{Leg{true, h.ByChance}, h.to, ViaDelay, visit.Exchange})
	} else {
		matches = r.match(x, &visit)
		if visit.Matches = len(matches); len(matches) == 0 && visit.AlternateExists {
			r.add(hop{h.Leg, &r.v.exchanges[x.alternate].destination, ViaAlternate, visit.Exchange})
		}
	}
	for _, d := range matches {
		r.add(hop{Leg{h.Delayed, h.ByChance || visit.PicksAtRandom}, d, ViaBinding, visit.Exchange})
	}
	if len(r.Visits) < r.scope.Visits {
		if !visit.Holds {
			visit.Bindings = r.candidates(x, matches)
		}
		r.Visits = append(r.Visits, visit)
	}
}

// match gives all that a random exchange might pick.
func (r *rehearsal) match(x *exchangeNode, visit *Visit) (matches []*destination) {
	switch {
	case x.declared.Name == "":
		return r.byName(r.Keys)
	case visit.Routing == "x-random" || visit.Routing == "x-local-random":
		for _, b := range x.outgoing {
			matches = append(matches, b.to)
			visit.PicksAtRandom = visit.PicksAtRandom || b.to != matches[0]
		}
		return matches
	}
	return x.table.Match(&exchange.Message{Keys: r.Keys, Properties: visit.Properties}, nil)
}

func (r *rehearsal) byName(keys [][]byte) (found []*destination) {
	for _, key := range keys {
		if q := r.v.queues[string(key)]; q != nil {
			found = append(found, &q.destination)
		}
	}
	return found
}

// candidates spends the scope first on the destinations that match or nearly do.
func (r *rehearsal) candidates(x *exchangeNode, matches []*destination) (all []Candidate) {
	if x.declared.Name == "" {
		return r.namedQueues()
	}
	chosen, taken := map[*destination]bool{}, map[*binding]bool{}
	for _, d := range matches {
		chosen[d] = true
	}
	take := func(b *binding) (goOn bool) {
		if r.scope.Bindings > 0 && b.from == x && !taken[b] {
			taken[b], all = true, append(all, Candidate{b.describe(), chosen[b.to]})
		}
		r.scope.Bindings--
		return r.scope.Bindings > 0
	}
	if len(x.outgoing) > r.scope.Bindings {
		// Half is left for the exchanges that follow.
		kept := r.scope.Bindings / 2
		r.scope.Bindings -= kept
		defer func() { r.scope.Bindings = max(r.scope.Bindings, 0) + kept }()
		for _, d := range x.table.Match(&exchange.Message{Keys: r.scope.Similar}, matches) {
			for _, b := range d.incoming {
				if !take(b) {
					return all
				}
			}
		}
	}
	for _, b := range x.outgoing {
		if !take(b) {
			break
		}
	}
	return all
}

// namedQueues gives the default exchange's implied bindings, for as many queues as the scope allows.
func (r *rehearsal) namedQueues() (all []Candidate) {
	var queues set[*Queue]
	for _, d := range append(r.byName(r.Keys), r.byName(r.scope.Similar)...) {
		queues.add(d.queue)
	}
	for _, q := range r.v.listed[:min(max(r.scope.Bindings, 0), len(r.v.listed))] {
		queues.add(q)
	}
	for _, q := range queues.members {
		all = append(all, Candidate{Binding: Binding{Destination: q.Name(), Key: q.Name()}})
	}
	return all
}
