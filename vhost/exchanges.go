package vhost

import (
	"strings"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/exchange"
	"github.com/leveret/leveret/internal/stats"
)

const alternateExchange = "alternate-exchange"

// exchangeNode is an exchange in the graph of bindings.
type exchangeNode struct {
	destination
	declared  DeclareExchange
	table     *exchange.Table[*destination]
	outgoing  map[string]*binding // by id
	alternate string              // empty for none: the default exchange cannot be one
	policy    *Policy
	tally     *stats.Tally
}

// DeclareExchange makes an exchange, or checks that it is there as described.
type DeclareExchange struct {
	Name, Type                    string
	Durable, AutoDelete, Internal bool
	Arguments                     amqp.Table
}

func (d DeclareExchange) apply(v *VHost, out *Result) error {
	if _, err := exchange.New[*destination](d.Type, nil); err != nil {
		return err
	}
	if d.Name = cleanName(d.Name); d.Name == "" {
		return errDefaultExchange
	}
	out.Lasting = d.Durable
	what := v.describe("exchange", d.Name)
	if x := v.exchanges[d.Name]; x != nil {
		was := x.declared
		out.Existed = true
		return firstError(
			sameField(what, "type", d.Type, was.Type),
			sameField(what, "durable", d.Durable, was.Durable),
			sameField(what, "auto_delete", d.AutoDelete, was.AutoDelete),
			sameField(what, "internal", d.Internal, was.Internal),
			sameArgument(what, alternateExchange, d.Arguments, was.Arguments),
		)
	}
	if strings.HasPrefix(d.Name, reservedPrefix) {
		return reservedName("exchange", d.Name)
	}
	if value, given := d.Arguments.Get(alternateExchange); given && !isName.allows(value) {
		return wrongName(what, alternateExchange, value)
	}
	if err := v.addExchange(d); err != nil {
		return err
	}
	if d.Durable {
		out.store(exchangeKind+d.Name, d.fields().Encode())
	}
	out.note(v, "exchange.created", "name", d.Name, "type", d.Type, "durable", d.Durable, "auto_delete", d.AutoDelete,
		"internal", d.Internal, "arguments", d.Arguments)
	return nil
}

func (v *VHost) addExchange(d DeclareExchange) error {
	table, err := exchange.New[*destination](d.Type, d.Arguments)
	if err != nil {
		return err
	}
	x := &exchangeNode{declared: d, table: table, tally: v.env.Meters.Sampler.Tally()}
	x.destination = destination{exchange: x, durable: d.Durable}
	v.exchanges[d.Name] = x
	v.configureExchange(x)
	return nil
}

// configureExchange works out the alternate exchange. The argument beats a policy.
func (v *VHost) configureExchange(x *exchangeNode) {
	if x.declared.Name != "" {
		x.policy = v.policyFor(x.declared.Name, "exchanges", false)
	}
	value, given := x.declared.Arguments.Get(alternateExchange)
	if !given {
		value, _ = x.policy.definition().Get(alternateExchange)
	}
	x.alternate, _ = value.(string)
}

// CheckExchange answers a passive declaration.
func (v *VHost) CheckExchange(name string) error {
	v.mu.RLock()
	defer v.mu.RUnlock()
	if name = cleanName(name); name == "" {
		return errDefaultExchange
	} else if v.exchanges[name] == nil {
		return v.notFound("exchange", name)
	}
	return nil
}

// DeleteExchange removes an exchange and its bindings, if it is there.
type DeleteExchange struct {
	Name     string
	IfUnused bool
}

func (d DeleteExchange) apply(v *VHost, out *Result) error {
	name := cleanName(d.Name)
	switch x := v.exchanges[name]; {
	case name == "":
		return errDefaultExchange
	case strings.HasPrefix(name, reservedPrefix):
		return amqp.Errorf(amqp.AccessRefused, "deletion of system %s not allowed", v.describe("exchange", name))
	case x == nil:
		out.Lasting = true
	case d.IfUnused && len(x.outgoing) > 0:
		return amqp.Errorf(amqp.PreconditionFailed, "%s in use: it has bindings, and if-unused was set", v.describe("exchange", name))
	default:
		out.Existed = true
		v.removeExchanges([]*exchangeNode{x}, out)
	}
	return nil
}

// removeExchanges also removes each auto-delete exchange that this leaves
// without bindings.
func (v *VHost) removeExchanges(doomed []*exchangeNode, out *Result) {
	for ; len(doomed) > 0; doomed = doomed[1:] {
		x := doomed[0]
		if v.exchanges[x.declared.Name] != x {
			continue
		}
		delete(v.exchanges, x.declared.Name)
		x.tally.Retire()
		out.note(v, "exchange.deleted", "name", x.declared.Name)
		if x.durable {
			out.store(exchangeKind+x.declared.Name, nil)
		}
		for _, b := range x.outgoing {
			v.removeBinding(b, out)
		}
		doomed = append(doomed, v.removeIncoming(&x.destination, out)...)
	}
}
