package federation

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/amqp/client"
	"github.com/leveret/leveret/exchange"
	"github.com/leveret/leveret/link"
	"github.com/leveret/leveret/link/dial"
	"github.com/leveret/leveret/vhost"
	"github.com/leveret/leveret/vhost/setting"
)

// outpost is what an exchange's link has upstream:
//
//	the upstream's exchange → a copy of each binding → the link's exchange → the link's queue
//
// AMQP cannot list bindings, and a queue's arguments cannot change. So the
// exchange and the queue each have two names: the one not in use is made anew
// before the other is deleted, and no message falls between them. Which is in
// use is asked of the upstream, so any node can take over at any point.
type outpost struct {
	*crossing
	conn  *dial.Conn
	plain *bool

	base       string // what the names start with
	queue      string
	generation string // what the exchange's name ends with
	// bindings are those that are upstream. unchecked are the ids of those that rebind has yet to send in this round.
	bindings  map[string]sharedBinding
	unchecked []string
}

// sharedBinding counts the bindings here that one upstream stands for.
type sharedBinding struct {
	vhost.Binding
	users int
}

// rebindBatch bounds what each check costs the upstream.
const rebindBatch = 200

const generationA, generationB, secondQueue = " A", " B", " 2"

// newOutpost gives RabbitMQ's names, so that a link takes over from RabbitMQ's
// of the same cluster name. identity is the name that the cluster had then.
func newOutpost(conn *dial.Conn, c *crossing, identity string, plain *bool) *outpost {
	name := "federation: " + c.Source + " -> " + identity
	if c.here.vhost != c.there.vhost {
		name += ":" + c.here.vhost + ":" + c.Target
	} else if c.Target != c.Source {
		name += ":" + c.Target
	}
	return &outpost{crossing: c, conn: conn, plain: plain, base: shorten(name, amqp.MaxShortString-len(generationA)), bindings: map[string]sharedBinding{}}
}

func (p *outpost) buffer(identity string) link.Buffer {
	return link.Buffer{
		Definition: p.value, Broker: p.there.cluster, Identity: identity,
		Queues: []string{p.base, p.base + secondQueue}, Exchanges: []string{p.base + generationA, p.base + generationB},
	}
}

func (p *outpost) ensureSource(like vhost.DeclareExchange) error {
	declare := &amqp.ExchangeDeclare{Exchange: p.Source, Type: like.Type, Durable: like.Durable, AutoDelete: like.AutoDelete, Arguments: like.Arguments}
	return ensure(p.conn, checkExchange(p.Source), declare)
}

// declareQueue chooses a queue that has the upstream's settings, and returns the other if there is one.
func (p *outpost) declareQueue() (former string, err error) {
	arguments := amqp.Table{{Name: setting.PurposeArgument, Value: "federation"}, {Name: "x-queue-type", Value: p.QueueType}}
	if p.Expires >= 0 {
		arguments = arguments.With("x-expires", p.Expires)
	}
	if p.MessageTTL >= 0 {
		arguments = arguments.With("x-message-ttl", p.MessageTTL)
	}
	first, second := p.base, p.base+secondQueue
	hasFirst, err := exists(p.conn, checkQueue(first))
	hasSecond, err2 := exists(p.conn, checkQueue(second))
	if err = cmp.Or(err, err2); err != nil {
		return "", err
	}
	if hasSecond && !hasFirst {
		first, second, hasFirst, hasSecond = second, first, true, false
	}
	declare := func(name string) error {
		p.queue = name
		return p.conn.Do(&amqp.QueueDeclare{Queue: name, Durable: true, Arguments: arguments})
	}
	if err := declare(first); !hasFirst || !client.RefusedWith(err, amqp.PreconditionFailed) {
		return when(hasSecond, second), err
	}
	// If the settings changed again before a queue was emptied, they have to wait for the next start.
	if err := declare(second); !hasSecond || !client.RefusedWith(err, amqp.PreconditionFailed) {
		return first, err
	}
	return first, nil
}

func when(condition bool, text string) string {
	if condition {
		return text
	}
	return ""
}

