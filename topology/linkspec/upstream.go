package linkspec

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"time"

	"github.com/leveret/leveret/amqp"
)

// AllUpstreams is the set that has every upstream of a vhost.
const AllUpstreams = "all"

const maxMembers = 1000

// Federation is what an upstream says of its links.
type Federation struct {
	URIs           []URI
	AckMode        AckMode
	Prefetch       int
	ReconnectDelay time.Duration
	TrustUserID    bool
	// Each is empty for its default.
	Exchange, Queue, ConsumerTag string

	// These are for exchanges. The last four concern the queue that the link has upstream.
	MaxHops             int
	Expires, MessageTTL int64 // milliseconds, or negative for none
	QueueType           string
	KeepsResources      bool
}

// ParseUpstream reads an upstream of the given vhost, which is also what a URI without one means.
func ParseUpstream(vhost, value string) (Federation, error) {
	f := readFields(value)
	uris := f.uris("uri")
	for i := range uris {
		if !uris[i].hasVHost {
			uris[i].VHost = vhost
		}
	}
	u := readFederation(f)
	u.URIs = uris
	return u, f.done()
}

// readFederation reads the keys that a set can override.
func readFederation(f *fields) (u Federation) {
	u.AckMode = f.ackMode()
	u.TrustUserID = f.flag("trust-user-id")
	// With no prefetch, a link would have no bound. And unlike a shovel's, a delay of 0 does not mean never.
	u.Prefetch = int(cmp.Or(f.integer(0, math.MaxUint16, DefaultPrefetch, "prefetch-count"), math.MaxUint16))
	u.ReconnectDelay = cmp.Or(f.seconds(0, "reconnect-delay"), DefaultReconnectDelay)
	u.Exchange, _ = f.text("exchange")
	u.Queue, _ = f.text("queue")
	u.ConsumerTag, _ = f.text("consumer-tag")
	u.MaxHops = int(f.integer(1, math.MaxInt16, 1, "max-hops"))
	u.Expires = f.integer(1, amqp.MaxMillis, -1, "expires")
	u.MessageTTL = f.integer(0, amqp.MaxMillis, -1, "message-ttl")
	u.QueueType = f.oneOf("queue-type", "classic", "quorum")
	u.KeepsResources = f.oneOf("resource-cleanup-mode", "default", "never") == "never"
	// These change nothing: bindings go in batches on a channel of their own, and no queue is mirrored.
	f.flag("bind-nowait")
	f.oneOf("channel-use-mode", "multiple", "single")
	f.text("ha-policy")
	return u
}

// Member is an upstream in a set.
type Member struct {
	Upstream  string
	overrides map[string]json.RawMessage
}

// ParseUpstreamSet reads a list of members.
func ParseUpstreamSet(value string) (members []Member, err error) {
	var entries []json.RawMessage
	isList := decodes([]byte(value), &entries)
	if !isList || len(entries) > maxMembers {
		return nil, fmt.Errorf(`the value must be a list of up to %d objects, each with the key "upstream"`, maxMembers)
	}
	for i, entry := range entries {
		f := readFields(string(entry))
		name, _ := f.text("upstream")
		if name == "" {
			f.fail("upstream", "must name an upstream")
		}
		readFederation(f)
		if err := f.done(); err != nil {
			return nil, fmt.Errorf("in entry %d, %w", i+1, err)
		}
		delete(f.values, "upstream")
		members = append(members, Member{name, f.values})
	}
	return members, nil
}

// Override returns an upstream's value with the member's keys in place of its own.
func (m Member) Override(value string) string {
	f := readFields(value)
	if f.values == nil {
		return value
	}
	maps.Copy(f.values, m.overrides)
	merged, _ := json.Marshal(f.values) // each was decoded from JSON
	return string(merged)
}
