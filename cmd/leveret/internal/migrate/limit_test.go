package migrate

import (
	"bytes"
	"context"
	"errors"
	"io"
	"maps"
	"net"
	"strings"
	"testing"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/leveret/leveret/cmd/leveret/internal/ctl/remote"
)

// cutAtDelivery returns a way to the address that dies with the first message on it, as a killed run does.
func cutAtDelivery(t *testing.T, address string, body []byte, onCut func()) string {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { _ = l.Close() })
	go func() {
		for {
			near, err := l.Accept()
			if err != nil {
				return
			}
			far, err := net.Dial("tcp", address)
			if err != nil {
				_ = near.Close()
				continue
			}
			go func() { _, _ = io.Copy(far, near) }()
			go func() {
				_, _ = io.Copy(writerFunc(func(p []byte) (int, error) {
					if bytes.Contains(p, body) {
						onCut()
						return 0, errors.New("cut")
					}
					return near.Write(p)
				}), far)
				_, _ = near.Close(), far.Close()
			}()
		}
	}()
	return l.Addr().String()
}

func (n *node) liftingPolicies() int {
	return strings.Count(n.text("policies", n.vhost), notePrefix)
}

func (n *node) limitByPolicy(queue string, limit int) {
	n.put(object{"pattern": "^" + queue, "priority": 7, "definition": object{"delivery-limit": limit, "message-ttl": 900000}}, "policies", n.vhost, "limit")
}

func survivesCutOnLastDelivery(t *testing.T, p *pair) {
	const queue = "payments (eu)"
	p.from.limitByPolicy("payments", 1)
	p.from.fill(queue, quorum, 3)
	must(t, p.from.hold(queue, 1).Close())
	p.from.awaitReady(queue, 3)

	for range 2 {
		ctx, kill := context.WithCancel(t.Context())
		api := newWire(t, 1<<30, func() {})
		o := p.Options
		o.Out = io.Discard
		o.From = at(t, "http://guest:guest@"+api.to(p.from.http.Host))
		o.FromAMQP = "amqp://" + cutAtDelivery(t, p.from.amqp.Host, []byte("00000"), func() {
			api.allow(1 << 30) // a killed run cannot tidy up
			kill()
		})
		if err := Run(ctx, o); err == nil {
			t.Fatal("the run was not cut")
		}
		await(t, "the source sees the cut", func() bool { return p.from.look(queue).Consumers == 0 })
		p.from.awaitReady(queue, 3)
	}
	wantPhrases(t, p.from.text("policies", p.VHost), `"priority":8`)
	if n := strings.Count(p.from.text("policies", p.VHost), `"message-ttl":900000`); n != 2 {
		t.Errorf("%d policies have the TTL, want the queue's own and its copy", n)
	}
	others := *p
	others.Queues = matchNothing
	others.run(nil, "still lifts the delivery limit of ^payments")

	p.run(nil, "Moved 3 messages. Still at the source: 0.")
	p.to.wantNumbers(queue, 0, 3)
	if p.from.liftingPolicies()+p.to.liftingPolicies() > 0 {
		t.Errorf("the source has %s, and the target %s", p.from.text("policies", p.VHost), p.to.text("policies", p.VHost))
	}
	wantPhrases(t, p.to.text("queues", p.VHost, queue), `"delivery_limit":1,`)
}

func keepsRefusedAtSource(t *testing.T, p *pair) {
	p.from.limitByPolicy("limited", 1)
	messages := numbered(0, 40)
	messages[10].Body = append(bytes.Repeat([]byte("0"), 1000), messages[10].Body...)
	queues := []string{"limited", "plain"}
	for _, queue := range queues {
		p.from.declare(queue, quorum)
		p.from.publish("", queue, messages...)
	}
	p.prepareTarget()
	for _, queue := range queues {
		p.to.edit(queue, object{"x-max-length-bytes": 150})
	}
	for range 3 {
		p.run(ErrIncomplete, "lifts its delivery limit", "Still at the source: 60.")
		if p.from.liftingPolicies() > 0 {
			t.Fatalf("the source has %s", p.from.text("policies", p.VHost))
		}
	}
	for _, queue := range queues {
		p.from.awaitReady(queue, 30)
		p.to.edit(queue, object{"x-max-length-bytes": nil})
	}
	p.run(nil, "Moved 60 messages")
	for _, queue := range queues {
		p.to.wantNumbers(queue, 0, 40)
	}
}

