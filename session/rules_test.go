package session_test

import (
	"bytes"
	"errors"
	"io"
	"strings"
	"testing"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/auth"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/session"
	"github.com/leveret/leveret/topology"
	"github.com/leveret/leveret/vhost"
)

func (n *node) wantCounts(name string, ready, unacked int64) {
	n.t.Helper()
	if status := n.Topology.VHost("/").FindQueue(name).Status(); status.Ready != ready || status.Unacked != unacked {
		n.t.Fatalf("%s has %d ready and %d unacknowledged, want %d and %d", name, status.Ready, status.Unacked, ready, unacked)
	}
}

func TestPublishesAreAnsweredInOrder(t *testing.T) {
	c := startHub(t, testUnacked).guest()
	c.declare("small", amqp.Field{Name: "x-max-length", Value: int64(1)}, amqp.Field{Name: "x-overflow", Value: "reject-publish"})
	c.declare("q")
	c.node.must(c.channel.SelectConfirms())
	for _, key := range []string{"small", "small", "nowhere", "q"} {
		c.node.must(c.add(key, key))
	}
	c.node.wantCounts("q", 0, 0) // nothing happens before the read ends
	c.EndRead()
	c.want("return nowhere", "confirm 1", "refuse 2", "confirm 3", "confirm 4")
}

func TestAPrefetchIsRenewedBySettling(t *testing.T) {
	c := startHub(t, testUnacked).guest()
	c.declare("q")
	c.publish("q", "a", "b", "c", "d")
	c.channel.SetPrefetch(2)
	c.consume(session.Consume{Queue: "q"})
	c.want("started", "deliver 1 a", "deliver 2 b")
	c.node.wantCounts("q", 2, 2)
	c.settle(2, queue.Ack)
	c.want("deliver 3 c")
	c.settle(1, queue.Requeue)
	c.want("deliver 4 a")
}

func TestAGrantIsRenewedOnlyByTheNext(t *testing.T) {
	for _, kind := range []string{"classic", "stream"} {
		t.Run(kind, func(t *testing.T) {
			c := startHub(t, testUnacked).guest()
			c.declare("q", amqp.Field{Name: "x-queue-type", Value: kind})
			sub := c.consume(session.Consume{Queue: "q", ByGrants: true})
			c.node.must(c.channel.SelectConfirms())
			c.publish("q", "a", "b", "c", "d")
			c.want("started", "confirm 1", "confirm 2", "confirm 3", "confirm 4")
			sub.Grant(2)
			c.want("deliver 1 a", "deliver 2 b")
			c.settle(1, queue.Ack)
			if holding := c.node.Connections()[0].Channels()[0].Consumers[0]; holding.Unacked != 1 || !holding.AtPrefetch {
				t.Errorf("after a settlement it holds %d, and is at its limit: %t", holding.Unacked, holding.AtPrefetch)
			}
			sub.Grant(1)
			c.want("deliver 3 c")
		})
	}
}

func TestAConsumerWaitsForRoomInTheOutput(t *testing.T) {
	c := startHub(t, testUnacked).guest()
	c.declare("q")
	c.isFull = true
	c.consume(session.Consume{Queue: "q", NoAck: true})
	c.publish("q", "a")
	c.node.wantCounts("q", 1, 0)
	c.Lock()
	c.isFull = false
	c.Unlock()
	c.OutputHasRoom()
	c.want("started", "deliver 1 a")
}

func TestATransactionSettlesAndPublishesTogether(t *testing.T) {
	c := startHub(t, testUnacked).guest()
	c.declare("tasks")
	c.declare("results")
	c.publish("tasks", "task")
	c.consume(session.Consume{Queue: "tasks"})
	c.want("started", "deliver 1 task")
	c.node.must(c.channel.SelectTransactions())
	for _, finish := range []func() error{c.channel.Rollback, c.channel.Commit} {
		c.publish("results", "result")
		c.settle(1, queue.Ack)
		c.node.wantCounts("tasks", 0, 1)
		c.node.wantCounts("results", 0, 0)
		c.node.must(finish())
	}
	c.want("committed")
	c.node.wantCounts("tasks", 0, 0)
	c.node.wantCounts("results", 1, 0)
}

func TestAnEndGivesBackDeliveriesAndExclusiveQueues(t *testing.T) {
	n := startHub(t, testUnacked)
	c := n.guest()
	c.declare("q")
	own, err := c.DeclareQueue(vhost.DeclareQueue{Exclusive: true}, false)
	n.must(err)
	if _, err := n.guest().ReadableQueue(own.Name); err == nil {
		t.Error("another session may read an exclusive queue")
	}
	c.publish("q", "a")
	c.consume(session.Consume{Queue: "q"})
	c.want("started", "deliver 1 a")
	c.end(io.EOF)
	n.wantCounts("q", 1, 0)
	if n.Topology.VHost("/").FindQueue(own.Name) != nil || n.ConnectionCount() != 1 {
		t.Errorf("the exclusive queue or the connection is still there: %d connections", n.ConnectionCount())
	}
}

func TestADeletedQueueCancelsItsConsumer(t *testing.T) {
	n := startHub(t, testUnacked)
	c := n.guest()
	c.declare("q")
	c.consume(session.Consume{Queue: "q"})
	_, err := n.guest().DeleteQueue("q", false, false)
	n.must(err)
	c.want("started", "cancelled")
}

