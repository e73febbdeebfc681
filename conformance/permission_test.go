package conformance

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
)

// A need is one right to one queue or exchange.
type need struct{ right, kind, name string }

// only returns the pattern of a right that covers just the needs.
func only(right string, needs []need) string {
	var names []string
	for _, n := range needs {
		if n.right == right {
			names = append(names, regexp.QuoteMeta(n.name))
		}
	}
	if len(names) == 0 {
		return ""
	}
	return "^(" + strings.Join(names, "|") + ")$"
}

// allBut returns the pattern of a right that covers everything but one need.
func allBut(right string, n need) string {
	if n.right == right {
		return "^(?!" + regexp.QuoteMeta(n.name) + "$)"
	}
	return ".*"
}

// TestPermissionsOfEachMethod tries each method with just the rights that it
// needs, and with all rights but each one of those.
func TestPermissionsOfEachMethod(t *testing.T) {
	t.Parallel()
	queue := func(right, name string) need { return need{right, "queue", name} }
	exchange := func(right, name string) need { return need{right, "exchange", name} }
	declareExchange := func(name string, args table) func(*client) error {
		return func(c *client) error { return c.ExchangeDeclare(name, "direct", true, false, false, false, args) }
	}
	for _, tc := range []struct {
		name   string
		method method
		call   func(c *client) error
		needs  []need
	}{
		{"exchange.declare", exchangeDeclare, declareExchange("new", nil), []need{exchange("configure", "new")}},
		{"exchange.declare again", exchangeDeclare, declareExchange("x", nil), []need{exchange("configure", "x")}},
		{"an alternate exchange", exchangeDeclare, declareExchange("new", table{"alternate-exchange": "x"}),
			[]need{exchange("configure", "new"), exchange("read", "new"), exchange("write", "x")}},
		{"an alternate exchange again", exchangeDeclare, declareExchange("y", table{"alternate-exchange": "x"}), []need{exchange("configure", "y")}},
		{"exchange.declare passive", exchangeDeclare, func(c *client) error { return c.findExchange("x") }, nil},
		{"exchange.delete", exchangeDelete, func(c *client) error { return c.ExchangeDelete("x", false, false) }, []need{exchange("configure", "x")}},
		{"exchange.delete of none", exchangeDelete, func(c *client) error { return c.ExchangeDelete("no", false, false) }, []need{exchange("configure", "no")}},
		{"exchange.bind", exchangeBind, func(c *client) error { return c.ExchangeBind("y", "", "x", false, nil) },
			[]need{exchange("write", "y"), exchange("read", "x")}},
		{"exchange.unbind", exchangeUnbind, func(c *client) error { return c.ExchangeUnbind("y", "", "x", false, nil) },
			[]need{exchange("write", "y"), exchange("read", "x")}},

		{"queue.declare", queueDeclare, func(c *client) error { return c.declare("new") }, []need{queue("configure", "new")}},
		{"queue.declare again", queueDeclare, func(c *client) error { return c.declare("q") }, []need{queue("configure", "q")}},
		{"a dead-letter exchange", queueDeclare, func(c *client) error { return c.declare("new", table{"x-dead-letter-exchange": "x"}) },
			[]need{queue("configure", "new"), queue("read", "new"), exchange("write", "x")}},
		{"dead letters to the default exchange", queueDeclare, func(c *client) error { return c.declare("new", table{"x-dead-letter-exchange": ""}) },
			[]need{queue("configure", "new"), queue("read", "new"), exchange("write", "amq.default")}},
		{"a dead-letter exchange again", queueDeclare, func(c *client) error { return c.declare("dying", table{"x-dead-letter-exchange": "x"}) },
			[]need{queue("configure", "dying")}},
		{"queue.declare passive", queueDeclare, func(c *client) error { return c.findQueue("q") }, nil},
		{"queue.delete", queueDelete, func(c *client) error { return second(c.QueueDelete("q", false, false, false)) }, []need{queue("configure", "q")}},
		{"queue.bind", queueBind, func(c *client) error { return c.QueueBind("q", "", "x", false, nil) }, []need{queue("write", "q"), exchange("read", "x")}},
		{"queue.unbind", queueUnbind, func(c *client) error { return c.QueueUnbind("q", "", "x", nil) }, []need{queue("write", "q"), exchange("read", "x")}},
		{"queue.purge", queuePurge, func(c *client) error { return second(c.QueuePurge("q", false)) }, []need{queue("read", "q")}},

		{"basic.publish", basicPublish, func(c *client) error { return c.send("x", "", text("m")) }, []need{exchange("write", "x")}},
		{"basic.publish by queue name", basicPublish, func(c *client) error { return c.send("", "q", text("m")) }, []need{exchange("write", "amq.default")}},
		{"basic.publish in a transaction", basicPublish, func(c *client) error {
			must(c.t, c.Tx())
			must(c.t, c.send("x", "", text("m")))
			return c.TxCommit()
		}, []need{exchange("write", "x")}},
		{"basic.get and its answers", basicGet, func(c *client) error {
			d, _, err := c.Get("q", false)
			if err == nil {
				must(c.t, d.Reject(true))
				must(c.t, c.get("q").Nack(false, true))
				must(c.t, c.get("q").Ack(false))
			}
			return err
		}, []need{queue("read", "q")}},
		{"basic.consume and cancel", basicConsume, func(c *client) error {
			if _, err := c.Consume("q", "tag", false, false, false, false, nil); err != nil {
				return err
			}
			return c.Cancel("tag", false)
		}, []need{queue("read", "q")}},
		{"a direct reply-to consumer", basicConsume, func(c *client) error {
			return second(c.Consume("amq.rabbitmq.reply-to", "", true, false, false, false, nil))
		}, nil},
		{"the channel's own methods", anyMethod, func(c *client) error {
			must(c.t, c.Qos(1, 0, false))
			must(c.t, c.Flow(true))
			must(c.t, c.Recover(true)) //nolint:staticcheck // clients still send it
			must(c.t, c.channel().Confirm(false))
			must(c.t, c.Tx())
			must(c.t, c.TxCommit())
			return c.TxRollback()
		}, nil},
	} {
		run(t, tc.name, func(t *testing.T) {
			o := newTenant(t, &shared)
			admin := o.admin()
			must(t, declareExchange("x", nil)(admin))
			must(t, declareExchange("y", table{"alternate-exchange": "x"})(admin))
			must(t, admin.declare("q"))
			must(t, admin.declare("dying", table{"x-dead-letter-exchange": "x"}))
			admin.bind("q", "x", "")
			admin.fill("q", "kept")
			for _, n := range tc.needs {
				c := o.permit(allBut("configure", n), allBut("write", n), allBut("read", n)).connect()
				c.refused(tc.call(c), channelError(403, tc.method, o.refusal(n.right, n.kind, n.name)))
			}
			// What was refused has had no effect.
			admin.publish("x", "", text("routed"))
			admin.awaitReady("q", 2)
			if slices.ContainsFunc(tc.needs, func(n need) bool { return n.name == "new" }) {
				probe := admin.channel()
				probe.refused(probe.findQueue("new"), channelError(404, queueDeclare, ""))
				probe = admin.channel()
				probe.refused(probe.findExchange("new"), channelError(404, exchangeDeclare, ""))
			}
			c := o.permit(only("configure", tc.needs), only("write", tc.needs), only("read", tc.needs)).connect()
			must(t, tc.call(c))
			c.roundTrip()
		})
	}
}

