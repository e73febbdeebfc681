package config

import (
	"cmp"
	"math"
	"regexp"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/rs/zerolog"

	"github.com/leveret/leveret/broker"
	"github.com/leveret/leveret/persist"
	"github.com/leveret/leveret/protocol/amqp091"
)

func (s *Settings) nodeSettings() []*setting {
	_, host, _ := strings.Cut(s.NodeName, "@")
	nodeName := parsed(&s.NodeName, "a name such as rabbit@host", func(name string) (string, bool) {
		if name != "" && !strings.Contains(name, "@") {
			name += "@" + host
		}
		return name, isNodeName(name)
	})
	return []*setting{
		{name: "data-dir", usage: "keep messages and topology in `DIR`", value: text(&s.DataDir)},
		{
			name: "compression", usage: "compress what is stored with `CODEC`: " + string(alternatives(persist.Codecs())),
			value: oneOf(&s.Compression, persist.Codecs()...), keys: keys("leveret.compression"),
		},
		{name: "node-name", usage: "go by `NAME` in the API and the metrics", value: nodeName, keys: keys("leveret.node_name"), rabbitMQ: "RABBITMQ_NODENAME"},
		{name: "cluster-listen", usage: "be in a cluster, and listen for its nodes on `HOST:PORT`", value: text(&s.ClusterListen), keys: keys("leveret.cluster.listen")},
		{
			name: "cluster-peers", usage: "form the cluster with, or join it through, these `HOST:PORT,...`", value: text(&s.ClusterPeers),
			keys: keys("leveret.cluster.peers"),
		},
		{
			name: "cluster-secret-file", usage: "admit only nodes that have the secret in `FILE`", value: text(&s.ClusterSecretFile),
			keys: keys("leveret.cluster.secret_file"),
		},
		{name: "cluster-name", usage: "tell clients that the cluster is `NAME`", value: text(&s.ClusterName), keys: keys("cluster_name")},
		{
			name: "definitions", usage: "import `FILE`, or a folder of them, at each start", value: text(&s.Definitions), rabbitMQ: erlangArguments,
			keys: keys("management.load_definitions", "load_definitions", "definitions.local.path"),
		},
		{value: boolean(&s.SkipUnchangedDefinitions), keys: keys("definitions.skip_if_unchanged")},
		{
			name: "default-queue-type", usage: "the `TYPE` of a durable queue that names none: classic or quorum",
			value: oneOf(&s.DefaultQueueType, "classic", "quorum"), keys: keys("default_queue_type"),
		},
		{value: text(&s.EventVHost).shownBy(func() string { return cmp.Or(s.EventVHost, s.Seed.VHost) }), keys: keys("event_exchange.vhost")},
		{
			name: "log-level", usage: "log from this `LEVEL` up: debug, info, warn or error", value: level(&s.LogLevel),
			keys: keys("log.default.level", "log.console.level"),
		},
		{value: level(&s.ConnectionLogLevel), keys: keys("log.connection.level")},
		{
			name: "log-format", usage: "log in this `FORMAT`: json, text, or auto for text on a terminal only",
			value: oneOf(&s.LogFormat, "auto", "json", "text").or("plaintext", "text"), keys: keys("log.console.formatter"),
		},
	}
}

var nodeNameSyntax = regexp.MustCompile(`^[\w.-]+@[\w.:-]+$`)

func isNodeName(name string) bool { return nodeNameSyntax.MatchString(name) }

// levels has RabbitMQ's names too.
var levels = map[string]zerolog.Level{
	"debug": zerolog.DebugLevel, "info": zerolog.InfoLevel, "notice": zerolog.InfoLevel, "warn": zerolog.WarnLevel,
	"warning": zerolog.WarnLevel, "error": zerolog.ErrorLevel,
	// The reason for which a node stops is always told.
	"critical": zerolog.FatalLevel, "alert": zerolog.FatalLevel, "emergency": zerolog.FatalLevel, "none": zerolog.FatalLevel,
}

func level(into *zerolog.Level) value {
	return parsed(into, "debug, info, warn or error", func(s string) (zerolog.Level, bool) {
		l, ok := levels[strings.ToLower(s)]
		return l, ok
	})
}

// resourceSettings starts with the memory available, which the others follow.
func (s *Settings) resourceSettings() []*setting {
	available := size(&s.AvailableMemory)
	parseAvailable := available.parse
	available.parse = func(given string) error {
		err := parseAvailable(given)
		d := broker.DefaultConfigFor(s.AvailableMemory)
		s.MemoryBudget = d.MemoryBudget
		s.MemoryHighWatermark = d.MemoryHighWatermark
		return err
	}
	watermark, watermarkKeys := s.watermark()
	disk := size(&s.DiskFreeLimit)
	return []*setting{
		{
			name: "total-memory", usage: "take the memory available to be `SIZE`", value: available,
			keys: keys("total_memory_available_override_value"),
		},
		{name: "memory-budget", usage: "size all buffers for a process of this `SIZE`", value: size(&s.MemoryBudget), keys: keys("leveret.memory_budget")},
		{
			name: "vm-memory-high-watermark", usage: "block publishers above this `SIZE`, or this fraction of the memory available", value: watermark,
			keys: watermarkKeys,
		},
		{
			name: "disk-free-limit", usage: "block publishers while less than `SIZE` is free", value: disk,
			keys: []key{
				fraction(&s.DiskFreeLimit, &s.AvailableMemory, 1000, "a multiple of the memory available, such as 1.5").at("disk_free_limit.relative"),
				disk.or("0", "1").at("disk_free_limit.absolute"),
			},
		},
	}
}

