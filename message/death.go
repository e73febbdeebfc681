package message

import (
	"slices"
	"strconv"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
)

// The headers of a dead letter. Each prefix goes before "exchange", "queue" and "reason".
const (
	historyHeader    = "x-death"
	firstDeathPrefix = "x-first-death-"
	lastDeathPrefix  = "x-last-death-"
)

// maxQuotingKeys is the size of properties up to which a death lists the CC
// keys too. A copy for each queue that it dies in would grow without a bound.
const maxQuotingKeys = 120 << 10

// History is the value of x-death: tables, the most recent first.
type History []any

// historyOf returns nil unless the broker wrote the history. One that a client published is not trusted.
func historyOf(c *record.Content, headers amqp.RawTable) History {
	value, found := headers.Get(historyHeader)
	if !found || !c.DeadLetter {
		return nil
	}
	history, _ := value.Decode().([]any)
	return history
}

// deathField returns nil if death is no table, as an imported history can hold anything.
func deathField(death any, name string) any {
	table, _ := death.(amqp.Table)
	value, _ := table.Get(name)
	return value
}

// WouldCycle reports whether the message died in the named queue and no client
// has rejected it from then on, so that nothing would ever stop it.
func (history History) WouldCycle(queueName string) bool {
	for _, death := range history {
		if deathField(death, "reason") == queue.Rejected.String() {
			return false
		}
		if deathField(death, "queue") == queueName {
			return true
		}
	}
	return false
}

// RecordDeath gives c the properties of a dead letter, and returns its history with this death.
func RecordDeath(c *record.Content, queueName string, cause record.State, now amqp.Timestamp) History {
	p := Properties(c)
	reason := queue.DeathName(cause)
	history := historyOf(c, p.Headers)

	// Deaths in one queue for one reason share an entry, which moves to the front.
	var death amqp.Table
	earlier := slices.IndexFunc(history, func(d any) bool {
		return deathField(d, "queue") == queueName && deathField(d, "reason") == reason
	})
	if earlier >= 0 {
		count, _ := amqp.Integer(deathField(history[earlier], "count"))
		death = history[earlier].(amqp.Table).With("count", count+1)
		history = slices.Delete(history, earlier, earlier+1)
	} else {
		death = newDeath(c, &p, queueName, reason, now)
	}
	history = slices.Insert(history, 0, any(death))

	added := amqp.Table{{Name: historyHeader, Value: []any(history)}}
	if !c.DeadLetter {
		added = appendSummary(added, firstDeathPrefix, c, queueName, reason)
	}
	added = appendSummary(added, lastDeathPrefix, c, queueName, reason)
	replaceHeaders(&p, added)

	p.Present &^= amqp.HasExpiration // or it would expire again in its next queue
	c.Properties = p.Append(make([]byte, 0, len(c.Properties)+len(p.Headers)))
	c.TTL = record.Never
	c.DeadLetter = true
	return history
}

func newDeath(c *record.Content, p *amqp.Properties, queueName, reason string, now amqp.Timestamp) amqp.Table {
	keys := []any{string(c.RoutingKey)}
	if len(c.Properties)+len(c.ExtraKeys) <= maxQuotingKeys {
		keys = ShownKeys(c)
	}
	death := amqp.Table{
		{Name: "count", Value: int64(1)},
		{Name: "reason", Value: reason},
		{Name: "queue", Value: queueName},
		{Name: "time", Value: now},
		{Name: "exchange", Value: string(c.Exchange)},
		{Name: "routing-keys", Value: keys},
	}
	if p.Present&amqp.HasExpiration != 0 {
		millis, _ := TTL(p) // c.TTL is only what a retry had left
		death = append(death, amqp.Field{Name: "original-expiration", Value: strconv.FormatInt(millis, 10)})
	}
	return death
}

func appendSummary(headers amqp.Table, prefix string, c *record.Content, queueName, reason string) amqp.Table {
	return append(headers,
		amqp.Field{Name: prefix + "exchange", Value: string(c.Exchange)},
		amqp.Field{Name: prefix + "queue", Value: queueName},
		amqp.Field{Name: prefix + "reason", Value: reason})
}

// replaceHeaders puts the fields at the end of p's headers, in place of any of their names.
func replaceHeaders(p *amqp.Properties, fields amqp.Table) {
	const usualGrowth = 512
	names := make([]string, len(fields))
	for i, field := range fields {
		names[i] = field.Name
	}
	others := p.Headers.AppendWithout(make([]byte, 0, len(p.Headers)+usualGrowth), names...)
	p.Headers = fields.Append(others)
	p.Present |= amqp.HasHeaders
}

// DiedIn returns the queue where a dead letter last died.
func DiedIn(c *record.Content) (name string, found bool) {
	name, found = deathField(lastDeath(c), "queue").(string)
	return name, found
}

func lastDeath(c *record.Content) any {
	history := historyOf(c, Properties(c).Headers)
	if len(history) == 0 {
		return nil
	}
	return history[0]
}

// RestoreAddress gives a dead letter the exchange and the key with which it
// reached the queue where it died, as consumers may go by them. An imported
// history can hold anything, so if those do not fit, it keeps its own.
func RestoreAddress(c *record.Content) {
	death := lastDeath(c)
	keys, _ := deathField(death, "routing-keys").([]any)
	if len(keys) == 0 {
		return
	}
	exchange, _ := deathField(death, "exchange").(string)
	routingKey, _ := keys[0].(string)

	restored := *c
	restored.Exchange = []byte(exchange)
	restored.RoutingKey = []byte(routingKey)
	restored.ExtraKeys = nil
	for _, key := range keys[1:] {
		text, _ := key.(string)
		restored.ExtraKeys = appendExtraKey(restored.ExtraKeys, []byte(text), false)
	}
	if Make(&restored, Forwarded()) == nil {
		*c = restored
	}
}