func TestPermissionPatterns(t *testing.T) {
	t.Parallel()
	run(t, "a pattern matches anywhere in a name", func(t *testing.T) {
		o := newTenant(t, &shared).permit("order", "", "")
		c := o.connect()
		must(t, c.declare("my.orders"))
		c.refused(c.declare("Order"), channelError(403, queueDeclare, o.refusal("configure", "queue", "Order")))
	})
	run(t, "a name that the broker chooses is checked too", func(t *testing.T) {
		o := newTenant(t, &shared).permit("^app", "", "")
		c := o.connect()
		c.refused(second(c.QueueDeclare("", false, false, true, false, nil)), channelError(403, queueDeclare, "configure access to queue 'amq.gen-"))
		must(t, second(o.permit(`^amq\.gen-`, "", "").connect().QueueDeclare("", false, false, true, false, nil)))
	})
	run(t, "a line break hides no name", func(t *testing.T) {
		o := newTenant(t, &shared).permit("^(?!secret)", "", "")
		c := o.connect()
		c.refused(c.declare("sec\nret"), channelError(403, queueDeclare, o.refusal("configure", "queue", "secret")))
	})
	run(t, "a refusal does not tell what exists", func(t *testing.T) {
		o := newTenant(t, &shared).permit("", "", "")
		c := o.connect()
		c.refused(c.send("none", "", text("m")), channelError(403, basicPublish, o.refusal("write", "exchange", "none")))
		c = c.channel()
		c.refused(second(c.QueuePurge("none", false)), channelError(403, queuePurge, o.refusal("read", "queue", "none")))
	})
}

