package session

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/internal/stats"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost"
)

// Connection is a handle on an open session, for any goroutine. It stays safe to
// use after the session has ended.
type Connection struct{ session *Session }

// Connections returns those that are open, oldest first.
func (h *Hub) Connections() (all []Connection) {
	h.census.mu.Lock()
	for s := range h.census.open {
		if !s.evicted.Load() {
			all = append(all, Connection{s})
		}
	}
	h.census.mu.Unlock()
	slices.SortFunc(all, func(a, b Connection) int { return cmp.Compare(a.ID(), b.ID()) })
	return all
}

// ConnectionCount is what the node's limit on connections goes by.
func (h *Hub) ConnectionCount() int {
	h.census.mu.Lock()
	defer h.census.mu.Unlock()
	return len(h.census.open)
}

// ClientCount returns how many connections, channels and consumers there are in all.
func (h *Hub) ClientCount() int {
	h.census.mu.Lock()
	defer h.census.mu.Unlock()
	count := len(h.census.open) + int(h.consumers.Load())
	for _, channels := range h.census.userChannels {
		count += channels
	}
	return count
}

// ID is never reused while the node runs. It owns the connection's exclusive queues.
func (c Connection) ID() vhost.Owner { return c.session.owner }

// Name is the client's address, an arrow and the node's.
func (c Connection) Name() string { return c.session.name() }

// User returns the name of the user who logged in.
func (c Connection) User() string { return c.session.principal.Name }

// VHost returns the name of the connection's vhost.
func (c Connection) VHost() string { return c.session.vhost.Name() }

// Protocol returns the Key of the protocol that it speaks.
func (c Connection) Protocol() string { return c.session.protocol.Key }

// Peer returns the client's address.
func (c Connection) Peer() net.Addr { return c.session.wire.RemoteAddr() }

// Close ends the connection with CONNECTION_FORCED, even if its client reads nothing.
func (c Connection) Close(reason string) { c.session.evict(reason) }

// ConnectionInfo describes a connection.
type ConnectionInfo struct {
	Protocol    string
	Peer, Local net.Addr
	// State is "running"; or "blocking" while an alarm stands, and "blocked"
	// once the client has published; or "flow" while it waits for its queues.
	State            string
	Mechanism        string
	TLS              *tls.ConnectionState // or nil
	ClientProperties amqp.Table
	OpenedAt         time.Time
	FrameMax         int
	ChannelMax       uint16
	Heartbeat        time.Duration
	Channels         int
	Unsent           int // bytes of output
	Meter            *stats.Meter
}

// Info describes the connection.
func (c Connection) Info() ConnectionInfo {
	s := c.session
	info := ConnectionInfo{
		Protocol: s.protocol.Name, Peer: s.wire.RemoteAddr(), Local: s.wire.LocalAddr(), TLS: s.wire.TLS(),
		State: s.state(), Mechanism: s.mechanism, OpenedAt: s.openedAt, Meter: s.meter,
		FrameMax: s.client.FrameMax, ChannelMax: s.client.ChannelMax, Heartbeat: s.client.Heartbeat,
	}
	info.ClientProperties, _ = amqp.ParseTable(s.client.Properties) // it was encoded from a table
	s.mu.Lock()
	defer s.mu.Unlock()
	info.Channels = len(s.channels)
	info.Unsent = s.wire.Unsent()
	return info
}

func (s *Session) state() string {
	alarmed := s.hub.alarm.Load() != nil
	heldBack := s.heldBack.Load()
	switch {
	case alarmed && heldBack:
		return "blocked"
	case alarmed:
		return "blocking"
	case heldBack:
		return "flow"
	}
	return "running"
}

// ChannelInfo describes a channel.
type ChannelInfo struct {
	Connection                Connection
	Number                    uint16
	Confirming, Transactional bool
	Prefetch, SharedPrefetch  int
	Unacked, Unconfirmed      int
	// What an open transaction holds.
	UncommittedPublishes, UncommittedAcks int
	HasPublished                          bool
	Consumers                             []ConsumerInfo
	Meter                                 *stats.Meter
}

// Name is the connection's, and then the number in brackets.
func (i ChannelInfo) Name() string { return i.Connection.session.channelName(i.Number) }

func (s *Session) channelName(number uint16) string { return fmt.Sprintf("%s (%d)", s.name(), number) }

// ConsumerInfo describes a consumer of a queue.
type ConsumerInfo struct {
	Tag              string
	Queue            *vhost.Queue
	NoAck, Exclusive bool
	Arguments        amqp.Table
	Prefetch         int   // 0 if it set none
	Timeout          int64 // milliseconds, or queue.Unlimited
	Unacked          int
	Holding
	consumer     *Consumer
	subscription queue.Subscription
}

// Active is queue.Subscription.Active.
func (i ConsumerInfo) Active() (active, single bool) { return i.subscription.Active() }

// Channels describes the connection's channels, in order, and their consumers.
func (c Connection) Channels() (all []ChannelInfo) {
	s := c.session
	s.mu.Lock()
	for _, ch := range s.channels {
		if !ch.muted {
			all = append(all, ch.info())
		}
	}
	s.mu.Unlock()
	slices.SortFunc(all, func(a, b ChannelInfo) int { return cmp.Compare(a.Number, b.Number) })
	for _, ch := range all {
		slices.SortFunc(ch.Consumers, func(a, b ConsumerInfo) int { return cmp.Compare(a.Tag, b.Tag) })
	}
	return all
}

// info needs Session.mu held.
func (ch *Channel) info() ChannelInfo {
	info := ChannelInfo{
		Connection: Connection{ch.session}, Number: ch.id, Meter: ch.meter,
		Confirming: ch.confirming, Transactional: ch.tx != nil, Prefetch: ch.prefetch, SharedPrefetch: ch.sharedPrefetch,
		Unacked: ch.unacked.live, Unconfirmed: int(ch.published - ch.confirms.answered),
		UncommittedPublishes: ch.uncommittedPublishes, UncommittedAcks: ch.uncommittedAcks,
		HasPublished: ch.counts[stats.Publish] > 0,
	}
	oldest := ch.oldestDeliveries()
	for _, c := range ch.consumers {
		if c.queue == nil {
			continue
		}
		info.Consumers = append(info.Consumers, ConsumerInfo{
			Tag: c.tag, Queue: c.queue, NoAck: c.noAck, Exclusive: c.exclusive, Arguments: c.arguments,
			Prefetch: c.askedPrefetch, Timeout: c.timeout(), Unacked: c.credit.Held, Holding: c.holding(oldest[c]),
			consumer: c, subscription: c.subscription,
		})
	}
	return info
}
