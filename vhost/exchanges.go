package vhost

import (
	"cmp"
	"strings"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/exchange"
	"github.com/leveret/leveret/internal/stats"
	"github.com/leveret/leveret/vhost/setting"
)

// The types that package exchange does not know, as they do more than match.
const (
	deduplicatingType   = "x-message-deduplication"
	delayingType        = "x-delayed-message"
	delayedTypeArgument = "x-delayed-type"
)

// exchangeNode is an exchange in the graph of bindings.
type exchangeNode struct {
	destination
	declared DeclareExchange
	table    *exchange.Table[*destination]
	outgoing bindingSet
	tally    *stats.Tally
	watches  []*BindingWatch

	// What is in force.
	policy       *Policy
	alternate    string // empty for none: the default exchange cannot be one
	delays       bool
	deduplicates bool
	storage      *storage // not nil if it does either, or ever has
}

func (x *exchangeNode) isDefault() bool { return x.declared.Name == "" }

func (x *exchangeNode) end() End { return End{Name: x.declared.Name, IsExchange: true} }

// alternateOf returns nil if the exchange has no alternate, or that does not exist.
func (v *VHost) alternateOf(x *exchangeNode) *exchangeNode {
	if x.alternate == "" {
		return nil
	}
	return v.exchanges[x.alternate]
}

// DeclareExchange makes an exchange, or checks that it is there as described.
type DeclareExchange struct {
	Name, Type                    string
	Durable, AutoDelete, Internal bool
	Arguments                     amqp.Table
}

// routing returns the type that does the exchange's matching.
func (d *DeclareExchange) routing() string {
	kind := d.Type
	if kind == delayingType {
		kind = d.delayedType()
	}
	if kind == deduplicatingType {
		return "fanout"
	}
	return kind
}

func (d *DeclareExchange) delayedType() string {
	value, _ := d.Arguments.Get(delayedTypeArgument)
	kind, _ := value.(string)
	return kind
}

// CheckType refuses a type that there is not.
func (d *DeclareExchange) CheckType() error {
	_, err := exchange.New[*destination](d.routing(), nil)
	switch {
	case err == nil || d.Type == exchange.FederationType: // which needs its arguments
		return nil
	case d.Type != delayingType:
		return amqp.Errorf(amqp.PreconditionFailed, "unknown exchange type '%s'; the types are %s, %s and %s",
			d.Type, exchange.Types, deduplicatingType, delayingType)
	case d.delayedType() == delayingType:
		return amqp.Errorf(amqp.PreconditionFailed, "Invalid argument, '%s' can't be used for '%s'", delayingType, delayedTypeArgument)
	}
	return amqp.Errorf(amqp.PreconditionFailed, "Invalid argument, '%s' must be an existing exchange type, such as 'direct'", delayedTypeArgument)
}

func (d DeclareExchange) apply(v *VHost, out *Result) error {
	if err := d.CheckType(); err != nil {
		return err
	}
	d.Name = cleanName(d.Name)
	if d.Name == "" {
		return errDefaultExchange
	}
	out.Lasting = d.Durable
	what := v.describe("exchange", d.Name)
	if x := v.exchanges[d.Name]; x != nil {
		out.Existed = true
		if err := d.sameAs(what, &x.declared); err != nil {
			return err
		}
		x.reclaim(out)
		return nil
	}
	if strings.HasPrefix(d.Name, reservedPrefix) {
		return reservedName("exchange", d.Name)
	}
	if err := setting.CheckExchange(what, d.Arguments); err != nil {
		return err
	}
	if err := v.addExchange(d, out); err != nil {
		return err
	}
	v.saveExchange(&d, out)
	out.note(v, "exchange.created", "name", d.Name, "type", d.Type, "durable", d.Durable, "auto_delete", d.AutoDelete,
		"internal", d.Internal, "arguments", d.Arguments)
	return nil
}

// sameAs names the first difference. what names the exchange.
func (d *DeclareExchange) sameAs(what string, was *DeclareExchange) error {
	err := cmp.Or(
		setting.SameField(what, "type", d.Type, was.Type),
		setting.SameField(what, "durable", d.Durable, was.Durable),
		setting.SameField(what, "auto_delete", d.AutoDelete, was.AutoDelete),
		setting.SameField(what, "internal", d.Internal, was.Internal),
		setting.SameArgument(what, setting.AlternateExchange, d.Arguments, was.Arguments),
		setting.SameField(what, delayedTypeArgument, d.routing(), was.routing()),
		setting.SameExchange(what, withFirstWindow(d.Arguments, was.Arguments), was.Arguments),
	)
	if err != nil || d.Type != exchange.FederationType {
		return err
	}
	return setting.SameArgument(what, exchange.MaxHopsArgument, d.Arguments, was.Arguments)
}

// addExchange is all that loading an exchange shares with declaring one.
func (v *VHost) addExchange(d DeclareExchange, out *Result) error {
	table, err := exchange.New[*destination](d.routing(), d.Arguments)
	if err != nil {
		return err
	}
	x := &exchangeNode{declared: d, table: table, tally: v.env.Meters.Sampler.Tally()}
	x.destination = destination{exchange: x, durable: d.Durable}
	v.exchanges[d.Name] = x
	v.configureExchange(x, out)
	return nil
}

// CheckExchange answers a passive declaration.
func (v *VHost) CheckExchange(name string) error {
	name = cleanName(name)
	if name == "" {
		return errDefaultExchange
	}
	if _, found := v.Exchange(name); !found {
		return v.NotFound("exchange", name)
	}
	return nil
}
