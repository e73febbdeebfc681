package conformance

import (
	"fmt"
	"testing"
)

func TestExchangeDeclare(t *testing.T) {
	t.Parallel()
	for name, kind := range map[string]string{
		"amq.direct": "direct", "amq.fanout": "fanout", "amq.topic": "topic", "amq.headers": "headers", "amq.match": "headers",
	} {
		run(t, name+" is there and stays", func(t *testing.T) {
			c := connect(t)
			must(t, c.findExchange(name))
			must(t, c.ExchangeDeclare(name, kind, true, false, false, false, nil))
			c.refused(c.ExchangeDelete(name, false, false),
				channelError(403, exchangeDelete, "deletion of system "+theExchange(name)+" not allowed"))
		})
	}
	run(t, "a new amq. name", func(t *testing.T) {
		c, name := connect(t), "amq."+unique("exchange")
		c.refused(c.ExchangeDeclare(name, "direct", true, false, false, false, nil),
			channelError(403, exchangeDeclare, "exchange name '"+name+"' contains reserved prefix 'amq.*'"))
	})
	run(t, "an unknown type", func(t *testing.T) {
		c := connect(t)
		c.refused(c.ExchangeDeclare(exchangeName(t), "sideways", true, false, false, false, nil),
			channelError(406, exchangeDeclare, "unknown exchange type 'sideways'"))
	})
	run(t, "passive ignores all but the name", func(t *testing.T) {
		c := connect(t)
		must(t, c.ExchangeDeclarePassive(c.exchange("topic"), "sideways", false, true, true, false, table{"alternate-exchange": 1}))
	})
	run(t, "again keeps bindings and ignores unknown arguments", func(t *testing.T) {
		c := connect(t)
		x := c.exchange("fanout", table{"colour": "red"})
		q := c.boundQueue(x, "")
		must(t, c.ExchangeDeclare(x, "fanout", true, false, false, false, table{"colour": "blue"}))
		c.publish(x, "", text("a"))
		c.wantBodies(q, "a")
	})
	run(t, "CR and LF are removed from the name", func(t *testing.T) {
		c, x := connect(t), exchangeName(t)
		must(t, c.ExchangeDeclare(x+"\r\n", "direct", true, false, false, false, nil))
		must(t, c.findExchange(x))
	})
	run(t, "an alternate exchange that is not a string", func(t *testing.T) {
		c := connect(t)
		c.refused(c.ExchangeDeclare(exchangeName(t), "direct", true, false, false, false, table{"alternate-exchange": 1}),
			channelError(406, exchangeDeclare, "invalid "))
	})
	for _, tc := range []struct {
		arg, kind                     string
		durable, autoDelete, internal bool
		args                          table
		detail                        string
	}{
		{"type", "topic", true, false, false, nil, "received 'topic' but current is 'direct'"},
		{"durable", "direct", false, false, false, nil, "received 'false' but current is 'true'"},
		{"auto_delete", "direct", true, true, false, nil, "received 'true' but current is 'false'"},
		{"internal", "direct", true, false, true, nil, "received 'true' but current is 'false'"},
		{"alternate-exchange", "direct", true, false, false, table{"alternate-exchange": "other"}, "received the value 'other' of type 'longstr' but current is none"},
	} {
		run(t, "another "+tc.arg, func(t *testing.T) {
			c := connect(t)
			x := c.exchange("direct")
			c.refused(c.ExchangeDeclare(x, tc.kind, tc.durable, tc.autoDelete, tc.internal, false, tc.args),
				channelError(406, exchangeDeclare, fmt.Sprintf("inequivalent arg '%s' for %s: %s", tc.arg, theExchange(x), tc.detail)))
		})
	}
}

func TestDefaultExchange(t *testing.T) {
	t.Parallel()
	run(t, "routes by queue name", func(t *testing.T) {
		c := connect(t)
		q, other := c.queue(), c.queue()
		c.fill(q, "a")
		d := c.take(q, "a")
		equal(t, "exchange and key", []string{d.Exchange, d.RoutingKey}, []string{"", q})
		c.wantBodies(other)
	})
	for _, tc := range []struct {
		name   string
		method method
		call   func(c *client) error
	}{
		{"declare", exchangeDeclare, func(c *client) error { return c.ExchangeDeclare("", "direct", true, false, false, false, nil) }},
		{"passive declare", exchangeDeclare, func(c *client) error { return c.findExchange("") }},
		{"delete", exchangeDelete, func(c *client) error { return c.ExchangeDelete("", false, false) }},
		{"bind", queueBind, func(c *client) error { return c.QueueBind(c.queue(), "k", "", false, nil) }},
		{"unbind", queueUnbind, func(c *client) error { return c.QueueUnbind(c.queue(), "k", "", nil) }},
		{"bind as source", exchangeBind, func(c *client) error { return c.ExchangeBind(c.exchange("direct"), "k", "", false, nil) }},
		{"bind as destination", exchangeBind, func(c *client) error { return c.ExchangeBind("", "k", c.exchange("direct"), false, nil) }},
	} {
		run(t, "refuses "+tc.name, func(t *testing.T) {
			c := connect(t)
			c.refused(tc.call(c), channelError(403, tc.method, "operation not permitted on the default exchange"))
		})
	}
}