func holdsBackFixedLimits(t *testing.T, p *pair) {
	limited := func(more amqp091.Table) amqp091.Table {
		arguments := amqp091.Table{"x-queue-type": "quorum", "x-delivery-limit": 2}
		maps.Copy(arguments, more)
		return arguments
	}
	to := func(exchange, key string) amqp091.Table {
		return limited(amqp091.Table{"x-dead-letter-exchange": exchange, "x-dead-letter-routing-key": key})
	}
	p.from.declare("dead", nil)
	p.from.declare("retry", amqp091.Table{"x-dead-letter-exchange": ""})
	must(t, p.from.channel().ExchangeDeclare("dlx", "topic", true, false, false, false, nil))
	must(t, p.from.channel().QueueBind("dead", "dead.*", "dlx", false, nil))
	must(t, p.from.channel().QueueBind("dead", "", "amq.fanout", false, nil))
	p.from.put(object{"pattern": "^capped$", "definition": object{"delivery-limit": 2}}, "operator-policies", p.VHost, "cap")
	held := map[string]amqp091.Table{
		"declared": limited(nil), "capped": quorum, "unbound": to("dlx", "other"), "absent": to("absent", "dead"), "cycle": to("", "retry"),
		"any-key": limited(amqp091.Table{"x-dead-letter-exchange": "dlx"}),
	}
	caught := map[string]amqp091.Table{
		"by-name": to("", "dead"), "by-topic": to("dlx", "dead.letter"), "by-fanout": limited(amqp091.Table{"x-dead-letter-exchange": "amq.fanout"}),
	}
	phrases := []string{"no policy can lift", "(an argument sets it)", "(an operator policy sets it)", "--even-with-delivery-limit"}
	for queue, arguments := range held {
		p.from.fill(queue, arguments, 1)
		phrases = append(phrases, queue+" 0 1 0 a kill could lose a message")
	}
	for queue, arguments := range caught {
		p.from.fill(queue, arguments, 1)
		phrases = append(phrases, queue+" 1 0 1")
	}
	p.run(ErrIncomplete, phrases...)

	p.from.put(object{"pattern": "^declared$", "definition": object{"dead-letter-exchange": "amq.fanout"}}, "policies", p.VHost, "catch")
	p.run(ErrIncomplete, "declared 1 0 1", "Moved 1 message.")
	p.EvenWithDeliveryLimit = true
	p.run(nil, "Moved 5 messages")
}

func TestPolicyThatDoesNotApplyHoldsTheQueueBack(t *testing.T) {
	t.Parallel()
	p := twoLeverets(t)
	p.from.fill("orders", quorum, 2)
	p.pretend(map[string]func(string) string{"/api/queues/" + p.VHost + "/orders": func(string) string { return `{"policy":null,"messages":2}` }})
	p.run(ErrIncomplete, "orders 0 2 0 a kill could lose a message", "does not apply the policy")
	if p.from.liftingPolicies() > 0 {
		t.Errorf("the source has %s", p.from.text("policies", p.VHost))
	}
}

func TestLimitIsLiftedWhereOnlyListsNamePolicies(t *testing.T) {
	t.Parallel()
	p := twoLeverets(t)
	p.from.fill("orders", quorum, 2)
	p.pretend(map[string]func(string) string{"/api/queues/" + p.VHost + "/orders": func(string) string { return `{"name":"orders"}` }})
	p.run(nil, "Moved 2 messages")
}

func TestLimitStaysLiftedWhileALostConnectionHoldsMessages(t *testing.T) {
	t.Parallel()
	p := twoLeverets(t)
	p.from.limitByPolicy("orders", 0)
	p.from.fill("orders", quorum, 2)
	var id string
	must(t, globalParameter(p.From, clusterID, &id))
	earlier := &migration{Options: p.Options, source: &survey{id: id}}
	q := place{p.VHost, "orders"}
	policy, err := earlier.liftPolicy(q, "limit")
	must(t, err)
	must(t, p.From.Put(remote.API("policies", p.VHost, earlier.liftPolicyName(q)), policy))
	lost := p.from.hold("orders", 1)

	p.run(ErrIncomplete, "Moved 1 message. Still at the source: 1.", "still lifts the delivery limit")
	must(t, lost.Close())
	p.from.awaitReady("orders", 1)
	p.run(nil, "Moved 1 message. Still at the source: 0.")
	if p.from.liftingPolicies() > 0 {
		t.Errorf("the source has %s", p.from.text("policies", p.VHost))
	}
}

func TestNegativeLimitOfRabbitMQ3IsALimit(t *testing.T) {
	t.Parallel()
	p := twoLeverets(t)
	p.from.fill("orders", amqp091.Table{"x-queue-type": "quorum", "x-delivery-limit": -1}, 1)
	p.fromRabbit(&rabbit{version: "3.13.7"})
	p.run(ErrIncomplete, "(an argument sets it)")
}
