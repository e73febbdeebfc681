package conformance

import (
	"fmt"
	"net"
	"reflect"
	"slices"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// events reads amq.rabbitmq.event, as Spring's BrokerEventListener does.
type events struct {
	consumer
	unclaimed []amqp.Delivery
}

func (b broker) watchEvents(t *testing.T) *events {
	c := b.connect(t)
	q, err := c.QueueDeclare("", false, true, true, false, nil)
	must(t, err)
	c.bind(q.Name, "amq.rabbitmq.event", "#")
	eventually(t, func() error { // RabbitMQ takes a moment to notice the binding
		must(t, c.channel().Close())
		return wantCount("events, at least,", min(c.inspect(q.Name).Messages, 1), 1)
	})
	return &events{consumer: c.consumeNoAck(q.Name)}
}

// want waits for an event with the key and at least the headers, in any order of events.
func (e *events) want(key string, headers table) amqp.Delivery {
	e.t.Helper()
	matches := func(d amqp.Delivery) bool {
		return d.RoutingKey == key && reflect.DeepEqual(with(d.Headers, headers), d.Headers)
	}
	for deadline := time.After(patience); ; {
		if i := slices.IndexFunc(e.unclaimed, matches); i >= 0 {
			d := e.unclaimed[i]
			e.unclaimed = slices.Delete(e.unclaimed, i, i+1)
			return d
		}
		select {
		case d := <-e.deliveries:
			e.unclaimed = append(e.unclaimed, d)
		case <-deadline:
			var near []string
			for _, d := range e.unclaimed {
				if d.RoutingKey == key {
					near = append(near, fmt.Sprintf("%#v\n", d.Headers))
				}
			}
			e.t.Fatalf("no %s with %#v; the last with that key are\n%s", key, headers, near[max(len(near)-3, 0):])
		}
	}
}

func TestEventsOfAClient(t *testing.T) {
	t.Parallel()
	b := isolated(t)
	o := newTenant(t, b).permitAll()
	e := b.watchEvents(t)
	by := table{"vhost": o.vhost, "user_who_performed_action": o.user}

	c := o.connect()
	name := fmt.Sprintf("%s -> %s", c.conn.LocalAddr(), c.conn.RemoteAddr())
	peer := table{"peer_port": int64(c.conn.LocalAddr().(*net.TCPAddr).Port), "auth_mechanism": "PLAIN", "protocol": "{0,9,1}", "ssl": false}
	if b.uri.Host == "127.0.0.1" {
		peer["peer_host"] = "{127,0,0,1}"
	}
	e.want("user.authentication.success", with(peer, table{"name": o.user, "connection_name": name, "connection_type": "network"}))
	opened := e.want("connection.created", with(by, peer, table{"name": name, "user": o.user, "type": "network", "port": int64(b.uri.Port)}))
	e.want("channel.created", with(by, table{"name": name + " (1)", "number": int64(1), "user": o.user, "connection": opened.Headers["pid"]}))
	if millis, _ := opened.Headers["timestamp_in_ms"].(int64); opened.Timestamp.Unix() != millis/1000 || time.Since(opened.Timestamp) > time.Minute {
		t.Errorf("the event's time is %v and %v", opened.Timestamp, opened.Headers["timestamp_in_ms"])
	}
	equal(t, "the rest", []any{opened.Exchange, opened.DeliveryMode, len(opened.Body)}, []any{"amq.rabbitmq.event", amqp.Persistent, 0})

	must(t, c.ExchangeDeclare("x", "topic", true, false, false, false, nil))
	e.want("exchange.created", with(by, table{"name": "x", "type": "topic", "durable": true, "auto_delete": false, "internal": false}))
	must(t, c.declare("q"))
	e.want("queue.created", with(by, table{"name": "q", "type": "rabbit_classic_queue", "durable": true, "auto_delete": false, "exclusive": false}))
	c.bind("q", "x", "k")
	bound := with(by, table{"source_name": "x", "source_kind": "exchange", "destination_name": "q", "destination_kind": "queue", "routing_key": "k"})
	e.want("binding.created", bound)
	must(t, c.Qos(3, 0, false))
	tag := c.consume("q").tag
	consuming := with(by, table{"consumer_tag": tag, "queue": "q"})
	created := e.want("consumer.created", with(consuming, table{"exclusive": false, "ack_required": true, "prefetch_count": int64(3)}))
	must(t, c.Cancel(tag, false))
	e.want("consumer.deleted", with(consuming, table{"channel": created.Headers["channel"]}))
	must(t, c.QueueUnbind("q", "k", "x", nil))
	e.want("binding.deleted", bound)
	must(t, second(c.QueueDelete("q", false, false, false)))
	e.want("queue.deleted", with(by, table{"name": "q", "type": "rabbit_classic_queue"}))
	must(t, c.ExchangeDelete("x", false, false))
	e.want("exchange.deleted", with(by, table{"name": "x"}))

	// Listeners pair the end of a channel or a connection with its start by pid.
	must(t, second(c.QueueDeclare("own", false, false, true, false, nil)))
	must(t, c.conn.Close())
	e.want("channel.closed", table{"pid": created.Headers["channel"], "user_who_performed_action": o.user})
	e.want("connection.closed", table{"pid": opened.Headers["pid"], "name": name})
	e.want("queue.deleted", table{"vhost": o.vhost, "name": "own", "user_who_performed_action": "rmq-internal"})

	o.password = "wrong"
	o.broker().turnedAway(t, loginRefused)
	e.want("user.authentication.failure", table{"name": o.user, "auth_mechanism": "PLAIN"})
}

func TestEventsOfAnOperator(t *testing.T) {
	t.Parallel()
	b := isolated(t)
	e := b.watchEvents(t)
	o := newTenant(t, b).permit("a", "b", "c")
	by, in := table{"user_who_performed_action": b.uri.Username}, table{"vhost": o.vhost}
	e.want("vhost.created", with(by, table{"name": o.vhost}))
	e.want("user.created", with(by, table{"name": o.user}))
	e.want("permission.created", with(by, in, table{"user": o.user, "configure": "a", "write": "b", "read": "c"}))
	o.put("/api/users/"+o.user, object{"password": "other", "tags": "management"})
	e.want("user.password.changed", with(by, table{"name": o.user}))
	e.want("user.tags.set", with(by, table{"name": o.user, "tags": []any{"management"}}))
	o.permitTopics("amq.topic", "w", "r")
	e.want("topic.permission.created", with(by, in, table{"user": o.user, "exchange": "amq.topic", "write": "w", "read": "r"}))
	o.remove("/api/topic-permissions/" + o.vhost + "/" + o.user)
	e.want("topic.permission.deleted", with(by, in, table{"user": o.user}))
	o.remove("/api/permissions/" + o.vhost + "/" + o.user)
	e.want("permission.deleted", with(by, in, table{"user": o.user}))

	must(t, o.admin().declare("q"))
	o.put("/api/policies/"+o.vhost+"/p", object{"pattern": "q", "apply-to": "queues", "definition": object{"max-length": 1}})
	e.want("policy.set", with(by, in, table{"name": "p", "pattern": "q", "apply-to": "queues", "priority": int64(0), "definition": table{"max-length": int64(1)}}))
	e.want("queue.policy.updated", with(in, table{"name": "q"}))
	o.remove("/api/policies/" + o.vhost + "/p")
	e.want("policy.cleared", with(by, in, table{"name": "p"}))
	e.want("queue.policy.cleared", with(in, table{"name": "q"}))
	o.put("/api/vhost-limits/"+o.vhost+"/max-queues", object{"value": 5})
	e.want("vhost.limits.set", with(by, in, table{"name": "limits", "max-queues": int64(5)}))

	o.remove("/api/users/" + o.user)
	e.want("user.deleted", with(by, table{"name": o.user}))
	o.remove("/api/vhosts/" + o.vhost)
	e.want("vhost.deleted", with(by, table{"name": o.vhost}))
}

func TestEventsAreTheBrokersAlone(t *testing.T) {
	t.Parallel()
	c := connect(t)
	c.refused(c.send("amq.rabbitmq.event", "user.created", text("")), channelError(403, basicPublish, "cannot publish to internal exchange"))
	c = newTenant(t, &shared).admin()
	c.refused(c.findExchange("amq.rabbitmq.event"), channelError(404, exchangeDeclare, ""))
}
