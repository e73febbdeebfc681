package vhost

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/exchange"
	"github.com/leveret/leveret/internal/stats"
	"github.com/leveret/leveret/vhost/setting"
)

// exchangeNode is an exchange in the graph of bindings.
type exchangeNode struct {
	destination
	declared  DeclareExchange
	table     *exchange.Table[*destination]
	outgoing  map[string]*binding // by id
	alternate string              // empty for none: the default exchange cannot be one
	policy    *Policy
	delays    bool
	storage   *exchangeStorage // not nil if it delays or deduplicates
	tally     *stats.Tally
	watches   []*BindingWatch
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
	if d.Name = cleanName(d.Name); d.Name == "" {
		return errDefaultExchange
	}
	out.Lasting = d.Durable
	what := v.describe("exchange", d.Name)
	if x := v.exchanges[d.Name]; x != nil {
		was := x.declared
		out.Existed = true
		err := cmp.Or(
			setting.SameField(what, "type", d.Type, was.Type),
			setting.SameField(what, "durable", d.Durable, was.Durable),
			setting.SameField(what, "auto_delete", d.AutoDelete, was.AutoDelete),
			setting.SameField(what, "internal", d.Internal, was.Internal),
			setting.SameArgument(what, setting.AlternateExchange, d.Arguments, was.Arguments),
			setting.SameField(what, delayedTypeArgument, d.routing(), was.routing()),
			setting.SameExchange(what, withFirstWindow(d.Arguments, was.Arguments), was.Arguments),
			d.sameHops(what, was.Arguments),
		)
		if err == nil {
			x.reclaim(out)
		}
		return err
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
	if v.stores(d.Durable, out) {
		out.store(exchangeKind+d.Name, withLife(d.fields(), d.Durable, 0).Encode())
	}
	out.note(v, "exchange.created", "name", d.Name, "type", d.Type, "durable", d.Durable, "auto_delete", d.AutoDelete,
		"internal", d.Internal, "arguments", d.Arguments)
	return nil
}

func (d *DeclareExchange) sameHops(what string, current amqp.Table) error {
	if d.Type != exchange.FederationType {
		return nil
	}
	return setting.SameArgument(what, exchange.MaxHopsArgument, d.Arguments, current)
}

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

// RepairExchanges gives each exchange that delays or deduplicates the storage
// that a salvage may have lost. Without it, the exchange would do neither.
type RepairExchanges struct{}

func (RepairExchanges) apply(v *VHost, out *Result) error {
	for _, name := range slices.Sorted(maps.Keys(v.exchanges)) {
		v.configureExchange(v.exchanges[name], out)
	}
	return nil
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
		return v.exchangeInUse(name)
	default:
		if d.IfUnused && x.storage != nil {
			if err := x.storage.deleteIfEmpty(); err != nil {
				return err
			}
		}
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
		v.federate(End{x.declared.Name, true}, nil)
		x.wakeWatches()
		v.removeStorage(x, out)
		out.note(v, "exchange.deleted", "name", x.declared.Name)
		if v.stores(x.durable, out) {
			out.store(exchangeKind+x.declared.Name, nil)
		}
		for _, b := range x.outgoing {
			v.removeBinding(b, out)
		}
		doomed = append(doomed, v.removeIncoming(&x.destination, out)...)
	}
}
