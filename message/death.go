package message

import (
	"slices"
	"strconv"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/persist/record"
)

var deathReasons = map[record.State]string{
	record.Rejected: "rejected", record.Expired: "expired", record.Overflowed: "maxlen", record.OverDelivered: "delivery_limit",
}

// History is the value of x-death: tables, the most recent first.
type History []any

func deathField(death any, name string) any {
	table, _ := death.(amqp.Table)
	value, _ := table.Get(name)
	return value
}

// WouldCycle reports whether the message died in queue and no client has rejected
// it from then on, so that nothing would ever stop it.
func (history History) WouldCycle(queue string) bool {
	for _, death := range history {
		if deathField(death, "reason") == "rejected" {
			return false
		}
		if deathField(death, "queue") == queue {
			return true
		}
	}
	return false
}

// RecordDeath gives c the properties of a dead letter. History that a client
// published is not trusted, and is replaced.
func RecordDeath(c *record.Content, queue string, cause record.State, now amqp.Timestamp) History {
	p, reason := Properties(c), deathReasons[cause]
	var history History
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
			millis, _ := TTL(&p) // c.TTL is only what a retry had left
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

// maxQuotingKeys is the size of properties up to which a death lists the CC
// keys too. A copy for each queue that it dies in would grow without a bound.
const maxQuotingKeys = 120 << 10

func firstDeath(c *record.Content, queue, reason string, now amqp.Timestamp) amqp.Table {
	keys := []any{string(c.RoutingKey)}
	if len(c.Properties)+len(c.ExtraKeys) <= maxQuotingKeys {
		keys = ShownKeys(c)
	}
	return amqp.Table{
		{Name: "count", Value: int64(1)}, {Name: "reason", Value: reason}, {Name: "queue", Value: queue},
		{Name: "time", Value: now}, {Name: "exchange", Value: string(c.Exchange)}, {Name: "routing-keys", Value: keys},
	}
}

// DiedIn returns the queue where a dead letter last died. History that a client published does not count.
func DiedIn(c *record.Content) (name string, found bool) {
	name, found = deathField(lastDeath(c), "queue").(string)
	return name, found
}

func lastDeath(c *record.Content) any {
	if value, ok := Properties(c).Headers.Get("x-death"); ok && c.DeadLetter {
		if history, _ := value.Decode().([]any); len(history) > 0 {
			return history[0]
		}
	}
	return nil
}

// RestoreAddress gives a dead letter the exchange and the key with which it
// reached the queue where it died, as consumers may go by them. An imported
// history can hold anything, so if those do not fit, it keeps its own.
func RestoreAddress(c *record.Content) {
	death := lastDeath(c)
	exchange, _ := deathField(death, "exchange").(string)
	keys, _ := deathField(death, "routing-keys").([]any)
	if len(keys) == 0 {
		return
	}
	restored := *c
	restored.Exchange = []byte(exchange)
	restored.ExtraKeys = nil
	for i, key := range keys {
		if text, _ := key.(string); i == 0 {
			restored.RoutingKey = []byte(text)
		} else {
			restored.ExtraKeys = appendExtraKey(restored.ExtraKeys, []byte(text), false)
		}
	}
	if restored.Check() == nil {
		*c = restored
	}
}
