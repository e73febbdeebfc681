package vhost

import (
	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/exchange"
	"github.com/leveret/leveret/internal/ordered"
	"github.com/leveret/leveret/message"
	"github.com/leveret/leveret/persist/record"
)

// Rehearsal is the way that a message would go.
type Rehearsal struct {
	// Keys has the routing key, and then those from CC and BCC.
	Keys      [][]byte
	Waypoints []Waypoint
	Queues    []Reached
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

// Waypoint is an exchange on a message's way.
type Waypoint struct {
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
	Alternate       string
	AlternateExists bool
	Holds           bool // it delays the message
	PicksAtRandom   bool
	// Matches counts the bindings that the table chose, once for each key.
	Matches int
	// Bindings has some of the BindingCount, or all.
	Bindings     []Candidate
	BindingCount int
}

// The ways to an exchange.
const (
	ViaPublish   = "publish"
	viaBinding   = "binding"
	viaAlternate = "alternate"
	viaDelay     = "delay"
)

// Candidate is a binding, and whether the table chose its destination by it or by another.
type Candidate struct {
	Binding
	Chosen bool
}

// Scope bounds what a rehearsal describes. Its queues are always complete.
type Scope struct {
	Waypoints, Bindings int
	// Similar are keys whose bindings are wanted even from a table that is too large to show.
	Similar [][]byte
}

// Rehearse routes a prepared message without publishing or counting it. Each exchange does
// what it does for a Router. Only the way goes further: past a delay, and to all that chance might pick.
func (v *VHost) Rehearse(who Actor, c record.Content, scope Scope) (Rehearsal, error) {
	r := rehearsal{v: v, scope: scope, now: c, later: c, seen: map[stop]bool{}}
	r.router.Lock(v, who)
	defer r.router.Unlock()
	x := v.exchanges[string(c.Exchange)]
	if x == nil {
		return Rehearsal{}, v.NotFound("exchange", string(c.Exchange))
	}
	r.Refusal = r.router.Enter(c.Exchange)
	if r.Refusal == nil {
		r.Refusal = r.router.CheckKeys(&c)
	}
	r.Keys = message.AppendKeys(nil, &c)
	message.EndDelay(&r.later, nil)

	// What is certain goes first, so that chance does not claim an exchange which both reach.
	r.certain = []arrival{{at: &x.destination, via: ViaPublish}}
	for i := 0; i < len(r.certain); i++ {
		r.follow(r.certain[i])
	}
	for i := 0; i < len(r.byChance); i++ {
		r.follow(r.byChance[i])
	}
	return r.Rehearsal, nil
}

type rehearsal struct {
	Rehearsal
	v      *VHost
	router Router
	scope  Scope // its Bindings are those that are left
	// The message before its delay, and after.
	now, later        record.Content
	certain, byChance []arrival
	seen              map[stop]bool
}

type arrival struct {
	Leg
	at        *destination
	via, from string
}

// stop is passed once before a delay, and once after.
type stop struct {
	at      *destination
	delayed bool
}

func (r *rehearsal) add(a arrival) {
	if a.ByChance {
		r.byChance = append(r.byChance, a)
	} else {
		r.certain = append(r.certain, a)
	}
}

func (r *rehearsal) follow(a arrival) {
	if r.seen[stop{a.at, a.Delayed}] {
		return
	}
	r.seen[stop{a.at, a.Delayed}] = true
	if q := a.at.queue; q != nil {
		r.Queues = append(r.Queues, Reached{q.Name(), a.Leg})
		return
	}
	x := a.at.exchange
	c := &r.now
	if a.Delayed {
		c = &r.later
	}
	waypoint := Waypoint{
		Leg: a.Leg, Via: a.via, From: a.from, Properties: new(message.Properties(c)),
		Exchange: x.declared.Name, Type: x.declared.Type, Routing: x.declared.routing(), Arguments: x.declared.Arguments,
		Alternate: x.alternate, AlternateExists: r.v.alternateOf(x) != nil, BindingCount: x.outgoing.len(),
	}
	matches := r.pass(x, c, &waypoint)
	if len(r.Waypoints) >= r.scope.Waypoints {
		return
	}
	if !waypoint.Holds {
		waypoint.Bindings = r.candidates(x, matches)
	}
	r.Waypoints = append(r.Waypoints, waypoint)
}

// pass has the router take the message through one exchange, and adds where it goes next. It returns what the bindings match.
func (r *rehearsal) pass(x *exchangeNode, c *record.Content, waypoint *Waypoint) (matches []*destination) {
	r.router.begin(c)
	next := arrival{Leg: waypoint.Leg, from: waypoint.Exchange}
	switch r.router.pass(x, c) {
	case intoStorage:
		waypoint.Holds = true
		r.Delay = message.Delay(waypoint.Properties.Headers)
		next.Delayed = true
		next.via = viaDelay
		next.at = &x.destination
		r.add(next)
		return nil
	case toAlternate:
		next.via = viaAlternate
		next.at = r.router.matches[0]
		r.add(next)
		return nil
	}
	matches = r.router.matches
	if x.table.PicksAtRandom() {
		matches = nil
		for b := range x.outgoing.all {
			matches = append(matches, b.to)
			waypoint.PicksAtRandom = waypoint.PicksAtRandom || b.to != matches[0]
		}
	}
	waypoint.Matches = len(matches)
	next.via = viaBinding
	next.ByChance = next.ByChance || waypoint.PicksAtRandom
	for _, next.at = range matches {
		r.add(next)
	}
	return matches
}

// candidates chooses the bindings to show, within the scope.
func (r *rehearsal) candidates(x *exchangeNode, matches []*destination) []Candidate {
	if x.isDefault() {
		return r.impliedBindings()
	}
	var shown ordered.Set[*binding]
	if x.outgoing.len() <= r.scope.Bindings {
		for b := range x.outgoing.all {
			shown.Add(b)
		}
		r.scope.Bindings -= x.outgoing.len()
	} else {
		kept := r.scope.Bindings / 2 // for the exchanges that follow
		likely := x.table.Match(&exchange.Message{Keys: r.scope.Similar}, matches)
		chooseBindings(&shown, x, likely, r.scope.Bindings-kept)
		r.scope.Bindings = kept
	}
	chosen := map[*destination]bool{}
	for _, d := range matches {
		chosen[d] = true
	}
	var all []Candidate
	for _, b := range shown.Members() {
		all = append(all, Candidate{Binding: b.describe(), Chosen: chosen[b.to]})
	}
	return all
}

// chooseBindings looks at no more than limit bindings, and first at those to the likely destinations.
func chooseBindings(shown *ordered.Set[*binding], x *exchangeNode, likely []*destination, limit int) {
	for _, d := range likely {
		for _, b := range d.incoming {
			if limit <= 0 {
				return
			}
			limit--
			if b.from == x {
				shown.Add(b)
			}
		}
	}
	for b := range x.outgoing.all {
		if limit <= 0 {
			return
		}
		limit--
		shown.Add(b)
	}
}

// impliedBindings gives the default exchange's: to the queues that the keys name or nearly do, and as many others as the scope allows.
func (r *rehearsal) impliedBindings() (all []Candidate) {
	var queues ordered.Set[*Queue]
	for _, keys := range [][][]byte{r.Keys, r.scope.Similar} {
		for _, key := range keys {
			if q := r.v.queues[string(key)]; q != nil {
				queues.Add(q)
			}
		}
	}
	for _, q := range r.v.listed[:min(r.scope.Bindings, len(r.v.listed))] {
		queues.Add(q)
	}
	for _, q := range queues.Members() {
		all = append(all, Candidate{Binding: Binding{Destination: q.Name(), Key: q.Name()}})
	}
	return all
}
