package shovel_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/leveret/leveret/link/linktest"
	"github.com/leveret/leveret/link/shovel"
)

var aStream = object{"x-queue-type": "stream"}

func awaitSettled(b *linktest.Broker) {
	b.AwaitOne("links/$V", object{"state": "running", "pending": 0})
}

func streamGoesOn(t *testing.T, newSource func(testing.TB) *linktest.Broker) {
	t.Parallel()
	for name, tc := range map[string]struct {
		start        any
		before, from int
	}{
		"empty":            {nil, 0, 0},
		"from its end":     {nil, 5, 5},
		"from its start":   {"first", 5, 0},
		"from an offset":   {3, 5, 3},
		"empty, from last": {"last", 0, 0},
	} {
		t.Run(name, func(t *testing.T) {
			source, b := newSource(t), start(t, "out")
			source.Declare("log", aStream)
			source.Publish("", "log", linktest.Numbered(0, tc.before)...)
			value := object{"src-uri": source.URI(), "src-queue": "log", "dest-queue": "out"}
			if tc.start != nil {
				value["src-consumer-args"] = object{"x-stream-offset": tc.start}
			}
			define(b, value)
			awaitState(b, "running")
			b.WantNumbered("out", tc.from, tc.before-tc.from)

			next := tc.before
			for _, meanwhile := range []func(){
				func() {},
				func() { restartNode(t, b) },
				func() { value["prefetch-count"] = 2; define(b, value) },
			} {
				pause(b)
				source.Publish("", "log", linktest.Numbered(next, 4)...)
				meanwhile()
				resume(b)
				b.WantNumbered("out", next, 4)
				next += 4
			}
			pause(b)
			b.AwaitReady("out", 0)
		})
	}
}

func TestAShovelFromAStreamSkipsAndRepeatsNothing(t *testing.T) {
	streamGoesOn(t, func(t testing.TB) *linktest.Broker { return linktest.Start(t) })
}

func TestInteropStreamOffsets(t *testing.T) { streamGoesOn(t, linktest.Reference) }

func TestAStreamsOffsetStaysAtWhatWasRefused(t *testing.T) {
	b := start(t, "late", "other")
	source := linktest.Start(t)
	source.Declare("log", aStream)
	bind(source, "amq.direct", "late", "log")
	bind(source, "amq.direct", "other", "log")
	bind(b, "amq.direct", "other", "other")
	define(b, object{"src-uri": source.URI(), "src-queue": "log"})
	awaitState(b, "running")
	source.Publish("amq.direct", "late", linktest.Numbered(0, 2)...)
	source.Publish("amq.direct", "other", linktest.Numbered(2, 2)...)
	b.WantNumbered("other", 2, 2)
	restartNode(t, b)
	bind(b, "amq.direct", "late", "late")
	b.WantNumbered("late", 0, 2)
}

func TestAnOffsetEndsWithItsShovelOrItsStream(t *testing.T) {
	b := start(t, "out")
	b.Declare("log", aStream)
	b.Publish("", "log", linktest.Numbered(0, 5)...)
	value := object{"src-queue": "log", "dest-queue": "out", "src-consumer-args": object{"x-stream-offset": "first"}}
	for range 2 {
		b.Request("DELETE", path, nil)
		define(b, value)
		b.WantNumbered("out", 0, 5)
		awaitSettled(b)
	}
	pause(b)
	b.API("DELETE", "queues/$V/log", nil)
	b.Declare("log", aStream)
	b.Publish("", "log", linktest.Numbered(100, 2)...)
	resume(b)
	b.WantNumbered("out", 100, 2)
}

func TestAShovelWaitsForItsDeletedStream(t *testing.T) {
	b := start(t, "out")
	b.Declare("log", aStream)
	define(b, object{"src-queue": "log", "dest-queue": "out"})
	awaitState(b, "running")
	b.Publish("", "log", linktest.Numbered(0, 5)...)
	b.WantNumbered("out", 0, 5)
	b.API("DELETE", "queues/$V/log", nil)
	awaitTrouble(t, b, "terminated", "waits for its stream")
	awaitMissing(t, b, "queues/$V/log")
	b.Declare("log", aStream)
	b.Publish("", "log", linktest.Numbered(100, 2)...)
	b.WantNumbered("out", 100, 2)

	// The offset says nothing about another queue.
	define(b, object{"src-queue": "other", "dest-queue": "out"})
	b.AwaitOne("queues/$V", object{"name": "other", "type": "classic"})
}

