package conformance

import (
	"fmt"
	"math"
	"net/http"
	"net/url"
	"strconv"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

const (
	delaying = "x-delayed-message"
	// never is a wait, in milliseconds, that outlasts any test.
	never = 3_600_000
	// largeBody is a size that is stored apart from its message.
	largeBody = 3 << 20
)

// delayingExchange declares an exchange that delays, and then routes as kind does.
func (c *client) delayingExchange(kind string, args ...table) string {
	c.t.Helper()
	return c.exchange(delaying, with(args...), table{"x-delayed-type": kind})
}

func delayed(body string, delay any) message { return withHeaders(body, table{"x-delay": delay}) }

// outwaitDelays returns once x has released what was to wait up to millis. It
// needs an exchange that routes by key.
func (c *client) outwaitDelays(x string, millis int) {
	c.t.Helper()
	key := unique("key")
	q := c.boundQueue(x, key)
	c.publish(x, key, delayed("tick", millis))
	c.wantBodies(q, "tick")
}

func TestDelayedExchange(t *testing.T) {
	t.Parallel()
	differs(t, "RabbitMQ needs a plugin for delays")
	run(t, "releases in order of due time, and never early", func(t *testing.T) {
		c := connect(t)
		x := c.delayingExchange("fanout")
		s, start := c.consume(c.boundQueue(x, "")), time.Now()
		// A transaction's messages start to wait at the same moment.
		must(t, c.Tx())
		for _, m := range []message{
			delayed("years", int64(5*365*24)*never), delayed("300", 300), delayed("100", 100), delayed("100 too", 100), delayed("200", 200), text("now"),
		} {
			must(t, c.send(x, "", m))
		}
		must(t, c.TxCommit())
		for _, want := range []struct {
			body  string
			after time.Duration
		}{{"now", 0}, {"100", 100}, {"100 too", 100}, {"200", 200}, {"300", 300}} {
			s.want(want.body)
			wantNotBefore(t, start, want.after*time.Millisecond)
		}
	})
	run(t, "many with one delay keep their order", func(t *testing.T) {
		c, bodies := connect(t), numbered(3000)
		x := c.delayingExchange("fanout")
		s := c.consumeNoAck(c.boundQueue(x, ""))
		for _, body := range bodies {
			must(t, c.send(x, "", delayed(body, 20)))
		}
		s.want(bodies...)
	})
	for _, delay := range []any{int8(100), uint8(100), int16(100), int32(100), int64(100), "100", []byte("100"), float32(99.5), 100.0, amqp.Decimal{Scale: 1, Value: 995}} {
		run(t, fmt.Sprintf("takes a %T and negates it", delay), func(t *testing.T) {
			c := connect(t)
			x := c.delayingExchange("fanout")
			s, start := c.consume(c.boundQueue(x, "")), time.Now()
			c.publish(x, "", delayed("m", delay))
			equal(t, "headers", s.want("m").Headers, table{"x-delay": int64(-100)})
			wantNotBefore(t, start, 100*time.Millisecond)
		})
	}
	run(t, "routes at once what has no delay above 0", func(t *testing.T) {
		c := connect(t)
		x := c.delayingExchange("fanout")
		q := c.boundQueue(x, "")
		for _, delay := range []any{int32(0), int32(-never), "-5", "soon", "", -1.5, amqp.Decimal{Scale: 1, Value: -15}, math.NaN(), true, nil} {
			c.publish(x, "", delayed("m", delay))
			equal(t, fmt.Sprintf("queued with x-delay %#v", delay), c.drain(q), []string{"m"})
		}
	})
	run(t, "holds what has an enormous delay", func(t *testing.T) {
		c := connect(t)
		x := c.delayingExchange("direct")
		q := c.boundQueue(x, "")
		for _, delay := range []any{int64(math.MaxInt64), "99999999999999999999999", 1e300, math.Inf(1), "3600000.5", "3.6e6"} {
			c.publish(x, "", delayed(fmt.Sprint(delay), delay))
		}
		c.outwaitDelays(x, 1)
		equal(t, "released", c.drain(q), nil)
	})
	run(t, "keeps every property, the keys and a large body", func(t *testing.T) {
		c, sent := connect(t), everyProperty()
		x := c.delayingExchange("direct")
		main, copied, hidden := c.boundQueue(x, "k"), c.boundQueue(x, "cc"), c.boundQueue(x, "bcc")
		sent.Headers, sent.Body = table{"x-delay": 10, "CC": []any{"cc"}, "BCC": []any{"bcc"}}, noise(largeBody)
		c.publish(x, "k", sent)
		for _, q := range []string{main, copied, hidden} {
			d := c.take(q, string(sent.Body))
			equal(t, "headers", d.Headers, table{"x-delay": int64(-10), "CC": []any{"cc"}})
			equal(t, "the rest", []any{d.Exchange, d.RoutingKey, d.MessageId, d.Priority, d.Expiration, d.Redelivered},
				[]any{x, "k", sent.MessageId, sent.Priority, sent.Expiration, false})
		}
	})
	for kind, key := range map[string]string{"direct": "a.b", "topic": "a.*", "headers": "", "x-consistent-hash": "1"} {
		run(t, "routes as "+kind, func(t *testing.T) {
			c := connect(t)
			x := c.delayingExchange(kind)
			q := c.boundQueue(x, key, table{"h": "v"})
			if kind != "x-consistent-hash" {
				c.publish(x, "other", delayed("astray", 1))
			}
			c.publish(x, "a.b", withHeaders("m", table{"x-delay": 1, "h": "v"}))
			c.take(q, "m")
		})
	}
	run(t, "goes by the bindings at release, and the alternate exchange", func(t *testing.T) {
		c := connect(t)
		spare := c.exchange("fanout")
		x := c.delayingExchange("direct", table{"alternate-exchange": spare})
		before, rest := c.boundQueue(x, "k"), c.boundQueue(spare, "")
		// A transaction is routed as it is sent, and starts to wait at its commit.
		tx := c.channel()
		must(t, tx.Tx())
		must(t, tx.send(x, "k", delayed("m", 1)))
		must(t, tx.send(x, "other", delayed("astray", 1)))
		tx.roundTrip()
		must(t, c.QueueUnbind(before, "k", x, nil))
		after := c.boundQueue(x, "k")
		must(t, tx.TxCommit())
		c.wantBodies(after, "m")
		c.wantBodies(rest, "astray")
		c.wantBodies(before)
	})
	run(t, "returns only a mandatory message that has no delay", func(t *testing.T) {
		c := connect(t)
		x := c.delayingExchange("direct")
		equal(t, "delayed one returned", c.returned(x, "k", delayed("m", 1)), false)
		equal(t, "other one returned", c.returned(x, "k", text("m")), true)
	})
	run(t, "a rollback leaves nothing waiting", func(t *testing.T) {
		c := connect(t)
		x := c.delayingExchange("direct")
		q := c.boundQueue(x, "")
		must(t, c.Tx())
		must(t, c.send(x, "", delayed("m", 1)))
		must(t, c.TxRollback())
		c.outwaitDelays(x, 1)
		c.wantBodies(q)
	})
	run(t, "expiration counts from the release", func(t *testing.T) {
		c, m := connect(t), delayed("m", 150)
		x := c.delayingExchange("fanout")
		q, dead := c.deadLettering()
		c.bind(q, x, "")
		m.Expiration = "100"
		start := time.Now()
		c.publish(x, "", m)
		wantDeathHeaders(t, c.take(dead, "m"), "first", "expired", q, x)
		wantNotBefore(t, start, 250*time.Millisecond)
	})
	run(t, "delays once, behind another exchange and before one", func(t *testing.T) {
		c := connect(t)
		front, first, second := c.exchange("fanout"), c.delayingExchange("fanout"), c.delayingExchange("fanout")
		must(t, c.ExchangeBind(first, "", front, false, nil))
		must(t, c.ExchangeBind(second, "", first, false, nil))
		atOnce, later, start := c.boundQueue(front, ""), c.boundQueue(second, ""), time.Now()
		c.publish(front, "", delayed("m", 100))
		equal(t, "headers before the delay", c.take(atOnce, "m").Headers, table{"x-delay": int32(100)})
		d := c.take(later, "m")
		wantNotBefore(t, start, 100*time.Millisecond)
		equal(t, "exchange and headers", []any{d.Exchange, d.Headers}, []any{front, table{"x-delay": int64(-100)}})
		c.wantBodies(atOnce)
	})
	run(t, "delays a dead letter", func(t *testing.T) {
		c := connect(t)
		x := c.delayingExchange("fanout")
		q, dead := c.queue(table{"x-dead-letter-exchange": x}), c.boundQueue(x, "")
		c.publish("", q, delayed("m", 100))
		start := time.Now()
		must(t, c.take(q, "m").Reject(false))
		wantDeaths(t, c.take(dead, "m"), death("rejected", q, "", 1, q))
		wantNotBefore(t, start, 100*time.Millisecond)
	})
	run(t, "keeps what a full queue refuses, and offers it again", func(t *testing.T) {
		c := connect(t)
		x, q := c.delayingExchange("direct"), c.queue(table{"x-max-length": 1, "x-overflow": "reject-publish"})
		c.bind(q, x, "")
		c.fill(q, "full")
		c.publish(x, "", delayed("refused", 1))
		c.outwaitDelays(x, 1)
		must(t, c.take(q, "full").Ack(false))
		c.wantBodies(q, "refused")
	})
	run(t, "does not offer again what a full queue has dead-lettered", func(t *testing.T) {
		c := connect(t)
		x := c.delayingExchange("direct")
		c.wantDivertedOnce(x, func(key string) { c.publish(x, key, delayed(key, 1)) })
	})
	run(t, "waiting messages go with the exchange", func(t *testing.T) {
		c := connect(t)
		x, q := c.delayingExchange("direct"), c.queue()
		c.publish(x, "", delayed("old", 300))
		must(t, c.ExchangeDelete(x, false, false))
		must(t, c.ExchangeDeclare(x, delaying, true, false, false, false, table{"x-delayed-type": "direct"}))
		c.bind(q, x, "")
		c.outwaitDelays(x, 300)
		c.wantBodies(q)
	})
	run(t, "an argument makes any exchange delay", func(t *testing.T) {
		c := connect(t)
		x := c.exchange("direct", table{"x-delayed-exchange": true})
		q := c.boundQueue(x, "")
		c.publish(x, "", delayed("later", never), delayed("soon", 1))
		c.take(q, "soon")
	})
	run(t, "so does a policy, and what waits outlasts it", func(t *testing.T) {
		c := connect(t)
		x := c.exchange("direct")
		q := c.boundQueue(x, "")
		policy, start := shared.policy(t, policies, x, object{"delayed-message": true}), time.Now()
		c.publish(x, "", delayed("later", never), delayed("soon", 300))
		shared.deletePolicy(t, policy)
		c.take(q, "soon")
		wantNotBefore(t, start, 300*time.Millisecond)
		c.publish(x, "", delayed("at once", never))
		c.wantBodies(q, "at once")
	})
}

func TestDelayedExchangeRefusals(t *testing.T) {
	t.Parallel()
	differs(t, "RabbitMQ needs a plugin for delays")
	for i, tc := range []struct {
		kind   string
		args   table
		detail string
	}{
		{delaying, nil, "Invalid argument, 'x-delayed-type' must be an existing exchange type"},
		{delaying, table{"x-delayed-type": "slow"}, "Invalid argument, 'x-delayed-type' must be an existing exchange type"},
		{delaying, table{"x-delayed-type": 1}, "Invalid argument, 'x-delayed-type' must be an existing exchange type"},
		{delaying, table{"x-delayed-type": delaying}, "Invalid argument, 'x-delayed-message' can't be used for 'x-delayed-type'"},
		{"direct", table{"x-delayed-exchange": "true"}, "invalid arg 'x-delayed-exchange'"},
	} {
		run(t, strconv.Itoa(i), func(t *testing.T) {
			c := connect(t)
			c.refused(c.ExchangeDeclare(exchangeName(t), tc.kind, true, false, false, false, tc.args), channelError(406, exchangeDeclare, tc.detail))
		})
	}
	run(t, "another x-delayed-type", func(t *testing.T) {
		c := connect(t)
		c.refused(c.ExchangeDeclare(c.delayingExchange("direct"), delaying, true, false, false, false, table{"x-delayed-type": "topic"}),
			channelError(406, exchangeDeclare, "inequivalent arg 'x-delayed-type'"))
	})
	run(t, "x-delayed-exchange on one that was declared without it", func(t *testing.T) {
		c := connect(t)
		c.refused(c.ExchangeDeclare(c.exchange("direct"), "direct", true, false, false, false, table{"x-delayed-exchange": true}),
			channelError(406, exchangeDeclare, "inequivalent arg 'x-delayed-exchange'"))
	})
	run(t, "a policy that is not a boolean", func(t *testing.T) {
		shared.wantStatus(t, http.StatusBadRequest, http.MethodPut, shared.policyPath(t, policies),
			object{"pattern": unique("nothing"), "definition": object{"delayed-message": "yes"}})
	})
}

func TestRestartDelays(t *testing.T) {
	t.Parallel()
	acrossRestarts(t, "what waits goes on waiting, transient or large", func(t *testing.T, n *node, c *client) {
		x, byPolicy, q := c.delayingExchange("direct"), "amq.direct", c.queue(quorum)
		n.policy(t, policies, byPolicy, object{"delayed-message": true})
		c.bind(q, x, "")
		c.bind(q, byPolicy, "")
		large, transient, start := string(noise(largeBody)), delayed("transient", 1000), time.Now()
		transient.DeliveryMode = 0
		c.publish(x, "", delayed("later", never), delayed(large, 1000), transient)
		other := c.boundQueue(byPolicy, "other")
		c.publish(byPolicy, "other", delayed("by policy", 1000))

		n.restart()
		c = n.restart()
		c.take(q, large)
		wantNotBefore(t, start, time.Second)
		c.take(q, "transient")
		c.wantBodies(other, "by policy")
		c.publish(byPolicy, "", delayed("later", never))
		c.outwaitDelays(x, 1)
		c.wantBodies(q)
	})
	acrossRestarts(t, "what a queue has refused is offered again", func(t *testing.T, n *node, c *client) {
		x, q := c.delayingExchange("direct"), c.queue(table{"x-max-length": 1, "x-overflow": "reject-publish"})
		c.bind(q, x, "")
		c.fill(q, "full")
		c.publish(x, "", delayed("refused", 1))
		c.outwaitDelays(x, 1)

		c = n.restart()
		must(t, c.take(q, "full").Ack(false))
		d := c.take(q, "refused")
		equal(t, "headers", d.Headers, table{"x-delay": int64(-1)})
		equal(t, "redelivered, as it was due before the start", d.Redelivered, true)
	})
	acrossRestarts(t, "a transient exchange loses what waits", func(t *testing.T, n *node, c *client) {
		x, q := unique("exchange"), c.queue()
		declare := func() error {
			return c.ExchangeDeclare(x, delaying, false, false, false, false, table{"x-delayed-type": "direct"})
		}
		must(t, declare())
		c.publish(x, "", delayed("old", 500))

		c = n.restart()
		must(t, declare())
		c.bind(q, x, "")
		c.outwaitDelays(x, 500)
		c.wantBodies(q)
	})
}

func TestWaitingMessagesAreAUseOfTheirExchange(t *testing.T) {
	t.Parallel()
	differs(t, "RabbitMQ needs a plugin for delays")
	abandon := func(c *client) (x, q string) {
		x, q = exchangeName(c.t), c.queue()
		must(c.t, c.ExchangeDeclare(x, delaying, true, true, false, false, table{"x-delayed-type": "direct"}))
		c.bind(q, x, "")
		c.publish(x, "", delayed("waits", never))
		must(c.t, c.QueueUnbind(q, "", x, nil))
		return x, q
	}
	inUse := func(x string) closure {
		return channelError(406, exchangeDelete, "exchange '"+x+"' in vhost '/' in use: messages wait in it")
	}
	purge := func(t *testing.T, b broker, x string) {
		b.wantStatus(t, http.StatusNoContent, "DELETE", "/api/exchanges/"+url.PathEscape(b.uri.Vhost)+"/"+x+"/contents", nil)
	}
	run(t, "if-unused is refused until they have left", func(t *testing.T) {
		c := connect(t)
		x := c.delayingExchange("direct")
		c.publish(x, "", delayed("waits", never))
		c.refused(c.ExchangeDelete(x, true, false), inUse(x))
		purge(t, shared, x)
		must(t, c.channel().ExchangeDelete(x, true, false))
		shared.awaitNoExchange(t, x)
	})
	run(t, "an exchange that is bound again stays", func(t *testing.T) {
		c := connect(t)
		x, q := abandon(c)
		c.bind(q, x, "")
		purge(t, shared, x)
		c.publish(x, "", delayed("later", 50))
		c.wantBodies(q, "later")
		must(t, c.QueueUnbind(q, "", x, nil))
		shared.awaitNoExchange(t, x)
	})
	run(t, "so does one that is declared again at once", func(t *testing.T) {
		c := connect(t)
		x, q := exchangeName(t), c.queue()
		for range 20 {
			must(t, c.ExchangeDeclare(x, delaying, true, true, false, false, table{"x-delayed-type": "direct"}))
			c.bind(q, x, "")
			must(t, c.QueueUnbind(q, "", x, nil))
		}
		shared.awaitNoExchange(t, x)
	})
	run(t, "a due message that its queue refuses is a use too", func(t *testing.T) {
		c := connect(t)
		full := c.queue(table{"x-max-length": 0, "x-overflow": "reject-publish"})
		alternate := c.exchange("fanout")
		c.bind(full, alternate, "")
		x := c.delayingExchange("direct", table{"alternate-exchange": alternate})
		c.publish(x, "", delayed("refused", 1))
		c.outwait(50 * time.Millisecond)
		c.refused(c.ExchangeDelete(x, true, false), inUse(x))
	})
	acrossRestarts(t, "an auto-delete exchange goes with the last of them", func(t *testing.T, n *node, c *client) {
		x, _ := abandon(c)
		c = n.restart()
		c.refused(c.ExchangeDelete(x, true, false), inUse(x))
		purge(t, n.broker, x)
		n.awaitNoExchange(t, x)
	})
}