func TestMissingExchange(t *testing.T) {
	t.Parallel()
	for _, tc := range []struct {
		name   string
		method method
		call   func(c *client, x string) error
	}{
		{"passive declare", exchangeDeclare, (*client).findExchange},
		{"publish", basicPublish, func(c *client, x string) error { return c.send(x, "k", text("a")) }},
		{"bind", queueBind, func(c *client, x string) error { return c.QueueBind(c.queue(), "k", x, false, nil) }},
		{"bind as source", exchangeBind, func(c *client, x string) error { return c.ExchangeBind(c.exchange("direct"), "k", x, false, nil) }},
		{"bind as destination", exchangeBind, func(c *client, x string) error { return c.ExchangeBind(x, "k", c.exchange("direct"), false, nil) }},
	} {
		run(t, tc.name, func(t *testing.T) {
			c, x := connect(t), unique("exchange")
			c.refused(tc.call(c, x), channelError(404, tc.method, "no "+theExchange(x)))
		})
	}
	run(t, "delete and unbind succeed", func(t *testing.T) {
		c, x := connect(t), unique("exchange")
		must(t, c.ExchangeDelete(x, true, false))
		must(t, c.QueueUnbind(c.queue(), "k", x, nil))
		must(t, c.ExchangeUnbind(x, "k", "amq.direct", false, nil))
		must(t, c.ExchangeUnbind("amq.direct", "k", x, false, nil))
	})
}

func TestExchangeDelete(t *testing.T) {
	t.Parallel()
	run(t, "takes the bindings from it and to it", func(t *testing.T) {
		c := connect(t)
		source, x := c.exchange("fanout"), c.exchange("fanout")
		must(t, c.ExchangeBind(x, "", source, false, nil))
		old := c.boundQueue(x, "")
		c.publish(source, "", text("before"))
		must(t, c.ExchangeDelete(x, false, false))
		shared.awaitNoExchange(t, x)
		must(t, c.ExchangeDeclare(x, "fanout", true, false, false, false, nil))
		fresh := c.boundQueue(x, "")
		c.publish(source, "", text("through the source"))
		c.publish(x, "", text("after"))
		c.wantBodies(old, "before")
		c.wantBodies(fresh, "after")
	})
	run(t, "if-unused refuses a source", func(t *testing.T) {
		c := connect(t)
		x := c.exchange("direct")
		c.boundQueue(x, "k")
		c.refused(c.ExchangeDelete(x, true, false), channelError(406, exchangeDelete, theExchange(x)+" in use"))
	})
	run(t, "if-unused deletes a mere destination", func(t *testing.T) {
		c := connect(t)
		x := c.exchange("direct")
		must(t, c.ExchangeBind(x, "k", c.exchange("direct"), false, nil))
		must(t, c.ExchangeDelete(x, true, false))
		shared.awaitNoExchange(t, x)
	})
}

func TestAutoDeleteExchange(t *testing.T) {
	t.Parallel()
	autoDelete := func(c *client) string {
		x := exchangeName(c.t)
		must(c.t, c.ExchangeDeclare(x, "direct", false, true, false, false, nil))
		return x
	}
	run(t, "goes with its last binding", func(t *testing.T) {
		c := connect(t)
		x, q := autoDelete(c), c.queue()
		must(t, c.QueueUnbind(q, "never bound", x, nil))
		c.bind(q, x, "a")
		c.bind(q, x, "b")
		must(t, c.QueueUnbind(q, "a", x, nil))
		must(t, c.findExchange(x))
		must(t, c.QueueUnbind(q, "b", x, nil))
		shared.awaitNoExchange(t, x)
	})
	run(t, "goes with its last queue, and takes its sources along", func(t *testing.T) {
		c := connect(t)
		first, last := autoDelete(c), autoDelete(c)
		must(t, c.ExchangeBind(last, "k", first, false, nil))
		must(t, second(c.QueueDelete(c.boundQueue(last, "k"), false, false, false)))
		shared.awaitNoExchange(t, last)
		shared.awaitNoExchange(t, first)
	})
	run(t, "goes with an exclusive queue's connection", func(t *testing.T) {
		c := connect(t)
		x := autoDelete(c)
		q, err := c.QueueDeclare("", false, false, true, false, nil)
		must(t, err)
		c.bind(q.Name, x, "k")
		must(t, c.conn.Close())
		shared.awaitNoExchange(t, x)
	})
	run(t, "stays when a binding to it goes", func(t *testing.T) {
		c := connect(t)
		x, source := autoDelete(c), c.exchange("direct")
		must(t, c.ExchangeBind(x, "k", source, false, nil))
		must(t, c.ExchangeUnbind(x, "k", source, false, nil))
		must(t, c.findExchange(x))
	})
}

func TestInternalExchange(t *testing.T) {
	t.Parallel()
	c, x := connect(t), exchangeName(t)
	must(t, c.ExchangeDeclare(x, "fanout", true, false, true, false, nil))
	q, front := c.boundQueue(x, ""), c.exchange("fanout")
	must(t, c.ExchangeBind(x, "", front, false, nil))
	c.publish(front, "", text("through a binding"))
	c.wantBodies(q, "through a binding")
	c.refused(c.send(x, "", text("directly")), channelError(403, basicPublish, "cannot publish to internal "+theExchange(x)))
}
