package migrate

import (
	"fmt"
	"regexp"
	"slices"
	"testing"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/leveret/leveret/broker"
)

func knowsPolicies(t *testing.T, p *pair) {
	policy := func(pattern string, ttl int) object {
		return object{"pattern": pattern, "apply-to": "queues", "definition": object{"message-ttl": ttl}}
	}
	p.from.put(policy("^(same|hasty|capped)$", 900000), "policies", p.VHost, "ttl")
	p.from.put(policy("^capped$", 800000), "operator-policies", p.VHost, "cap")
	for _, queue := range []string{"same", "hasty", "capped"} {
		p.from.fill(queue, nil, 2)
	}
	p.prepareTarget()
	p.to.edit("hasty", object{"x-message-ttl": 700000})
	p.run(ErrIncomplete, `"same" in vhost "`+p.VHost+`", after 900000 ms`, `"capped" in vhost "`+p.VHost+`", after 800000 ms`,
		"6 messages", "same 2 0 2", "capped 2 0 2", "hasty 0 2 0 its messages would expire sooner")
}

func TestSourceWithANodeDown(t *testing.T) {
	t.Parallel()
	p := twoLeverets(t)
	p.from.fill("orders", nil, 3)
	p.fromRabbit(&rabbit{version: "4.2.5"})
	p.run(nil, "that are down: - rabbit@down", "built in: shovel", "Moved 3 messages")
}

func TestSourceWithoutStatistics(t *testing.T) {
	t.Parallel()
	p := twoLeverets(t)
	p.fromRabbit(&rabbit{version: "4.2.5", noStatistics: true})
	p.from.fill("events", stream, 7)
	p.from.fill("orders", nil, 3)
	application := p.from.dial(p.from.amqp.User, p.VHost)
	_, err := application.Consume("orders", "", false, false, false, false, nil)
	must(t, err)
	p.Apply = false
	p.run(nil, "keeps no statistics", "and amqp://"+p.from.amqp.Host, "Listeners that the target lacks: - mqtt",
		"10 messages, by", "with 7 messages", "with 1 consumer")
	must(t, application.Close())
	p.Apply = true
	p.run(nil, "events 7 0 7 copied", "Moved 10 messages. Still at the source: 0.")
}

func TestPoliciesAreKnownWhateverTheStatisticsSay(t *testing.T) {
	t.Parallel()
	for _, noStatistics := range []bool{false, true} {
		p := twoLeverets(t)
		p.fromRabbit(&rabbit{version: "4.2.5", noStatistics: noStatistics})
		p.FromAMQP = "amqp://" + p.from.amqp.Host // to spare the search for its port
		knowsPolicies(t, p)
	}
}

func TestPolicyThatTheSourceDoesNotApplyIsNamed(t *testing.T) {
	t.Parallel()
	p := twoLeverets(t)
	p.from.put(object{"pattern": "", "definition": object{"ha-mode": "all", "message-ttl": 900000}}, "policies", p.VHost, "mirrors")
	p.from.fill("orders", quorum, 2)
	p.fromRabbit(&rabbit{version: "3.13.7", editCount: func(row object) bool {
		row["policy"] = nil
		return true
	}})
	p.run(ErrIncomplete, `gets "mirrors"`, "orders 0 2 0 its messages would expire sooner")
}

func TestQueuesOfRabbitMQ3KeepTheirTypeAndHaveNoLimit(t *testing.T) {
	t.Parallel()
	p := twoLeverets(t)
	p.from.fill("orders", quorum, 3)
	p.fromRabbit(&rabbit{version: "3.13.7"})
	p.run(nil, "-1 on 1 quorum queue", "Moved 3 messages")
	wantPhrases(t, p.to.text("queues", p.VHost, "orders"), `"type":"quorum"`, `"delivery_limit":-1`)
	p.to.declare("orders", quorum)
}

func TestCountsThatTheSourceAddsDoNotArrive(t *testing.T) {
	t.Parallel()
	// Before 4.3 that header can only be the publisher's.
	for version, want := range map[string]string{"4.3.0": "map[own:1]", "4.2.5": "map[own:1 x-acquired-count:1]"} {
		p := twoLeverets(t)
		p.from.declare("orders", quorum)
		p.from.publish("", "orders", amqp091.Publishing{Headers: amqp091.Table{"own": 1, "x-acquired-count": int64(1)}})
		must(t, p.from.hold("orders", 1).Close())
		p.from.awaitReady("orders", 1)
		p.fromRabbit(&rabbit{version: version})
		p.run(nil, "Moved 1 message.")
		if got := fmt.Sprint(p.to.take("orders")[0].Headers); got != want {
			t.Errorf("from %s the headers are %s, want %s", version, got, want)
		}
	}
}

// shard declares a hash exchange with two queues, one of them behind another
// exchange, and one with a single queue. It publishes each key once to both.
func (n *node) shard(keys int) {
	ch := n.channel()
	for name, kind := range map[string]string{"accounts": "x-consistent-hash", "lone": "x-consistent-hash", "relay": "fanout"} {
		must(n.t, ch.ExchangeDeclare(name, kind, true, false, false, false, nil))
	}
	for queue, exchange := range map[string]string{"shard.0": "accounts", "shard.1": "relay", "only": "lone"} {
		n.declare(queue, nil)
		must(n.t, ch.QueueBind(queue, "1", exchange, false, nil))
	}
	must(n.t, ch.ExchangeBind("relay", "1", "accounts", false, nil))
	for key := range keys {
		n.publish("accounts", fmt.Sprint(key), numbered(key, key+1)...)
		n.publish("lone", fmt.Sprint(key), numbered(key, key+1)...)
	}
}

func holdsHashedQueuesBack(t *testing.T, p *pair) {
	p.from.shard(30)
	p.run(ErrIncomplete, "The messages behind a hash exchange", `exchange "accounts" will send its keys to other queues`,
		"switch the publishers first", "Moved 30 messages. Still at the source: 30.")
	p.to.wantNumbers("only", 0, 30)
	p.to.wantNumbers("shard.0", 0, 0)
	p.to.wantNumbers("shard.1", 0, 0)

	emptied := len(p.from.take("shard.0"))
	one := *p
	one.Queues = regexp.MustCompile("shard.0")
	one.run(nil, "Still at the source: 0.")
	p.AllowRehash = true
	p.run(nil, fmt.Sprintf("Moved %d messages", 30-emptied))
}

func TestHashedQueuesAreHeldBack(t *testing.T) {
	t.Parallel()
	p := twoLeverets(t)
	p.fromRabbit(&rabbit{version: "4.2.5"})
	holdsHashedQueuesBack(t, p)
}

func TestInteropHashedQueuesAreHeldBack(t *testing.T) {
	holdsHashedQueuesBack(t, newPair(t, reference(t), broker.Config{}))
}

func TestKeysKeepTheirQueuesFromALeveret(t *testing.T) {
	t.Parallel()
	p := twoLeverets(t)
	p.from.shard(30)
	p.run(nil, "Moved 60 messages")
	p.to.shard(30)
	for _, queue := range []string{"shard.0", "shard.1"} {
		keys := p.to.takeNumbers(queue)
		if half := len(keys) / 2; half == 0 || !slices.Equal(keys[:half], keys[half:]) {
			t.Errorf("%s has the keys %v", queue, keys)
		}
	}
}
