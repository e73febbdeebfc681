package federation

import (
	"maps"
	"slices"

	"github.com/rabbitmq/amqp091-go"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/exchange"
	"github.com/leveret/leveret/internal/link/pump"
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
func (c *crossing) stamp(m *pump.Message, hop amqp091.Table, trail []any) {
	headers := make(amqp091.Table, len(m.Headers)+1)
	maps.Copy(headers, m.Headers)
	headers[exchange.ReceivedFromHeader] = append([]any{hop}, trail...)
	if m.Headers = headers; !c.TrustUserID {
		m.UserId = ""
	}
}

// toExchange checks the trail too, as the upstream may have given the link a plain fanout.
func (c *crossing) toExchange(d *amqp091.Delivery, m *pump.Message) (forward bool) {
	trail, _ := d.Headers[exchange.ReceivedFromHeader].([]any)
	if len(trail) >= c.MaxHops || slices.ContainsFunc(trail, func(hop any) bool {
		t, _ := hop.(amqp091.Table)
		return t["cluster-name"] == c.here.cluster && t["vhost"] == c.here.vhost
	}) {
		return false
	}
	m.Exchange = c.Target
	c.stamp(m, amqp091.Table{
		"uri": c.uri, "exchange": c.Source, "redelivered": d.Redelivered, "cluster-name": c.there.cluster, "vhost": c.there.vhost,
	}, trail)
	return true
}

// toQueue sets no limit, as a message goes only to where a consumer waits. Its
// trail has one table for each queue, with a count of the visits.
func (c *crossing) toQueue(d *amqp091.Delivery, m *pump.Message) (forward bool) {
	trail, hasTravelled := d.Headers[exchange.ReceivedFromHeader].([]any)
	var visits int64
	trail = slices.DeleteFunc(slices.Clone(trail), func(hop any) bool {
		t, _ := hop.(amqp091.Table)
		same := t["uri"] == c.uri && t["queue"] == c.Source
		if same {
			visits, _ = amqp.Integer(t["visit-count"])
		}
		return same
	})
	m.Exchange, m.Key = "", c.Target
	c.stamp(m, amqp091.Table{"uri": c.uri, "queue": c.Source, "redelivered": d.Redelivered, "visit-count": visits + 1}, trail)
	if !hasTravelled {
		m.Headers["x-original-exchange"], m.Headers["x-original-routing-key"] = d.Exchange, d.RoutingKey
	}
	if copies, has := m.Headers["CC"]; has { // it would reach other queues here
		delete(m.Headers, "CC")
		m.Headers["x-original-cc"] = copies
	}
	return true
}

// bindingArguments returns them as they go upstream, if the binding does.
// Bindings go against the messages, and as far as a message could come: each
// link allows the fewer of its own max-hops and one less than the link before.
func (c *crossing) bindingArguments(arguments amqp.Table, generation string) (_ amqp.Table, goes bool) {
	value, _ := arguments.Get(boundFromArgument)
	trail, _ := value.([]any)
	hops := int64(c.MaxHops)
	for i, hop := range trail {
		t, _ := hop.(amqp.Table)
		field := func(name string) any { value, _ := t.Get(name); return value }
		if left, given := amqp.Integer(field("hops")); given && i == 0 {
			hops = min(hops, max(left, 1)-1)
		}
		if field("cluster-name") == c.there.cluster && field("vhost") == c.there.vhost {
			return nil, false
		}
	}
	hop := amqp.Table{
		{Name: "cluster-name", Value: c.here.cluster},
		{Name: "exchange", Value: c.VHost + ":" + c.Target + generation},
		{Name: "hops", Value: int16(hops)},
		{Name: "vhost", Value: c.here.vhost},
	}
	return arguments.With(boundFromArgument, append([]any{hop}, trail...)), hops > 0
}
