package session

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/vhost"
)

// All here runs on the reader, with no lock held. The headers are RabbitMQ's.

func (s *Session) wantsEvents() bool { return s.hub.Topology.EventsWanted() }

func (s *Session) announce(key string, headers ...any) {
	s.hub.Topology.Announce(vhost.NewEvent(key, headers...))
}

func (s *Session) endpoints() []any {
	peer, _ := netip.ParseAddrPort(s.wire.RemoteAddr().String())
	local, _ := netip.ParseAddrPort(s.wire.LocalAddr().String())
	return []any{
		"peer_host", addressTuple(peer.Addr()), "peer_port", int64(peer.Port()),
		"host", addressTuple(local.Addr()), "port", int64(local.Port()),
		"auth_mechanism", s.mechanism, "protocol", s.protocol.Event, "ssl", s.wire.TLS() != nil,
	}
}

// addressTuple writes an address as Erlang does, which is what listeners parse:
// four numbers of one byte, or eight of two.
func addressTuple(a netip.Addr) string {
	a = a.Unmap()
	var numbers []string
	if a.Is4() {
		numbers = strings.Split(a.String(), ".")
	} else {
		for pair := range slices.Chunk(a.AsSlice(), 2) {
			numbers = append(numbers, strconv.Itoa(int(binary.BigEndian.Uint16(pair))))
		}
	}
	return "{" + strings.Join(numbers, ",") + "}"
}

// pid names the connection (channel 0) or a channel, so that listeners can pair its events.
func (s *Session) pid(channel uint16) string {
	return fmt.Sprintf("<%s.%d.%d.%d>", s.hub.NodeName, s.openedAt.Unix(), s.owner, channel)
}

func (s *Session) announceLogin(user string, err error) {
	if !s.wantsEvents() {
		return
	}
	headers := append(s.endpoints(), "name", user, "connection_name", s.name(), "connection_type", "network")
	if err != nil {
		s.announce("user.authentication.failure", append(headers, "error", err.Error())...)
	} else {
		s.announce("user.authentication.success", headers...)
	}
}

func (s *Session) announceConnection(key string) {
	if !s.wantsEvents() {
		return
	}
	client := &s.client
	headers := append(s.endpoints(), "pid", s.pid(0),
		"frame_max", int64(client.FrameMax), "channel_max", int64(client.ChannelMax), "timeout", int64(client.Heartbeat.Seconds()))
	properties, _ := amqp.ParseTable(client.Properties) // it was encoded from a table
	if name, given := properties.Get("connection_name"); given {
		headers = append(headers, "user_provided_name", name)
	}
	user := s.principal.Name
	headers = append(headers, "name", s.name(), "node", s.hub.NodeName, "type", "network", "user", user, "vhost", s.vhost.Name(),
		"client_properties", properties, "connected_at", s.openedAt.UnixMilli(), "user_who_performed_action", user)
	s.announce(key, headers...)
}

func (ch *Channel) announce(key string) {
	s := ch.session
	if !s.wantsEvents() {
		return
	}
	user := s.principal.Name
	s.announce(key, "name", s.channelName(ch.id), "pid", s.pid(ch.id), "connection", s.pid(0), "number", int64(ch.id),
		"user", user, "vhost", s.vhost.Name(), "user_who_performed_action", user)
}

func (c *Consumer) announce(key string) {
	s := c.channel.session
	if c.queue == nil || !s.wantsEvents() {
		return
	}
	s.announce(key, "consumer_tag", c.tag, "queue", c.queue.Name(), "vhost", s.vhost.Name(), "channel", s.pid(c.channel.id),
		"exclusive", c.exclusive, "ack_required", !c.noAck, "prefetch_count", int64(c.askedPrefetch), "arguments", c.arguments,
		"user_who_performed_action", s.principal.Name)
}
