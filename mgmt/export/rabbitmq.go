package export

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/amqp/tablejson"
	"github.com/leveret/leveret/auth"
	"github.com/leveret/leveret/vhost/setting"
)

const maxSegmentBytes = 3_000_000_000

// suitRabbitMQ converts or leaves out what RabbitMQ would refuse, and says so in LeftOut.
func (d *Document) suitRabbitMQ(bindings []*bindingList) {
	d.LeftOut = append([]string{}, d.LeftOut...)
	queues := map[string]int64{}
	for i := range d.Queues {
		d.suitQueue(&d.Queues[i])
		d.nameLostSettings(&d.Queues[i])
		queues[d.Queues[i].VHost]++
	}
	byHeaders := map[string]bool{}
	for i := range d.Exchanges {
		x := &d.Exchanges[i]
		d.nameIgnoredArguments(x)
		d.suitExchangeType(x)
		x.Arguments = d.withoutNulls(x, x.Arguments)
		byHeaders[x.String()] = x.Type == "headers"
	}
	for _, list := range bindings {
		list.keepIf(func(b binding) bool { return d.suitBinding(b, byHeaders) })
	}
	d.Policies = keepIf(d.Policies, func(p *policy) bool { return d.suitPolicy(p, &p.policyRule) })
	d.Parameters = keepIf(d.Parameters, func(p *parameter) bool { return d.suitParameter(p, queues[p.VHost]) })
}

// suitBinding reports whether the binding stays, and says which nulls it loses when it is written.
// byHeaders has the headers exchanges, by their String.
func (d *Document) suitBinding(b binding, byHeaders map[string]bool) bool {
	if !hasNull(amqp.Table(b.Arguments)) {
		return true
	}
	from, _ := b.ends()
	matchesHeaders := byHeaders[from] || b.Source == "amq.headers" || b.Source == "amq.match"
	if matchesHeaders {
		d.leaveOut("%s: RabbitMQ imports no null, and without it the binding would match otherwise", b)
		return false
	}
	d.withoutNulls(b, b.Arguments)
	return true
}

// keepIf lets keep change each element.
func keepIf[T any](all []T, keep func(*T) bool) []T {
	kept := make([]T, 0, len(all))
	for _, e := range all {
		if keep(&e) {
			kept = append(kept, e)
		}
	}
	return kept
}

func (d *Document) withoutNulls(e entry, arguments tablejson.Table) tablejson.Table {
	return keepIf(arguments, func(f *amqp.Field) bool {
		refused := hasNull(f.Value)
		if refused {
			d.leaveOut("the argument %q of %s: RabbitMQ imports no null", f.Name, e)
		}
		return !refused
	})
}

func hasNull(value any) bool {
	switch v := value.(type) {
	case amqp.Table:
		return slices.ContainsFunc(v, func(f amqp.Field) bool { return hasNull(f.Value) })
	case []any:
		return slices.ContainsFunc(v, hasNull)
	}
	return value == nil
}

// suitExchangeType keeps the exchange's routes, so that nothing published to it is dropped.
func (d *Document) suitExchangeType(x *exchange) {
	const delayedType = "x-delayed-type"
	if x.Type == "x-delayed-message" {
		routing, _ := amqp.Table(x.Arguments).Get(delayedType)
		x.Type, _ = routing.(string)
		x.Arguments = keepIf(x.Arguments, func(f *amqp.Field) bool { return f.Name != delayedType })
		d.leaveOut("the type x-delayed-message of %s, which RabbitMQ lacks: it will route at once", x)
	}
	if x.Type == "x-message-deduplication" {
		x.Type = "fanout"
		d.leaveOut("the type x-message-deduplication of %s, which RabbitMQ lacks: it becomes fanout, and will let duplicates through", x)
	}
}

func (d *Document) suitQueue(q *queue) {
	q.Edited, q.BeforeEdits = nil, nil
	arguments := amqp.Table(d.withoutNulls(q, q.Arguments))
	name, _ := arguments.Get(setting.QueueTypeArgument)
	kind := setting.QueueType(name.(string))
	if kind != setting.Classic && (!q.Durable || q.AutoDelete) {
		d.leaveOut("the type %s of %s, which becomes classic: no other type can be transient or auto-delete", kind, q)
		kind = setting.Classic
		arguments = arguments.With(setting.QueueTypeArgument, string(kind))
	}
	q.Arguments = tablejson.Table(keepIf(arguments, func(f *amqp.Field) bool {
		switch {
		case kind == setting.Quorum && f.Name == setting.Argument(setting.Overflow) && f.Value == "reject-publish-dlx":
			f.Value = "reject-publish"
			d.leaveOut("x-overflow reject-publish-dlx of %s, which becomes reject-publish: a quorum queue would drop its head instead", q)
		case setting.RabbitMQRefuses(f.Name, kind):
			d.leaveOut("%s of %s, which a %s queue refuses", f.Name, q, kind)
			return false
		case isOutOfRange(strings.TrimPrefix(f.Name, "x-"), f.Value) || f.Name == setting.Argument(setting.InitialClusterSize) && amqp.Equal(f.Value, int64(0)):
			d.leaveOut("%s of %s, whose value RabbitMQ refuses", f.Name, q)
			return false
		}
		return true
	}))
}

// isOutOfRange covers the settings for which Leveret takes more values.
func isOutOfRange(key string, value any) bool {
	switch key {
	case setting.StreamMaxSegmentSizeBytes:
		n, _ := amqp.Integer(value)
		return n > maxSegmentBytes
	case setting.QueueMasterLocator:
		locator, _ := value.(string)
		return !slices.Contains([]string{"client-local", "balanced", "random", "min-masters"}, locator)
	}
	return false
}

// suitPolicy reports whether anything is left of the policy.
func (d *Document) suitPolicy(e entry, rule *policyRule) bool {
	rule.Definition = keepIf(rule.Definition, func(f *amqp.Field) bool {
		switch {
		case isMirroring(f.Name):
			d.leaveOut("%s of %s: RabbitMQ 4 has no mirrored queues", f.Name, e)
		case setting.IsLeveretOnly(f.Name):
			d.leaveOut("%s of %s, which RabbitMQ 4.2 does not know", f.Name, e)
		case isOutOfRange(f.Name, f.Value):
			d.leaveOut("%s of %s, whose value RabbitMQ refuses", f.Name, e)
		default:
			return true
		}
		return false
	})
	if len(rule.Definition) == 0 {
		d.leaveOut("%s, of which nothing is left; one of lower priority may apply in its place", e)
	}
	return len(rule.Definition) > 0
}

func (d *Document) suitParameter(p *parameter, queues int64) (keep bool) {
	switch p.Component {
	case operatorPolicyComponent:
		var rule policyRule
		keep = json.Unmarshal(p.Value, &rule) == nil && d.suitPolicy(p, &rule)
		p.Value = encode(rule)
		return keep
	case limitsComponent:
		var l limits
		if json.Unmarshal(p.Value, &l) == nil && auth.Limits(l).Reached(auth.MaxQueues, int(queues)-1) {
			d.leaveOut("%s of vhost %q, as RabbitMQ would import only %d of its %d queues", auth.MaxQueues, p.VHost, l[auth.MaxQueues], queues)
			delete(l, auth.MaxQueues)
			p.Value = encode(l)
		}
		return len(l) > 0
	}
	if p.Paused {
		d.leaveOut("%s, which is paused: RabbitMQ would start it", p)
	}
	return !p.Paused
}