func newStreamIsMovedWhole(t *testing.T, source *linktest.Broker) {
	b := linktest.Start(t)
	b.Declare("out", nil)
	source.Declare("log", aStream)
	source.Publish("", "log", linktest.Numbered(0, 3)...)
	define(b, object{"src-uri": source.URI(), "src-queue": "log", "dest-queue": "out"})
	awaitState(b, "running")
	// The first time it has moved nothing yet. Then the new stream is longer, and then just as long.
	for i, length := range []int{10, 30, 30} {
		pause(b)
		source.API("DELETE", "queues/$V/log", nil)
		source.Declare("log", aStream)
		source.Publish("", "log", linktest.Numbered(100*(i+1), length)...)
		resume(b)
		b.WantNumbered("out", 100*(i+1), length)
	}
}

func TestAStreamThatIsDeclaredAnewIsMovedWhole(t *testing.T) { newStreamIsMovedWhole(t, start(t)) }

func TestInteropNewStream(t *testing.T) {
	t.Parallel()
	newStreamIsMovedWhole(t, linktest.Reference(t))
}

func TestANewStreamOfTheSameMessagesIsKnownByItsAge(t *testing.T) {
	shovel.TrustClocks(t)
	b := linktest.Start(t)
	b.Declare("out", nil)
	b.Declare("log", aStream)
	define(b, object{"src-queue": "log", "dest-queue": "out", "src-consumer-args": object{"x-stream-offset": "first"}})
	b.Publish("", "log", linktest.Numbered(0, 5)...)
	b.WantNumbered("out", 0, 5)
	pause(b)
	time.Sleep(time.Until(time.Now().Truncate(time.Second).Add(time.Second))) // AMQP's times are whole seconds
	b.API("DELETE", "queues/$V/log", nil)
	b.Declare("log", aStream)
	b.Publish("", "log", linktest.Numbered(0, 8)...)
	resume(b)
	b.WantNumbered("out", 0, 8)
}

func TestAStreamIsKnownAtAnotherAddressAndUnderAnotherName(t *testing.T) {
	b := start(t, "out")
	b.Declare("log", aStream)
	define(b, object{"src-queue": "log", "dest-queue": "out"})
	awaitState(b, "running")
	b.Publish("", "log", linktest.Numbered(0, 5)...)
	b.WantNumbered("out", 0, 5)
	pause(b)
	b.Publish("", "log", linktest.Numbered(5, 5)...)
	b.API("PUT", "cluster-name", object{"name": "renamed"})
	define(b, object{"src-uri": b.URI(), "src-queue": "log", "dest-queue": "out"})
	resume(b)
	b.WantNumbered("out", 5, 5)
}

func TestWhatAStreamsRetentionTookFirstIsCounted(t *testing.T) {
	b := start(t, "out")
	b.Declare("log", object{"x-queue-type": "stream", "x-max-length-bytes": 300})
	define(b, object{"src-queue": "log", "dest-queue": "out", "src-consumer-args": object{"x-stream-offset": "first"}})
	b.Publish("", "log", linktest.Numbered(0, 2)...)
	b.WantNumbered("out", 0, 2)
	pause(b)
	const published, kept = 500, 100
	b.Publish("", "log", linktest.Numbered(2, published-2)...)
	b.AwaitReady("log", kept)
	resume(b)
	b.WantNumbered("out", published-kept, kept)
	want := fmt.Sprintf("has missed messages (%d)", published-kept-2)
	if attention := fmt.Sprint(b.API("GET", "attention", nil)); !strings.Contains(attention, want) {
		t.Errorf("the attention list lacks %q: %s", want, attention)
	}
}
