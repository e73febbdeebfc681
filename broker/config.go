package broker

import (
	"context"
	"net"
	"time"

	"github.com/rs/zerolog"

	"github.com/leveret/leveret/auth"
	"github.com/leveret/leveret/cluster"
	"github.com/leveret/leveret/protocol/socket"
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
	// ClusterSecret is the secret itself, if there is no ClusterSecretFile.
	ClusterSecret string
	// Discovery finds the peers if there are no ClusterPeers. While the node waits for them, it answers probes.
	Discovery *Discovery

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

	// Concerns are sentences about these settings, for the list of what needs attention.
	Concerns []string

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
	// Refusal, unless it is nil, stops the start of a node that would make this user.
	Refusal error
}

type (
	// TLS is a listener's certificate, and what it asks of clients.
	TLS = socket.TLS
	// Login is the mechanisms that AMQP clients are offered, of PLAIN, AMQPLAIN, EXTERNAL and ANONYMOUS.
	Login = auth.SASL
	// Identity is the part of a client's certificate that names its user.
	Identity = auth.Identity
	// Discovery is a function that finds a cluster's nodes, and how many found it.
	Discovery = cluster.Discovery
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
