package federation

import (
	"slices"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/amqp/client"
	"github.com/leveret/leveret/exchange"
	"github.com/leveret/leveret/link/pump"
)

// A message and a binding each carry a trail: a table for each link that they
// have crossed, the last one first. That is how hops are counted and rings are seen.
const boundFromArgument = "x-bound-from"

// crossing is what one connected link writes in trails.
type crossing struct {
	definition
	here, there place
	uri         string
}

// stamp puts a hop at the front of a message's trail.
func (c *crossing) stamp(p *amqp.Properties, hop amqp.Table, trail []any) {
	pump.SetHeader(p, exchange.ReceivedFromHeader, append([]any{hop}, trail...))
	if !c.TrustUserID {
		p.Present &^= amqp.HasUserID
	}
}

// isAt reports whether a table of a trail names the place.
func (p place) isAt(hop any) bool {
	t, _ := hop.(amqp.Table)
	cluster, _ := t.Get("cluster-name")
	vhost, _ := t.Get("vhost")
	return cluster == p.cluster && vhost == p.vhost
}

// toExchange checks the trail too, as the upstream may have given the link a plain fanout.
func (c *crossing) toExchange(d *client.Event, m *client.Message) (forward bool) {
	m.Exchange = c.Target
	forward = true
	pump.Edit(m, func(p *amqp.Properties) {
		trail, _ := pump.Header(p, exchange.ReceivedFromHeader).([]any)
		forward = len(trail) < c.MaxHops && !slices.ContainsFunc(trail, c.here.isAt)
		c.stamp(p, amqp.Table{
			{Name: "uri", Value: c.uri},
			{Name: "exchange", Value: c.Source},
			{Name: "redelivered", Value: d.Redelivered},
			{Name: "cluster-name", Value: c.there.cluster},
			{Name: "vhost", Value: c.there.vhost},
		}, trail)
	})
	return forward
}

// toQueue sets no limit, as a message goes only to where a consumer waits. Its
// trail has one table for each queue, with a count of the visits.
func (c *crossing) toQueue(d *client.Event, m *client.Message) (forward bool) {
	m.Exchange = ""
	m.RoutingKey = c.Target
	pump.Edit(m, func(p *amqp.Properties) { c.stampVisit(p, d) })
	return true
}

func (c *crossing) stampVisit(p *amqp.Properties, d *client.Event) {
	trail, hasTravelled := pump.Header(p, exchange.ReceivedFromHeader).([]any)
	var visits int64
	var others []any
	for _, hop := range trail {
		t, _ := hop.(amqp.Table)
		if pump.Field[string](t, "uri") == c.uri && pump.Field[string](t, "queue") == c.Source {
			visits, _ = amqp.Integer(pump.Field[any](t, "visit-count"))
		} else {
			others = append(others, hop)
		}
	}
	c.stamp(p, amqp.Table{
		{Name: "uri", Value: c.uri},
		{Name: "queue", Value: c.Source},
		{Name: "redelivered", Value: d.Redelivered},
		{Name: "visit-count", Value: visits + 1},
	}, others)
	if !hasTravelled {
		pump.SetHeader(p, "x-original-exchange", d.Exchange)
		pump.SetHeader(p, "x-original-routing-key", d.RoutingKey)
	}
	if copies, has := p.Headers.Get("CC"); has { // it would reach other queues here
		p.Headers = p.Headers.AppendWithout(nil, "CC")
		pump.SetHeader(p, "x-original-cc", copies.Decode())
	}
}

// bindingArguments returns them as they go upstream, if the binding does.
// Bindings go against the messages, and as far as a message could come: each
// link allows the fewer of its own max-hops and one less than the link before.
func (c *crossing) bindingArguments(arguments amqp.Table, generation string) (_ amqp.Table, goes bool) {
	trail := pump.Field[[]any](arguments, boundFromArgument)
	if slices.ContainsFunc(trail, c.there.isAt) {
		return nil, false
	}
	hops := int64(c.MaxHops)
	if len(trail) > 0 {
		last, _ := trail[0].(amqp.Table)
		if left, given := amqp.Integer(pump.Field[any](last, "hops")); given {
			hops = min(hops, max(left, 1)-1)
		}
	}
	hop := amqp.Table{
		{Name: "cluster-name", Value: c.here.cluster},
		{Name: "exchange", Value: c.VHost + ":" + c.Target + generation},
		{Name: "hops", Value: int16(hops)},
		{Name: "vhost", Value: c.here.vhost},
	}
	return ordered(arguments.With(boundFromArgument, append([]any{hop}, trail...))), hops > 0
}

// ordered returns a copy of t in which every table is in order of name. Brokers
// compare a nested table as it was sent, so an unbind could miss its binding.
func ordered(t amqp.Table) amqp.Table {
	t = t.Sorted()
	for i := range t {
		t[i].Value = orderedValue(t[i].Value)
	}
	return t
}

func orderedValue(value any) any {
	switch v := value.(type) {
	case amqp.Table:
		return ordered(v)
	case []any:
		array := make([]any, len(v))
		for i := range v {
			array[i] = orderedValue(v[i])
		}
		return array
	}
	return value
}
