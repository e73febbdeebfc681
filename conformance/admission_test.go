package conformance

import (
	"encoding/base64"
	"net/http"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

func notAllowed(detail string) closure { return connectionError(530, connectionOpen, detail) }

func (o *tenant) notAdmitted() closure {
	return notAllowed("access to vhost '" + o.vhost + "' refused for user '" + o.user + "'")
}

func TestVHostAccess(t *testing.T) {
	t.Parallel()
	o, other := newTenant(t, &shared), newTenant(t, &shared).permitAll()
	o.broker().turnedAway(t, o.notAdmitted())
	o.put("/api/users/"+o.user, object{"password": o.password, "tags": "administrator"})
	o.permitTopics("amq.topic", ".*", ".*")
	o.broker().turnedAway(t, o.notAdmitted()) // neither a tag nor a topic permission lets one in

	o.permit("", "", "").connect().roundTrip()
	visitor := other.broker()
	visitor.uri.Vhost = o.vhost
	visitor.turnedAway(t, notAllowed("access to vhost '"+o.vhost+"' refused"))

	must(t, o.admin().declare("q"))
	c := other.connect()
	c.refused(c.findQueue("q"), channelError(404, queueDeclare, "no queue 'q' in vhost '"+other.vhost))
}

func TestTenantLimits(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		path   func(*tenant) string
		detail string
	}{
		"a vhost's connections": {func(o *tenant) string { return "/api/vhost-limits/" + o.vhost }, "access to vhost"},
		"a user's connections":  {func(o *tenant) string { return "/api/user-limits/" + o.user }, "connection refused for user"},
	} {
		run(t, name, func(t *testing.T) {
			o := newTenant(t, &shared).permitAll()
			path := tc.path(o) + "/max-connections"
			o.put(path, object{"value": 1})
			c := o.connect()
			o.broker().turnedAway(t, notAllowed(tc.detail))
			must(t, c.conn.Close())
			o.broker().admits(t)
			o.put(path, object{"value": 0})
			o.broker().turnedAway(t, notAllowed(tc.detail))
			o.put(path, object{"value": -1})
			o.connect()
			o.connect()
		})
	}
	run(t, "a user's channels, over all its connections", func(t *testing.T) {
		o := newTenant(t, &shared).permitAll()
		o.put("/api/user-limits/"+o.user+"/max-channels", object{"value": 2})
		first, last := o.connect(), o.connect()
		_, err := last.conn.Channel()
		last.refused(err, connectionError(530, anyMethod, "number of channels opened for user"))
		first.roundTrip()
		eventually(t, func() error { // the connection that was ended gives its channel back
			conn, err := amqp.Dial(o.broker().uri.String())
			must(t, err)
			defer func() { _ = conn.Close() }() // the broker may have ended it
			return second(conn.Channel())
		})
	})
	run(t, "a vhost's queues", func(t *testing.T) {
		o := newTenant(t, &shared).permitAll()
		o.put("/api/vhost-limits/"+o.vhost+"/max-queues", object{"value": 1})
		c := o.connect()
		must(t, c.declare("a"))
		must(t, c.declare("a"))
		c.refused(c.declare("b"), channelError(406, queueDeclare, "cannot declare queue 'b': queue limit in vhost '"+o.vhost+"' (1) is reached"))
		c = c.channel()
		must(t, second(c.QueueDelete("a", false, false, false)))
		must(t, c.declare("b"))
		o.remove("/api/vhost-limits/" + o.vhost + "/max-queues")
		must(t, c.declare("c"))
	})
}

func TestRevocation(t *testing.T) {
	t.Parallel()
	run(t, "a user", func(t *testing.T) {
		o := newTenant(t, &shared).permitAll()
		c, admin := o.connect(), o.admin()
		must(t, c.declare("q"))
		c.fill("q", "held")
		c.get("q")
		o.remove("/api/users/" + o.user)
		c.wantForcedOff(o.user)
		admin.wantBodies("q", "held")
		o.broker().turnedAway(t, loginRefused)
		o.put("/api/users/"+o.user, object{"password": o.password, "tags": ""})
		o.broker().turnedAway(t, o.notAdmitted()) // a namesake inherits nothing
	})
	run(t, "a vhost", func(t *testing.T) {
		o := newTenant(t, &shared).permitAll()
		c, bystander := o.connect(), connect(t)
		must(t, c.declare("q"))
		c.fill("q", "m")
		o.remove("/api/vhosts/" + o.vhost)
		c.wantForcedOff("")
		bystander.roundTrip()
		o.broker().turnedAway(t, notAllowed("vhost "+o.vhost+" not found"))
		o.addVHost()
		o.broker().turnedAway(t, o.notAdmitted())
		c = o.admin()
		c.refused(c.findQueue("q"), channelError(404, queueDeclare, ""))
	})
	run(t, "a password, which ends no connection", func(t *testing.T) {
		o := newTenant(t, &shared).permitAll()
		c, old := o.connect(), o.broker()
		o.password += "2"
		o.put("/api/users/"+o.user, object{"password": o.password, "tags": ""})
		old.turnedAway(t, loginRefused)
		o.connect()
		must(t, c.declare("q"))
	})
}