func TestAnAlarmHoldsBackAPublish(t *testing.T) {
	n := startHub(t, testUnacked)
	c := n.guest()
	c.declare("q")
	n.SetAlarm("low on disk")
	published := make(chan error)
	go func() { published <- c.add("q", "a") }()
	n.await("it is blocked", func() bool {
		return n.Connections()[0].Info().State == "blocked" && n.Connections()[0].Info().Unsent == 1
	})
	n.SetAlarm("")
	n.must(<-published)
	c.EndRead()
	c.want("blocked: low on disk", "unblocked")
	n.wantCounts("q", 1, 0)
}

func TestAChangeOfPermissionReachesAnOpenSession(t *testing.T) {
	n := startHub(t, testUnacked)
	c := n.guest()
	c.declare("q")
	c.publish("q", "a")
	n.must(n.Topology.DoAll("", topology.SetPermission{User: auth.Guest, VHost: "/", Configure: ".*", Read: ".*"}))
	c.publish("q", "b")
	c.want("close ACCESS_REFUSED")
	n.wantCounts("q", 1, 0)
}

// What a session and a visit do with one message is the same.
func TestAVisitKeepsASessionsRules(t *testing.T) {
	n := startHub(t, testUnacked)
	n.guest().declare("q")
	publish := func(exchange, key string, p amqp.Properties, size int) (bool, error) {
		visit := n.visit()
		defer visit.End(queue.Restore)
		return visit.Publish(exchange, key, p.Append(nil), make([]byte, size))
	}
	for _, tc := range []struct {
		rule, exchange, key string
		properties          amqp.Properties
		size                int
		routed              bool
		refusal             string
	}{
		{rule: "an empty body", key: "q", routed: true},
		{rule: "a large body", key: "q", size: 3 << 20, routed: true},
		{rule: "no queue", key: "nowhere"},
		{rule: "no exchange", exchange: "nowhere", refusal: "no exchange"},
		{rule: "too large", key: "q", size: 64<<20 + 1, refusal: "larger than configured max"},
		{rule: "a long key", key: strings.Repeat("k", 256), refusal: "routing key"},
		{rule: "another's name", key: "q", properties: amqp.Properties{Present: amqp.HasUserID, UserID: []byte("root")}, refusal: "user_id"},
	} {
		routed, err := publish(tc.exchange, tc.key, tc.properties, tc.size)
		if routed != tc.routed || (err == nil) != (tc.refusal == "") || err != nil && !strings.Contains(err.Error(), tc.refusal) {
			t.Errorf("%s: routed %t, error %v", tc.rule, routed, err)
		}
	}
	if n.ConnectionCount() != 1 || len(n.ChannelErrors()) != 0 {
		t.Errorf("visits are among %d connections and %d errors", n.ConnectionCount(), len(n.ChannelErrors()))
	}

	visit := n.visit()
	q, err := visit.ReadableQueue("q")
	n.must(err)
	_, first := visit.Get(q)
	_, second := visit.Get(q)
	n.must(errors.Join(first, second))
	n.wantCounts("q", 0, 2)
	visit.End(queue.Ack)
	n.wantCounts("q", 0, 0)
	n.await("no body is pinned", func() bool { return n.Store.PinnedBlobs() == 0 })
}

func (n *node) visit() *session.Visit {
	principal, err := n.Logins.LogIn(n.t.Context(), auth.Credentials{User: auth.Guest, Password: auth.Guest})
	n.must(err)
	return n.Visit(n.t.Context(), principal, n.Topology.VHost("/"), "there")
}

func TestAVisitThatWasLetInWaitsForNoAlarm(t *testing.T) {
	n := startHub(t, testUnacked)
	n.guest().declare("q")
	visit := n.visit()
	defer visit.End(queue.Restore)
	n.SetAlarm("low on memory")
	_, err := visit.Publish("", "q", new(amqp.Properties).Append(nil), make([]byte, 2<<20))
	n.must(err)
	n.wantCounts("q", 1, 0)
}

func TestANativeFormOutlastsItsReadAndAMemoryAlarm(t *testing.T) {
	const protocol = record.Protocol(1)
	n := startHub(t, testUnacked)
	c := n.guest()
	c.declare("q")
	want := bytes.Repeat([]byte("native"), 1000)
	buffer := bytes.Clone(want)
	n.must(c.channel.BeginPublish(nil, []byte("q"), false))
	n.must(c.channel.AddNative(protocol, buffer))
	c.EndRead()
	clear(buffer)
	n.must(c.channel.AddConvertedProperties(new(amqp.Properties).Append(nil), 1))
	c.EndRead()
	n.Relieve(true, 0)
	n.must(c.RunPosts())
	n.must(c.channel.AddBody([]byte("a")))
	c.EndRead()

	q, err := c.ReadableQueue("q")
	n.must(err)
	var got session.Got
	_, err = c.channel.Get(q, true, func(g session.Got) { got = g })
	if err != nil || got.Protocol != protocol || !bytes.Equal(got.Native, want) {
		t.Errorf("it has %d bytes of protocol %d: %v", len(got.Native), got.Protocol, err)
	}
}
