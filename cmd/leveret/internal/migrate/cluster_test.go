package migrate

import (
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"testing"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/leveret/leveret/broker"
)

// member is a node of a RabbitMQ cluster on loopback.
type member struct {
	*node
	port int
}

func (m member) control(verb, settings string, more ...string) {
	m.t.Helper()
	script := exec.Command("../../../../bench/reference-rabbitmq", append([]string{verb, strconv.Itoa(m.port)}, more...)...)
	script.Env = append(os.Environ(), "RABBITMQ_EXTRA_CONF="+settings)
	if out, err := script.CombinedOutput(); err != nil {
		m.t.Fatalf("%s %d: %v\n%s", verb, m.port, err, out)
	}
}

func startMember(t *testing.T, port, first int, settings string) member {
	m := member{newNode(t, fmt.Sprint("http://guest:guest@127.0.0.1:", port+1), fmt.Sprint("amqp://guest:guest@127.0.0.1:", port)), port}
	t.Cleanup(func() { m.control("stop", "") })
	m.control("start", settings, strconv.Itoa(first))
	m.control("ctl", "", "-q", "await_startup")
	return m
}

// The second node's API has no statistics, and the third node is lost for a while.
func TestInteropCluster(t *testing.T) {
	port, err := strconv.Atoi(os.Getenv("LEVERET_REFERENCE_CLUSTER"))
	if err != nil {
		t.Skip("this starts three RabbitMQs: run make interop-cluster")
	}
	first := startMember(t, port, port, "")
	second := startMember(t, port+10, port, "management.disable_stats = true")
	third := startMember(t, port+20, port, "")
	p := newPair(t, first.node, broker.Config{})
	second.vhost, third.vhost = p.VHost, p.VHost
	withStatistics, without := p.From, at(t, second.http.String())

	first.put(object{"pattern": "^classic", "definition": object{"message-ttl": 900000}}, "policies", p.VHost, "ttl")
	persistent := numbered(0, 100)
	for i := range persistent {
		persistent[i].DeliveryMode = amqp091.Persistent
	}
	for i, m := range []member{first, second, third} {
		classic := fmt.Sprint("classic.", i+1)
		m.declare(classic, nil)
		m.publish("", classic, persistent...)
		m.fill(fmt.Sprint("quorum.", i+1), quorum, 100)
	}
	third.fill("lone", amqp091.Table{"x-queue-type": "quorum", "x-quorum-initial-group-size": 1}, 100)
	first.fill("events", stream, 100)
	// A quorum queue takes back what several gets held in an order of its own, so only one is held there.
	holders := []*amqp091.Channel{first.hold("quorum.1", 1), first.hold("classic.2", 100)}
	third.control("stop", "")
	first.awaitReady("quorum.3", 100)

	p.From = without
	t.Log(p.run(ErrIncomplete, "keeps no statistics", fmt.Sprintf("that are down: - ref%d@localhost", third.port), "and amqp://"+second.amqp.Host,
		"after 900000 ms", "classic.1 100 0 100", "quorum.2 100 0 100", "quorum.3 100 0 100", "events 100 0 100 copied",
		"classic.2 0 100 0", "quorum.1 0 100 0", "classic.3 0 unknown 0", "lone 0 unknown 0", "Still at the source: 200 or more."))

	for _, ch := range holders {
		must(t, ch.Close())
	}
	first.awaitReady("quorum.1", 100)
	first.awaitReady("classic.2", 100)
	p.From = withStatistics
	t.Log(p.run(ErrIncomplete, fmt.Sprintf("that are down: - ref%d@localhost", third.port), "Moved 200 messages. Still at the source: unknown."))

	third.control("restart", "")
	third.control("ctl", "", "-q", "await_startup")
	first.awaitReady("lone", 100)
	p.From = without
	t.Log(p.run(nil, "Still at the source: 0."))
	for _, queue := range []string{"classic.1", "classic.2", "classic.3", "quorum.1", "quorum.2", "quorum.3", "lone", "events"} {
		p.to.wantNumbers(queue, 0, 100)
	}
}
