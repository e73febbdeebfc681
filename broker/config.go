package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"os"
	"slices"
	"time"

	"github.com/rs/zerolog"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/auth"
	"github.com/leveret/leveret/internal/resource"
	"github.com/leveret/leveret/internal/stats"
	"github.com/leveret/leveret/persist"
	"github.com/leveret/leveret/protocol/amqp091"
	"github.com/leveret/leveret/protocol/socket"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/session"
	"github.com/leveret/leveret/vhost/setting"
)

// Config describes a node. A zero field stands for its value in DefaultConfig.
type Config struct {
	DataDir string
	// NodeName is also the cluster's name, unless ClusterName or an operator gives another.
	NodeName, ClusterName string

	// ClusterListen, as HOST:PORT, makes the node a member of a cluster, whose
	// nodes all have the secret in ClusterSecretFile. ClusterPeers has the addresses,
	// with commas between them, of its first nodes or of any member to join through.
	ClusterListen, ClusterPeers, ClusterSecretFile string

	// The addresses to listen on, as HOST:PORT with commas between them, or
	// None. Port 0 picks a free one, and no host means every interface.
	AMQPListen, HTTPListen, MetricsListen      string
	AMQPSListen, HTTPSListen, MetricsTLSListen string
	// HTTPTLS and MetricsTLS borrow the certificate of AMQPTLS if they have none.
	AMQPTLS, HTTPTLS, MetricsTLS TLS
	// ProxyProtocol requires a PROXY header on every AMQP connection.
	ProxyProtocol bool

	// Login says how AMQP clients may prove who they are.
	Login Login
	// LoopbackUsers may log in only from this machine. Nil is guest, and empty is no one.
	LoopbackUsers []string
	// PasswordAlgorithm hashes new passwords: sha256, sha512 or md5, or RabbitMQ's name for one of them.
	PasswordAlgorithm string
	// Seed is what a new node starts with, unless it has Definitions.
	Seed *Seed
	// Definitions is a file, or a folder of them, to import at each start; or
	// with SkipUnchangedDefinitions only when they differ from the last time.
	Definitions              string
	SkipUnchangedDefinitions bool
	// EventVHost is the vhost that has amq.rabbitmq.event, by default that of Seed.
	EventVHost string

	// PathPrefix is empty, or starts with a slash and does not end with one.
	PathPrefix string
	// MaxBodyBytes bounds a request that carries definitions or a message.
	MaxBodyBytes int64
	// HTTPHeaders are added to every answer of the HTTP API.
	HTTPHeaders map[string]string
	// MetricsPath stands for /metrics on the metrics listeners, which ask for a login only with MetricsLogin.
	MetricsPath                    string
	MetricsLogin, PerObjectMetrics bool
	// StatsInterval is the time between the samples that rates come from.
	StatsInterval time.Duration

	// DefaultQueueType is "classic" or "quorum".
	DefaultQueueType string
	// ConsumerTimeout is how long a delivery may stay unacknowledged, unless
	// its queue or consumer says otherwise. Negative is for ever.
	ConsumerTimeout time.Duration

	// Compression is the codec of what is newly stored: none, snappy, minlz or zstd.
	Compression string

	// AvailableMemory is the bytes that the defaults of MemoryBudget and MemoryHighWatermark follow.
	AvailableMemory int64
	// MemoryBudget is the bytes of memory that the node sizes its buffers for.
	MemoryBudget int64
	// Publishers are blocked while the process holds more than
	// MemoryHighWatermark bytes, or the disk has less than DiskFreeLimit free.
	MemoryHighWatermark, DiskFreeLimit int64

	// What a client may ask for. Sizes are in bytes.
	FrameMax, InitialFrameMax           int64
	ChannelMax                          int64
	MaxConnections                      int64
	MaxConsumersPerChannel              int64
	MaxMessageSize, MaxTransactionBytes int64
	MaxTableDepth                       int64
	// HandshakeTimeout bounds a login, and an HTTP request's headers.
	// TLSHandshakeTimeout bounds what comes before a login, and follows it by default.
	HandshakeTimeout, TLSHandshakeTimeout time.Duration
	// Heartbeat is the interval that clients are proposed. Negative is none.
	Heartbeat time.Duration

	// DialLink, unless it is nil, takes the place of TCP for shovels and federation.
	DialLink func(ctx context.Context, address string) (net.Conn, error)

	Log zerolog.Logger
	// ConnectionLog, unless it is nil, takes the lines about AMQP connections.
	ConnectionLog *zerolog.Logger
	// OnFailure is told when the disk fails, and should end the process. The
	// node confirms nothing more either way. Nil panics.
	OnFailure func(error)
}

// Seed is a vhost, and a user who may enter it.
type Seed struct {
	VHost, User, Password string
	Tags                  []string
	// The user's rights, as patterns of names. The empty one covers none.
	Configure, Write, Read string
}

