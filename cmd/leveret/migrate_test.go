package main

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/leveret/leveret/conformance/testcert"
)

func TestMigrateNamesEachMistake(t *testing.T) {
	dir := t.TempDir()
	from := "http://guest:wrong-secret@" + start(t, t.TempDir()).addresses["http"]
	for flags, phrase := range map[string]string{
		"":                                      "needs --from URL",
		from:                                    "takes only flags",
		"--from " + from:                        `refuses user "guest"`,
		"--from " + from + " --follow":          "--follow needs --apply",
		"--from " + from + " --parallel 0":      "--parallel must be",
		"--from " + from + " --queues (":        "--queues: error parsing",
		"--from " + from + " --vhost=":          "need a value",
		"--from " + from + " --url " + from:     "not both",
		"--from " + from + " --from-key-file k": "needs --from-cert-file",
		"--from amqp" + from[len("http"):]:      "takes the management address",
		"--from " + strings.Replace(from, "wrong-", "wrong/", 1):        "percent-encoded",
		"--from " + strings.Replace(from, "guest:wrong-secret@", "", 1): "needs an administrator's name",
	} {
		if out := command(t, 1, append([]string{"migrate", "--data-dir", dir}, strings.Fields(flags)...), phrase); strings.Contains(out, "secret") {
			t.Errorf("migrate %s shows a password: %s", flags, out)
		}
	}
}

func TestMigrateOverTLS(t *testing.T) {
	files, ca := t.TempDir(), testcert.NewAuthority(t, "ca")
	file := func(name string) string { return filepath.Join(files, name) }
	ca.Save(file("ca"), "")
	ca.Issue("node").Save(file("cert"), file("key"))
	secure := func(more ...string) *node {
		return launchWith(t, append([]string{
			"serve", "--data-dir", t.TempDir(), "--amqp-listen", "127.0.0.1:0", "--http-listen", "127.0.0.1:0",
			"--https-listen", "127.0.0.1:0", "--tls-cert", file("cert"), "--tls-key", file("key"),
		}, more...)...)
	}
	must(t, os.WriteFile(file("conf"), []byte("ssl_options.fail_if_no_peer_cert = true\n"), 0o600))
	from, to := secure("--amqps-listen", "127.0.0.1:0", "--tls-ca", file("ca"), "--tls-verify", "verify_peer", "--config", file("conf")), secure()
	from.client().declare("orders", nil)
	from.client().publish("orders", "one", "two")
	t.Setenv(fromPasswordVariable, "guest")
	t.Setenv("LEVERET_URL", "https://guest:guest@"+to.addresses["https"])

	args := []string{"migrate", "--apply", "--ca-file", file("ca"), "--from", "https://guest@" + from.addresses["https"]}
	command(t, 1, args, "unknown authority")
	args = append(args, "--from-ca-file", file("ca"))
	command(t, 1, args, "nothing was changed", "cannot connect to amqps://")
	args = append(args, "--from-cert-file", file("cert"), "--from-key-file", file("key"))
	command(t, 0, args, "amqps://"+from.addresses["amqp/ssl"], "Moved 2 messages")
	if got, err := to.client().drain("orders"); err != nil || !slices.Equal(got, []string{"one", "two"}) {
		t.Errorf("the target has %q: %v", got, err)
	}

	t.Setenv("LEVERET_FROM_URL", "https://guest:guest@"+to.addresses["https"])
	command(t, 1, []string{"migrate", "--apply", "--from-ca-file", file("ca"), "--url", "http://guest:guest@" + from.addresses["http"]}, "lists no amqp/ssl listener")
	if help := command(t, 0, []string{"migrate", "--help"}); strings.Contains(help, "guest") {
		t.Errorf("the help shows a login:\n%s", help)
	}
}

