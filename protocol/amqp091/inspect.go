package amqp091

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

// Connection is a handle on a client's connection, for any goroutine. It stays
// safe to use after the connection has ended.
type Connection struct{ conn *conn }

// Connections returns those that are open, oldest first.
func (s *Server) Connections() (all []Connection) {
	s.census.mu.Lock()
	for c := range s.census.open {
		if !c.evicted.Load() {
			all = append(all, Connection{c})
		}
	}
	s.census.mu.Unlock()
	slices.SortFunc(all, func(a, b Connection) int { return cmp.Compare(a.ID(), b.ID()) })
	return all
}

// ConnectionCount is what the node's limit on connections goes by.
func (s *Server) ConnectionCount() int {
	s.census.mu.Lock()
	defer s.census.mu.Unlock()
	return len(s.census.open)
}

// ID is never reused while the node runs. It owns the connection's exclusive queues.
func (h Connection) ID() vhost.Owner { return h.conn.owner }

// Name is the client's address, an arrow and the node's.
func (h Connection) Name() string { return h.conn.name() }

// User returns the name of the user who logged in.
func (h Connection) User() string { return h.conn.user }

// VHost returns the name of the connection's vhost.
func (h Connection) VHost() string { return h.conn.vhost.Name() }

// Peer returns the client's address.
func (h Connection) Peer() net.Addr { return h.conn.sock.RemoteAddr() }

func (c *conn) name() string { return fmt.Sprintf("%s -> %s", c.sock.RemoteAddr(), c.sock.LocalAddr()) }

// ConnectionInfo describes a connection.
type ConnectionInfo struct {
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
func (h Connection) Info() ConnectionInfo {
	c := h.conn
	info := ConnectionInfo{
		Peer: c.sock.RemoteAddr(), Local: c.sock.LocalAddr(), State: "running", Mechanism: c.mechanism, OpenedAt: c.openedAt,
		FrameMax: c.frameMax, ChannelMax: c.channelMax, Heartbeat: c.heartbeat, Meter: c.meter,
	}
	info.ClientProperties, _ = amqp.ParseTable(c.clientProperties) // it was encoded from a table
	if secure, ok := c.sock.(*tls.Conn); ok {
		info.TLS = new(secure.ConnectionState())
	}
	switch alarmed, held := c.server.alarm.Load() != nil, c.heldBack.Load(); {
	case alarmed && held:
		info.State = "blocked"
	case alarmed:
		info.State = "blocking"
	case held:
		info.State = "flow"
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if info.Channels = len(c.channels); c.box != nil {
		info.Unsent = len(c.box.frames)
	}
	return info
}

// ClientCount returns how many connections, channels and consumers there are in all.
func (s *Server) ClientCount() int {
	s.census.mu.Lock()
	defer s.census.mu.Unlock()
	count := len(s.census.open) + int(s.consumers.Load())
	for _, channels := range s.census.userChannels {
		count += channels
	}
	return count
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
func (i ChannelInfo) Name() string { return channelName(i.Connection.conn, i.Number) }

func channelName(c *conn, number uint16) string { return fmt.Sprintf("%s (%d)", c.name(), number) }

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
	consumer     *consumer
	subscription queue.Subscription
}

// Active is queue.Subscription.Active.
func (i ConsumerInfo) Active() (active, single bool) { return i.subscription.Active() }

// Channels describes the connection's channels, in order, and their consumers.
func (h Connection) Channels() (all []ChannelInfo) {
	c := h.conn
	c.mu.Lock()
	for _, ch := range c.channels {
		if !ch.muted {
			all = append(all, ch.info())
		}
	}
	c.mu.Unlock()
	slices.SortFunc(all, func(a, b ChannelInfo) int { return cmp.Compare(a.Number, b.Number) })
	for _, ch := range all {
		slices.SortFunc(ch.Consumers, func(a, b ConsumerInfo) int { return cmp.Compare(a.Tag, b.Tag) })
	}
	return all
}

// info needs conn.mu held.
func (ch *channel) info() ChannelInfo {
	info := ChannelInfo{
		Connection: Connection{ch.conn}, Number: ch.id, Confirming: ch.confirming, Transactional: ch.tx != nil,
		Prefetch: ch.prefetch, SharedPrefetch: ch.sharedPrefetch, Unacked: ch.unacked.live,
		Unconfirmed: int(ch.published - ch.confirms.answered), UncommittedPublishes: ch.uncommittedPublishes,
		UncommittedAcks: ch.uncommittedAcks, HasPublished: ch.counts[stats.Publish] > 0, Meter: ch.meter,
	}
	oldest := ch.oldestDeliveries()
	for _, sub := range ch.consumers {
		if sub.queue != nil {
			info.Consumers = append(info.Consumers, ConsumerInfo{
				sub.tag, sub.queue, sub.noAck, sub.exclusive, sub.arguments, sub.askedPrefetch, sub.timeout(), sub.held,
				sub.holding(oldest), sub, sub.subscription,
			})
		}
	}
	return info
}
