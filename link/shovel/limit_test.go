package shovel_test

import (
	"bytes"
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/amqp/client"
	"github.com/leveret/leveret/broker"
	"github.com/leveret/leveret/broker/rig"
	"github.com/leveret/leveret/link/linktest"
)

const shelf = "link backlog: "

func quorum(limit int) object { return object{"x-queue-type": "quorum", "x-delivery-limit": limit} }

// oddProperties has all that a client library would change or refuse.
func oddProperties() amqp.Properties {
	var deep any = "bottom"
	for range 40 {
		deep = []any{deep}
	}
	headers := amqp.Table{{Name: "z", Value: make([]any, 9000)}, {Name: "a", Value: deep}, {Name: "z", Value: int8(1)}}
	return amqp.Properties{
		Present: amqp.HasContentType | amqp.HasHeaders | amqp.HasPriority | amqp.HasExpiration | amqp.HasClusterID,
		Headers: headers.Append(nil), Expiration: []byte("600000"), ClusterID: []byte("east"),
	}
}

func publishRaw(t *testing.T, b *linktest.Broker, exchange, key string, p amqp.Properties) {
	t.Helper()
	ch := b.RawChannel()
	_, err := ch.Call(&amqp.ConfirmSelect{})
	linktest.Must(t, err)
	_, err = ch.Publish(&client.Message{Exchange: exchange, RoutingKey: key, Properties: p.Append(nil)}, true)
	linktest.Must(t, err)
	if e, err := ch.Receive(linktest.Patience); err != nil || e.Method.ID() != amqp.BasicAckID {
		t.Fatalf("the message is not confirmed: %v, %v", e.Method, err)
	}
}

// wantRaw takes a queue's next message, which may have gained only the source's count.
func wantRaw(t *testing.T, b *linktest.Broker, queue string, want amqp.Properties) client.Event {
	t.Helper()
	var e client.Event
	ch := b.RawChannel()
	linktest.Await(t, func() (err error) {
		linktest.Must(t, ch.Send(&amqp.BasicGet{Queue: queue, NoAck: true}))
		if e, err = ch.Receive(linktest.Patience); err == nil && e.Tag == 0 {
			return fmt.Errorf("queue %s is empty", queue)
		}
		return err
	})
	var got amqp.Properties
	linktest.Must(t, got.Parse(e.Properties))
	got.Headers = got.Headers.AppendWithout(nil, "x-delivery-count")
	if !bytes.Equal(got.Append(nil), want.Append(nil)) {
		t.Errorf("the properties have changed to %.300s", fmt.Sprint(got.Table()))
	}
	return e
}

func TestEveryPropertyAndHeaderCrossesByteForByte(t *testing.T) {
	a, b := start(t), linktest.Start(t)
	a.Declare("in", object{"x-queue-type": "quorum"})
	b.Declare("out", nil)
	publishRaw(t, a, "", "in", oddProperties())
	for i := range 50 {
		publishRaw(t, a, "", "in", amqp.Properties{Present: amqp.HasHeaders | amqp.HasType, Type: []byte(strconv.Itoa(i))})
	}
	define(a, object{"src-queue": "in", "dest-queue": "out", "dest-uri": b.URI()})
	wantRaw(t, b, "out", oddProperties())
	for i := range 50 {
		wantRaw(t, b, "out", amqp.Properties{Present: amqp.HasHeaders | amqp.HasType, Type: []byte(strconv.Itoa(i))})
	}
	a.AwaitOne("links/$V", object{"forwarded": 51, "restarts": 0})
}

func TestPropertiesTooLargeForTheTargetWait(t *testing.T) {
	b := start(t, "in", "out")
	publishRaw(t, b, "", "in", oddProperties())
	define(b, object{"src-queue": "in", "dest-queue": "out", "dest-uri": b.URI() + "?frame_max=4096"})
	awaitTrouble(t, b, "blocked", "frame_max")
	define(b, object{"src-queue": "in", "dest-queue": "out"})
	wantRaw(t, b, "out", oddProperties())
}

