package federation

import (
	"fmt"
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
	conn   *dial.Conn
	buffer link.Buffer
	// plain says that the upstream lacks x-federation-upstream. It outlasts the connection.
	plain *bool

	// queue is the one in use. formerQueue, if there is one, has other settings and is to be emptied.
	queue, formerQueue string
	// generation is what the name of the exchange in use ends with.
	generation string
	// bindings are those that are upstream, by id.
	bindings map[string]sharedBinding
	// unchecked are the ids of those that rebind has yet to send in this round.
	unchecked []string
}

// sharedBinding counts the bindings here that one upstream stands for.
type sharedBinding struct {
	vhost.Binding
	users int
}

// rebindBatch bounds what each check costs the upstream.
const rebindBatch = 200

// What the names of the two exchanges, and of the second queue, end with.
const (
	generationA = " A"
	generationB = " B"
	secondQueue = " 2"
)

// buffer has RabbitMQ's names, so that a link takes over from RabbitMQ's of the
// same cluster name. identity is the name that the cluster has in them.
func (d definition) buffer(there place, identity string) link.Buffer {
	name := "federation: " + d.Source + " -> " + identity
	if d.VHost != there.vhost {
		name += ":" + d.VHost + ":" + d.Target
	} else if d.Target != d.Source {
		name += ":" + d.Target
	}
	name = shorten(name, amqp.MaxShortString-len(generationA))
	return link.Buffer{
		Definition: d.value,
		Broker:     there.cluster,
		Identity:   identity,
		FixedName:  true,
		Queues:     []string{name, name + secondQueue},
		Exchanges:  []string{name + generationA, name + generationB},
	}
}

func newOutpost(conn *dial.Conn, c *crossing, identity string, plain *bool) *outpost {
	return &outpost{crossing: c, conn: conn, buffer: c.buffer(c.there, identity), plain: plain, bindings: map[string]sharedBinding{}}
}

func (p *outpost) exchange(generation string) string { return p.buffer.Name() + generation }

// setUp declares what is missing upstream, and binds it as the federated exchange is.
func (p *outpost) setUp(like vhost.DeclareExchange, watch *vhost.BindingWatch) error {
	source := &amqp.ExchangeDeclare{Exchange: p.Source, Type: like.Type, Durable: like.Durable, AutoDelete: like.AutoDelete, Arguments: like.Arguments}
	if err := ensure(p.conn, checkExchange(p.Source), source); err != nil {
		return fmt.Errorf("cannot declare the upstream's exchange: %w", err)
	}
	if err := p.chooseQueue(); err != nil {
		return fmt.Errorf("cannot declare the link's queue upstream: %w", err)
	}
	bindings, _, err := watch.Take()
	if err != nil {
		return err
	}
	if err := p.replaceBindings(bindings); err != nil {
		return fmt.Errorf("cannot bind upstream: %w", err)
	}
	return nil
}

// chooseQueue finds or declares one that has the upstream's settings.
func (p *outpost) chooseQueue() error {
	var existing, free []string
	for _, name := range p.buffer.Queues {
		found, err := exists(p.conn, checkQueue(name))
		if err != nil {
			return err
		}
		if found {
			existing = append(existing, name)
		} else {
			free = append(free, name)
		}
	}
	for _, name := range slices.Concat(existing, free) {
		p.queue = name
		err := p.conn.Do(&amqp.QueueDeclare{Queue: name, Durable: true, Arguments: p.queueArguments()})
		if err == nil {
			break
		}
		// If both have other settings, the second serves until the first is emptied and the link starts again.
		hasOtherSettings := slices.Contains(existing, name) && client.RefusedWith(err, amqp.PreconditionFailed)
		if !hasOtherSettings {
			return err
		}
	}
	for _, name := range existing {
		if name != p.queue {
			p.formerQueue = name
		}
	}
	return nil
}

func (p *outpost) queueArguments() amqp.Table {
	arguments := amqp.Table{{Name: setting.PurposeArgument, Value: "federation"}, {Name: setting.QueueTypeArgument, Value: p.QueueType}}
	if p.Expires >= 0 {
		arguments = arguments.With(setting.Argument(setting.Expires), p.Expires)
	}
	if p.MessageTTL >= 0 {
		arguments = arguments.With(setting.Argument(setting.MessageTTL), p.MessageTTL)
	}
	return arguments
}

// replaceBindings leaves upstream these bindings and no others.
func (p *outpost) replaceBindings(bindings []vhost.Binding) error {
	bindings = p.count(bindings, +1)
	hasA, err := exists(p.conn, checkExchange(p.exchange(generationA)))
	if err != nil {
		return err
	}
	hasB, err := exists(p.conn, checkExchange(p.exchange(generationB)))
	if err != nil {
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
	if err := p.declareExchange(p.exchange(next)); err != nil {
		return err
	}
	return p.switchTo(next, old, bindings)
}

// switchTo gives one generation's exchange all the bindings, and then deletes the other's.
func (p *outpost) switchTo(next, old string, bindings []vhost.Binding) error {
	p.generation = next
	if err := p.conn.Do(&amqp.QueueBind{Queue: p.queue, Exchange: p.exchange(next)}); err != nil {
		return err
	}
	if err := p.send(bindings, nil); err != nil {
		return err
	}
	return p.conn.Do(&amqp.ExchangeDelete{Exchange: p.exchange(old)})
}

// declareExchange makes do with a fanout where the upstream lacks federation's own type.
func (p *outpost) declareExchange(name string) error {
	fanout := amqp.ExchangeDeclare{
		Exchange: name, Type: "fanout", Durable: true, AutoDelete: true, Internal: true,
		Arguments: amqp.Table{{Name: setting.PurposeArgument, Value: "federation"}},
	}
	if *p.plain {
		return p.conn.Do(&fanout)
	}
	own := fanout
	own.Type = exchange.FederationType
	own.Arguments = slices.Concat(fanout.Arguments, amqp.Table{
		{Name: exchange.MaxHopsArgument, Value: int64(p.MaxHops)},
		{Name: exchange.DownstreamNameArgument, Value: p.here.cluster},
		{Name: exchange.DownstreamVHostArgument, Value: p.here.vhost},
	})
	err := p.conn.Do(&own)
	if err == nil || !strings.Contains(err.Error(), "exchange type") {
		return err
	}
	*p.plain = true
	if p.conn.Err() != nil { // RabbitMQ 3 closes the connection; the next attempt knows better
		return err
	}
	return p.conn.Do(&fanout)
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
		// Bindings here that differ only in their destination are one upstream.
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
	own := p.exchange(p.generation)
	for i, b := range slices.Concat(added, removed) {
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