// replaceBindings leaves upstream these bindings and no others.
func (p *outpost) replaceBindings(bindings []vhost.Binding) error {
	bindings = p.count(bindings, +1)
	hasA, err := exists(p.conn, checkExchange(p.base+generationA))
	hasB, err2 := exists(p.conn, checkExchange(p.base+generationB))
	if err = cmp.Or(err, err2); err != nil {
		return err
	}
	if hasA && hasB { // a replacement was cut short, so either may lack some
		if err := p.switchTo(generationA, generationB, bindings); err != nil {
			return err
		}
		hasB = false
	}
	next, old := generationB, generationA
	if hasB {
		next, old = old, next
	}
	if err := p.declareExchange(p.base + next); err != nil {
		return err
	}
	return p.switchTo(next, old, bindings)
}

func (p *outpost) switchTo(next, old string, bindings []vhost.Binding) error {
	p.generation = next
	if err := p.conn.Do(&amqp.QueueBind{Queue: p.queue, Exchange: p.base + next}); err != nil {
		return err
	}
	if err := p.send(bindings, nil); err != nil {
		return err
	}
	return p.conn.Do(&amqp.ExchangeDelete{Exchange: p.base + old})
}

func (p *outpost) declareExchange(name string) error {
	declare := &amqp.ExchangeDeclare{
		Exchange: name, Type: "fanout", Durable: true, AutoDelete: true, Internal: true,
		Arguments: amqp.Table{{Name: setting.PurposeArgument, Value: "federation"}},
	}
	if !*p.plain {
		declare.Type = exchange.FederationType
		declare.Arguments = append(declare.Arguments,
			amqp.Field{Name: exchange.MaxHopsArgument, Value: int64(p.MaxHops)},
			amqp.Field{Name: exchange.DownstreamNameArgument, Value: p.here.cluster},
			amqp.Field{Name: exchange.DownstreamVHostArgument, Value: p.here.vhost})
	}
	err := p.conn.Do(declare)
	if *p.plain || err == nil || !strings.Contains(err.Error(), "exchange type") {
		return err
	}
	if *p.plain = true; p.conn.Err() != nil { // as RabbitMQ 3 does; the next attempt knows better
		return err
	}
	return p.declareExchange(name)
}

// changeBindings also checks that both exchanges are still there.
func (p *outpost) changeBindings(added, removed []vhost.Binding) error {
	added = p.count(added, +1)
	removed = p.count(removed, -1)
	if err := p.conn.Do(checkExchange(p.Source)); err != nil {
		return err
	}
	return p.send(added, removed)
}

// rebind sends some of the bindings again, and in time all. An upstream exchange
// that was deleted and declared again has lost them, and nothing tells of that.
func (p *outpost) rebind() error {
	if len(p.unchecked) == 0 {
		p.unchecked = slices.Collect(maps.Keys(p.bindings))
	}
	count := min(len(p.unchecked), rebindBatch)
	var batch []vhost.Binding
	for _, id := range p.unchecked[:count] {
		if b, stays := p.bindings[id]; stays {
			batch = append(batch, b.Binding)
		}
	}
	p.unchecked = p.unchecked[count:]
	return p.send(batch, nil)
}

// count returns the bindings that thereby get their first user, or lose their last.
func (p *outpost) count(bindings []vhost.Binding, change int) (turned []vhost.Binding) {
	for _, b := range bindings {
		arguments, goes := p.bindingArguments(b.Arguments, "")
		if !goes {
			continue
		}
		id := string(amqp.Table{{Value: b.Key}, {Value: arguments}}.Append(nil))
		before := p.bindings[id].users
		p.bindings[id] = sharedBinding{b, before + change}
		if before+change == 0 {
			delete(p.bindings, id)
		}
		if before == 0 || before+change == 0 {
			turned = append(turned, b)
		}
	}
	return turned
}

// send binds before it unbinds, and waits only once, for all.
func (p *outpost) send(added, removed []vhost.Binding) error {
	ch, err := p.conn.Channel()
	if err != nil {
		return err
	}
	defer ch.Close() //nolint:errcheck // the check below has had its answer
	own := p.base + p.generation
	for i, b := range append(added, removed...) {
		arguments, _ := p.bindingArguments(b.Arguments, p.generation)
		var request amqp.Method = &amqp.ExchangeBind{Destination: own, Source: p.Source, RoutingKey: b.Key, NoWait: true, Arguments: arguments}
		if i >= len(added) {
			request = &amqp.ExchangeUnbind{Destination: own, Source: p.Source, RoutingKey: b.Key, NoWait: true, Arguments: arguments}
		}
		if err := ch.Send(request); err != nil {
			return err
		}
	}
	_, err = ch.Call(checkExchange(own))
	return err
}