// toFanout is blocked until the target binds a queue.
func toFanout(source *linktest.Broker) object {
	return object{"src-uri": source.URI(), "src-queue": "in", "dest-exchange": "amq.fanout"}
}

func TestALeveretCountsNothingThatALinkGivesBack(t *testing.T) {
	b := start(t, "out")
	arguments := quorum(0)
	arguments["x-consumer-timeout"] = 20
	b.Declare("in", arguments)
	b.Publish("", "in", linktest.Numbered(0, 10)...)
	define(b, toFanout(b))
	linktest.Await(t, func() error {
		if s := b.AwaitOne("links/$V", object{}); s["restarts"].(float64) < 3 {
			return fmt.Errorf("the consumer does not time out: %v", s)
		}
		return nil
	})
	pause(b)
	b.WantNumbered("in", 0, 10)
}

// blockedOutlastsTheLimit stops a blocked link far more often than its source allows.
func blockedOutlastsTheLimit(t *testing.T, b, source *linktest.Broker, limit int) {
	b.Declare("out", nil)
	source.Declare("in", quorum(limit))
	bind(source, "amq.direct", "k", "in")
	source.Publish("amq.direct", "k", linktest.Numbered(0, 300)...)
	define(b, toFanout(source))
	for i := range limit + 5 {
		b.AwaitOne("links/$V", object{"state": "blocked", "pending": 300})
		if i%2 == 0 {
			restartNode(t, b)
		} else {
			pause(b)
			resume(b)
		}
	}
	name := awaitOwnQueues(t, b, shelf, 1)[0]["name"]
	if backlog := b.API("GET", path+"/backlog", nil).(object); fmt.Sprint(backlog["messages"], backlog["kept_queues"]) != fmt.Sprint(0, []any{name}) {
		t.Errorf("a deletion would keep the queue %s, and says %v", name, backlog)
	}
	source.Publish("amq.direct", "k", linktest.Numbered(300, 5)...)
	pause(b) // so that no message passes one that has been refused
	bind(b, "amq.fanout", "", "out")
	resume(b)
	for i, d := range b.Take("out", 305) {
		if string(d.Body) != strconv.Itoa(i) || d.RoutingKey != "k" || d.Headers["x-link-held"] != nil {
			t.Fatalf("message %d is %+v", i, d)
		}
	}
	awaitOwnQueues(t, b, shelf, 0)
}

func TestABlockedLinkOutlastsTheLimitOfASourceThatCounts(t *testing.T) {
	t.Parallel()
	faults := network{incognito: true}
	blockedOutlastsTheLimit(t, linktest.Start(t, faults.use), linktest.Start(t), 0)
}

func TestInteropDeliveryLimit(t *testing.T) {
	rabbit := linktest.Reference(t)
	blockedOutlastsTheLimit(t, start(t), rabbit, 0)
}

func TestConsumerTimeoutsCostNoMessageAndChangeNone(t *testing.T) {
	t.Parallel()
	faults := network{incognito: true}
	b, source := linktest.Start(t, faults.use), linktest.Start(t)
	b.Declare("out", nil)
	arguments := quorum(20)
	arguments["x-consumer-timeout"] = 200
	source.Declare("in", arguments)
	publishRaw(t, source, "", "in", oddProperties())
	define(b, toFanout(source))
	awaitOwnQueues(t, b, shelf, 1)
	source.AwaitOne("queues/$V", object{"name": "in", "messages": 0})
	restartNode(t, b) // the message is transient
	bind(b, "amq.fanout", "", "out")
	if e := wantRaw(t, b, "out", oddProperties()); e.RoutingKey != "in" {
		t.Errorf("its key is %q", e.RoutingKey)
	}
}

