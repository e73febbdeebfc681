package vhost

import (
	"slices"
	"strconv"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/internal/senders"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
)

var deathReasons = map[record.State]string{
	record.Rejected: "rejected", record.Expired: "expired", record.Overflowed: "maxlen", record.OverDelivered: "delivery_limit",
}

func (q *Queue) deadLetter(letters []queue.Letter) []<-chan struct{} {
	b := Batch{From: q.sender(senders.DeadLetters, q.stored.name), as: deadLettered}
	b.checkLease(q.vhost)
	takers, atLeastOnce := q.routeLetters(&b, letters)
	out := b.DeliverInUnit(nil)
	out.countTakers(takers)
	for i := range letters {
		letters[i].Kept = atLeastOnce && takers[i] == 0
	}
	for _, i := range out.Failed {
		letters[i].Kept = true
	}
	return out.Congested
}

// countTakers lowers each message's number of targets to those that took it. A
// queue that dead-letters what it refuses has, or each new offer would add a copy.
func (d *Delivered) countTakers(targets []int) {
	for _, i := range slices.Concat(d.Refused, d.Missed) {
		targets[i]--
	}
	for _, i := range d.diverted {
		targets[i]++
	}
}

// routeLetters returns how many targets each letter has, or -1 for one that
// has nowhere to go and never will.
func (q *Queue) routeLetters(b *Batch, letters []queue.Letter) (targets []int, atLeastOnce bool) {
	v := q.vhost
	v.mu.RLock()
	defer v.mu.RUnlock()
	targets = make([]int, len(letters))
	target := q.deadLetters
	if target == nil {
		return targets, q.keepsLetters
	}
	x := v.exchanges[string(target.exchange)]
	if x == nil {
		q.warnOnce("its dead-letter exchange does not exist")
		return targets, q.keepsLetters
	}
	now := amqp.Timestamp(v.env.Queues.Clock.Now().Unix())
	for i, letter := range letters {
		p := new(Publish)
		letter.Message.Open(&p.Content)
		// A quorum queue has confirmed it as lasting, whatever its delivery mode.
		p.Persistent = p.Persistent || q.keepsLetters && q.durable && q.kind == Quorum
		history := recordDeath(&p.Content, q.stored.name, deathReasons[letter.Reason], now)
		if p.Exchange = target.exchange; target.replacesKey {
			p.RoutingKey, p.ExtraKeys = target.key, nil
		}
		b.router.route(v, x, &p.Content)
		reached := b.router.queues.members
		b.addAlone(p, slices.DeleteFunc(append(b.stretchTargets[:0], reached...), history.wouldCycle))
		cycles := len(reached) - len(b.stretchTargets)
		if targets[i] = p.Targets - cycles; cycles > 0 {
			q.warnOnce("its dead letters go round in a cycle, and are dropped where they would re-enter a queue")
			if targets[i] == 0 {
				targets[i] = -1
			}
		}
	}
	return targets, q.keepsLetters
}

func (q *Queue) warnOnce(problem string) {
	if q.loggedDrop.CompareAndSwap(false, true) {
		q.vhost.env.Log.Warn().Str("vhost", q.vhost.name).Str("queue", q.stored.name).Msg("a queue cannot dead-letter: " + problem)
	}
}

// deaths is the value of x-death: tables, the most recent first.
type deaths []any

func deathField(death any, name string) any {
	table, _ := death.(amqp.Table)
	value, _ := table.Get(name)
	return value
}

// wouldCycle reports whether the message died in q and no client has rejected
// it from then on, so that nothing would ever stop it.
func (history deaths) wouldCycle(q *Queue) bool {
	for _, death := range history {
		if deathField(death, "reason") == "rejected" {
			return false
		}
		if deathField(death, "queue") == q.stored.name {
			return true
		}
	}
	return false
}

// recordDeath gives c the properties of a dead letter. History that a client
// published is not trusted, and is replaced.
func recordDeath(c *record.Content, queue, reason string, now amqp.Timestamp) deaths {
	p := checkedProperties(c)
	var history deaths
	if value, ok := p.Headers.Get("x-death"); ok && c.DeadLetter {
		history, _ = value.Decode().([]any)
	}
	var death amqp.Table
	if i := slices.IndexFunc(history, func(d any) bool {
		return deathField(d, "queue") == queue && deathField(d, "reason") == reason
	}); i >= 0 {
		count, _ := amqp.Integer(deathField(history[i], "count"))
		death = history[i].(amqp.Table).With("count", count+1)
		history = slices.Delete(history, i, i+1)
	} else {
		if death = firstDeath(c, queue, reason, now); p.Present&amqp.HasExpiration != 0 {
			millis, _ := parseExpiration(p.Expiration) // c.TTL is only what a retry had left
			death = append(death, amqp.Field{Name: "original-expiration", Value: strconv.FormatInt(millis, 10)})
		}
	}
	history = slices.Insert(history, 0, any(death))

	added := amqp.Table{{Name: "x-death", Value: []any(history)}}
	for _, prefix := range []string{"x-first-death-", "x-last-death-"} {
		if prefix == "x-last-death-" || !c.DeadLetter {
			added = append(added, amqp.Field{Name: prefix + "exchange", Value: string(c.Exchange)},
				amqp.Field{Name: prefix + "queue", Value: queue}, amqp.Field{Name: prefix + "reason", Value: reason})
		}
	}
	names := make([]string, len(added))
	for i, field := range added {
		names[i] = field.Name
	}
	p.Headers = added.Append(p.Headers.AppendWithout(make([]byte, 0, len(p.Headers)+512), names...))
	p.Present = p.Present&^amqp.HasExpiration | amqp.HasHeaders
	c.Properties = p.Append(make([]byte, 0, len(c.Properties)+len(p.Headers)))
	c.TTL, c.DeadLetter = record.Never, true
	return history
}

func firstDeath(c *record.Content, queue, reason string, now amqp.Timestamp) amqp.Table {
	return amqp.Table{
		{Name: "count", Value: int64(1)}, {Name: "reason", Value: reason}, {Name: "queue", Value: queue},
		{Name: "time", Value: now}, {Name: "exchange", Value: string(c.Exchange)}, {Name: "routing-keys", Value: shownKeys(c)},
	}
}
