package view

import (
	"slices"
	"strings"

	"github.com/leveret/leveret/internal/stats"
)

// measure is a field whose value is the sum of some of a meter's counts.
type measure struct {
	name, details string
	kinds         []stats.Kind
}

func measured(name string, kinds ...stats.Kind) measure {
	return measure{name, name + "_details", kinds}
}

var (
	allMessages     = measured("messages", stats.Ready, stats.Unacked, stats.Delayed)
	readyMessages   = measured("messages_ready", stats.Ready)
	unackedMessages = measured("messages_unacknowledged", stats.Unacked)
	delayedMessages = measured("messages_delayed", stats.Delayed)
	lengths         = []measure{allMessages, readyMessages, unackedMessages, delayedMessages}

	deliveries = []measure{
		measured("deliver", stats.Deliver), measured("deliver_no_ack", stats.DeliverNoAck),
		measured("get", stats.Get), measured("get_no_ack", stats.GetNoAck), measured("get_empty", stats.GetEmpty),
		measured("deliver_get", stats.Deliver, stats.DeliverNoAck, stats.Get, stats.GetNoAck),
		measured("redeliver", stats.Redeliver), measured("ack", stats.Ack),
	}
	publishes = []measure{
		measured("publish", stats.Publish), measured("confirm", stats.Confirm),
		measured("return_unroutable", stats.ReturnUnroutable), measured("drop_unroutable", stats.DropUnroutable),
	}
	disk            = []measure{measured("disk_writes", stats.DiskWrite), measured("disk_reads")} // reads are not counted
	queueTraffic    = slices.Concat(publishes[:1], deliveries, disk[:1])
	channelTraffic  = slices.Concat(publishes, deliveries)
	exchangeTraffic = []measure{measured("publish_in", stats.Publish), measured("publish_out", stats.Routed)}
	octets          = []measure{measured("recv_oct", stats.BytesIn), measured("send_oct", stats.BytesOut)}
	churn           = []measure{
		measured("connection_created", stats.ConnectionOpened), measured("connection_closed", stats.ConnectionClosed),
		measured("channel_created", stats.ChannelOpened), measured("channel_closed", stats.ChannelClosed),
		measured("queue_declared", stats.QueueDeclared), measured("queue_created", stats.QueueCreated), measured("queue_deleted", stats.QueueDeleted),
	}
)

func sum[N int64 | float64](values []N, kinds []stats.Kind) (total N) {
	for _, kind := range kinds {
		total += values[kind]
	}
	return total
}

// reading is the sum of some meters.
type reading struct {
	stats.Reading
	meters []*stats.Meter
}

func read(meters ...*stats.Meter) *reading {
	r := &reading{meters: meters}
	for _, m := range meters {
		one := m.Read()
		for i := range one.Counts {
			r.Counts[i] += one.Counts[i]
			r.Rates[i] += one.Rates[i]
		}
	}
	return r
}

// add appends each measure's count, and its details.
func (r *reading) add(to Object, measures []measure, s span) Object {
	history := r.history(s)
	to = slices.Grow(to, 4*len(measures))
	for _, m := range measures {
		to = append(to, m.name, sum(r.Counts[:], m.kinds), m.details, r.details(m, history))
	}
	return to
}

func (r *reading) details(m measure, history []stats.Point) Object {
	details := Object{"rate", sum(r.Rates[:], m.kinds)}
	if len(history) > 0 {
		return append(details, m.samples(history)...)
	}
	return details
}

func (r *reading) history(s span) (total []stats.Point) {
	if s.age == 0 {
		return nil
	}
	for _, m := range r.meters {
		points := m.History(s.age, s.step)
		for i := range total {
			for kind, n := range total[i].Counts {
				points[i].Counts[kind] += n
			}
		}
		total = points
	}
	return total
}

// samples takes a history that starts with the newest point.
func (m measure) samples(history []stats.Point) Object {
	samples := make([]Object, len(history))
	var total, rate float64
	for i, p := range history {
		n := sum(p.Counts[:], m.kinds)
		samples[i] = Object{"sample", n, "timestamp", p.At.UnixMilli()}
		total += float64(n)
	}
	if newest, oldest := &history[0], &history[len(history)-1]; newest != oldest {
		growth := sum(newest.Counts[:], m.kinds) - sum(oldest.Counts[:], m.kinds)
		rate = float64(growth) / newest.At.Sub(oldest.At).Seconds()
	}
	return Object{"samples", samples, "avg", total / float64(len(history)), "avg_rate", rate}
}

// numberOf returns what reads a field such as "ack" or "ack_details.rate", or nil.
func numberOf(measures []measure, field string) func(*stats.Meter) float64 {
	name, isRate := strings.CutSuffix(field, "_details.rate")
	i := slices.IndexFunc(measures, func(m measure) bool { return m.name == name })
	if i < 0 {
		return nil
	}
	return func(m *stats.Meter) float64 {
		if isRate {
			return m.Rate(measures[i].kinds...)
		}
		r := m.Read()
		return float64(sum(r.Counts[:], measures[i].kinds))
	}
}
