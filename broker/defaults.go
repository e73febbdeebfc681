package broker

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"time"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/auth"
	"github.com/leveret/leveret/internal/resource"
	"github.com/leveret/leveret/internal/stats"
	"github.com/leveret/leveret/persist"
	"github.com/leveret/leveret/protocol/amqp091"
	"github.com/leveret/leveret/vhost/setting"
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
	c.fillIn(&d)
	algorithm, err := auth.ParseAlgorithm(c.PasswordAlgorithm)
	c.PasswordAlgorithm = string(algorithm)
	err = cmp.Or(c.checkChoices(), err, c.completeNumbers(&d))
	return c, err
}

func (c *Config) fillIn(d *Config) {
	c.PasswordAlgorithm = cmp.Or(c.PasswordAlgorithm, d.PasswordAlgorithm)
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
			c.Login.AnonymousUser = d.Login.AnonymousUser
			c.Login.AnonymousPassword = d.Login.AnonymousPassword
		}
	}
	if c.LoopbackUsers == nil {
		c.LoopbackUsers = d.LoopbackUsers
	}
}

func (c *Config) checkChoices() error {
	for _, name := range c.Login.Mechanisms {
		if !slices.Contains(auth.Mechanisms(), name) {
			return fmt.Errorf("a login mechanism must be one of %v, not %q", auth.Mechanisms(), name)
		}
	}
	if kind := setting.QueueType(c.DefaultQueueType); kind != setting.Classic && kind != setting.Quorum {
		return fmt.Errorf("the default queue type must be classic or quorum, not %q", kind)
	}
	if c.Heartbeat > math.MaxUint16*time.Second || c.Heartbeat > 0 && c.Heartbeat%time.Second != 0 {
		return fmt.Errorf("the heartbeat must be whole seconds, up to %d, not %v", math.MaxUint16, c.Heartbeat)
	}
	if c.StatsInterval < leastStatsInterval {
		return fmt.Errorf("the statistics interval must be at least %v, not %v", leastStatsInterval, c.StatsInterval)
	}
	if c.HandshakeTimeout < 0 || c.TLSHandshakeTimeout < 0 {
		return errors.New("the handshake timeout cannot be negative")
	}
	return nil
}

// completeNumbers gives each zero its default, and reports the first number that is out of range.
func (c *Config) completeNumbers(d *Config) (err error) {
	number := func(name string, value *int64, standard, lowest, highest int64) {
		*value = cmp.Or(*value, standard)
		switch {
		case err != nil:
		case *value < lowest:
			err = fmt.Errorf("%s must be at least %d, not %d", name, lowest, *value)
		case *value > highest:
			err = fmt.Errorf("%s must be at most %d, not %d", name, highest, *value)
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
	return err
}