// Most of each prefetch is sent and never arrives.
func TestAConnectionThatKeepsBreakingCostsNoMessage(t *testing.T) {
	t.Parallel()
	faults := network{incognito: true}
	b, source := linktest.Start(t, faults.use), linktest.Start(t)
	source.Declare("in", quorum(8))
	messages := linktest.Numbered(0, 40)
	for i := range messages {
		messages[i].Type = string(make([]byte, 250))
		messages[i].AppId = messages[i].Type
	}
	source.Publish("", "in", messages...)
	faults.readLimit.Store(2500)
	define(b, object{"src-uri": source.URI(), "src-queue": "in", "dest-queue": "out"})
	b.AwaitOne("queues/$V", object{"name": "out"})
	for seen := map[string]bool{}; len(seen) < len(messages); {
		seen[string(b.Take("out", 1)[0].Body)] = true
	}
	if faults.dials.Load() <= 8 {
		t.Errorf("%d connections could not have used up the limit", faults.dials.Load())
	}
}

func TestAMessageTooLargeForTheShelfGoesStraightOn(t *testing.T) {
	t.Parallel()
	b, far := linktest.Start(t, func(c *broker.Config) { c.MaxMessageSize = 1000 }), linktest.Start(t)
	far.Declare("in", quorum(5))
	far.Declare("out", nil)
	messages := linktest.Numbered(0, 1)
	messages[0].Body = make([]byte, 2000)
	far.Publish("", "in", messages...)
	ch := far.Channel()
	for range 2 {
		d, _, err := ch.Get("in", false)
		linktest.Must(t, err)
		linktest.Must(t, d.Reject(true))
	}
	linktest.Must(t, ch.Close())
	define(b, object{"src-uri": far.URI(), "src-queue": "in", "dest-uri": far.URI(), "dest-queue": "out"})
	if d := far.Take("out", 1)[0]; len(d.Body) != 2000 {
		t.Errorf("got %d bytes", len(d.Body))
	}
	awaitTrouble(t, b, "running", "cannot be kept on this broker")
}

// amongCountingSources runs a test on a source whose queue "in" drops whatever is given back.
func amongCountingSources(t *testing.T, rabbit bool, test func(t *testing.T, b, source *linktest.Broker, faults *network)) {
	t.Parallel()
	newSource := func(t testing.TB) *linktest.Broker { return linktest.Start(t) }
	if rabbit {
		newSource = linktest.Reference
	}
	source := newSource(t)
	source.Declare("in", quorum(0))
	faults := &network{incognito: true}
	// On a busy machine the usual time to finish could run out, which does give messages back.
	test(t, linktest.StartWith(t, rig.Parts{LinkFinishTime: linktest.Patience}, faults.use), source, faults)
}

func TestALimitOfNone(t *testing.T)       { limitOfNone(t, false) }
func TestInteropLimitOfNone(t *testing.T) { limitOfNone(t, true) }

func limitOfNone(t *testing.T, rabbit bool) {
	t.Parallel()
	for name, test := range map[string]func(*testing.T, *linktest.Broker, *linktest.Broker, *network){
		"a busy link is stopped":       busyLinkIsStopped,
		"a blocked link holds nothing": blockedLinkHoldsNothing,
		"the target keeps breaking":    targetKeepsBreaking,
		"the target is silent":         targetIsSilent,
		"a fixed number is moved":      fixedNumberIsMoved,
		"this broker has an alarm":     ownAlarmStands,
	} {
		t.Run(name, func(t *testing.T) { amongCountingSources(t, rabbit, test) })
	}
}

// wantEach takes from a queue until each of the numbers has come. Some may come twice.
func wantEach(b *linktest.Broker, queue string, count int) {
	for seen := map[string]bool{}; len(seen) < count; {
		for _, d := range b.Take(queue, count-len(seen)) {
			seen[string(d.Body)] = true
		}
	}
}