func TestMigrateGoesOnAfterAKill(t *testing.T) {
	t.Parallel()
	const messages = 2000
	dir := t.TempDir()
	from, to := start(t, t.TempDir()), start(t, dir)
	source, target := from.client(), to.client()
	source.declare("orders", nil)
	target.declare("orders", nil)
	var want []string
	for i := range messages {
		want = append(want, fmt.Sprintf("%05d", i))
	}
	for _, body := range want {
		must(t, source.Publish("", "orders", false, false, amqp091.Publishing{Body: []byte(body)}))
	}
	await(t, "the source has all", func() bool { return source.count("orders") == messages })
	args := []string{"migrate", "--apply", "--data-dir", dir, "--rescue-dir", t.TempDir(), "--from", "http://guest:guest@" + from.addresses["http"]}

	victim := exec.Command(os.Args[0], append(args, "--follow")...)
	victim.Env = append(os.Environ(), asProgram+"=1")
	must(t, victim.Start())
	t.Cleanup(func() { _ = victim.Process.Kill() })
	await(t, "a message has moved", func() bool { return target.count("orders") > 0 })
	must(t, victim.Process.Kill())
	_ = victim.Wait() // it reports the signal
	await(t, "the source has its messages back", func() bool {
		q, err := source.QueueDeclarePassive("orders", true, false, false, false, nil)
		return err == nil && q.Consumers == 0
	})

	command(t, 0, args, "may repeat", "Still at the source: 0.")
	arrived := target.count("orders")
	deliveries, err := target.Consume("orders", "", true, false, false, false, nil)
	must(t, err)
	var got []string
	for range arrived {
		select {
		case d := <-deliveries:
			got = append(got, string(d.Body))
		case <-time.After(patience):
			t.Fatal("the queue stops short of its count")
		}
	}
	if slices.Sort(got); !slices.Equal(slices.Compact(got), want) {
		t.Errorf("the target lacks some of the %d messages", messages)
	}
}

func TestMigrateKilledOnALastDeliveryLosesNothing(t *testing.T) {
	t.Parallel()
	dir, rescueDir := t.TempDir(), t.TempDir()
	from, to := start(t, t.TempDir()), start(t, dir)
	source := from.client()
	source.declare("payments", amqp091.Table{"x-queue-type": "quorum", "x-delivery-limit": 1})
	source.publish("payments", "one", "two", "three")
	application := from.client()
	for range 3 {
		_, _, err := application.Get("payments", false)
		must(t, err)
	}
	must(t, application.Close())
	await(t, "each message has one delivery left", func() bool { return source.count("payments") == 3 })

	// This way to the target swallows the first request that has a message.
	stalled := make(chan struct{})
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: to.addresses["http"]})
	slow := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !strings.HasSuffix(r.URL.Path, "/import") || r.ContentLength == 0 {
			proxy.ServeHTTP(w, r)
			return
		}
		_, _ = io.Copy(io.Discard, r.Body)
		close(stalled)
		<-r.Context().Done()
	}))
	t.Cleanup(slow.Close)
	args := []string{"migrate", "--apply", "--even-with-delivery-limit", "--from", "http://guest:guest@" + from.addresses["http"]}
	victim := exec.Command(os.Args[0], append(args, "--rescue-dir", rescueDir, "--url", "http://guest:guest@"+slow.Listener.Addr().String())...)
	victim.Env = append(os.Environ(), asProgram+"=1")
	must(t, victim.Start())
	t.Cleanup(func() { _ = victim.Process.Kill() })
	select {
	case <-stalled:
	case <-time.After(time.Minute):
		t.Fatal("no message came")
	}
	must(t, victim.Process.Kill())
	_ = victim.Wait() // it reports the signal
	await(t, "the source has dropped the message", func() bool {
		q, err := source.QueueDeclarePassive("payments", true, false, false, false, nil)
		return err == nil && q.Consumers == 0 && q.Messages == 2
	})

	args = append(args, "--data-dir", dir)
	command(t, 0, append(args, "--rescue-dir", rescueDir), "Moved 3 messages. Still at the source: 0.")
	if got, err := to.client().drain("payments"); err != nil || !slices.Equal(got, []string{"one", "two", "three"}) {
		t.Errorf("the target has %q: %v", got, err)
	}
	if left, err := os.ReadDir(rescueDir); err != nil || len(left) > 0 {
		t.Errorf("the rescue folder holds %v: %v", left, err)
	}
}