func TestPermissionsChangeUnderAnOpenChannel(t *testing.T) {
	t.Parallel()
	run(t, "a new right holds at once", func(t *testing.T) {
		o := newTenant(t, &shared).permit("^a", "", "")
		c := o.connect()
		must(t, c.declare("a"))
		o.permit("^b", "", "")
		must(t, c.declare("b"))
		c.refused(c.declare("a2"), channelError(403, queueDeclare, o.refusal("configure", "queue", "a2")))
	})
	run(t, "a right that was in use ends at once", func(t *testing.T) {
		differs(t, "a channel remembers for a while what it was allowed")
		o := newTenant(t, &shared).permitAll()
		c := o.connect()
		must(t, c.declare("q"))
		must(t, c.send("", "q", text("before")))
		c.roundTrip()
		o.permit(".*", "", ".*")
		c.refused(c.send("", "q", text("after")), channelError(403, basicPublish, "write access"))
		o.admin().wantBodies("q", "before")
	})
	run(t, "a consumer goes on, but nothing new is allowed", func(t *testing.T) {
		o := newTenant(t, &shared).permitAll()
		c := o.connect()
		must(t, c.declare("q"))
		consumer := c.consume("q")
		o.remove("/api/permissions/" + o.vhost + "/" + o.user)
		o.admin().fill("q", "m")
		must(t, consumer.want("m").Ack(false))
		c.refused(c.declare("other"), channelError(403, queueDeclare, o.refusal("configure", "queue", "other")))
	})
}

func TestTopicPermissions(t *testing.T) {
	t.Parallel()
	o := newTenant(t, &shared).permitAll()
	admin := o.admin()
	for name, kind := range map[string]string{"guarded": "topic", "open": "topic", "plain": "direct"} {
		must(t, admin.ExchangeDeclare(name, kind, true, false, false, false, nil))
	}
	must(t, admin.declare("all"))
	must(t, admin.declare("q"))
	admin.bind("all", "guarded", "#")
	o.permitTopics("guarded", `^(out|{username}\.{vhost})$`, `^(in|{username})\.`)
	o.permitTopics("plain", "^$", "^$")

	publish := func(exchange, key string, headers table) func(*client) error {
		return func(c *client) error { return c.send(exchange, key, withHeaders(key, headers)) }
	}
	bind := func(key string) func(*client) error {
		return func(c *client) error { return c.QueueBind("q", key, "guarded", false, nil) }
	}
	for _, tc := range []struct {
		call    func(*client) error
		method  method
		refused string // how the text begins, if it is
	}{
		{publish("guarded", "out", nil), basicPublish, ""},
		{publish("guarded", "in.a", nil), basicPublish, "write access to topic 'in.a' in exchange 'guarded'"},
		{publish("guarded", o.user+"."+o.vhost, nil), basicPublish, ""},
		{publish("guarded", "{username}.{vhost}", nil), basicPublish, "write access to topic '{username}.{vhost}'"},
		{publish("guarded", "out", table{"CC": []any{"out"}}), basicPublish, ""},
		{publish("guarded", "out", table{"CC": []any{"out", "copy"}}), basicPublish, "write access to topic 'copy'"},
		{publish("guarded", "out", table{"BCC": []any{"blind"}}), basicPublish, "write access to topic 'blind'"},
		{publish("open", "any", nil), basicPublish, ""},
		{publish("plain", "any", nil), basicPublish, ""},
		{bind("in.#"), queueBind, ""},
		{bind(o.user + ".#"), queueBind, ""},
		{bind("#"), queueBind, "read access to topic '#'"},
		{func(c *client) error { return c.QueueUnbind("all", "#", "guarded", nil) }, queueUnbind, "read access to topic '#'"},
		{func(c *client) error { return c.ExchangeBind("open", "#", "guarded", false, nil) }, exchangeBind, "read access to topic '#'"},
		{func(c *client) error { return c.ExchangeUnbind("open", "#", "guarded", false, nil) }, exchangeUnbind, "read access to topic '#'"},
	} {
		c := o.connect()
		if err := tc.call(c); tc.refused != "" {
			wantMentions(t, c.refused(err, channelError(403, tc.method, tc.refused)), "'guarded' in vhost '"+o.vhost+"' refused for user")
		} else {
			must(t, err)
			c.inspect("all")
		}
	}
	admin.wantBodies("all", "out", o.user+"."+o.vhost, "out")

	o.remove("/api/topic-permissions/" + o.vhost + "/" + o.user)
	o.connect().publish("guarded", "free", text("free"))
	admin.wantBodies("all", "free")
}

func TestImpersonation(t *testing.T) {
	t.Parallel()
	o := newTenant(t, &shared).permitAll()
	admin := o.admin()
	must(t, admin.declare("q"))
	forged := amqp.Publishing{UserId: "someone-else"}
	for _, tags := range []string{"", "administrator"} {
		o.put("/api/users/"+o.user, object{"password": o.password, "tags": tags})
		c := o.connect()
		c.refused(c.send("", "q", forged), channelError(406, basicPublish, "user_id property set to 'someone-else' but authenticated user was '"+o.user))
	}
	o.put("/api/users/"+o.user, object{"password": o.password, "tags": "impersonator"})
	o.connect().publish("", "q", forged)
	equal(t, "user-id", admin.get("q").UserId, forged.UserId)
	admin.wantBodies("q")
}
