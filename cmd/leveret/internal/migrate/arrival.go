package migrate

import (
	"slices"
	"time"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/amqp/client"
	"github.com/leveret/leveret/message"
	"github.com/leveret/leveret/persist/record"
)

// AMQP does not say how much of its TTL a message has left, so that is read from
// the times that it carries, or from the source's statistics (see history.go).
// Each doubt is settled for the later time, as a message that expires too late
// does less harm than one that expires too soon.

// deliverySlack is how long after its deadline a message may still be on its way here, in milliseconds.
const deliverySlack = 2000

// dating says what a message's TTL counts from at the target.
type dating int

const (
	notDated     dating = iota // it has no TTL, or --restart-ttl is given
	byOwnTime                  // a time that it carries
	byStatistics               // a time by which the source had it
	byTheMove                  // nothing shows its age
	datings
)

// date sets the time from which the target counts a message's TTL.
func (r *round) date(h *held, d *client.Event) {
	if r.RestartTTL || r.job.isStream() {
		return
	}
	var p amqp.Properties
	_ = p.Parse(d.Properties) // the target names the fault of what is malformed
	history, died := p.Headers.Get("x-death")
	if died || p.Priority != 0 {
		r.job.history.giveUp()
	}
	ttl := ttlOf(&p, r.queueTTL)
	if ttl == none {
		return
	}
	h.dating = byTheMove
	if !r.target.TakesArrival {
		return
	}
	now := time.Now()
	// A publisher may set any time, and may send a dead letter anew with the headers that it had.
	if r.TrustTimestamps || died && r.source.cameAsDeadLetter(place{r.job.VHost, lastDeath(history).queue}, &d.Message) {
		h.head.Arrived = r.job.arrivals.of(&p, ttl, now)
	}
	if h.head.Arrived != 0 {
		h.dating = byOwnTime
	} else {
		h.head.Arrived = now.UnixMilli() // dateByStatistics may know better
	}
}

// dateByStatistics is for the messages in the buffer that are still undated.
func (r *round) dateByStatistics() {
	undated := func(h held) bool { return h.dating == byTheMove && !h.redelivered }
	if !r.hasHistory() || !slices.ContainsFunc(r.held, undated) {
		return
	}
	history := &r.job.history
	if !history.asked {
		history.ask(r.From, r.job.place)
	}
	if len(history.marks) == 0 {
		return
	}
	// Messages may have expired between those that came, and then these were further back.
	ready, _, err := r.conn.look(r.job.Name)
	if err != nil {
		return // the round ends when it next needs the source
	}
	first := max(history.received, history.length-ready) - int64(len(r.held))
	for i := range r.held {
		h := &r.held[i]
		age := history.ageAt(first + int64(i))
		if undated(*h) && age > 0 {
			h.dating = byStatistics
			h.head.Arrived -= age.Milliseconds()
			h.head.Append(r.buffer[h.start:h.start]) // over the old head, which is as long
		}
	}
}

func (r *round) hasHistory() bool {
	// From 4.3 on a quorum queue's message that has no priority passes those that have a low one.
	mayOvertake := r.job.Type == "quorum" && r.source.isAtLeast(4, 3)
	return r.source.Product != leveret && !r.source.NoStatistics && r.target.TakesArrival && !r.EvenWithConsumers && !mayOvertake
}

// arrivals follows the times on one queue's messages, in their order. Times are Unix milliseconds.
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
		last := lastDeath(history)
		if !last.timed {
			return 0
		}
		seconds = max(seconds, last.seconds)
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

// death is an entry of x-death.
type death struct {
	queue   string
	seconds uint64
	// timed is true only of a first death in its queue, as an entry keeps that one's time through later ones.
	timed bool
}

func lastDeath(history amqp.RawValue) death {
	entries, _ := history.Decode().([]any)
	if len(entries) == 0 {
		return death{}
	}
	last, _ := entries[0].(amqp.Table)
	where, _ := last.Get("queue")
	deaths, _ := last.Get("count")
	when, _ := last.Get("time")
	queue, _ := where.(string)
	at, isTime := when.(amqp.Timestamp)
	return death{queue: queue, seconds: uint64(at), timed: isTime && amqp.Equal(deaths, int64(1))}
}
