package export

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/leveret/leveret/amqp/tablejson"
	"github.com/leveret/leveret/vhost"
)

// bindingList has a vhost's bindings in the order of their Strings. There may be
// millions, so it only refers to them, and an entry is made when it is written.
type bindingList struct {
	vhost    string
	bindings []vhost.BindingRef
}

// listBindings takes those whose ends are among the given names.
func (d *Document) listBindings(v *vhost.VHost, queues, exchanges map[string]bool) *bindingList {
	all := v.BindingRefs()
	l := &bindingList{vhost: v.Name(), bindings: all[:0]}
	order := bindingOrder{}
	for _, ref := range all {
		b := ref.Binding()
		destinations := queues
		if b.ToExchange {
			destinations = exchanges
		}
		switch {
		case !exchanges[b.Source] || !destinations[b.Destination]:
		case !utf8.ValidString(b.Key):
			d.leaveOut(notText, l.entry(ref))
		default:
			l.bindings = append(l.bindings, ref)
			if len(b.Arguments) > 0 {
				order[ref] = string(encode(tablejson.Table(b.Arguments)))
			}
		}
	}
	slices.SortFunc(l.bindings, order.compare)
	// Two bindings may differ only in what JSON cannot tell, such as an integer's width.
	l.bindings = slices.CompactFunc(l.bindings, func(a, b vhost.BindingRef) bool { return order.compare(a, b) == 0 })
	return l
}

func (l *bindingList) entry(ref vhost.BindingRef) binding {
	b := ref.Binding()
	e := binding{Source: b.Source, VHost: l.vhost, Destination: b.Destination, DestinationType: "queue", Key: b.Key, Arguments: tablejson.Table(b.Arguments)}
	if b.ToExchange {
		e.DestinationType = "exchange"
	}
	return e
}

func (l *bindingList) keepIf(keep func(binding) bool) {
	l.bindings = slices.DeleteFunc(l.bindings, func(ref vhost.BindingRef) bool { return !keep(l.entry(ref)) })
}

// bindingOrder has the arguments, as JSON, of the bindings that have any.
type bindingOrder map[vhost.BindingRef]string

// compare orders two of a vhost as their Strings would, without making those.
func (arguments bindingOrder) compare(first, second vhost.BindingRef) int {
	a, b := first.Binding(), second.Binding()
	if order := compareQuoted(a.Source, b.Source); order != 0 {
		return order
	}
	if a.ToExchange != b.ToExchange {
		return firstIf(a.ToExchange)
	}
	if order := compareQuoted(a.Destination, b.Destination); order != 0 {
		return order
	}
	if hasArguments := len(a.Arguments) > 0; hasArguments != (len(b.Arguments) > 0) {
		return firstIf(hasArguments)
	}
	if order := strings.Compare(arguments[first], arguments[second]); order != 0 {
		return order
	}
	return compareQuoted(a.Key, b.Key)
}

func firstIf(isFirst bool) int {
	if isFirst {
		return -1
	}
	return 1
}

// compareQuoted compares what strconv.Quote makes of two texts. Mostly the first bytes that differ decide.
func compareQuoted(a, b string) int {
	if a == b {
		return 0
	}
	same := 0
	for same < len(a) && same < len(b) && a[same] == b[same] {
		same++
	}
	inA, isPlainInA := quotedAt(a, same)
	inB, isPlainInB := quotedAt(b, same)
	if isPlainInA && isPlainInB {
		return cmp.Compare(inA, inB)
	}
	return strings.Compare(strconv.Quote(a), strconv.Quote(b))
}

// quotedAt returns a text's byte, or at its end the closing quote, and whether quoting leaves that as it is.
func quotedAt(text string, at int) (_ byte, isPlain bool) {
	if at == len(text) {
		return '"', true
	}
	c := text[at]
	return c, c >= ' ' && c <= '~' && c != '"' && c != '\\'
}
