package migrate

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/leveret/leveret/broker"
	"github.com/leveret/leveret/cmd/leveret/internal/ctl/remote"
)

// pretend has the source's API say more, by path, than a Leveret would.
func (p *pair) pretend(edits map[string]func(answer string) string) {
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: p.from.http.Host})
	proxy.ModifyResponse = func(r *http.Response) error {
		text, err := io.ReadAll(r.Body)
		if edit := edits[r.Request.URL.Path]; edit != nil {
			text = []byte(edit(string(text)))
		}
		r.Body = io.NopCloser(bytes.NewReader(text))
		r.Header.Del("Content-Length")
		return err
	}
	server := httptest.NewServer(proxy)
	p.t.Cleanup(server.Close)
	p.From = at(p.t, server.URL).As(p.From.Login())
}

func prepending(lists map[string]string) func(string) string {
	return func(answer string) string {
		for name, items := range lists {
			answer = strings.Replace(answer, `"`+name+`":[`, `"`+name+`":[`+items+",", 1)
		}
		return strings.ReplaceAll(answer, ",]", "]")
	}
}

func TestReportChangesNothing(t *testing.T) {
	t.Parallel()
	p := twoLeverets(t)
	p.from.fill("orders", amqp091.Table{"x-message-ttl": 600000, "x-odd": 1}, 3)
	_, _, err := p.from.channel().Get("orders", false)
	must(t, err)
	_, err = p.from.channel().QueueDeclare("mine", false, false, true, false, nil)
	must(t, err)
	must(t, p.from.channel().ExchangeDeclare("later", "x-delayed-message", true, false, false, false, amqp091.Table{"x-delayed-type": "fanout"}))
	p.from.publish("later", "", amqp091.Publishing{Headers: amqp091.Table{"x-delay": 600000}})
	p.from.put(nil, "vhosts", "closed")
	p.from.put(nil, "queues", "closed", "secrets")
	p.from.put(object{"password_hash": "", "tags": ""}, "users", "certified")
	p.pretend(map[string]func(string) string{
		"/api/nodes": func(string) string {
			return `[{"running":true,"enabled_plugins":["rabbitmq_mqtt","rabbitmq_shovel","rabbitmq_shovel_prometheus","rabbitmq_auth_backend_ldap"]}]`
		},
		"/api/connections": func(string) string { return `[{"protocol":"MQTT 5-0","user":"from\u001bldap"}]` },
		"/api/overview":    prepending(map[string]string{"listeners": `{"protocol":"mqtt","port":1883}`}),
	})
	before := p.from.text("definitions") + p.to.text("definitions")

	p.Apply, p.VHost = false, ""
	text := p.run(nil, "3 messages (15 B)", "Plugins that are built in: shovel.", "- rabbitmq_mqtt", "rabbitmq_auth_backend_ldap: its users need",
		"MQTT 5-0: 1 connection", `"from\x1bldap": 1 connection`, "mqtt on port 1883", `"x-odd" of queue "orders"`, `user "certified" has no password`,
		`declare again when they connect: - "mine"`, `gives them back: - "orders"`, `until then: - "later"`, `at the source: - "secrets" in vhost "closed"`,
		"rabbitmq_shovel_prometheus: links have metrics under other names", "after 600000 ms", "rabbitmq.conf", "may repeat the messages that were in flight", "Nothing was changed.")
	if after := p.from.text("definitions") + p.to.text("definitions"); after != before || p.from.look("orders").Messages != 2 {
		t.Errorf("something has changed:\n%s\n%s", before, after)
	}
	if strings.Contains(text, "guest:guest") {
		t.Errorf("it shows a password:\n%s", text)
	}

	p.Apply, p.Patience = true, 1
	p.run(ErrIncomplete, "orders 2 1 2 1 unacknowledged", "secrets 0 0 0 the source: cannot connect", `Not due yet: 1 message in exchange "later"`)
}

func TestReportWarnsOnlyOfVHostsThatTheTargetHas(t *testing.T) {
	t.Parallel()
	p := twoLeverets(t)
	for _, vhost := range []string{"/", p.VHost} {
		p.from.put(object{"value": 7}, "vhost-limits", vhost, "max-queues")
	}
	p.Apply = false
	if text := p.run(nil, `- vhost "/": limits {} -> {"max-queues":7}`); strings.Count(text, ": limits ") != 1 {
		t.Errorf("a new vhost is said to change:\n%s", text)
	}
}

func TestRefusedDefinitionsStopTheFirstRun(t *testing.T) {
	t.Parallel()
	p := twoLeverets(t)
	p.from.fill("orders", nil, 3)
	p.pretend(map[string]func(string) string{"/api/definitions": prepending(map[string]string{
		"exchanges": `{"vhost":"/","name":"recent","type":"x-recent-history"}`,
		"bindings":  `{"vhost":"/","source":"amq.topic","destination":"recent","destination_type":"exchange"}`,
		"policies":  `{"vhost":"/","name":"shards","pattern":"","definition":{"shards-per-node":2}}`,
	})})
	before := p.to.text("definitions")
	p.run(errAny, "x-recent-history", "shards-per-node", `to "recent" in vhost "/": it needs something that is refused`, "add --skip-unsupported")
	if p.to.text("definitions") != before {
		t.Fatal("the target has changed")
	}
	p.SkipUnsupported = true
	p.run(nil, "x-recent-history", "Moved 3 messages")
}

