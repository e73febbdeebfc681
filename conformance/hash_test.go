package conformance

import (
	"fmt"
	"math"
	"strconv"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// byKey makes the ith message of a spread differ in its routing key.
func byKey(i int, _ *message) string { return "key-" + strconv.Itoa(i) }

// spread publishes n messages, each made different by vary, which returns its
// routing key. It checks that each reached one of the queues, and returns which.
func (c *client) spread(exchange string, queues []string, n int, vary func(i int, m *message) string) []int {
	c.t.Helper()
	var confirms []*amqp.DeferredConfirmation
	for i := range n {
		m := message{Body: []byte(strconv.Itoa(i))}
		key := vary(i, &m)
		confirms = append(confirms, c.startPublish(exchange, key, m))
	}
	c.awaitConfirms(confirms...)
	where, copies := make([]int, n), make([]int, n)
	for index, q := range queues {
		ready := c.inspect(q).Messages
		s := c.consumeNoAck(q)
		for range ready {
			i, err := strconv.Atoi(string(s.next().Body))
			must(c.t, err)
			where[i] = index
			copies[i]++
		}
		must(c.t, c.Cancel(s.tag, false))
	}
	for i, got := range copies {
		equal(c.t, fmt.Sprint("copies of message ", i), got, 1)
	}
	return where
}

// wantShares checks each queue's part of a spread, loosely enough for chance.
func wantShares(t *testing.T, where []int, want ...float64) {
	t.Helper()
	got := make([]float64, len(want))
	for _, index := range where {
		got[index] += 1 / float64(len(where))
	}
	for i := range want {
		if math.Abs(got[i]-want[i]) > 0.12 || (got[i] == 0) != (want[i] == 0) {
			t.Fatalf("the shares are %.2f, want about %.2f", got, want)
		}
	}
}

const sample = 600

func TestConsistentHash(t *testing.T) {
	t.Parallel()
	const kind = "x-consistent-hash"
	run(t, "shares keys by weight, and each keeps its queue", func(t *testing.T) {
		c := connect(t)
		x := c.exchange(kind)
		queues := []string{c.boundQueue(x, "10"), c.boundQueue(x, "30")}
		first := c.spread(x, queues, sample, byKey)
		wantShares(t, first, 0.25, 0.75)
		c.bind(queues[0], x, "10") // as a restarted application does
		equal(t, "queues by key", c.spread(x, queues, sample, byKey), first)
	})
	run(t, "a new queue takes only its share, and gives it back", func(t *testing.T) {
		c := connect(t)
		x := c.exchange(kind)
		queues := []string{c.boundQueue(x, "1"), c.boundQueue(x, "1"), c.boundQueue(x, "1")}
		before := c.spread(x, queues, sample, byKey)
		queues = append(queues, c.boundQueue(x, "1"))
		after := c.spread(x, queues, sample, byKey)
		wantShares(t, after, 0.25, 0.25, 0.25, 0.25)
		for i := range after {
			if after[i] != before[i] && after[i] != 3 {
				t.Fatalf("key %d moved from queue %d to queue %d", i, before[i], after[i])
			}
		}
		must(t, second(c.QueueDelete(queues[3], false, false, false)))
		equal(t, "queues by key", c.spread(x, queues[:3], sample, byKey), before)
	})
	for _, tc := range []struct {
		arg, value string
		set        func(i int, m *message)
	}{
		{"hash-header", "shard", func(i int, m *message) { m.Headers = table{"shard": strconv.Itoa(i)} }},
		{"hash-header", "x-number", func(i int, m *message) { m.Headers = table{"x-number": i} }},
		{"hash-property", "message_id", func(i int, m *message) { m.MessageId = strconv.Itoa(i) }},
		{"hash-property", "correlation_id", func(i int, m *message) { m.CorrelationId = strconv.Itoa(i) }},
		{"hash-property", "timestamp", func(i int, m *message) { m.Timestamp = time.Unix(int64(1_700_000_000+i), 0) }},
	} {
		run(t, tc.arg+" "+tc.value, func(t *testing.T) {
			c := connect(t)
			x := c.exchange(kind, table{tc.arg: tc.value})
			queues := []string{c.boundQueue(x, "1"), c.boundQueue(x, "1")}
			first := c.spread(x, queues, sample, func(i int, m *message) string { tc.set(i, m); return "same" })
			wantShares(t, first, 0.5, 0.5)
			again := c.spread(x, queues, 50, func(i int, m *message) string { tc.set(i, m); return byKey(i, m) })
			equal(t, "queues under other routing keys", again, first[:50])
			without := c.spread(x, queues, 20, byKey)
			for _, index := range without {
				equal(t, "queue of a message without the value", index, without[0])
			}
		})
	}
	for _, key := range []string{"heavy", "", "1.5", "0", "-1"} {
		run(t, fmt.Sprintf("refuses the weight %q", key), func(t *testing.T) {
			c := connect(t)
			c.refused(c.QueueBind(c.queue(), key, c.exchange(kind), false, nil), channelError(406, queueBind, "The binding key must be "))
		})
	}
	for detail, args := range map[string]table{
		"Unsupported property: app_id":                         {"hash-property": "app_id"},
		"hash-header and hash-property are mutually exclusive": {"hash-property": "message_id", "hash-header": "shard"},
	} {
		run(t, "refuses with "+detail, func(t *testing.T) {
			c := connect(t)
			c.refused(c.ExchangeDeclare(exchangeName(t), kind, true, false, false, false, args), channelError(406, exchangeDeclare, detail))
		})
	}
}

func TestModulusHash(t *testing.T) {
	t.Parallel()
	c := connect(t)
	x := c.exchange("x-modulus-hash")
	queues := []string{c.boundQueue(x, "ignored"), c.boundQueue(x, ""), c.boundQueue(x, "100")}
	first := c.spread(x, queues, sample, byKey)
	wantShares(t, first, 1./3, 1./3, 1./3)
	equal(t, "queues by key", c.spread(x, queues, sample, byKey), first)
}

func TestRandomExchanges(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"x-random", "x-local-random"} {
		run(t, kind+" picks one queue, whatever the key", func(t *testing.T) {
			c, same := connect(t), func(int, *message) string { return "same" }
			x := c.exchange(kind)
			queues := []string{c.boundQueue(x, ""), c.boundQueue(x, ""), c.boundQueue(x, "")}
			wantShares(t, c.spread(x, queues, sample, same), 1./3, 1./3, 1./3)
			must(t, c.QueueUnbind(queues[0], "", x, nil))
			wantShares(t, c.spread(x, queues, sample, same), 0, 0.5, 0.5)
		})
	}
	run(t, "x-local-random refuses a binding key", func(t *testing.T) {
		c := connect(t)
		c.refused(c.QueueBind(c.queue(), "k", c.exchange("x-local-random"), false, nil),
			channelError(406, queueBind, "Non empty binding 'k' key not permitted"))
	})
}

func TestPickingAmongNoQueues(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"x-consistent-hash", "x-modulus-hash", "x-random", "x-local-random"} {
		run(t, kind, func(t *testing.T) {
			c := connect(t)
			equal(t, "returned", c.returned(c.exchange(kind), "k", text("m")), true)
		})
	}
}
