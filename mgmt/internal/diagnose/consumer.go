package diagnose

import (
	"fmt"

	"github.com/leveret/leveret/mgmt/internal/view"
	"github.com/leveret/leveret/mgmt/internal/words"
	"github.com/leveret/leveret/queue"
)

// A consumer's states.
const (
	idle       = "idle"
	working    = "working"
	atPrefetch = "at_prefetch"
	notReading = "not_reading"
	standby    = "standby"
	stuck      = "stuck"
	paused     = "paused"
)

const maxDeliveries = 100

// Consumer is the diagnosis of one.
type Consumer struct {
	Tag        string     `json:"consumer_tag"`
	VHost      string     `json:"vhost"`
	Queue      string     `json:"queue"`
	Channel    string     `json:"channel"`
	Connection string     `json:"connection"`
	User       string     `json:"user"`
	ClientName string     `json:"client_name"`
	State      string     `json:"state"`
	Summary    string     `json:"summary"`
	Prefetch   int        `json:"prefetch_count"`
	Unacked    int        `json:"messages_unacknowledged"`
	OldestAge  *int64     `json:"oldest_unacknowledged_age"`
	LastAckAt  *int64     `json:"last_ack_at"`
	TimesOutIn *int64     `json:"times_out_in"`
	Deliveries []Delivery `json:"deliveries,omitzero"`
}

// Delivery is one that a consumer holds.
type Delivery struct {
	Tag uint64 `json:"delivery_tag"`
	At  int64  `json:"delivered_at"`
}

// Consumer diagnoses one, and lists what it holds.
func (d Doctor) Consumer(c view.Consumer) Consumer {
	out := d.consumer(c)
	out.Deliveries = []Delivery{}
	for _, held := range c.Deliveries(maxDeliveries) {
		out.Deliveries = append(out.Deliveries, Delivery(held))
	}
	return out
}

func (d Doctor) consumer(c view.Consumer) Consumer {
	connection := c.Channel.Connection
	sender := connection.Sender()
	out := Consumer{
		Tag: c.Tag, VHost: connection.VHost(), Queue: c.Queue.Name(), Channel: c.Channel.Name(), Connection: sender.Name, User: sender.User,
		State: d.stateOf(c), Prefetch: c.Prefetch, Unacked: c.Unacked,
	}
	if d.Sees(sender.User) {
		out.ClientName = sender.ClientName
	}
	if c.LastAckAt != 0 {
		out.LastAckAt = &c.LastAckAt
	}
	if c.OldestAt != 0 {
		out.OldestAge = new(d.since(c.OldestAt))
		if c.Timeout != queue.Unlimited {
			out.TimesOutIn = new(max(c.Timeout-*out.OldestAge, 0))
		}
	}
	out.Summary = "It " + d.conduct(c) + "." + stateRemarks[out.State]
	return out
}

var stateRemarks = map[string]string{
	atPrefetch: " It is at its prefetch limit.",
	notReading: " Its connection is slow to take what it is sent.",
	standby:    " It stands by for the single active consumer.",
}

func (d Doctor) stateOf(c view.Consumer) string {
	active, _ := c.Active()
	switch {
	case c.Paused:
		return paused
	case c.OldestAt != 0 && d.since(max(c.OldestAt, c.LastSettledAt)) >= d.StuckAfter.Milliseconds():
		return stuck
	case !active:
		return standby
	case c.AtPrefetch:
		return atPrefetch
	case c.NotReading:
		return notReading
	case c.Unacked > 0:
		return working
	}
	return idle
}

// conduct is a sentence without its subject.
func (d Doctor) conduct(c view.Consumer) string {
	holds := "holds nothing"
	acked := "has never acknowledged a message"
	switch {
	case c.Paused:
		return "had its messages taken back, and gets no more until it answers"
	case c.NoAck:
		return "takes messages without acknowledging them"
	case c.OldestAt != 0:
		holds = fmt.Sprintf("holds %s%s for %s,", words.Count(c.Unacked, "message"), words.Plural(c.Unacked, "", ", the oldest"), words.Span(d.since(c.OldestAt)))
		acked = "has never acknowledged one"
	case c.Unacked > 0:
		holds = "has settled " + words.Count(c.Unacked, "message") + " but not committed,"
	}
	if c.LastAckAt != 0 {
		acked = "last acknowledged " + words.Span(d.since(c.LastAckAt)) + " ago"
	}
	return holds + " and " + acked
}
