package diagnose

import (
	"fmt"
	"slices"

	"github.com/leveret/leveret/mgmt/internal/object"
	"github.com/leveret/leveret/mgmt/internal/words"
	"github.com/leveret/leveret/session"
	"github.com/leveret/leveret/vhost"
)

// hider returns what tells whether an incident is not for the asker to see.
func (d Doctor) hider(hosts []*vhost.VHost) func(session.Incident) bool {
	shown := namesOf(hosts)
	return func(i session.Incident) bool { return !shown[i.VHost] || !d.Sees(i.Sender.User) }
}

func namesOf(hosts []*vhost.VHost) map[string]bool {
	names := map[string]bool{}
	for _, v := range hosts {
		names[v.Name()] = true
	}
	return names
}

// ChannelErrors returns those in some vhosts that the asker may see, the latest first.
func (d Doctor) ChannelErrors(hosts []*vhost.VHost) []session.ChannelError {
	hidden := d.hider(hosts)
	return slices.DeleteFunc(d.Hub.ChannelErrors(), func(e session.ChannelError) bool { return hidden(e.Incident) })
}

// Unroutable is like ChannelErrors.
func (d Doctor) Unroutable(hosts []*vhost.VHost) []session.Unroutable {
	hidden := d.hider(hosts)
	return slices.DeleteFunc(d.Hub.Unroutable(), func(u session.Unroutable) bool { return hidden(u.Incident) })
}

func (d Doctor) incident(i session.Incident) object.Object {
	return object.Object{"vhost", i.VHost, "sender", d.sender(*i.Sender), "count", i.Count, "last_at", i.LastAt}
}

// DescribeError renders one of ChannelErrors.
func (d Doctor) DescribeError(e session.ChannelError) object.Object {
	var method any
	if e.Cause != 0 {
		method = e.Cause.String()
	}
	return append(d.incident(e.Incident), "channel", int(e.Channel), "code", int(e.Code), "reason", e.Reason, "method", method)
}

// DescribeUnroutable renders one of Unroutable.
func (d Doctor) DescribeUnroutable(u session.Unroutable) object.Object {
	return append(d.incident(u.Incident), "exchange", u.Exchange, "routing_key", u.Key, "returned", u.Returned)
}

func (d Doctor) isRecent(i session.Incident) bool { return d.since(i.LastAt) < recent.Milliseconds() }

// unroutableItems has one for each exchange, which tells of its latest key.
func (d Doctor) unroutableItems(hosts []*vhost.VHost) (items []Item) {
	type exchange struct{ vhost, name string }
	told := map[exchange]bool{}
	for _, u := range d.Unroutable(hosts) {
		x := exchange{u.VHost, u.Exchange}
		if told[x] || !d.isRecent(u.Incident) {
			continue
		}
		told[x] = true
		severity, fate := Warning, "dropped"
		if u.Returned {
			severity, fate = Info, "returned"
		}
		summary := fmt.Sprintf("%s from user %q with the key %q reached no queue. The last was %s %s ago.",
			words.Count(u.Count, "message"), u.Sender.User, u.Key, fate, words.Span(d.since(u.LastAt)))
		items = append(items, Item{Finding{"unroutable", severity, summary, "Have the route explained for that key."}, "exchange", u.VHost, u.Exchange})
	}
	return items
}

func (d Doctor) errorItems(hosts []*vhost.VHost) (items []Item) {
	for _, e := range d.ChannelErrors(hosts) {
		if !d.isRecent(e.Incident) {
			break
		}
		what := "channel"
		if e.Channel == 0 {
			what = "connection"
		}
		items = append(items, Item{Finding{
			"channel_error", Warning, fmt.Sprintf("The node closed %s of user %q, the last %s ago: %s",
				words.Count(e.Count, what), e.Sender.User, words.Span(d.since(e.LastAt)), e.Reason),
			"Correct the client, or what it asks for.",
		}, "connection", e.VHost, e.Sender.Name})
	}
	return items
}
