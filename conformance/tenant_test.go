package conformance

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// A tenant is a vhost and a user of a test's own. The broker's administrator
// may do everything in the vhost, and the user nothing yet.
type tenant struct {
	t                     *testing.T
	on                    *broker // follows a node through its restarts
	vhost, user, password string
}

func newTenant(t *testing.T, on *broker) *tenant {
	t.Helper()
	o := &tenant{t, on, unique("vhost"), unique("user"), unique("password")}
	o.addVHost()
	o.put("/api/users/"+o.user, object{"password": o.password, "tags": ""})
	if janitor != nil {
		t.Cleanup(func() {
			on.request(t, "DELETE", "/api/vhosts/"+o.vhost, nil)
			on.request(t, "DELETE", "/api/users/"+o.user, nil)
		})
	}
	return o
}

func (o *tenant) addVHost() {
	o.t.Helper()
	o.put("/api/vhosts/"+o.vhost, object{})
	o.put("/api/permissions/"+o.vhost+"/"+o.on.uri.Username, object{"configure": ".*", "write": ".*", "read": ".*"})
}

func (o *tenant) put(path string, body object) {
	o.t.Helper()
	if status, answer := o.on.request(o.t, "PUT", path, body); status != http.StatusCreated && status != http.StatusNoContent {
		o.t.Fatalf("PUT %s: status %d, %v", path, status, answer)
	}
}

func (o *tenant) remove(path string) {
	o.t.Helper()
	o.on.wantStatus(o.t, http.StatusNoContent, "DELETE", path, nil)
}

func (o *tenant) permit(configure, write, read string) *tenant {
	o.t.Helper()
	o.put("/api/permissions/"+o.vhost+"/"+o.user, object{"configure": configure, "write": write, "read": read})
	return o
}

func (o *tenant) permitAll() *tenant { return o.permit(".*", ".*", ".*") }

func (o *tenant) permitTopics(exchange, write, read string) {
	o.t.Helper()
	o.put("/api/topic-permissions/"+o.vhost+"/"+o.user, object{"exchange": exchange, "write": write, "read": read})
}

// broker returns where the user connects.
func (o *tenant) broker() broker {
	b := o.on.as(o.t, url.UserPassword(o.user, o.password))
	b.uri.Username, b.uri.Password, b.uri.Vhost = o.user, o.password, o.vhost
	return b
}

func (o *tenant) connect() *client { return o.broker().connect(o.t) }

// admin connects the broker's administrator to the vhost.
func (o *tenant) admin() *client {
	b := *o.on
	b.uri.Vhost = o.vhost
	return b.connect(o.t)
}

// refusal is the text for a right that the user lacks.
func (o *tenant) refusal(right, kind, name string) string {
	return fmt.Sprintf("%s access to %s '%s' in vhost '%s' refused for user '%s'", right, kind, name, o.vhost, o.user)
}

// turnedAway checks how the broker ends a handshake.
func (b broker) turnedAway(t *testing.T, want closure) {
	t.Helper()
	r := b.socket(t)
	r.greet()
	r.login(usualCapabilities, b.uri.Password)
	if want.code != amqp.AccessRefused {
		r.tune(usualTuning)
		r.send(0, connectionOpen, b.uri.Vhost, "", false)
	}
	r.wantClose(want)
}

var loginRefused = connectionError(403, anyMethod, "Login was refused")

// admits waits until the broker has room for a connection, which it closes again.
func (b broker) admits(t *testing.T) {
	t.Helper()
	eventually(t, func() error {
		conn, err := amqp.Dial(b.uri.String())
		if err != nil {
			return err
		}
		return conn.CloseDeadline(time.Now().Add(patience))
	})
}

// wantForcedOff checks that the broker ends the connection of its own accord.
func (c *client) wantForcedOff(reason string) {
	c.t.Helper()
	got := receive(c.t, c.tap.closes, "connection.close")
	if got.check(c.t, connectionError(320, anyMethod, "")); !strings.Contains(got.text, reason) {
		c.t.Errorf("the reason is %q, want %q in it", got.text, reason)
	}
}

// isolated returns a broker on which other tests do as little as can be had.
func isolated(t *testing.T) *broker {
	if executable == "" {
		return &shared
	}
	return &startNode(t, t.TempDir()).broker
}
