package main

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// deployment is three nodes that only RabbitMQ's keys describe. They differ by host, and have the same ports.
type deployment struct {
	t      *testing.T
	dir    string
	hosts  []string
	port   string
	listed int // of the hosts, in the next node's file
}

func newDeployment(t *testing.T) *deployment {
	d := &deployment{t: t, dir: t.TempDir(), listed: 3}
	own, port, err := net.SplitHostPort(ownAddress())
	must(t, err)
	d.port = port
	for i := range 3 {
		// ownAddress leaves the upper part of the second byte free.
		ip := net.ParseIP(own).To4()
		ip[1] += byte(64 * i)
		d.hosts = append(d.hosts, ip.String())
	}
	return d
}

// begin starts a node, and does not wait for it.
func (d *deployment) begin(i int, cookie string) *node {
	conf := fmt.Sprintf("distribution.listener.interface = %s\ndistribution.listener.port_range.min = %s\n", d.hosts[i], d.port)
	for i, host := range d.hosts[:d.listed] {
		conf += fmt.Sprintf("cluster_formation.classic_config.nodes.%d = rabbit@%s\n", i, host)
	}
	file := filepath.Join(d.dir, fmt.Sprint(i, ".conf"))
	must(d.t, os.WriteFile(file, []byte(conf), 0o600))
	amqpAddress, httpAddress := ownAddress(), ownAddress()
	variables := []string{"RABBITMQ_ERLANG_COOKIE=" + cookie, "RABBITMQ_NODENAME=rabbit@" + d.hosts[i], "LEVERET_LOOPBACK_USERS=none"}
	n := begin(d.t, os.Args[0], variables,
		"--config", file, "--data-dir", filepath.Join(d.dir, fmt.Sprint(i)), "--amqp-listen", amqpAddress, "--http-listen", httpAddress)
	n.probed = map[string]string{"amqp": amqpAddress, "http": httpAddress}
	return n
}

// probe returns "" if nothing answers.
func (n *node) probe(check string) string {
	response, err := http.Get("http://guest:guest@" + n.probed["http"] + "/api/health/checks/" + check)
	if err != nil {
		return ""
	}
	defer func() { _ = response.Body.Close() }()
	body, _ := io.ReadAll(response.Body)
	return fmt.Sprint(response.StatusCode, " ", string(body))
}

func (n *node) awaitProbe(check, start string) {
	n.t.Helper()
	await(n.t, check+" answers "+start, func() bool { return strings.HasPrefix(n.probe(check), start) })
}

const goodCookie = "SIXTEENCHARACTERS"

func TestNodesThatStartOneAtATimeFormOneCluster(t *testing.T) {
	t.Parallel()
	d := newDeployment(t)
	var nodes []*node
	for i := range 2 { // a majority, which must not found it
		n := d.begin(i, goodCookie)
		n.awaitProbe("local-alarms", "200")
		n.awaitProbe("reached-target-cluster-size", "503")
		conn, err := net.Dial("tcp", n.probed["amqp"])
		must(t, err)
		if said, _ := io.ReadAll(conn); len(said) > 0 {
			t.Errorf("a node that waits says %q", said)
		}
		must(t, conn.Close())
		nodes = append(nodes, n)
	}
	nodes[1].kill() // having waited must not make it a node that has run alone
	nodes[1] = d.begin(1, goodCookie)
	nodes = append(nodes, d.begin(2, goodCookie))
	for _, n := range nodes {
		n.awaitStart()
		n.awaitProbe("reached-target-cluster-size", "200")
	}
	c := nodes[0].client()
	c.declare("orders", nil)
	c.publish("orders", "paid")

	nodes[0].kill()
	must(t, os.RemoveAll(filepath.Join(d.dir, "0")))
	wiped := d.begin(0, goodCookie)
	wiped.awaitStart()
	wiped.client().want("orders", "paid")
}

func TestANodeThatDoesNotFindItselfDoesNotJoin(t *testing.T) {
	t.Parallel()
	d := newDeployment(t)
	d.listed = 1
	d.begin(0, goodCookie).awaitStart()
	n := d.begin(1, goodCookie)
	n.awaitProbe("reached-target-cluster-size", `503 {"error":"not_running"`)
	n.kill()

	d.listed = 2
	d.begin(1, goodCookie).awaitStart()
}

func TestANodeWithTheWrongCookieFailsItsProbes(t *testing.T) {
	t.Parallel()
	d := newDeployment(t)
	d.begin(0, goodCookie)
	wrong := d.begin(1, goodCookie+"?")
	await(t, "the probe names the cause", func() bool {
		answer := wrong.probe("local-alarms")
		return strings.HasPrefix(answer, "503") && strings.Contains(answer, "another cluster secret")
	})
}

func TestAFolderOfTheFirstReleaseStaysASingleNode(t *testing.T) {
	t.Parallel()
	d := newDeployment(t)
	dir := filepath.Join(d.dir, "0")
	start(t, dir).stop()
	must(t, os.Remove(filepath.Join(dir, "ORIGIN")))
	n := d.begin(0, "short")
	n.awaitStart()
	if list := n.fetch("/api/attention"); !strings.Contains(list, `"code":"setting"`) || !strings.Contains(list, "classic_config.nodes.0 has no effect") {
		t.Errorf("what needs attention is %s", list)
	}
}

func TestADefaultUserIsNotMadeWithAPasswordThatNoOneChose(t *testing.T) {
	t.Parallel()
	args := []string{"--data-dir", t.TempDir(), "--amqp-listen", "127.0.0.1:0", "--http-listen", "none", "--default-user", "ann"}
	launchWith(t, args...).wantFailure("would get the password guest")

	n := begin(t, os.Args[0], []string{"RABBITMQ_PASSWORD=chosen"}, args...)
	n.awaitStart()
	n.stop()
	if n := launchWith(t, args...); !n.ready {
		t.Errorf("a node that has its user needs the password again:\n%s", &n.output)
	}
}
