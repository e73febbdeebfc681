package vhost

import (
	"slices"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/exchange"
	"github.com/leveret/leveret/message"
	"github.com/leveret/leveret/persist/record"
)

// router finds where one message goes. It keeps its buffers between messages.
type router struct {
	queues    set[*Queue]
	repliers  []Replier
	addresses [][]byte // one for each of repliers
	// reusable says that another message with the same keys goes the same way.
	reusable bool

	// screened says that the way passes something that deduplicates. Then edges has it.
	screened bool
	edges    []edge

	parsed     bool
	exchanges  set[*exchangeNode]
	keys       [][]byte
	matches    []*destination
	properties amqp.Properties
}

// route follows the bindings from x, visiting each exchange once. The vhost
// must be locked.
func (r *router) route(v *VHost, x *exchangeNode, c *record.Content) {
	r.reset()
	r.reusable, r.parsed = true, false
	r.keys = message.AppendKeys(r.keys, c)
	matched := exchange.Message{Keys: r.keys}
	r.reach(v, nil, &x.destination)
	for i := 0; i < len(r.exchanges.members); i++ {
		x := r.exchanges.members[i]
		if x.declared.Name == "" {
			r.routeByName(v, x)
			continue
		}
		if x.delays || !x.table.KeysDecide() {
			r.reusable = false
			matched.Properties = r.parse(c)
		}
		if x.delays && message.Delay(r.properties.Headers) > 0 {
			r.reach(v, x, &x.storage.delayed.destination)
			continue
		}
		r.matches = x.table.Match(&matched, r.matches[:0])
		if len(r.matches) == 0 && x.alternate != "" && v.exchanges[x.alternate] != nil {
			r.reach(v, x, &v.exchanges[x.alternate].destination)
		}
		for _, d := range r.matches {
			r.reach(v, x, d)
		}
	}
}

func (r *router) parse(c *record.Content) *amqp.Properties {
	if !r.parsed {
		r.properties, r.parsed = message.Properties(c), true
	}
	return &r.properties
}

func (r *router) reach(v *VHost, from *exchangeNode, to *destination) {
	if to.queue != nil {
		r.queues.add(to.queue)
	} else {
		r.exchanges.add(to.exchange)
	}
	if v.screens > 0 {
		r.edges, r.screened = append(r.edges, edge{from, to}), r.screened || to.screen.on()
	}
}

// routeByName is the default exchange.
func (r *router) routeByName(v *VHost, x *exchangeNode) {
	for _, key := range r.keys {
		if q := v.queues[string(key)]; q != nil {
			r.reach(v, x, &q.destination)
		} else if replier := v.replierFor(key); replier != nil && !slices.Contains(r.repliers, replier) {
			r.repliers = append(r.repliers, replier)
			r.addresses = append(r.addresses, key)
		}
	}
}

func (r *router) reset() {
	r.queues.reset()
	r.exchanges.reset()
	r.addresses = r.addresses[:0]
	r.repliers, r.keys, r.edges, r.screened = r.repliers[:0], r.keys[:0], r.edges[:0], false
}

// set keeps its members in order of arrival. It needs no map while it is small.
type set[T comparable] struct {
	members []T
	index   map[T]int
}

const smallSet = 16

func (s *set[T]) has(member T) bool {
	if len(s.members) <= smallSet {
		return slices.Contains(s.members, member)
	}
	_, ok := s.index[member]
	return ok
}

// add returns the member's position.
func (s *set[T]) add(member T) int {
	if len(s.members) <= smallSet {
		if i := slices.Index(s.members, member); i >= 0 {
			return i
		}
	} else if i, ok := s.index[member]; ok {
		return i
	}
	s.members = append(s.members, member)
	if len(s.members) > smallSet {
		if s.index == nil {
			s.index = map[T]int{}
		}
		for i := len(s.index); i < len(s.members); i++ {
			s.index[s.members[i]] = i
		}
	}
	return len(s.members) - 1
}

func (s *set[T]) reset() {
	s.members = s.members[:0]
	if len(s.index) > 0 {
		clear(s.index)
	}
}
