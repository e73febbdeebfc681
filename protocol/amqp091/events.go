package amqp091

import (
	"crypto/tls"
	"fmt"
	"net/netip"
	"strconv"
	"strings"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost"
)

// All here runs on the reading goroutine, with no lock held, unless it says otherwise.

func (c *conn) announce(key string, headers ...any) {
	c.server.Topology.Announce(vhost.NewEvent(key, headers...))
}

func (c *conn) endpoints() []any {
	peer, _ := netip.ParseAddrPort(c.sock.RemoteAddr().String())
	local, _ := netip.ParseAddrPort(c.sock.LocalAddr().String())
	_, secure := c.sock.(*tls.Conn)
	return []any{
		"peer_host", addressTuple(peer.Addr()), "peer_port", int64(peer.Port()), "host", addressTuple(local.Addr()), "port", int64(local.Port()),
		"auth_mechanism", c.mechanism, "protocol", "{0,9,1}", "ssl", secure,
	}
}

// addressTuple writes an address as Erlang does, which is what listeners parse.
func addressTuple(a netip.Addr) string {
	var parts []string
	for raw := a.Unmap().AsSlice(); len(raw) > 0; raw = raw[1:] {
		part := int(raw[0])
		if !a.Unmap().Is4() {
			part, raw = part<<8|int(raw[1]), raw[1:]
		}
		parts = append(parts, strconv.Itoa(part))
	}
	return "{" + strings.Join(parts, ",") + "}"
}

// pid names the connection (channel 0) or a channel, so that listeners can pair its events.
func (c *conn) pid(channel uint16) string {
	return fmt.Sprintf("<%s.%d.%d.%d>", c.server.NodeName, c.openedAt.Unix(), c.owner, channel)
}

func (c *conn) announceLogin(user string, err error) {
	if !c.server.Topology.EventsWanted() {
		return
	}
	headers := append(c.endpoints(), "name", user, "connection_name", c.name(), "connection_type", "network")
	if err != nil {
		c.announce("user.authentication.failure", append(headers, "error", err.Error())...)
	} else {
		c.announce("user.authentication.success", headers...)
	}
}

func (c *conn) announceConnection(key string) {
	if c.server.Topology.EventsWanted() {
		properties, _ := amqp.ParseTable(c.clientProperties) // it was encoded from a table
		headers := append(c.endpoints(), "pid", c.pid(0), "frame_max", int64(c.frameMax), "channel_max", int64(c.channelMax),
			"timeout", int64(c.heartbeat.Seconds()))
		if name, given := properties.Get("connection_name"); given {
			headers = append(headers, "user_provided_name", name)
		}
		c.announce(key, append(headers, "name", c.name(), "node", c.server.NodeName, "type", "network", "user", c.user,
			"vhost", c.vhost.Name(), "client_properties", properties, "connected_at", c.openedAt.UnixMilli(),
			"user_who_performed_action", c.user)...)
	}
}

func (ch *channel) announce(key string) {
	if c := ch.conn; c.server.Topology.EventsWanted() {
		c.announce(key, "name", channelName(c, ch.id), "pid", c.pid(ch.id), "connection", c.pid(0), "number", int64(ch.id), "user", c.user,
			"vhost", c.vhost.Name(), "user_who_performed_action", c.user)
	}
}

func (sub *consumer) announce(key string) {
	if c := sub.channel.conn; sub.queue != nil && c.server.Topology.EventsWanted() {
		c.announce(key, "consumer_tag", sub.tag, "queue", sub.queue.Name(), "vhost", c.vhost.Name(),
			"channel", c.pid(sub.channel.id), "exclusive", sub.exclusive, "ack_required", !sub.noAck,
			"prefetch_count", int64(sub.askedPrefetch), "arguments", sub.arguments, "user_who_performed_action", c.user)
	}
}

func (ch *channel) origin() vhost.Origin {
	return vhost.Origin{Node: ch.conn.server.NodeName, Connection: ch.conn.name(), User: ch.conn.user, Channel: ch.id}
}

func (ch *channel) tracePublishes(publishes []vhost.Publish) {
	if c := ch.conn; c.vhost.Tracing() {
		origin := ch.origin()
		for i := range publishes {
			c.congested = append(c.congested, c.vhost.TracePublish(origin, &publishes[i])...)
		}
	}
}

// tracedDelivery waits for the reading goroutine, as a delivery is made under its queue's lock.
type tracedDelivery struct {
	consumer    *consumer
	message     record.Message // its blob is pinned
	redelivered bool
}

// maxTraced bounds what waits. Like RabbitMQ's, a trace is at most once.
const maxTraced, maxTracedBytes = 1 << 16, 16 << 20

// traceLater needs conn.mu held.
func (sub *consumer) traceLater(d *queue.Delivery) {
	c := sub.channel.conn
	if sub.queue == nil || len(c.traced) >= maxTraced || c.tracedBytes >= maxTracedBytes {
		return
	}
	c.tracedBytes += len(d.Message)
	if blob := d.Message.Blob(); blob.ID != 0 {
		c.server.Store.Pin(blob)
	}
	if c.traced = append(c.traced, tracedDelivery{sub, d.Message, d.Redelivered}); len(c.traced) == 1 {
		c.post(func() error {
			c.traceDeliveries()
			return nil
		})
	}
}

func (c *conn) traceDeliveries() {
	c.mu.Lock()
	traced := c.traced
	c.traced, c.tracedBytes = nil, 0
	c.mu.Unlock()
	for _, d := range traced {
		c.vhost.TraceDelivery(d.consumer.channel.origin(), d.consumer.queue.Name(), d.message, d.redelivered)
		if blob := d.message.Blob(); blob.ID != 0 {
			c.server.Store.Unpin(blob)
		}
	}
}
