package export

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/amqp/tablejson"
	"github.com/leveret/leveret/topology"
	"github.com/leveret/leveret/vhost"
	"github.com/leveret/leveret/vhost/setting"
)

const (
	reservedPrefix = "amq."
	logExchange    = "amq.rabbitmq.log"
)

func checkName(name string) error {
	if strings.Trim(name, "\r\n") == "" || len(name) > amqp.MaxShortString {
		return fmt.Errorf("the name must have 1 to %d bytes", amqp.MaxShortString)
	}
	return nil
}

func isFederations(arguments tablejson.Table) bool {
	purpose, _ := amqp.Table(arguments).Get("x-internal-purpose")
	return purpose == "federation"
}

// isShovels is true of a queue that would fill for ever at another broker, where no shovel has its name.
func isShovels(arguments tablejson.Table) bool {
	purpose, _ := amqp.Table(arguments).Get("x-internal-purpose")
	return purpose == "shovel"
}

// skip leaves out a queue or an exchange, and with it its bindings.
func (p *plan) skip(e entry, why string) error {
	p.skipped[e.String()] = true
	p.notice("%s is skipped: %s", e, why)
	return nil
}

func (p *plan) rewire(vhost, exchange string) {
	all := p.Rewired[vhost]
	if len(all) == 0 || all[len(all)-1] != exchange {
		p.Rewired[vhost] = append(all, exchange)
	}
}

// keep leaves a queue or an exchange as it is, as RabbitMQ does.
func (p *plan) keep(present, wanted entry) error {
	if changed := differences(present, wanted); changed != "" {
		p.notice("%s exists and is kept as it is, though the file differs: %s", wanted, changed)
	}
	return nil
}

func (p *plan) exchange(e exchange) error {
	switch {
	case e.Type == "x-federation-upstream" || isFederations(e.Arguments):
		return p.skip(e, "federation makes its own")
	case e.Name == "" || strings.HasPrefix(e.Name, reservedPrefix):
		p.notice("%s is skipped: the broker makes its own", e)
		return nil
	}
	if v := p.topology.VHost(e.VHost); v != nil {
		if old, has := v.Exchange(e.Name); has {
			return p.keep(exportExchange(e.VHost, old), e)
		}
	}
	p.put(nil, e, topology.InVHost{VHost: e.VHost, Command: vhost.DeclareExchange{
		Name: e.Name, Type: e.Type, Durable: e.Durable, AutoDelete: e.AutoDelete, Internal: e.Internal, Arguments: amqp.Table(e.Arguments),
	}})
	p.rewire(e.VHost, e.Name)
	return checkName(e.Name)
}

func (p *plan) queue(e queue) error {
	switch {
	case isFederations(e.Arguments):
		return p.skip(e, "federation makes its own")
	case isShovels(e.Arguments):
		return p.skip(e, "its shovel makes its own")
	case e.Exclusive:
		return p.skip(e, "an exclusive queue belongs to its connection")
	case strings.HasPrefix(e.Name, reservedPrefix):
		return p.skip(e, "only the broker gives names that start with "+reservedPrefix)
	}
	var old *vhost.Queue
	if v := p.topology.VHost(e.VHost); v != nil {
		old = v.FindQueue(e.Name)
	}
	typed := e.settleType(old)
	declared, edits, err := e.splitArguments()
	if err != nil {
		return err
	}
	if p.wouldGainDeliveryLimit(e) {
		edits = edits.With(setting.Argument(setting.DeliveryLimit), int64(-1))
		if old == nil {
			p.unlimited++
		}
	}
	e.setArguments(declared, edits)
	if old != nil {
		return p.keep(exportQueue(old), e)
	}
	if !typed && p.fromVersion3 {
		p.untyped++
	}
	commands := []topology.Command{topology.InVHost{VHost: e.VHost, Command: vhost.DeclareQueue{
		Name: e.Name, Durable: e.Durable, AutoDelete: e.AutoDelete, Arguments: declared,
	}}}
	if len(edits) > 0 {
		commands = append(commands, topology.InVHost{VHost: e.VHost, Command: vhost.EditQueue{Name: e.Name, Arguments: edits}})
	}
	p.put(nil, e, commands...)
	p.rewire(e.VHost, "")
	return checkName(e.Name)
}

// settleType leaves the queue's type in its arguments alone, and reports whether it
// has one. With none in the file, it is that of the queue which exists, if one does.
func (q *queue) settleType(old *vhost.Queue) (typed bool) {
	arguments := amqp.Table(q.Arguments)
	field := q.Type
	q.Type = ""
	argument, given := arguments.Get(setting.QueueTypeArgument)
	name, isText := argument.(string)
	if given && !isText {
		return true // the declaration refuses it
	}
	kind := cmp.Or(queueType(name), queueType(field))
	if kind == "" && old != nil {
		kind = old.Info().Type
	}
	arguments = arguments.Without(setting.QueueTypeArgument)
	if kind != "" {
		arguments = arguments.With(setting.QueueTypeArgument, string(kind))
	}
	q.Arguments = tablejson.Table(arguments)
	return kind != ""
}

// ends returns the Strings of the source and the destination.
func (b binding) ends() (from, to string) {
	return named("exchange", b.Source, b.VHost), named(b.DestinationType, b.Destination, b.VHost)
}

func (p *plan) skipsAnEnd(b binding) bool {
	if len(p.skipped) == 0 {
		return false
	}
	from, to := b.ends()
	return p.skipped[from] || p.skipped[to]
}

func (p *plan) binding(e binding) error {
	b := vhost.Binding{
		Source: e.Source, Destination: e.Destination, ToExchange: e.DestinationType == "exchange", Key: e.Key, Arguments: amqp.Table(e.Arguments),
	}
	_, boundByLink := b.Arguments.Get("x-bound-from")
	switch {
	case !b.ToExchange && e.DestinationType != "queue":
		return errors.New(`"destination_type" must be "queue" or "exchange"`)
	case len(e.Key) > amqp.MaxShortString:
		return fmt.Errorf("the routing key may have %d bytes at most", amqp.MaxShortString)
	case p.skipsAnEnd(e):
		p.notice("%s is skipped, as one of its ends is", e)
	case boundByLink:
		p.notice("%s is skipped: federation makes its own", e)
	case e.Source == logExchange:
		p.notice("%s is skipped: Leveret does not log to an exchange", e)
	case e.Source == "" && !b.ToExchange && e.Key == e.Destination: // every queue has this one
	default:
		if v := p.topology.VHost(e.VHost); v == nil || !v.HasBinding(b) {
			p.put(nil, e, topology.InVHost{VHost: e.VHost, Command: vhost.Bind{Binding: b}})
			p.rewire(e.VHost, e.Source)
			p.noticeLostVoids(e)
		}
	}
	return nil
}

// noticeLostVoids cannot mend the binding, as the text may be meant.
func (p *plan) noticeLostVoids(e binding) {
	for _, f := range e.Arguments {
		if f.Value == "undefined" {
			p.notice(`%s matches the text "undefined" in %q, which is how RabbitMQ exports a void; if any value is to match, bind it with null`, e, f.Name)
		}
	}
}
