package federation_test

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/rs/zerolog"

	"github.com/leveret/leveret/broker"
	"github.com/leveret/leveret/link/federation"
	"github.com/leveret/leveret/link/linktest"
)

func (s *site) restartNode() {
	s.t.Helper()
	linktest.Must(s.t, s.Node.StopApp())
	linktest.Must(s.t, s.Node.StartApp())
	s.ch = s.Channel()
}

// outage is a network on which links connect only while it is not down, and nothing holds its lock.
type outage struct {
	down  atomic.Bool
	slow  sync.RWMutex
	dials atomic.Int64
}

func (o *outage) use(c *broker.Config) {
	c.DialLink = func(ctx context.Context, address string) (net.Conn, error) {
		o.dials.Add(1)
		o.slow.RLock()
		defer o.slow.RUnlock()
		if o.down.Load() {
			return nil, errors.New("the network is down")
		}
		return new(net.Dialer).DialContext(ctx, "tcp", address)
	}
}

func TestRenaming(t *testing.T)        { among(t, renamingKeepsTheQueue, "LL") }
func TestInteropRenaming(t *testing.T) { among(t, renamingKeepsTheQueue, "LR") }

func renamingKeepsTheQueue(t *testing.T, s []*site) {
	down, up := s[0], s[1]
	down.bind("q", "k")
	down.federate("x", up, nil)
	queue := down.linkQueue()
	down.pause()
	up.Publish("x", "k", linktest.Numbered(0, 5)...)
	down.API("PUT", "cluster-name", object{"name": "renamed"})
	down.resume()
	up.Publish("x", "k", linktest.Numbered(5, 5)...)
	down.WantNumbered("q", 0, 10)
	up.awaitOwn("queues", queue)
	// Rings are seen by the name that the others are told.
	if hop := up.AwaitOne("bindings/$V", object{"routing_key": "k"})["arguments"].(object)["x-bound-from"].([]any)[0]; hop.(object)["cluster-name"] != "renamed" {
		t.Errorf("the binding comes from %v", hop)
	}
	down.pause()
	up.Publish("x", "k", linktest.Numbered(10, 3)...)
	wantEqual(t, "the backlog", down.API("GET", upstreamPath+"u/backlog", nil).(object)["messages"], 3.0)
	down.API("DELETE", upstreamPath+"u", nil)
	up.awaitOwn("queues")
	up.awaitOwn("exchanges")
}

func TestANewHostNameKeepsTheQueue(t *testing.T) {
	t.Parallel()
	up, dir := leveret(t, "up"), t.TempDir()
	named := func(node string) *linktest.Broker {
		return linktest.Start(t, func(c *broker.Config) { c.DataDir, c.NodeName = dir, node })
	}
	down := newSite(t, named("leveret@first"))
	down.bind("q", "k")
	down.federate("x", up, nil)
	queue := down.linkQueue()
	linktest.Must(t, down.Node.Close())
	up.Publish("x", "k", linktest.Numbered(0, 5)...)

	again := named("leveret@second")
	again.VHost = down.VHost
	again.WantNumbered("q", 0, 5)
	up.awaitOwn("queues", queue)
}

func TestACleanUpIsRetriedUntilItWorksOrIsGivenUp(t *testing.T) {
	t.Parallel()
	for _, givesUp := range []bool{false, true} {
		var network outage
		down, up := newSite(t, linktest.Start(t, network.use)), leveret(t, "up")
		down.federate("x", up, nil)
		network.down.Store(true)
		if reason := down.API("GET", upstreamPath+"u/backlog", nil).(object)["uncounted"].(string); !strings.Contains(reason, "network is down") {
			t.Errorf("the backlog is uncounted for %q", reason)
		}
		down.API("DELETE", upstreamPath+"u", nil)
		down.restartNode()
		down.AwaitOne("links/$V", object{"name": "u", "state": "deleting"})
		wantEqual(t, "RabbitMQ's list", down.API("GET", "federation-links", nil), []any{})
		if givesUp {
			down.API("DELETE", upstreamPath+"u/leftovers", nil)
			wantEqual(t, "the links", down.API("GET", "links", nil), []any{})
			status, _ := down.Request("DELETE", upstreamPath+"u/leftovers", nil)
			wantEqual(t, "giving up twice", status, http.StatusNotFound)
			continue
		}
		network.down.Store(false)
		up.awaitOwn("queues")
		up.awaitOwn("exchanges")
		down.awaitList("links", func(object) string { return "a link" })
	}
}