func TestAccessAcrossRestarts(t *testing.T) {
	t.Parallel()
	// moved follows the node to its new ports.
	moved := func(n *node, o *tenant) {
		n.restart()
		o.on = &n.broker
	}
	acrossRestarts(t, "rights and limits stay", func(t *testing.T, n *node, _ *client) {
		o := newTenant(t, &n.broker).permit("^q", "^amq", "^(q|amq)")
		o.put("/api/users/"+o.user, object{"password": o.password, "tags": "impersonator"})
		o.permitTopics("amq.topic", "^yes$", "")
		o.put("/api/vhost-limits/"+o.vhost+"/max-queues", object{"value": 1})
		o.put("/api/user-limits/"+o.user+"/max-connections", object{"value": 1})
		moved(n, o)
		c := o.connect()
		must(t, c.declare("q"))
		c.publish("amq.topic", "yes", message{UserId: "someone-else"})
		c.refused(c.send("amq.topic", "no", text("m")), channelError(403, basicPublish, "write access to topic"))
		c = c.channel()
		c.refused(c.declare("other"), channelError(403, queueDeclare, "configure access"))
		c = c.channel()
		c.refused(c.declare("q2"), channelError(406, queueDeclare, "cannot declare queue 'q2': queue limit"))
		o.broker().turnedAway(t, notAllowed("connection refused for user"))
	})
	acrossRestarts(t, "a deleted user stays gone", func(t *testing.T, n *node, _ *client) {
		o := newTenant(t, &n.broker).permitAll()
		o.permitTopics("amq.topic", "", "")
		o.remove("/api/users/" + o.user)
		moved(n, o)
		o.broker().turnedAway(t, loginRefused)
		o.put("/api/users/"+o.user, object{"password": o.password, "tags": ""})
		o.broker().turnedAway(t, o.notAdmitted())
		o.permitAll().connect().publish("amq.topic", "any", text("m"))
	})
	acrossRestarts(t, "a deleted vhost stays gone", func(t *testing.T, n *node, _ *client) {
		o := newTenant(t, &n.broker).permitAll()
		c := o.connect()
		must(t, c.declare("q"))
		must(t, c.ExchangeDeclare("x", "fanout", true, false, false, false, nil))
		c.bind("q", "amq.fanout", "")
		c.fill("q", "small", string(noise(2<<20)))
		c.get("q")
		o.put("/api/policies/"+o.vhost+"/p", object{"pattern": "", "definition": object{"max-length": 0}})
		o.put("/api/vhost-limits/"+o.vhost+"/max-queues", object{"value": 0})
		o.remove("/api/vhosts/" + o.vhost)
		moved(n, o)
		o.broker().turnedAway(t, notAllowed("vhost "+o.vhost+" not found"))
		o.addVHost()
		moved(n, o)
		o.broker().turnedAway(t, o.notAdmitted())
		c = o.admin()
		c.refused(c.findExchange("x"), channelError(404, exchangeDeclare, ""))
		c = c.channel()
		must(t, c.declare("q"))
		c.publish("amq.fanout", "", text("unbound"))
		c.fill("q", "new")
		c.wantBodies("q", "new")
	})
}

func TestFailedLogins(t *testing.T) {
	t.Parallel()
	n := startNode(t, t.TempDir(), "--log-level", "debug")
	o := newTenant(t, &n.broker).permitAll()
	guesser := *o
	guesser.password = unique("guess")
	stranger := guesser
	stranger.user = unique("nobody")
	for _, who := range []tenant{guesser, stranger} {
		started := time.Now()
		for range 2 {
			who.broker().turnedAway(t, loginRefused)
			who.broker().wantStatus(t, http.StatusUnauthorized, "GET", "/api/whoami", nil)
		}
		if took := time.Since(started); took < (100+100+200+400)*time.Millisecond {
			t.Errorf("four wrong passwords took only %v", took)
		}
	}
	o.connect().roundTrip() // no one is locked out
	n.wantStatus(t, http.StatusBadRequest, "PUT", "/api/users/"+o.user, object{"password": o.password, "password_hash": guesser.password, "tags": ""})
	n.wantStatus(t, http.StatusBadRequest, "POST", "/api/definitions", object{"users": []object{{"name": "", "password": o.password}}})
	must(t, n.stop())

	log := n.stdout.String() + n.stderr.String()
	wantMentions(t, log, o.user, stranger.user)
	for _, secret := range []string{o.password, guesser.password, base64.StdEncoding.EncodeToString([]byte(o.user + ":" + guesser.password))} {
		if strings.Contains(log, secret) {
			t.Errorf("the log holds %s:\n%s", secret, log)
		}
	}
}