func TestRerunKeepsWhatHasChangedAtTheTarget(t *testing.T) {
	t.Parallel()
	p := twoLeverets(t)
	policy := func(length int) object { return object{"pattern": "^q", "definition": object{"max-length": length}} }
	p.from.put(policy(10), "policies", p.VHost, "limit")
	p.from.declare("deleted", nil)
	p.from.declare("in", nil)
	p.from.declare("out", nil)
	p.from.put(object{"value": object{"src-uri": "amqp:///" + url.PathEscape(p.VHost), "src-queue": "in", "dest-uri": "amqp:///" + url.PathEscape(p.VHost), "dest-queue": "out"}},
		"parameters", "shovel", p.VHost, "pump")
	p.Queues = regexp.MustCompile("^new$") // the shovel consumes
	p.run(nil, `before you resume it: - shovel "pump"`)
	isPaused := func() bool { return strings.Contains(p.to.text("definitions"), `"paused":true`) }
	if !isPaused() {
		t.Fatal("the shovel is not paused")
	}

	must(t, p.to.api.Delete(remote.API("parameters", "shovel", p.VHost, "pump", "paused")))
	must(t, p.to.api.Delete(remote.API("queues", p.VHost, "deleted")))
	p.to.put(policy(20), "policies", p.VHost, "limit")
	p.from.put(policy(30), "policies", p.VHost, "limit")
	p.from.fill("new", nil, 1)
	p.run(nil, "came with an earlier run", `imports everything again: - policy "limit"`, "new 1 0 1")
	if now := p.to.text("definitions"); isPaused() || strings.Contains(now, `"deleted"`) || !strings.Contains(now, `"max-length":20`) {
		t.Fatalf("the rerun has undone something: %s", now)
	}

	p.Reimport = true
	p.run(nil, "--reimport brings back", `{"max-length":20} -> {"max-length":30}`)
	if now := p.to.text("definitions"); isPaused() || !strings.Contains(now, `"deleted"`) || !strings.Contains(now, `"max-length":30`) {
		t.Fatalf("after --reimport: %s", now)
	}
}

func TestImportDoesNotLockTheRunOut(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		rule, sourceLogin, sourceTags, passwordAfter string
	}{
		{"the source's password takes over", "ops:old-secret", "administrator", "old-secret"},
		{"an unknown password stays out", "guest:guest", "administrator", "new-secret"},
		{"a lesser user stays out", "guest:guest", "management", "new-secret"},
	} {
		t.Run(c.rule, func(t *testing.T) {
			p := twoLeverets(t)
			p.from.fill("orders", nil, 3)
			p.from.put(object{"password": "old-secret", "tags": c.sourceTags}, "users", "ops")
			p.from.permit("ops", p.VHost, ".*")
			p.to.put(object{"password": "new-secret", "tags": "administrator"}, "users", "ops")
			p.From, p.To = at(t, "http://"+c.sourceLogin+"@"+p.from.http.Host), at(t, "http://ops:new-secret@"+p.to.http.Host)
			text := p.run(nil, "Moved 3 messages") + p.run(nil, "Moved 0 messages")
			if kept := strings.Contains(text, "would be locked out"); kept != (c.passwordAfter == "new-secret") || strings.Contains(text, "-secret") {
				t.Errorf("it says:\n%s", text)
			}
			p.to.dial(url.UserPassword("ops", c.passwordAfter), p.VHost)
			p.To = p.to.api
			p.run(nil)
			p.to.dial(url.UserPassword("ops", "old-secret"), p.VHost)
		})
	}
}

func TestPolicyThatWouldRemoveTheTargetsMessagesIsNotImported(t *testing.T) {
	t.Parallel()
	p := twoLeverets(t)
	p.prepareTarget()
	p.to.fill("polly", nil, 100)
	p.from.put(object{"pattern": "^pol", "definition": object{"max-length": 25}}, "policies", p.VHost, "short")
	p.Apply = false
	p.run(nil, "which needs --even-with-loss", `"polly" in vhost`, "75 messages")
	p.Apply = true
	p.run(errAny, "nothing was imported", "add --even-with-loss")
	p.to.awaitReady("polly", 100)
	p.EvenWithLoss = true
	p.run(nil)
	p.to.awaitReady("polly", 25)
}

