package main

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/leveret/leveret/conformance/testcert"
)

func get(t *testing.T, address, phrase string) {
	t.Helper()
	answer, err := http.Get(address)
	must(t, err)
	body, err := io.ReadAll(answer.Body)
	must(t, errors.Join(err, answer.Body.Close()))
	if answer.StatusCode != http.StatusOK || !strings.Contains(string(body), phrase) {
		t.Errorf("%s does not say %q: %s %s", address, phrase, answer.Status, body)
	}
}

func TestSampleConfigurationBoots(t *testing.T) {
	etc, ca := t.TempDir(), testcert.NewAuthority(t, "ca")
	must(t, errors.Join(os.Mkdir(filepath.Join(etc, "tls"), 0o700), os.Mkdir(filepath.Join(etc, "conf.d"), 0o700)))
	ca.Save(filepath.Join(etc, "tls/ca.pem"), "")
	ca.Issue("node").Save(filepath.Join(etc, "tls/server.pem"), filepath.Join(etc, "tls/server.key"))
	definitions, err := os.ReadFile("../../testdata/samples/definitions-4.2.json")
	// Its links name a broker that is not this test's.
	definitions = regexp.MustCompile(`"component": "(shovel|federation-upstream)"`).ReplaceAll(definitions, []byte(`"paused": true, $0`))
	must(t, errors.Join(err, os.WriteFile(filepath.Join(etc, "definitions.json"), definitions, 0o600)))
	sample, err := os.ReadFile("../../testdata/samples/rabbitmq.conf")
	adjusted := strings.ReplaceAll(string(sample), "/etc/rabbitmq", etc)
	adjusted = regexp.MustCompile(`(?m)= 567[12]$`).ReplaceAllString(adjusted, "= 127.0.0.1:0")
	adjusted = regexp.MustCompile(`(?m)= 156[79]2$`).ReplaceAllString(adjusted, "= 0")
	file := filepath.Join(etc, "rabbitmq.conf")
	must(t, errors.Join(err, os.WriteFile(file, []byte(adjusted), 0o600),
		os.WriteFile(filepath.Join(etc, "conf.d/test.conf"), []byte("management.tcp.ip = 127.0.0.1\nprometheus.tcp.ip = 127.0.0.1"), 0o600)))

	n := launchWith(t, "--config", file, "serve", "--data-dir", t.TempDir(), "--node-name", "rabbit@shop")
	if !n.ready {
		t.Fatalf("the node did not start:\n%s", &n.output)
	}
	for _, user := range []*url.Userinfo{
		url.UserPassword("admin", "admin-secret"), url.UserPassword("shop-app", "shop-secret"), url.UserPassword("monitor", "monitör-secret"),
	} {
		for scheme, protocol := range map[string]string{"amqp": "amqp", "amqps": "amqp/ssl"} {
			conn, err := amqp.DialConfig(fmt.Sprintf("%s://%s@%s/shop?heartbeat=0", scheme, user, n.addresses[protocol]), amqp.Config{TLSClientConfig: ca.Client()})
			must(t, err)
			if c := conn.Config; c.Heartbeat != 30*time.Second || c.ChannelMax != 512 || conn.Properties["cluster_name"] != "shop-production" {
				t.Errorf("the connection has %+v and %v", c, conn.Properties)
			}
			must(t, conn.Close())
		}
	}
	if _, err := n.dial(); !errors.Is(err, amqp.ErrCredentials) {
		t.Errorf("guest should not exist, and got %v", err)
	}
	get(t, "http://admin:admin-secret@"+n.addresses["http"]+"/rabbitmq/api/nodes", `"disk_free_limit":2000000000`)
	get(t, "http://"+n.addresses["http/prometheus"]+"/metrics", `rabbitmq_node="rabbit@shop"`)
	n.stop()
	if log := n.output.String(); strings.Count(log, "cluster_partition_handling has no effect") != 1 || strings.Contains(log, "connection opened") {
		t.Errorf("the log is:\n%s", log)
	}
}

func TestConfigCommand(t *testing.T) {
	t.Setenv("RABBITMQ_DEFAULT_PASS", "hunter2")
	t.Setenv("LEVERET_HEARTBEAT", "5s")
	out := command(t, 0, []string{"--heartbeat", "7s", "config", "--proxy-protocol", "--config", "../../testdata/samples/rabbitmq.conf"},
		"warning: ../../testdata/samples/rabbitmq.conf:7: tcp_listen_options.backlog has no effect")
	for _, row := range []string{"heartbeat 7s --heartbeat", "proxy-protocol true --proxy-protocol", "default-pass (hidden) RABBITMQ_DEFAULT_PASS"} {
		if !strings.Contains(strings.Join(strings.Fields(out), " "), row) || strings.Contains(out, "hunter2") {
			t.Fatalf("want the row %q and no password:\n%s", row, out)
		}
	}
	command(t, 1, []string{"config", "rabbitmq.conf"}, "--config FILE")
}

func TestAWrongFlagPointsToItsCommandsHelp(t *testing.T) {
	command(t, 1, []string{"--wrong"}, "(see leveret --help)")
	for _, c := range newApp().Commands {
		if !c.SkipFlagParsing {
			command(t, 1, []string{c.Name, "--wrong"}, "(see leveret "+c.Name+" --help)")
		}
	}
}