func busyLinkIsStopped(t *testing.T, b, source *linktest.Broker, _ *network) {
	const count = 3000
	b.Declare("out", nil)
	source.Publish("", "in", linktest.Numbered(0, count)...)
	define(b, object{"src-uri": source.URI(), "src-queue": "in", "dest-queue": "out", "prefetch-count": 20})
	for range 3 {
		awaitState(b, "running")
		pause(b)
		resume(b)
	}
	wantEach(b, "out", count)
	awaitOwnQueues(t, b, shelf, 0)
}

func blockedLinkHoldsNothing(t *testing.T, b, source *linktest.Broker, _ *network) {
	b.Declare("out", nil)
	source.Publish("", "in", linktest.Numbered(0, 30)...)
	value := toFanout(source)
	value["prefetch-count"] = 10
	define(b, value)
	awaitOwnQueues(t, b, shelf, 1)
	// Neither a crash nor a consumer timeout can give anything back now.
	source.AwaitOne("queues/$V", object{"name": "in", "messages": 20, "messages_unacknowledged": 0, "consumers": 0})

	// Deleting the link leaves its messages in sight, and for a link of that name.
	b.API("DELETE", path, nil)
	linktest.Await(t, func() error {
		if attention := fmt.Sprint(b.API("GET", "attention", nil)); !strings.Contains(attention, shelf) {
			return fmt.Errorf("the attention list does not tell: %s", attention)
		}
		return nil
	})
	bind(b, "amq.fanout", "", "out")
	define(b, value)
	b.WantNumbered("out", 0, 30)
}

func targetKeepsBreaking(t *testing.T, b, source *linktest.Broker, faults *network) {
	b.Declare("out", nil)
	messages := linktest.Numbered(0, 100)
	for i := range messages {
		messages[i].Type = string(make([]byte, 250))
	}
	source.Publish("", "in", messages...)
	faults.writeLimit.Store(10_000) // which only the messages reach
	define(b, object{"src-uri": source.URI(), "src-queue": "in", "dest-uri": b.URI(), "dest-queue": "out", "prefetch-count": 10})
	wantEach(b, "out", len(messages))
	if restarts := awaitState(b, "running")["restarts"].(float64); restarts < 2 {
		t.Errorf("the target broke %v times", restarts)
	}
}

func targetIsSilent(t *testing.T, b, source *linktest.Broker, _ *network) {
	target := linktest.Start(t)
	target.Declare("out", nil)
	target.SetDiskAlarm(true)
	source.Publish("", "in", linktest.Numbered(0, 30)...)
	define(b, object{"src-uri": source.URI(), "src-queue": "in", "dest-uri": target.URI(), "dest-queue": "out"})
	b.AwaitOne("links/$V", object{"state": "blocked", "pending": 30})
	pause(b)
	target.SetDiskAlarm(false)
	resume(b)
	wantEach(target, "out", 30)
}

func fixedNumberIsMoved(t *testing.T, b, source *linktest.Broker, _ *network) {
	b.Declare("out", nil)
	source.Publish("", "in", linktest.Numbered(0, 100)...)
	define(b, object{"src-uri": source.URI(), "src-queue": "in", "dest-queue": "out", "src-delete-after": 45, "prefetch-count": 20})
	awaitMissing(t, b, path)
	b.AwaitReady("out", 45)
	b.WantNumbered("out", 0, 45)
	source.WantNumbered("in", 45, 55)
}

func ownAlarmStands(t *testing.T, b, source *linktest.Broker, _ *network) {
	b.Declare("out", nil)
	source.Publish("", "in", linktest.Numbered(0, 10)...)
	b.SetDiskAlarm(true)
	define(b, object{"src-uri": source.URI(), "src-queue": "in", "dest-queue": "out"})
	awaitTrouble(t, b, "starting", "has an alarm")
	pause(b)
	b.SetDiskAlarm(false)
	resume(b)
	b.WantNumbered("out", 0, 10)
}