func TestALinkRemovedTwiceBeforeItStartsAgainLeavesNothing(t *testing.T) {
	t.Parallel()
	var network outage
	down, up := newSite(t, linktest.Start(t, network.use)), leveret(t, "up")
	down.federate("x", up, nil)
	network.slow.Lock()
	before := network.dials.Load()
	down.API("DELETE", "policies/$V/x", nil)
	linktest.Await(t, func() error { return differs("the clean-up's dials", network.dials.Load(), before+1) })
	down.setPolicy("x", "federation-upstream", "u")
	down.awaitLink(object{"status": "starting"})
	down.API("DELETE", "policies/$V/x", nil)
	network.slow.Unlock()
	up.awaitOwn("queues")
	up.awaitOwn("exchanges")
}

func TestALateCleanUpSparesTheQueueThatAnotherUpstreamHasTakenOver(t *testing.T) {
	t.Parallel()
	var cleanups atomic.Int64
	log := zerolog.New(io.Discard).Hook(zerolog.HookFunc(func(_ *zerolog.Event, _ zerolog.Level, message string) {
		if message == "link cleaned up" {
			cleanups.Add(1)
		}
	}))
	down, up := newSite(t, linktest.Start(t, func(c *broker.Config) { c.Log = log })), leveret(t, "up")
	down.bind("q", "k")
	down.federate("x", up, nil)
	down.pause()
	down.setUpstream("new", up, nil)
	down.setPolicy("x", "federation-upstream-set", "all")
	down.awaitLink(object{"upstream": "new", "status": "running"})
	down.API("PUT", upstreamPath+"new/paused", nil)
	down.awaitLink(object{"upstream": "new", "status": "paused"})
	up.Publish("x", "k", linktest.Numbered(0, 5)...)

	down.API("DELETE", upstreamPath+"u", nil)
	linktest.Await(t, func() error { return differs("the clean-up has ended", cleanups.Load() > 0, true) })
	down.API("DELETE", upstreamPath+"new/paused", nil)
	down.WantNumbered("q", 0, 5)
}

func TestAnotherBrokerComesAfterTheBacklogOfTheFirst(t *testing.T) {
	t.Parallel()
	down, first, second := leveret(t, "down"), leveret(t, "first"), leveret(t, "second")
	down.bind("q", "k")
	down.federate("x", first, nil)
	down.pause()
	first.Publish("x", "k", linktest.Numbered(0, 50)...)
	down.setUpstream("u", second, nil)
	down.resume()
	second.Publish("x", "k", linktest.Numbered(50, 5)...)
	wantEqual(t, "the first message's origin", trailOf(down.Take("q", 1)[0])[0]["cluster-name"], "first")
	down.WantNumbered("q", 1, 54)
	first.awaitOwn("queues")
	first.awaitOwn("exchanges")
}

func TestATransientExchangeFindsItsBacklogAfterARestart(t *testing.T) {
	t.Parallel()
	down, up := leveret(t, "down"), leveret(t, "up")
	declare := func() {
		linktest.Must(t, down.ch.ExchangeDeclare("brief", "fanout", false, false, false, false, nil))
		linktest.Must(t, down.ch.QueueBind("q", "", "brief", false, nil))
	}
	declare()
	down.federate("brief", up, object{"exchange": "amq.fanout"})
	down.pause()
	up.Publish("amq.fanout", "", linktest.Numbered(0, 5)...)
	down.restartNode()
	wantEqual(t, "the links", down.API("GET", "links", nil), []any{})
	declare()
	down.resume()
	down.WantNumbered("q", 0, 5)
}

func TestAnUpstreamExchangeThatIsDeclaredAgainGetsItsBindingsBack(t *testing.T) {
	federation.RebindOften(t)
	down, up := leveret(t, "down"), leveret(t, "up")
	down.bind("q", "k")
	down.federate("x", up, nil)
	// To the link this is a deletion that it has missed: the exchange is there, and the binding is not.
	binding := up.AwaitOne("bindings/$V", object{"routing_key": "k"})
	up.API("DELETE", "bindings/$V/e/x/e/"+url.PathEscape(binding["destination"].(string))+"/"+url.PathEscape(binding["properties_key"].(string)), nil)
	up.awaitLinkBindings("k")
	up.Publish("x", "k", linktest.Numbered(0, 1)...)
	down.WantNumbered("q", 0, 1)
	down.awaitLink(object{"restarts": 0})
}