// watermark shows a fraction as it was given, beside what it comes to.
func (s *Settings) watermark() (value, []key) {
	relative := fraction(&s.MemoryHighWatermark, &s.AvailableMemory, 1, "a fraction up to 1, such as 0.6")
	absolute := size(&s.MemoryHighWatermark).or("0", "1")
	share := "0.6"
	asFraction := value{parse: func(given string) error {
		share = given
		return relative.parse(given)
	}}
	asSize := value{parse: func(given string) error {
		share = ""
		return absolute.parse(given)
	}}
	either := value{
		show: func() string {
			if share == "" {
				return absolute.show()
			}
			return share + " = " + humanize.IBytes(uint64(s.MemoryHighWatermark))
		},
		parse: func(given string) error {
			if asFraction.parse(given) != nil && asSize.parse(given) != nil {
				return wanted("a fraction up to 1 such as 0.6, or a size such as 2GiB")
			}
			return nil
		},
	}
	return either, []key{asFraction.at("vm_memory_high_watermark.relative"), asSize.at("vm_memory_high_watermark.absolute")}
}

func (s *Settings) limitSettings() []*setting {
	consumer := durationOrNever(&s.ConsumerTimeout)
	heartbeat := durationOrNever(&s.Heartbeat)
	handshake := duration(&s.HandshakeTimeout)
	tlsHandshake := duration(&s.TLSHandshakeTimeout).shownBy(func() string { return cmp.Or(s.TLSHandshakeTimeout, s.HandshakeTimeout).String() })
	// In RabbitMQ, 0 and infinity ask for no limit.
	most := func(v value, pattern string, n int) []key {
		return []key{v.or("0", strconv.Itoa(n)).or("infinity", strconv.Itoa(n)).at(pattern)}
	}
	frames, channels := size(&s.FrameMax), count(&s.ChannelMax)
	connections := count(&s.MaxConnections)
	consumers := count(&s.MaxConsumersPerChannel)
	endless := strconv.Itoa(math.MaxInt32)
	return []*setting{
		{
			name: "consumer-timeout", usage: "close a channel that holds a delivery for this `DURATION`; 0 is never", value: consumer,
			keys: []key{consumer.in(milliseconds, "consumer_timeout")},
		},
		{name: "heartbeat", usage: "propose heartbeats every `DURATION`; 0 is none", value: heartbeat, keys: []key{heartbeat.in(seconds, "heartbeat")}},
		{name: "max-message-size", usage: "refuse a body of more than `SIZE`", value: size(&s.MaxMessageSize), keys: keys("max_message_size")},
		{
			name: "max-transaction-size", usage: "refuse a transaction that holds more than `SIZE` in memory", value: size(&s.MaxTransactionBytes),
			keys: keys("leveret.max_transaction_size"),
		},
		{name: "frame-max", usage: "offer frames of up to `SIZE`", value: frames, keys: most(frames, "frame_max", amqp091.MaxFrameMax)},
		{value: size(&s.InitialFrameMax), keys: keys("initial_frame_max")},
		{name: "channel-max", usage: "offer a connection `N` channels", value: channels, keys: most(channels, "channel_max", math.MaxUint16)},
		{
			name: "max-connections", usage: "refuse more than `N` connections, or than open files allow", value: connections,
			keys: []key{connections.or("infinity", endless).at("connection_max")},
		},
		{
			name: "max-consumers-per-channel", usage: "refuse more than `N` consumers on a channel", value: consumers,
			keys: []key{consumers.or("infinity", endless).at("consumer_max_per_channel")},
		},
		{name: "max-table-depth", usage: "refuse tables and arrays nested more than `N` deep", value: count(&s.MaxTableDepth), keys: keys("leveret.max_table_depth")},
		{
			name: "handshake-timeout", usage: "drop a client that has not logged in after this `DURATION`", value: handshake,
			keys: []key{handshake.in(milliseconds, "handshake_timeout")},
		},
		{value: tlsHandshake, keys: []key{tlsHandshake.in(milliseconds, "ssl_handshake_timeout")}},
	}
}

func (s *Settings) httpSettings() []*setting {
	s.HTTPHeaders = map[string]string{}
	header := func(pattern, name string) *setting {
		var given string
		v := text(&given)
		return &setting{value: v, keys: []key{{pattern, func(e entry) error {
			s.HTTPHeaders[name] = e.value
			return v.parse(e.value)
		}}}}
	}
	interval := duration(&s.StatsInterval)
	return []*setting{
		{name: "path-prefix", usage: "serve the HTTP API under `PATH`", value: urlPath(&s.PathPrefix).or("/", ""), keys: keys("management.path_prefix")},
		{value: size(&s.MaxBodyBytes), keys: keys("management.http.max_body_size")},
		header("management.csp.policy", "Content-Security-Policy"),
		header("management.hsts.policy", "Strict-Transport-Security"),
		header("management.headers.content_type_options", "X-Content-Type-Options"),
		header("management.headers.xss_protection", "X-XSS-Protection"),
		header("management.headers.frame_options", "X-Frame-Options"),
		{value: interval, keys: []key{interval.in(milliseconds, "collect_statistics_interval")}},
		{value: urlPath(&s.MetricsPath), keys: keys("prometheus.path")},
		{value: boolean(&s.MetricsLogin), keys: keys("prometheus.authentication.enabled")},
		{value: boolean(&s.PerObjectMetrics), keys: keys("prometheus.return_per_object_metrics")},
	}
}

var pathSyntax = regexp.MustCompile(`^(/\.*[\w~-][\w.~-]*)+$`)

// urlPath gives it one slash at the start and none at the end.
func urlPath(into *string) value {
	return parsed(into, "a path such as /rabbitmq", func(s string) (string, bool) {
		if s == "" {
			return s, true
		}
		s = "/" + strings.Trim(s, "/")
		return s, pathSyntax.MatchString(s)
	})
}
