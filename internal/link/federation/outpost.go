package federation

import (
	"cmp"
	"errors"
	"strings"

	"github.com/rabbitmq/amqp091-go"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/exchange"
	"github.com/leveret/leveret/internal/link/dial"
	"github.com/leveret/leveret/internal/setting"
	"github.com/leveret/leveret/vhost"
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
	// bindings counts, for each that is upstream, those here that it stands for.
	bindings map[string]int
}

const generationA, generationB, secondQueue = " A", " B", " 2"

// newOutpost gives RabbitMQ's names, so that a link takes over from RabbitMQ's of the same cluster name.
func newOutpost(conn *dial.Conn, c *crossing, plain *bool) *outpost {
	name := "federation: " + c.Source + " -> " + c.here.cluster
	if c.here.vhost != c.there.vhost {
		name += ":" + c.here.vhost + ":" + c.Target
	} else if c.Target != c.Source {
		name += ":" + c.Target
	}
	return &outpost{crossing: c, conn: conn, plain: plain, base: shorten(name, amqp.MaxShortString-len(generationA)), bindings: map[string]int{}}
}

func (p *outpost) ensureSource(like vhost.DeclareExchange) error {
	return ensure(p.conn, checkExchange(p.Source), func(ch *amqp091.Channel) error {
		return ch.ExchangeDeclare(p.Source, like.Type, like.Durable, like.AutoDelete, false, false, dial.Table(like.Arguments))
	})
}

// declareQueue chooses a queue that has the upstream's settings, and returns the other if there is one.
func (p *outpost) declareQueue() (former string, err error) {
	arguments := amqp091.Table{setting.PurposeArgument: "federation", "x-queue-type": p.QueueType}
	for name, millis := range map[string]int64{"x-expires": p.Expires, "x-message-ttl": p.MessageTTL} {
		if millis >= 0 {
			arguments[name] = millis
		}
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
		return p.conn.Request(func(ch *amqp091.Channel) error {
			_, err := ch.QueueDeclare(name, true, false, false, false, arguments)
			return err
		})
	}
	if err := declare(first); !hasFirst || !dial.RefusedWith(err, amqp091.PreconditionFailed) {
		return when(hasSecond, second), err
	}
	// If the settings changed again before a queue was emptied, they have to wait for the next start.
	if err := declare(second); !hasSecond || !dial.RefusedWith(err, amqp091.PreconditionFailed) {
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
	return p.conn.Request(func(ch *amqp091.Channel) error {
		if err := ch.QueueBind(p.queue, "", p.base+next, false, nil); err != nil {
			return err
		}
		if err := p.send(ch, bindings, nil); err != nil {
			return err
		}
		return ch.ExchangeDelete(p.base+old, false, false)
	})
}

func (p *outpost) declareExchange(name string) error {
	kind, arguments := amqp091.ExchangeFanout, amqp091.Table{setting.PurposeArgument: "federation"}
	if !*p.plain {
		kind, arguments[exchange.MaxHopsArgument] = exchange.FederationType, int64(p.MaxHops)
		arguments[exchange.DownstreamNameArgument], arguments[exchange.DownstreamVHostArgument] = p.here.cluster, p.here.vhost
	}
	err := p.conn.Request(func(ch *amqp091.Channel) error {
		return ch.ExchangeDeclare(name, kind, true, true, true, false, arguments)
	})
	if *p.plain || err == nil || !strings.Contains(err.Error(), "exchange type") {
		return err
	}
	if *p.plain = true; p.conn.IsClosed() { // as RabbitMQ 3 does; the next attempt knows better
		return err
	}
	return p.declareExchange(name)
}

// changeBindings also checks that both exchanges are still there.
func (p *outpost) changeBindings(added, removed []vhost.Binding) error {
	added = p.count(added, +1)
	removed = p.count(removed, -1)
	return p.conn.Request(func(ch *amqp091.Channel) error {
		if err := checkExchange(p.Source)(ch); err != nil {
			return err
		}
		return p.send(ch, added, removed)
	})
}

// count returns the bindings that thereby get their first user, or lose their last.
func (p *outpost) count(bindings []vhost.Binding, change int) (turned []vhost.Binding) {
	for _, b := range bindings {
		arguments, goes := p.bindingArguments(b.Arguments, "")
		if !goes {
			continue
		}
		id := string(amqp.Table{{Value: b.Key}, {Value: dial.Ordered(arguments)}}.Append(nil))
		before := p.bindings[id]
		if p.bindings[id] += change; p.bindings[id] == 0 {
			delete(p.bindings, id)
		}
		if before == 0 || before+change == 0 {
			turned = append(turned, b)
		}
	}
	return turned
}

// send binds before it unbinds, and waits only once, for all.
func (p *outpost) send(ch *amqp091.Channel, added, removed []vhost.Binding) error {
	refused := ch.NotifyClose(make(chan *amqp091.Error, 1))
	var err error
	for i, b := range append(added, removed...) {
		request := ch.ExchangeBind
		if i >= len(added) {
			request = ch.ExchangeUnbind
		}
		arguments, _ := p.bindingArguments(b.Arguments, p.generation)
		if err = request(p.base+p.generation, b.Key, p.Source, true, dial.Table(arguments)); err != nil {
			break
		}
	}
	if err == nil {
		err = checkExchange(p.base + p.generation)(ch)
	}
	if err != nil && ch.IsClosed() {
		if reason := <-refused; reason != nil {
			return reason
		}
	}
	return err
}

func (p *outpost) remove() error {
	err := p.conn.Request(func(ch *amqp091.Channel) error {
		return errors.Join(ch.ExchangeDelete(p.base+generationA, false, false), ch.ExchangeDelete(p.base+generationB, false, false))
	})
	if err != nil {
		return err
	}
	return errors.Join(p.conn.DeleteQueue(p.base), p.conn.DeleteQueue(p.base+secondQueue))
}
