package server

import (
	"net/netip"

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
	return []any{
		"peer_host", peer.Addr().String(), "peer_port", int32(peer.Port()), "host", local.Addr().String(), "port", int32(local.Port()),
		"auth_mechanism", c.mechanism, "protocol", "{0,9,1}",
	}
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
		c.announce(key, append(c.endpoints(), "name", c.name(), "node", c.server.NodeName, "type", "network", "user", c.user,
			"vhost", c.vhost.Name(), "client_properties", properties, "connected_at", c.openedAt.UnixMilli(),
			"user_who_performed_action", c.user)...)
	}
}

func (ch *channel) announce(key string) {
	if c := ch.conn; c.server.Topology.EventsWanted() {
		c.announce(key, "name", channelName(c, ch.id), "connection", c.name(), "number", int32(ch.id), "user", c.user,
			"vhost", c.vhost.Name(), "user_who_performed_action", c.user)
	}
}

func (sub *consumer) announce(key string) {
	if c := sub.channel.conn; sub.queue != nil && c.server.Topology.EventsWanted() {
		c.announce(key, "consumer_tag", sub.tag, "queue", sub.queue.Name(), "vhost", c.vhost.Name(),
			"channel", channelName(c, sub.channel.id), "exclusive", sub.exclusive, "ack_required", !sub.noAck,
			"prefetch_count", int32(sub.askedPrefetch), "arguments", sub.arguments, "user_who_performed_action", c.user)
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
const maxTraced = 1 << 16

// traceLater needs conn.mu held.
func (sub *consumer) traceLater(d *queue.Delivery) {
	c := sub.channel.conn
	if sub.queue == nil || len(c.traced) >= maxTraced {
		return
	}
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
	c.traced = nil
	c.mu.Unlock()
	for _, d := range traced {
		c.vhost.TraceDelivery(d.consumer.channel.origin(), d.consumer.queue.Name(), d.message, d.redelivered)
		if blob := d.message.Blob(); blob.ID != 0 {
			c.server.Store.Unpin(blob)
		}
	}
}
