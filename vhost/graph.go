package vhost

import "github.com/leveret/leveret/amqp"

// End names a queue or an exchange, which need not exist.
type End struct {
	Name       string
	IsExchange bool
}

// Link is a way by which messages move.
type Link struct {
	From, To End
	Kind     string
	// Key is nil for an alternate exchange, and for a dead letter that keeps its own.
	Key       *string
	Arguments amqp.Table
}

// The kinds of Link.
const (
	ByBinding    = "binding"
	byAlternate  = "alternate"
	byDeadLetter = "dead_letter"
)

// Diversions returns the links that are not bindings: to alternate exchanges and dead-letter exchanges.
func (v *VHost) Diversions() []Link {
	v.mu.RLock()
	defer v.mu.RUnlock()
	// They are counted first, as a list of very many would be copied again and again while it grows.
	count := 0
	for _, q := range v.listed {
		if q.DeadLetterRule().Exchange != nil {
			count++
		}
	}
	all := make([]Link, 0, count)
	for _, x := range v.exchanges {
		if x.alternate != "" {
			all = append(all, Link{From: x.end(), To: End{Name: x.alternate, IsExchange: true}, Kind: byAlternate})
		}
	}
	for _, q := range v.listed {
		if rule := q.DeadLetterRule(); rule.Exchange != nil {
			all = append(all, Link{From: End{Name: q.Name()}, To: End{Name: *rule.Exchange, IsExchange: true}, Kind: byDeadLetter, Key: rule.Key})
		}
	}
	return all
}

// BindingsAt returns up to limit of the bindings that lead out of an end, or into it, and how many there are.
func (v *VHost) BindingsAt(end End, outwards bool, limit int) (some []Link, total int) {
	v.mu.RLock()
	defer v.mu.RUnlock()
	d := v.destination(end.Name, end.IsExchange)
	switch {
	case d != nil && !outwards:
		for _, b := range d.incoming[:min(limit, len(d.incoming))] {
			some = append(some, b.link())
		}
		return some, len(d.incoming)
	case d != nil && d.exchange != nil:
		for b := range d.exchange.outgoing.all {
			if len(some) == limit {
				break
			}
			some = append(some, b.link())
		}
		return some, d.exchange.outgoing.len()
	}
	return nil, 0
}

func (b *binding) link() Link {
	d := b.describe()
	return Link{From: b.from.end(), To: End{Name: d.Destination, IsExchange: d.ToExchange}, Kind: ByBinding, Key: &d.Key, Arguments: d.Arguments}
}

// MissingDeadLetterExchange returns the name of the queue's, if there is no such exchange.
func (q *Queue) MissingDeadLetterExchange() (name string, missing bool) {
	q.vhost.mu.RLock()
	defer q.vhost.mu.RUnlock()
	if exchange := q.DeadLetterRule().Exchange; exchange != nil && q.vhost.exchanges[*exchange] == nil {
		return *exchange, true
	}
	return "", false
}

// MissingAlternates returns, by exchange, the alternate exchanges that do not exist.
func (v *VHost) MissingAlternates() map[string]string {
	v.mu.RLock()
	defer v.mu.RUnlock()
	missing := map[string]string{}
	for name, x := range v.exchanges {
		if x.alternate != "" && v.alternateOf(x) == nil {
			missing[name] = x.alternate
		}
	}
	return missing
}
