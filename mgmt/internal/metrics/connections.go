package metrics

import (
	"github.com/leveret/leveret/internal/stats"
	"github.com/leveret/leveret/session"
)

type connectionState struct {
	channels int64
	counts   stats.Counts
}

var connectionColumns = []column[connectionState]{
	{"connection_coarse_metrics", "connection_incoming_bytes_total", "Bytes read.", func(c *connectionState) int64 { return c.counts[stats.BytesIn] }},
	{"connection_coarse_metrics", "connection_outgoing_bytes_total", "Bytes written.", func(c *connectionState) int64 { return c.counts[stats.BytesOut] }},
	{"connection_metrics", "connection_channels", "Channels that are open.", func(c *connectionState) int64 { return c.channels }},
}

type channelState struct {
	levels [levels]int64
	counts stats.Counts
}

// What a channel has at one moment.
const (
	consuming = iota
	unacked
	unconfirmed
	uncommittedPublishes
	uncommittedAcks
	prefetch
	sharedPrefetch
	levels
)

func (c *channelState) add(ch *session.ChannelInfo) {
	for i, n := range [levels]int{len(ch.Consumers), ch.Unacked, ch.Unconfirmed, ch.UncommittedPublishes, ch.UncommittedAcks, ch.Prefetch, ch.SharedPrefetch} {
		c.levels[i] += int64(n)
	}
}

func level(i int) func(*channelState) int64 {
	return func(c *channelState) int64 { return c.levels[i] }
}

func channelCount(kind stats.Kind) func(*channelState) int64 {
	return func(c *channelState) int64 { return c.counts[kind] }
}

var channelColumns = []column[channelState]{
	{"channel_metrics", "channel_consumers", "Consumers on the channel.", level(consuming)},
	{"channel_metrics", "channel_messages_unacked", "Deliveries that are not acknowledged yet.", level(unacked)},
	{"channel_metrics", "channel_messages_unconfirmed", "Publishes that are not confirmed yet.", level(unconfirmed)},
	{"channel_metrics", "channel_messages_uncommitted", "Publishes in an open transaction.", level(uncommittedPublishes)},
	{"channel_metrics", "channel_acks_uncommitted", "Acknowledgements in an open transaction.", level(uncommittedAcks)},
	{"channel_metrics", "consumer_prefetch", "The prefetch of each new consumer.", level(prefetch)},
	{"channel_metrics", "channel_prefetch", "The prefetch that the channel's consumers share.", level(sharedPrefetch)},
	{"channel_exchange_metrics", "channel_messages_published_total", "Messages that were published.", channelCount(stats.Publish)},
	{"channel_exchange_metrics", "channel_messages_confirmed_total", "Confirms that were sent.", channelCount(stats.Confirm)},
	{"channel_exchange_metrics", "channel_messages_unroutable_returned_total", "Messages that reached no queue, and went back.", channelCount(stats.ReturnUnroutable)},
	{"channel_exchange_metrics", "channel_messages_unroutable_dropped_total", "Messages that reached no queue, and were dropped.", channelCount(stats.DropUnroutable)},
	{"channel_queue_metrics", "channel_messages_delivered_ack_total", "Deliveries to consumers that acknowledge.", channelCount(stats.Deliver)},
	{"channel_queue_metrics", "channel_messages_delivered_total", "Deliveries to consumers that do not.", channelCount(stats.DeliverNoAck)},
	{"channel_queue_metrics", "channel_get_ack_total", "Gets that are to be acknowledged.", channelCount(stats.Get)},
	{"channel_queue_metrics", "channel_get_total", "Gets that are not.", channelCount(stats.GetNoAck)},
	{"channel_queue_metrics", "channel_get_empty_total", "Gets that found nothing.", channelCount(stats.GetEmpty)},
	{"channel_queue_metrics", "channel_messages_redelivered_total", "Deliveries marked as redelivered.", channelCount(stats.Redeliver)},
	{"channel_queue_metrics", "channel_messages_acked_total", "Deliveries that were acknowledged.", channelCount(stats.Ack)},
}

func (s *scrape) connections() {
	if !s.wants(append(familiesOf(connectionColumns), familiesOf(channelColumns)...)...) {
		return
	}
	var connections []row[connectionState]
	var channels []row[channelState]
	var open int64
	byProtocol := map[string]clients{}
	var total channelState
	all := s.Hub.Connections()
	for _, c := range all {
		if !s.covers(c.VHost()) {
			continue
		}
		own := c.Channels()
		byProtocol[c.Protocol()] = byProtocol[c.Protocol()].plus(own)
		for i := range own {
			ch := &own[i]
			total.add(ch)
			if !s.summed {
				state := channelState{counts: ch.Meter.Read().Counts}
				state.add(ch)
				channels = append(channels, row[channelState]{newLabels("channel", ch.Name(), "vhost", c.VHost()), state})
			}
		}
		open += int64(len(own))
		if !s.summed { // RabbitMQ calls this label channel too
			state := connectionState{int64(len(own)), c.Info().Meter.Read().Counts}
			connections = append(connections, row[connectionState]{newLabels("channel", c.Name(), "vhost", c.VHost()), state})
		}
	}
	if s.summed {
		meters := s.Topology.Meters()
		total.counts = meters.Channels.Read().Counts
		channels = []row[channelState]{{object: total}}
		connections = []row[connectionState]{{object: connectionState{open, meters.Connections.Read().Counts}}}
	}
	writeTable(s, connectionColumns, connections)
	writeTable(s, channelColumns, channels)
	if !s.detailed {
		s.one("connections", "Connections that are open.", float64(len(all)))
		s.one("channels", "Channels that are open.", float64(open))
		s.one("consumers", "Consumers of queues.", float64(total.levels[consuming]))
		s.globalClients(byProtocol)
	}
}

// clients are those of one protocol.
type clients struct{ consumers, publishers int64 }

func (c clients) plus(channels []session.ChannelInfo) clients {
	for i := range channels {
		c.consumers += int64(len(channels[i].Consumers))
		if channels[i].HasPublished {
			c.publishers++
		}
	}
	return c
}

var clientColumns = []column[clients]{
	{"", "global_consumers", "Consumers of queues.", func(c *clients) int64 { return c.consumers }},
	{"", "global_publishers", "Open channels that have published.", func(c *clients) int64 { return c.publishers }},
}

func (s *scrape) globalClients(byProtocol map[string]clients) {
	var rows []row[clients]
	for _, t := range s.Hub.Traffic() {
		rows = append(rows, row[clients]{newLabels("protocol", t.Protocol), byProtocol[t.Protocol]})
	}
	writeTable(s, clientColumns, rows)
}
