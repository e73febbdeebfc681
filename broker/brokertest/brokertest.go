// Package brokertest runs a real Leveret node inside a Go test, on free ports
// of loopback, with its disk in memory.
package brokertest

import (
	"context"
	"net"
	"net/url"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/leveret/leveret/broker"
	"github.com/leveret/leveret/broker/rig"
	"github.com/leveret/leveret/internal/clock"
)

// releasePatience is for a publisher that an alarm blocks: the node does not read its socket, so it sees no cut.
const releasePatience = 5 * time.Second

// Broker is a running node. Its methods end the test if they fail, so call
// them from the test's goroutine.
type Broker struct {
	t       testing.TB
	node    *broker.Broker
	seed    broker.Seed
	clock   clock.Movable
	sockets sockets
}

// Start returns a node that is ready for clients, and is closed when the test
// ends. Each of adjust may change its configuration first, but for DataDir.
func Start(t testing.TB, adjust ...func(*broker.Config)) *Broker {
	t.Helper()
	config := broker.Config{AMQPListen: "127.0.0.1:0", HTTPListen: "127.0.0.1:0", Seed: broker.DefaultConfig().Seed}
	for _, change := range adjust {
		change(&config)
	}
	if config.Seed == nil {
		config.Seed = broker.DefaultConfig().Seed
	}
	config.DataDir = "/data"
	b := &Broker{t: t, seed: *config.Seed}
	var err error
	b.node, err = broker.StartContext(rig.With(context.Background(), rig.Parts{Files: vfs.NewMem(), Clock: &b.clock, Accepted: b.sockets.add}), config)
	b.must("start", err)
	t.Cleanup(func() {
		b.sockets.cut() // or the node would wait for clients that the test has abandoned
		if err := b.node.Close(); err != nil {
			t.Errorf("brokertest: cannot close the broker: %v", err)
		}
	})
	return b
}

func (b *Broker) must(verb string, err error) {
	b.t.Helper()
	if err != nil {
		b.t.Fatalf("brokertest: cannot %s the broker: %v", verb, err)
	}
}

// URL returns the AMQP address, with the first user's login and vhost.
func (b *Broker) URL() string {
	return b.address("amqp", b.node.AMQPAddr()) + "/" + url.PathEscape(b.seed.VHost)
}

// HTTPURL returns the address of the management UI, with that login. The API is under /api.
func (b *Broker) HTTPURL() string { return b.address("http", b.node.HTTPAddr()) }

func (b *Broker) address(scheme string, at net.Addr) string {
	if at == nil {
		b.t.Fatalf("brokertest: the broker has no %s listener", scheme)
	}
	return (&url.URL{Scheme: scheme, User: url.UserPassword(b.seed.User, b.seed.Password), Host: at.String()}).String()
}

// Restart closes the clients' connections, and stops and starts the node on
// the same ports. What is durable and persistent is still there.
func (b *Broker) Restart() {
	b.t.Helper()
	b.RestartAfter(func() {})
}

// RestartAfter is Restart, with a call of whileDown in between.
func (b *Broker) RestartAfter(whileDown func()) {
	b.t.Helper()
	b.must("stop", b.node.StopApp())
	whileDown()
	b.must("restart", b.node.StartApp())
}

// CutConnections drops every client's socket without a word, as a network
// fault does. It returns when the node has requeued what the clients held and
// deleted their exclusive queues. The node goes on, and takes new connections.
func (b *Broker) CutConnections() {
	ctx, cancel := context.WithTimeout(context.Background(), releasePatience)
	defer cancel()
	for s := range b.sockets.cut() {
		select {
		case <-s.released:
		case <-ctx.Done():
		}
	}
}

// Advance moves the node's clock forward, for good. TTLs, delays, retries,
// queue expiry and consumer timeouts that have then run out fire at once,
// though their effects may reach a client only after Advance has returned.
// Heartbeats and other timeouts of the network keep to real time.
func (b *Broker) Advance(d time.Duration) {
	b.t.Helper()
	if d < 0 {
		b.t.Fatalf("brokertest: the clock cannot go back by %v", -d)
	}
	b.clock.Advance(d)
}
