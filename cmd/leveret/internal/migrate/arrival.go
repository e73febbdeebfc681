package migrate

import (
	"time"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/message"
	"github.com/leveret/leveret/persist/record"
)

// AMQP does not say how much of its TTL a message has left, so that is read from
// the times that it carries. Each doubt is settled for the later time, as a
// message that expires too late does less harm than one that expires too soon.

// deliverySlack is how long after its deadline a message may still be on its way here, in milliseconds.
const deliverySlack = 2000

// arrivals follows one queue's messages in their order. Times are Unix milliseconds.
type arrivals struct {
	// latest is a time before which no further message has arrived.
	latest int64
	// refuted says that the times on this queue's messages are not those of their arrival.
	refuted bool
}

// of returns when a message arrived, or 0 if it does not show that. ttl is the one that it has at the source.
func (a *arrivals) of(p *amqp.Properties, ttl int64, now time.Time) int64 {
	stamp := latestStamp(p, now)
	if stamp == 0 || a.refuted {
		return 0
	}
	if now.UnixMilli()-stamp > ttl+deliverySlack { // the source would have expired it
		a.refuted = true
		return 0
	}
	a.latest = max(a.latest, stamp)
	return a.latest
}

// ttlOf returns the lower of the message's and its queue's, or none.
func ttlOf(p *amqp.Properties, queueTTL int64) int64 {
	own, err := message.TTL(p)
	if err != nil || own == record.Never {
		return queueTTL
	}
	if queueTTL == none {
		return own
	}
	return min(own, queueTTL)
}

// latestStamp returns 0 if the message has no time, or one that cannot be right.
func latestStamp(p *amqp.Properties, now time.Time) int64 {
	var seconds uint64
	if p.Present&amqp.HasTimestamp != 0 {
		seconds = p.Timestamp
	}
	if history, died := p.Headers.Get("x-death"); died {
		diedAt, known := lastDeath(history)
		if !known {
			return 0
		}
		seconds = max(seconds, diedAt)
	}
	if seconds > uint64(now.Unix()) {
		return 0
	}
	var stamp int64
	if seconds > 0 {
		stamp = int64(seconds)*1000 + 999
	}
	// RabbitMQ can be set to stamp what it receives.
	stamp = max(stamp, min(integerHeader(p, "timestamp_in_ms"), now.UnixMilli()))
	if stamp == 0 {
		return 0
	}
	// A delaying exchange held it first, and may have changed the header's sign.
	delay := integerHeader(p, "x-delay")
	stamp += min(max(delay, -delay, 0), amqp.MaxMillis)
	return min(stamp, now.UnixMilli())
}

func integerHeader(p *amqp.Properties, name string) int64 {
	value, _ := p.Headers.Get(name)
	n, _ := value.Integer()
	return n
}

// lastDeath knows the time only of a first death in its queue, as an entry keeps that through later ones.
func lastDeath(history amqp.RawValue) (seconds uint64, known bool) {
	entries, _ := history.Decode().([]any)
	if len(entries) == 0 {
		return 0, false
	}
	last, _ := entries[0].(amqp.Table)
	deaths, _ := last.Get("count")
	when, _ := last.Get("time")
	at, isTime := when.(amqp.Timestamp)
	return uint64(at), isTime && amqp.Equal(deaths, int64(1))
}
