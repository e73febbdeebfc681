package view

import (
	"crypto/tls"
	"net"
	"net/netip"
	"strings"
	"time"

	"github.com/leveret/leveret/amqp/tablejson"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/session"
)

func hostAndPort(address net.Addr) (string, int) {
	parsed, err := netip.ParseAddrPort(address.String())
	if err != nil {
		return address.String(), 0
	}
	return parsed.Addr().Unmap().String(), int(parsed.Port())
}

// Connection describes a connection.
func (v *View) Connection(c session.Connection) Object {
	info := c.Info()
	host, port := hostAndPort(info.Local)
	o := append(connectionDetails(c),
		"vhost", c.VHost(), "user", c.User(), "user_who_performed_action", c.User(), "node", v.node, "host", host, "port", port,
		"type", "network", "protocol", info.Protocol, "state", info.State, "auth_mechanism", info.Mechanism,
		"connected_at", info.OpenedAt.UnixMilli(), "timeout", int64(info.Heartbeat/time.Second), "frame_max", info.FrameMax,
		"channel_max", int(info.ChannelMax), "channels", info.Channels, "client_properties", tablejson.Plain(info.ClientProperties),
		"send_pend", info.Unsent, "recv_cnt", 0, "send_cnt", 0,
	)
	if name, given := info.ClientProperties.Get("connection_name"); given {
		o = append(o, "user_provided_name", tablejson.Plain(name))
	}
	return read(info.Meter).add(append(o, security(info.TLS)...), octets, v.dataRates)
}

func security(state *tls.ConnectionState) Object {
	var protocol, subject, issuer, validity string
	var suite cipherSuite
	if state != nil {
		protocol = strings.Replace(tls.VersionName(state.Version), "TLS ", "tlsv", 1)
		suite = splitSuite(state.CipherSuite)
	}
	if state != nil && len(state.PeerCertificates) > 0 {
		c := state.PeerCertificates[0]
		subject = c.Subject.String()
		issuer = c.Issuer.String()
		validity = c.NotBefore.UTC().Format(time.RFC3339) + " - " + c.NotAfter.UTC().Format(time.RFC3339)
	}
	return Object{
		"ssl", state != nil, "ssl_protocol", protocol, "ssl_key_exchange", suite.keyExchange, "ssl_cipher", suite.cipher, "ssl_hash", suite.hash,
		"peer_cert_subject", subject, "peer_cert_issuer", issuer, "peer_cert_validity", validity,
	}
}

type cipherSuite struct{ keyExchange, cipher, hash string }

// splitSuite takes apart a name such as TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256.
func splitSuite(id uint16) cipherSuite {
	name := strings.ToLower(strings.TrimPrefix(tls.CipherSuiteName(id), "TLS_"))
	suite := cipherSuite{keyExchange: "any", cipher: name} // TLS 1.3 names no key exchange
	if keyExchange, cipher, found := strings.Cut(name, "_with_"); found {
		suite = cipherSuite{keyExchange: keyExchange, cipher: cipher}
	}
	if last := strings.LastIndexByte(suite.cipher, '_'); last > 0 {
		suite.hash = suite.cipher[last+1:]
		suite.cipher = suite.cipher[:last]
	}
	return suite
}

func connectionDetails(c session.Connection) Object {
	host, port := hostAndPort(c.Peer())
	return Object{"id", int64(c.ID()), "name", c.Name(), "peer_host", host, "peer_port", port}
}

// Channels returns those of all the connections.
func Channels(connections []session.Connection) (all []session.ChannelInfo) {
	for _, c := range connections {
		all = append(all, c.Channels()...)
	}
	return all
}

// Channel is a channel as a list shows it.
func (v *View) Channel(ch session.ChannelInfo) Object {
	c := ch.Connection
	return Object{
		"name", ch.Name(), "number", int(ch.Number), "vhost", c.VHost(), "user", c.User(), "user_who_performed_action", c.User(),
		"node", v.node, "state", "running", "idle_since", "", "connection_details", connectionDetails(c), "confirm", ch.Confirming,
		"transactional", ch.Transactional, "prefetch_count", ch.Prefetch, "global_prefetch_count", ch.SharedPrefetch,
		"consumer_count", len(ch.Consumers), "messages_unacknowledged", ch.Unacked, "messages_unconfirmed", ch.Unconfirmed,
		"messages_uncommitted", ch.UncommittedPublishes, "acks_uncommitted", ch.UncommittedAcks,
		"message_stats", read(ch.Meter).add(nil, channelTraffic, v.messageRates),
	}
}

// ChannelDetail adds the consumers.
func (v *View) ChannelDetail(ch session.ChannelInfo) Object {
	var details []Object
	for _, c := range ch.Consumers {
		details = append(details, v.Consumer(Consumer{c, &ch}))
	}
	return append(v.Channel(ch), "consumer_details", details, "publishes", []Object{}, "deliveries", []Object{})
}

// Consumer is a consumer and its channel.
type Consumer struct {
	session.ConsumerInfo
	Channel *session.ChannelInfo
}

// Consumers returns those of all the channels.
func Consumers(channels []session.ChannelInfo) (all []Consumer) {
	for i := range channels {
		for _, c := range channels[i].Consumers {
			all = append(all, Consumer{c, &channels[i]})
		}
	}
	return all
}

func timeOrNull(unixMillis int64) any {
	if unixMillis == 0 {
		return nil
	}
	return unixMillis
}

// Consumer describes a consumer.
func (v *View) Consumer(c Consumer) Object {
	status := "up"
	active, single := c.Active()
	if !active {
		status = "waiting"
	} else if single {
		status = "single_active"
	}
	if c.Timeout == queue.Unlimited {
		c.Timeout = 0
	}
	connection := c.Channel.Connection
	host, port := hostAndPort(connection.Peer())
	return Object{
		"consumer_tag", c.Tag, "queue", Object{"name", c.Queue.Name(), "vhost", connection.VHost()}, "active", active, "activity_status", status,
		"ack_required", !c.NoAck, "exclusive", c.Exclusive, "prefetch_count", c.Prefetch, "consumer_timeout", c.Timeout,
		"arguments", tablejson.Plain(c.Arguments), "messages_unacknowledged", c.Unacked,
		"oldest_unacknowledged_at", timeOrNull(c.OldestAt), "last_ack_at", timeOrNull(c.LastAckAt),
		"channel_details", Object{
			"name", c.Channel.Name(), "number", int(c.Channel.Number), "connection_name", connection.Name(), "connection_id", int64(connection.ID()),
			"node", v.node, "user", connection.User(), "peer_host", host, "peer_port", port,
		},
	}
}