type (
	// TLS is a listener's certificate, and what it asks of clients.
	TLS = socket.TLS
	// Login is the mechanisms that AMQP clients are offered, of PLAIN, AMQPLAIN, EXTERNAL and ANONYMOUS.
	Login = auth.SASL
	// Identity is the part of a client's certificate that names its user.
	Identity = auth.Identity
)

// None is the address of a listener that is off.
const None = "none"

const (
	usualMemoryBudget  = 512 << 20
	leastMemoryBudget  = 32 << 20
	leastStatsInterval = 10 * time.Millisecond
	// storeMemory is what Pebble and the runtime take of any budget.
	storeMemory = 40 << 20
	// unackedShare is the budget for each delivery that the consumers without a
	// prefetch may hold together. Remembering one takes about a sixth of that.
	unackedShare = 512
)

// DefaultConfig returns the defaults, some of which follow the memory of the
// machine or its container.
func DefaultConfig() Config { return DefaultConfigFor(resource.AvailableMemory()) }

// DefaultConfigFor returns the defaults where so many bytes of memory are available.
func DefaultConfigFor(available int64) Config {
	host, err := os.Hostname()
	if err != nil {
		host = "localhost"
	}
	return Config{
		DataDir: "./leveret-data", NodeName: "leveret@" + host, AMQPListen: "127.0.0.1:5672", HTTPListen: "127.0.0.1:15672",
		MetricsListen: None, AMQPSListen: None, HTTPSListen: None, MetricsTLSListen: None,
		Login: Login{
			Mechanisms: []string{auth.AMQPlain, auth.Plain, auth.Anonymous}, AnonymousUser: auth.Guest, AnonymousPassword: auth.Guest,
		},
		LoopbackUsers: []string{auth.Guest}, PasswordAlgorithm: string(auth.SHA256),
		Seed:         &Seed{VHost: "/", User: auth.Guest, Password: auth.Guest, Tags: []string{auth.Administrator}, Configure: ".*", Write: ".*", Read: ".*"},
		MaxBodyBytes: 20 << 20, MetricsPath: metricsPath, StatsInterval: stats.DefaultInterval, Heartbeat: time.Minute, AvailableMemory: available,
		DefaultQueueType: string(setting.Classic), ConsumerTimeout: 30 * time.Minute,
		MemoryBudget: max(min(usualMemoryBudget, available/2), leastMemoryBudget), MemoryHighWatermark: available / 10 * 6,
		DiskFreeLimit: 100 << 20, Compression: persist.DefaultCompression,
		FrameMax: 128 << 10, InitialFrameMax: 8 << 10, ChannelMax: 2047, MaxConnections: 1_000_000, MaxConsumersPerChannel: 65535,
		MaxMessageSize: 128 << 20, MaxTransactionBytes: 256 << 20, MaxTableDepth: 64, HandshakeTimeout: 10 * time.Second,
	}
}

// Check reports a value that is out of range. It opens no file and no socket.
func (c Config) Check() error {
	_, err := c.complete()
	return err
}

