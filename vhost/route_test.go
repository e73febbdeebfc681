package vhost_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/vhost"
)

func (n *node) route(who vhost.Actor, c record.Content) (queues []string, err error) {
	var r vhost.Router
	r.Lock(n.VHost, who)
	defer r.Unlock()
	if err := r.Enter(c.Exchange); err != nil {
		return nil, err
	}
	if err := r.CheckKeys(&c); err != nil {
		return nil, err
	}
	r.Route(&c)
	for _, q := range r.Queues() {
		_, name := q.Subject()
		queues = append(queues, name)
	}
	slices.Sort(queues)
	return queues, nil
}

func TestWhereAMessageGoes(t *testing.T) {
	withNode(t, func(n *node) {
		n.do(declare("a"), declare("b"), declare("rest"))
		n.do(exchange("spare", "fanout"), bind("spare", "rest", ""))
		n.do(exchange("x", "topic", "alternate-exchange", "spare"), bind("x", "a", "a.*"), bind("x", "a", "*.a"), bind("x", "b", "#.b"))
		n.do(exchange("lost", "direct", "alternate-exchange", "missing"))
		n.do(exchange("ping", "fanout"), exchange("pong", "fanout"), bindExchange("ping", "pong"), bindExchange("pong", "ping"), bind("pong", "b", ""))
		n.do(delaying("later", "fanout"), bind("later", "a", ""))
		for _, c := range []struct {
			rule    string
			message record.Content
			want    []string
		}{
			{"the default exchange goes by name", content("", "b", ""), []string{"b"}},
			{"two bindings give one copy", content("x", "a.a", ""), []string{"a"}},
			{"each queue that matches gets one", content("x", "a.b", ""), []string{"a", "b"}},
			{"the alternate takes what matches nothing", content("x", "c", ""), []string{"rest"}},
			{"an alternate need not exist", content("lost", "c", ""), nil},
			{"a circle of exchanges ends", content("ping", "", ""), []string{"b"}},
			{"a delayed message goes to its exchange's storage", content("later", "", "", "x-delay", 5), []string{"later"}},
			{"one with no delay goes on", content("later", "", ""), []string{"a"}},
		} {
			if got, err := n.route(nil, c.message); err != nil || !slices.Equal(got, c.want) {
				t.Errorf("%s: it reaches %v, want %v (%v)", c.rule, got, c.want, err)
			}
		}
		_, err := n.route(nil, content("missing", "", ""))
		n.wantError(err, amqp.NotFound, "no exchange 'missing'")
	})
}

func TestARehearsalReachesTheQueuesThatAPublishDoes(t *testing.T) {
	const size = 6
	for seed := range uint64(8) {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			d := rand.New(rand.NewPCG(seed, 0))
			pick := func(from ...string) string { return from[d.IntN(len(from))] }
			name := func(prefix string) string { return fmt.Sprint(prefix, d.IntN(size)) }
			withNode(t, func(n *node) {
				for i := range size {
					n.do(declare(fmt.Sprint("q", i)))
					n.do(exchange(fmt.Sprint("x", i), pick("direct", "topic", "fanout"), "alternate-exchange", name("x"), "x-delayed-exchange", d.IntN(3) == 0))
				}
				for i := range size {
					n.do(bind(fmt.Sprint("x", i), name("q"), pick("a", "b", "*")))
					b := bindExchange(name("x"), name("x"))
					b.Key = pick("a", "b", "#")
					n.do(b)
				}
				for range 20 {
					n.wantRehearsed(content(name("x"), pick("a", "b", "c"), "", "x-delay", 10*d.IntN(2)))
				}
			})
		})
	}
}

func (n *node) wantRehearsed(c record.Content) {
	rehearsal, err := n.Rehearse(nil, c, vhost.Scope{})
	n.must(err)
	foreseen := map[string]bool{}
	for _, q := range rehearsal.Queues {
		foreseen[q.Name] = true
	}
	n.publish(c)
	n.pass(time.Second)
	reached := map[string]bool{}
	for _, q := range n.Queues() {
		count, err := q.Purge()
		n.must(err)
		if count > 0 {
			reached[q.Name()] = true
		}
	}
	if !maps.Equal(foreseen, reached) {
		n.t.Errorf("from %s with the key %s it reaches %v, and not %v", c.Exchange, c.RoutingKey, reached, foreseen)
	}
}
