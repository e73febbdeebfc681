package shovel_test

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/rabbitmq/amqp091-go"
	"github.com/rs/zerolog"

	"github.com/leveret/leveret/broker"
	"github.com/leveret/leveret/broker/rig"
	"github.com/leveret/leveret/conformance/testcert"
	"github.com/leveret/leveret/link/linktest"
	"github.com/leveret/leveret/protocol/socket"
)

func TestAnImportedLinkStaysPausedUntilItIsResumed(t *testing.T) {
	t.Parallel()
	var faults network
	b := linktest.Start(t, faults.use)
	file := object{"parameters": []object{
		{"vhost": b.VHost, "component": "shovel", "name": "s", "value": object{"src-uri": b.URI(), "dest-uri": b.URI(), "src-queue": "in", "dest-queue": "out"}},
		{"vhost": b.VHost, "component": "shovel", "name": "skipped", "value": object{"src-protocol": "amqp10"}},
	}}
	b.API("POST", "definitions?pause_links=true", file)
	linktest.Must(t, b.Node.StopApp())
	linktest.Must(t, b.Node.StartApp())
	b.AwaitOne("shovels/$V", object{"paused": true, "state": "terminated"})
	exported := func(query string) string {
		return fmt.Sprint(b.API("GET", "definitions"+query, nil).(object)["parameters"])
	}
	if faults.dials.Load() != 0 || !strings.Contains(exported(""), "paused:true") || exported("?for=rabbitmq") != "[]" {
		t.Errorf("after %d dials, the exports have %s and %s", faults.dials.Load(), exported(""), exported("?for=rabbitmq"))
	}
	b.API("DELETE", path+"/paused", nil)
	b.API("POST", "definitions?pause_links=true", file)
	awaitState(b, "running")
}

func TestWithNoReconnectDelayALinkWaitsForARestart(t *testing.T) {
	b := start(t)
	define(b, object{"src-queue": "in", "dest-queue": "out", "reconnect-delay": 0})
	awaitState(b, "running")
	b.API("DELETE", "queues/$V/in", nil)
	awaitTrouble(t, b, "terminated", "cancelled")
	b.API("DELETE", "shovels/vhost/$V/s/restart", nil)
	b.AwaitOne("links/$V", object{"state": "running", "restarts": 0})
}

func TestShutdownFinishesWhatIsInFlight(t *testing.T) {
	t.Parallel()
	var faults network
	a, b := linktest.Start(t, faults.use), linktest.Start(t)
	define(a, object{"src-queue": "in", "dest-queue": "out", "dest-uri": b.URI()})
	awaitState(a, "running")
	a.Publish("", "in", linktest.Numbered(0, 1)...) // so that its channel to the target is open
	b.WantNumbered("out", 0, 1)
	a.AwaitOne("links/$V", object{"forwarded": 1, "pending": 0})
	faults.slow.Lock()
	a.Publish("", "in", linktest.Numbered(0, 10)...)
	a.AwaitOne("links/$V", object{"pending": 10})
	stopped := make(chan error, 1)
	go func() { stopped <- a.Node.StopApp() }()
	awaitState(a, "starting") // no longer this worker's report, so it has been told to stop
	faults.slow.Unlock()
	linktest.Must(t, <-stopped)
	b.AwaitReady("out", 10)
	faults.slow.Lock() // so that the link cannot take what it might have left
	defer faults.slow.Unlock()
	linktest.Must(t, a.Node.StartApp())
	a.AwaitReady("in", 0)
}

func TestATargetUnderAlarmCostsBoundedMemoryAndDoesNotHoldUpShutdown(t *testing.T) {
	t.Parallel()
	var faults network
	a, b := linktest.StartWith(t, rig.Parts{LinkFinishTime: 200 * time.Millisecond}, faults.use), linktest.Start(t)
	const count, size = 160, 512 << 10
	b.Declare("in", nil)
	large := make([]amqp091.Publishing, count)
	body := make([]byte, size)
	for i := range large {
		large[i].Body = body
	}
	b.Publish("", "in", large...)
	a.SetDiskAlarm(true)
	define(a, object{"src-queue": "in", "dest-queue": "out", "src-uri": b.URI()})
	awaitTrouble(t, a, "blocked", "blocks publishers")
	read := faults.read.Load
	linktest.Await(t, func() error {
		if read() < 16<<20 {
			return fmt.Errorf("only %d bytes are read", read())
		}
		return nil
	})
	linktest.Must(t, a.Node.StopApp())
	if read() > count*size/2 {
		t.Errorf("%d bytes were read ahead", read())
	}
	b.AwaitReady("in", count)
}