func TestMistakesChangeNothing(t *testing.T) {
	t.Parallel()
	p := twoLeverets(t)
	p.from.fill("orders", quorum, 3)
	p.from.put(object{"password": "secret", "tags": "monitoring"}, "users", "watcher")
	before := p.to.text("definitions")
	for phrase, change := range map[string]func(*pair){
		"it is the source itself":     func(p *pair) { p.To = p.from.api },
		"the tag administrator":       func(p *pair) { p.From = p.From.As(url.UserPassword("watcher", "secret")) },
		`there is no vhost "typo"`:    func(p *pair) { p.VHost = "typo" },
		"does not greet as AMQP":      func(p *pair) { p.FromAMQP = "amqp://" + newWire(t, 0, func() {}).to(p.from.amqp.Host) },
		"--from-amqp must look like":  func(p *pair) { p.FromAMQP = "amqp://u:secret@" + p.from.amqp.Host },
		"--rescue-dir must be a fold": func(p *pair) { p.RescueDir += "/absent" },
	} {
		changed := *p
		change(&changed)
		if text := changed.run(errAny, phrase); strings.Contains(text, "secret") {
			t.Errorf("it shows a password:\n%s", text)
		}
	}
	if p.to.text("definitions") != before || p.from.look("orders").Messages != 3 {
		t.Error("something has changed")
	}
}

// sampleFor returns the sample with its links leading to the broker that is to
// import it. It leaves out the cluster's name, which other tests go by, and
// federation's own objects, whose bindings RabbitMQ fails to import.
func sampleFor(n *node) map[string]any {
	text, err := os.ReadFile("../../../../testdata/samples/definitions-4.2.json")
	must(n.t, err)
	text = bytes.ReplaceAll(text, []byte("127.0.0.1:25200"), []byte(n.amqp.Host))
	if uris := bytes.Count(text, []byte("://")); uris != bytes.Count(text, []byte("@"+n.amqp.Host+"/")) {
		n.t.Fatal("the sample has a URI that leads elsewhere")
	}
	var sample map[string]any
	must(n.t, json.Unmarshal(text, &sample))
	delete(sample, "global_parameters")
	for _, name := range []string{"queues", "exchanges", "bindings"} {
		sample[name] = slices.DeleteFunc(sample[name].([]any), func(e any) bool { return strings.Contains(canonical(e), "federation: ") })
	}
	return sample
}

func TestInteropSampleShop(t *testing.T) {
	p := newPair(t, reference(t), broker.Config{})
	if strings.Contains(p.from.text("overview"), `"rabbitmq_version":"3.`) {
		t.Skip("the sample has an exchange type of RabbitMQ 4")
	}
	t.Cleanup(func() {
		for _, path := range [][]string{{"vhosts", "analytics"}, {"vhosts", "shop"}, {"users", "admin"}, {"users", "monitor"}, {"users", "shop-app"}} {
			must(t, p.from.api.Delete(remote.API(path...)))
		}
	})
	must(t, p.from.api.Do(http.MethodPost, remote.API("definitions"), sampleFor(p.from), nil))
	admin, app := url.UserPassword("admin", "admin-secret"), url.UserPassword("shop-app", "shop-secret")
	as := func(n *node, login *url.Userinfo, vhost string) *node {
		return &node{t: t, api: n.api, vhost: vhost, ch: n.dial(login, vhost)}
	}
	shop, analytics := as(p.from, app, "shop"), as(p.from, admin, "analytics")
	await(t, "federation has bound its queue", func() bool { return strings.Contains(p.from.text("bindings", "shop"), "x-bound-from") })
	for i, key := range []string{"order.created.eu", "order.paid.card", "order.closed.eu"} {
		shop.publish("orders", key, numbered(100*i, 100*i+100)...)
	}
	shop.publish("payments", "capture", numbered(0, 50)...)
	shop.publish("notifications", "", numbered(0, 20)...)
	analytics.awaitReady("orders.imported", 100) // by the shovel
	analytics.awaitReady("orders.facts", 100)    // by federation

	p.From, p.VHost = p.From.As(admin), "shop"
	text := p.run(ErrIncomplete, "it has consumers at the source", "orders.created 100 0 100",
		"audit.log 300 0 300 copied", `shovel "export-orders"`, `federation-upstream "shop"`, "Federation's own queues")
	must(t, p.from.api.Delete(remote.API("parameters", "shovel", "shop", "export-orders")))
	await(t, "the shovel has left", func() bool { return shop.look("orders.export").Consumers == 0 })
	text += p.run(nil, "Moved 0 messages")
	p.VHost = "analytics"
	if text += p.run(nil, "Moved 200 messages"); strings.Contains(text, "-secret") {
		t.Errorf("it shows a password:\n%s", text)
	}

	shop, analytics = as(p.to, app, "shop"), as(p.to, admin, "analytics")
	shop.wantNumbers("orders.created", 0, 100)
	shop.wantNumbers("orders.shipping", 100, 200)
	shop.wantNumbers("audit.log", 0, 300)
	shop.wantNumbers("payments.capture", 0, 50)
	shop.wantNumbers("notifications.email", 0, 20)
	analytics.wantNumbers("orders.imported", 200, 300)
	analytics.wantNumbers("orders.facts", 200, 300)
	must(t, at(t, p.to.http.String()).As(url.UserPassword("monitor", "monitör-secret")).Get(remote.API("queues", "shop"), nil))
	for _, vhost := range []string{"shop", "analytics"} {
		wantPhrases(t, p.to.text("definitions", vhost), `"paused":true`)
	}
}
