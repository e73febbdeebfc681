package vhost

import (
	"cmp"
	"encoding/binary"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/message"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue/dedup"
	"github.com/leveret/leveret/vhost/setting"
)

const (
	deduplicatingType = "x-message-deduplication"
	defaultKeyHeader  = "x-deduplication-header"
	// defaultKeyTime is for an exchange or a stream, which no message ever leaves by an acknowledgement.
	defaultKeyTime = 5 * time.Minute
	// firstWindow is how many keys the first release remembers unless it is told a size.
	firstWindow  int64 = 128
	sizeKey            = "cache-size"
	sizeArgument       = "x-" + sizeKey
)

// keyRule says by what a queue or an exchange deduplicates. It never changes.
type keyRule struct {
	header string
	// whileQueued has a key known as long as its message is in the queue. Otherwise size and ttl give a window.
	whileQueued bool
	size, ttl   int64
}

// keyRuleOf needs the vhost's lock. isQueue is false of an exchange and a stream.
func (v *VHost) keyRuleOf(on, isQueue bool, set setting.InForce) *keyRule {
	if !on {
		return nil
	}
	header, _ := set["deduplication-header"].Value.(string)
	rule := &keyRule{header: cmp.Or(header, defaultKeyHeader), ttl: set["cache-ttl"].Limit()}
	rule.size, _ = amqp.Integer(set[sizeKey].Value)
	if rule.size > 0 {
		return rule
	}
	if v.env.AsFirstRelease() {
		rule.size = firstWindow
		return rule
	}
	v.env.RaiseFormat() // or the next start would take this definition for the first release's
	rule.size = math.MaxInt64
	switch hasTime := rule.ttl != record.Never; {
	case hasTime:
	case isQueue:
		rule.whileQueued = true
	default:
		rule.ttl = defaultKeyTime.Milliseconds()
	}
	return rule
}

// window returns nil unless the rule, which may be nil, is one.
func (r *keyRule) window() *keyRule {
	if r == nil || r.whileQueued {
		return nil
	}
	return r
}

func (r *keyRule) key(headers amqp.RawTable) (amqp.RawValue, bool) {
	value, _ := headers.Get(r.header)
	return value, value.Tag != 0 && value.Tag != 'V'
}

// keyOf makes texts equal whatever their field type, and integers whatever their width.
func keyOf(value amqp.RawValue) []byte {
	if text, ok := message.Text(value); ok {
		return dedup.Key('S', text)
	}
	if n, ok := value.Integer(); ok {
		return dedup.Key('l', binary.BigEndian.AppendUint64(nil, uint64(n)))
	}
	return dedup.Key(value.Tag, value.Data)
}

// KeyOf implements queue.Owner.
func (l *Local) KeyOf(m record.Message) []byte {
	rule := l.queue.queuedRule.Load()
	if rule == nil {
		return nil
	}
	value, has := rule.key(message.Headers(m))
	if !has {
		return nil
	}
	return keyOf(value)
}

// StateFirstWindows writes the first release's window into all that deduplicates
// and names no size, so that it keeps its meaning. It is applied while
// Env.AsFirstRelease holds, and no client sends it.
type StateFirstWindows struct{}

func (StateFirstWindows) apply(v *VHost, out *Result) error {
	for name, p := range v.policies {
		if lacksKeyCount(p.Definition) {
			stated := p.Policy
			stated.Definition = p.Definition.With(sizeKey, firstWindow)
			v.policies[name] = &policy{stated, p.matches}
			v.reconfigure(out, p.matches)
			out.store(name.key(), stated.fields().Encode())
		}
	}
	for _, q := range v.listed {
		set := q.sources(q.policy, q.operatorPolicy).InForce()
		if set["message-deduplication"].Value == true && set[sizeKey].Value == nil {
			q.stored.edits = q.stored.edits.With(sizeArgument, firstWindow)
			q.save(out)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(v.exchanges)) {
		x := v.exchanges[name]
		d := &x.declared
		if set := d.inForce(x.policy); !d.deduplicates(set) || set[sizeKey].Value != nil {
			continue
		}
		d.Arguments = d.Arguments.With(sizeArgument, firstWindow)
		if v.stores(d.Durable, out) {
			out.store(exchangeKind+d.Name, withLife(d.fields(), d.Durable, 0).Encode())
		}
	}
	return nil
}

// lacksKeyCount reports whether a policy deduplicates and names no size.
func lacksKeyCount(definition amqp.Table) bool {
	on, _ := definition.Get("message-deduplication")
	_, hasSize := definition.Get(sizeKey)
	return on == true && !hasSize
}

// withFirstWindow lets an exchange be declared as it was before StateFirstWindows.
func withFirstWindow(declared, current amqp.Table) amqp.Table {
	size, _ := current.Get(sizeArgument)
	number, _ := amqp.Integer(size)
	if _, given := declared.Get(sizeArgument); given || number != firstWindow {
		return declared
	}
	return declared.With(sizeArgument, size)
}

func (d *DeclareExchange) deduplicates(set setting.InForce) bool {
	byType := d.Type == deduplicatingType || d.Type == delayingType && d.delayedType() == deduplicatingType
	return byType || set["message-deduplication"].Value == true
}