// complete returns c with its defaults filled in.
func (c Config) complete() (Config, error) {
	if c.AvailableMemory <= 0 {
		c.AvailableMemory = resource.AvailableMemory()
	}
	d := DefaultConfigFor(c.AvailableMemory)
	c.NodeName = cmp.Or(c.NodeName, d.NodeName)
	c.Seed = cmp.Or(c.Seed, d.Seed)
	c.EventVHost = cmp.Or(c.EventVHost, c.Seed.VHost)
	c.MetricsPath = cmp.Or(c.MetricsPath, d.MetricsPath)
	c.StatsInterval = cmp.Or(c.StatsInterval, d.StatsInterval)
	c.Heartbeat = cmp.Or(c.Heartbeat, d.Heartbeat)
	c.DataDir = cmp.Or(c.DataDir, d.DataDir)
	c.AMQPListen = cmp.Or(c.AMQPListen, d.AMQPListen)
	c.HTTPListen = cmp.Or(c.HTTPListen, d.HTTPListen)
	c.DefaultQueueType = cmp.Or(c.DefaultQueueType, d.DefaultQueueType)
	c.Compression = cmp.Or(c.Compression, d.Compression)
	c.ConsumerTimeout = cmp.Or(c.ConsumerTimeout, d.ConsumerTimeout)
	c.HandshakeTimeout = cmp.Or(c.HandshakeTimeout, d.HandshakeTimeout)
	c.TLSHandshakeTimeout = cmp.Or(c.TLSHandshakeTimeout, c.HandshakeTimeout)
	if c.Login.Mechanisms == nil {
		c.Login.Mechanisms = d.Login.Mechanisms
		if c.Login.AnonymousUser == "" {
			c.Login.AnonymousUser, c.Login.AnonymousPassword = d.Login.AnonymousUser, d.Login.AnonymousPassword
		}
	}
	if c.LoopbackUsers == nil {
		c.LoopbackUsers = d.LoopbackUsers
	}

	algorithm, err := auth.ParseAlgorithm(cmp.Or(c.PasswordAlgorithm, d.PasswordAlgorithm))
	c.PasswordAlgorithm = string(algorithm)
	for _, name := range c.Login.Mechanisms {
		if !slices.Contains(auth.Mechanisms(), name) {
			err = fmt.Errorf("a login mechanism must be one of %v, not %q", auth.Mechanisms(), name)
		}
	}
	if kind := setting.QueueType(c.DefaultQueueType); kind != setting.Classic && kind != setting.Quorum {
		err = fmt.Errorf("the default queue type must be classic or quorum, not %q", kind)
	}
	if c.Heartbeat > math.MaxUint16*time.Second || c.Heartbeat > 0 && c.Heartbeat%time.Second != 0 {
		err = fmt.Errorf("the heartbeat must be whole seconds, up to %d, not %v", math.MaxUint16, c.Heartbeat)
	}
	if c.StatsInterval < leastStatsInterval {
		err = fmt.Errorf("the statistics interval must be at least %v, not %v", leastStatsInterval, c.StatsInterval)
	}
	if c.HandshakeTimeout < 0 || c.TLSHandshakeTimeout < 0 {
		err = errors.New("the handshake timeout cannot be negative")
	}
	number := func(name string, value *int64, standard, lowest, highest int64) {
		if *value = cmp.Or(*value, standard); *value < lowest {
			err = cmp.Or(err, fmt.Errorf("%s must be at least %d, not %d", name, lowest, *value))
		} else if *value > highest {
			err = cmp.Or(err, fmt.Errorf("%s must be at most %d, not %d", name, highest, *value))
		}
	}
	number("the memory budget", &c.MemoryBudget, d.MemoryBudget, leastMemoryBudget, math.MaxInt64)
	number("the memory high watermark", &c.MemoryHighWatermark, d.MemoryHighWatermark, 1, math.MaxInt64)
	number("the disk free limit", &c.DiskFreeLimit, d.DiskFreeLimit, 1, math.MaxInt64)
	number("frame max", &c.FrameMax, d.FrameMax, amqp.FrameMinSize, amqp091.MaxFrameMax)
	number("the initial frame max", &c.InitialFrameMax, d.InitialFrameMax, amqp.FrameMinSize, amqp091.MaxFrameMax)
	number("channel max", &c.ChannelMax, d.ChannelMax, 1, math.MaxUint16)
	number("max connections", &c.MaxConnections, d.MaxConnections, 1, math.MaxInt32)
	number("max consumers per channel", &c.MaxConsumersPerChannel, d.MaxConsumersPerChannel, 1, math.MaxInt32)
	number("the max message size", &c.MaxMessageSize, d.MaxMessageSize, 1, math.MaxInt32)
	number("the max transaction size", &c.MaxTransactionBytes, d.MaxTransactionBytes, 1, 1<<30)
	number("the max body size", &c.MaxBodyBytes, d.MaxBodyBytes, 1, math.MaxInt32)
	// The broker's own x-death is four deep.
	number("the max table depth", &c.MaxTableDepth, d.MaxTableDepth, 4, int64(amqp.MaxNesting))
	return c, err
}

func (c *Config) spareMemory() int64 { return max(c.MemoryBudget-storeMemory, leastMemoryBudget/4) }

// limits stops AMQP connections a little short of the sockets, so that the
// first to be refused are told why, and health checks still get through.
func (c *Config) limits(sockets int64) session.Limits {
	timeout := c.ConsumerTimeout.Milliseconds()
	if c.ConsumerTimeout < 0 {
		timeout = queue.Unlimited
	}
	return session.Limits{
		FrameMax: uint32(c.FrameMax), Nesting: amqp.Nesting(c.MaxTableDepth), ConsumerTimeout: timeout,
		Connections: int(min(c.MaxConnections, sockets-min(sockets/4, 32))), ConsumersPerChannel: int(c.MaxConsumersPerChannel),
		MessageSize: uint64(c.MaxMessageSize), TransactionBytes: int(c.MaxTransactionBytes),
		Unacked: int(min(c.MemoryBudget/unackedShare, math.MaxInt32)), BufferMemory: c.spareMemory() / 10,
	}
}

func (c *Config) amqpOptions() amqp091.Options {
	return amqp091.Options{
		InitialFrameMax: int(c.InitialFrameMax), ChannelMax: uint16(c.ChannelMax),
		HandshakeTimeout: c.HandshakeTimeout, Heartbeat: uint16(max(c.Heartbeat, 0) / time.Second),
	}
}