func TestTLSAndAListOfURIs(t *testing.T) {
	t.Parallel()
	dir, ca := t.TempDir(), testcert.NewAuthority(t, "ca")
	at := func(name string) string { return filepath.Join(dir, name) }
	ca.Save(at("ca"), "")
	ca.Issue("node").Save(at("node"), at("node.key"))
	ca.Issue("guest").Save(at("guest"), at("guest.key"))
	linktest.Must(t, os.WriteFile(at("private"), []byte("-----BEGIN hush-----\n-----END hush-----\n"), 0o600))
	b := linktest.Start(t, func(c *broker.Config) {
		c.AMQPSListen, c.AMQPTLS = "127.0.0.1:0", socket.TLS{CertFile: at("node"), KeyFile: at("node.key"), CAFile: at("ca"), VerifyPeer: true, CertificateOptional: true}
		c.Login.Mechanisms = []string{"PLAIN", "EXTERNAL"}
	})
	b.API("PUT", "users/CN=guest", object{"password_hash": "", "tags": ""})
	b.API("PUT", "permissions/$V/CN=guest", object{"configure": ".*", "write": ".*", "read": ".*"})
	secure, trust := fmt.Sprintf("amqps://%s/%s?", b.Node.Addrs("amqp/ssl")[0], b.VHost), "cacertfile="+at("ca")
	for i, tc := range []struct{ query, failure string }{
		{"", "certificate"},
		{trust, ""},
		{trust + "&server_name_indication=other", "certificate"},
		{trust + "&server_name_indication=disable", ""},
		{"server_name_indication=disable", "certificate"},
		{"verify=verify_none", ""},
		{"cacertfile=" + at("private"), "not a readable file"},
		{trust + "&certfile=" + at("private"), "not a readable certificate"},
		{trust + "&certfile=" + at("guest") + "&keyfile=" + at("guest.key") + "&auth_mechanism=external", ""},
	} {
		queue := fmt.Sprint("q", i)
		define(b, object{"src-queue": queue, "dest-uri": []string{secure + tc.query, "amqp://guest:wrong@" + b.AMQP}[:1+i%2]})
		state := map[bool]string{true: "running", false: "terminated"}[tc.failure == ""]
		if s := fmt.Sprint(b.AwaitOne("shovels/$V", object{"src_queue": queue, "state": state})); i%2 == 0 && !strings.Contains(s, tc.failure) || strings.Contains(s, "hush") {
			t.Errorf("%s: %s", tc.query, s)
		}
	}
}

func TestAPasswordIsInNoStatusLogMetricOrEvent(t *testing.T) {
	t.Parallel()
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	linktest.Must(t, err)
	t.Cleanup(func() { linktest.Must(t, log.Close()) })
	b := linktest.Start(t, func(c *broker.Config) { c.Log = zerolog.New(log) })
	b.API("PUT", "queues/%2F/events", object{})
	b.API("POST", "bindings/%2F/e/amq.rabbitmq.event/q/events", object{"routing_key": "#"})
	define(b, object{"src-queue": "in", "dest-uri": "amqp://guest:hush@" + b.AMQP + "/" + b.VHost + "?password=hush"})
	awaitTrouble(t, b, "terminated", "cannot connect to amqp://"+b.AMQP)
	answer, err := http.Get("http://guest:guest@" + b.HTTP + "/metrics")
	linktest.Must(t, err)
	metrics, err := io.ReadAll(answer.Body)
	linktest.Must(t, err)
	linktest.Must(t, answer.Body.Close())
	logged, err := os.ReadFile(log.Name())
	linktest.Must(t, err)
	_, refusal := b.Request("PUT", path, object{"value": object{"src-uri": "amqp://u:hush/@h"}})
	events := b.API("POST", "queues/%2F/events/get", object{"count": 100, "ackmode": "ack_requeue_false", "encoding": "auto"})
	for phrase, said := range map[string]string{
		"src_uri": fmt.Sprint(b.API("GET", "shovels", nil), b.API("GET", "links", nil)), "link in trouble": string(logged), "src-uri is not": string(refusal),
		`leveret_link_lag_messages{kind="shovel",vhost="` + b.VHost + `",link="s"`: string(metrics), "parameter.set": fmt.Sprint(events),
	} {
		if !strings.Contains(said, phrase) || strings.Contains(said, "hush") {
			t.Errorf("want %s and no password in %s", phrase, said)
		}
	}
}
