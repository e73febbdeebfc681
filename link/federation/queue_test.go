package federation_test

import (
	"bytes"
	"strconv"
	"testing"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/leveret/leveret/link/linktest"
)

func TestQueue(t *testing.T)        { among(t, queuePullsOnDemand, "LL") }
func TestInteropQueue(t *testing.T) { among(t, queuePullsOnDemand, "LR", "RL") }

// worker consumes from q, and acknowledges only when told.
type worker struct {
	*site
	ch         *amqp091.Channel
	deliveries <-chan amqp091.Delivery
}

func (s *site) work(prefetch int) *worker {
	s.t.Helper()
	ch := s.Channel()
	linktest.Must(s.t, ch.Qos(prefetch, 0, false))
	deliveries, err := ch.Consume("q", "worker", false, false, false, false, nil)
	linktest.Must(s.t, err)
	return &worker{s, ch, deliveries}
}

func (w *worker) next() amqp091.Delivery {
	w.t.Helper()
	select {
	case d := <-w.deliveries:
		return d
	case <-time.After(linktest.Patience):
		w.t.Fatal("no message came")
		return amqp091.Delivery{}
	}
}

func (w *worker) finish(first, count int) {
	w.t.Helper()
	for i := range count {
		d := w.next()
		wantEqual(w.t, "the next body", string(d.Body), strconv.Itoa(first+i))
		linktest.Must(w.t, d.Ack(false))
	}
}

func (w *worker) leave() { linktest.Must(w.t, w.ch.Close()) }

func (s *site) counts() amqp091.Queue {
	s.t.Helper()
	q, err := s.ch.QueueDeclarePassive("q", true, false, false, false, nil)
	linktest.Must(s.t, err)
	return q
}

func (s *site) awaitConsumers(count int) {
	s.t.Helper()
	linktest.Await(s.t, func() error { return differs("the consumers", s.counts().Consumers, count) })
}

func queuePullsOnDemand(t *testing.T, s []*site) {
	down, up := s[0], s[1]
	up.bind("q", "k")
	down.Declare("other", nil)
	up.Publish("x", "k", amqp091.Publishing{UserId: "guest", Headers: amqp091.Table{"CC": []any{"other"}}})
	down.federate("q", up, object{"prefetch-count": 10})
	wantEqual(t, "with no consumer", up.counts(), amqp091.Queue{Name: "q", Messages: 1})

	w := down.work(5)
	d := w.next()
	wantEqual(t, "a message", []any{d.Exchange, d.RoutingKey, d.UserId, d.Headers}, []any{"", "q", "", amqp091.Table{
		"x-original-exchange": "x", "x-original-routing-key": "k", "x-original-cc": []any{"other"},
		"x-received-from": []any{amqp091.Table{"uri": "amqp://" + up.AMQP + "/" + up.VHost, "queue": "q", "redelivered": false, "visit-count": int64(1)}},
	}})
	linktest.Must(t, d.Ack(false))
	up.AwaitOne("consumers/$V", object{"consumer_tag": "federation-link-" + down.upstream(), "prefetch_count": 10, "arguments": object{"x-priority": -1}})

	// The worker takes five and stalls, which leaves the rest for the upstream's own consumers.
	up.Publish("x", "k", linktest.Numbered(0, 500)...)
	up.awaitConsumers(0)
	if left := up.counts().Messages; left < 400 {
		t.Errorf("only %d of 500 messages are left upstream", left)
	}
	w.finish(0, 500)

	up.awaitConsumers(1)
	w.leave()
	up.awaitConsumers(0)
	down.AwaitReady("other", 0)
}

func TestQueuesFederateFromEachOther(t *testing.T) { among(t, queuesShareWork, "LL") }
func TestInteropQueuesFederateFromEachOther(t *testing.T) {
	among(t, queuesShareWork, "LR")
}

func queuesShareWork(t *testing.T, s []*site) {
	a, b := s[0], s[1]
	a.federate("q", b, nil)
	b.federate("q", a, nil)
	// Each link's consumer would be demand for the other link, were it to count.
	for round := range 4 {
		busy, other := s[round%2], s[1-round%2]
		w := busy.work(0)
		other.awaitConsumers(1)
		other.Publish("", "q", linktest.Numbered(0, 50)...)
		w.finish(0, 50)
		wantEqual(t, "consumers where the worker is", busy.counts().Consumers, 1)
		w.leave()
		other.awaitConsumers(0)
	}

	// A message that is given back follows the workers, and its trail does not grow.
	a.Publish("", "q", amqp091.Publishing{})
	var d amqp091.Delivery
	for round := range 5 {
		w := s[1-round%2].work(0)
		d = w.next()
		w.leave()
		s[round%2].awaitConsumers(0)
	}
	trail := trailOf(d)
	wantEqual(t, "the visits", []any{len(trail), trail[0]["visit-count"], trail[1]["visit-count"]}, []any{2, int64(3), int64(2)})
}

func TestQueueLinkSurvivesItsQueues(t *testing.T) {
	t.Parallel()
	down, up := leveret(t, "down"), leveret(t, "up")
	down.federate("q", up, object{"queue": "far", "consumer-tag": "mine"})
	w := down.work(0)
	up.AwaitOne("consumers/$V", object{"consumer_tag": "mine"})
	up.API("DELETE", "queues/$V/far", nil)
	down.awaitLink(object{"status": "running", "restarts": 1, "upstream_queue": "far", "consumer_tag": "mine"})
	up.Publish("", "far", linktest.Numbered(0, 1)...)
	w.finish(0, 1)

	down.API("DELETE", "queues/$V/q", nil)
	up.Publish("", "far", linktest.Numbered(1, 1)...)
	down.Declare("q", nil)
	down.work(0).finish(1, 1)
}

func TestAQueueWithALimitTakesNoMoreThanFits(t *testing.T) {
	t.Parallel()
	const count = 200
	for name, tc := range map[string]struct {
		limit object
		mode  string
		// size is that of the body of that number.
		size func(int) int
	}{
		"of messages":       {object{"max-length": 10}, "on-confirm", func(int) int { return 10 }},
		"of one":            {object{"max-length": 1}, "on-confirm", func(int) int { return 10 }},
		"with no confirms":  {object{"max-length": 10}, "no-ack", func(int) int { return 10 }},
		"of bytes":          {object{"max-length-bytes": 100}, "on-confirm", func(int) int { return 10 }},
		"of bytes, growing": {object{"max-length-bytes": 1000}, "on-confirm", func(i int) int { return 50 + i/20*100 }},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			down, up := leveret(t, "down"), leveret(t, "up")
			messages := linktest.Numbered(0, count)
			for i := range messages {
				messages[i].MessageId = strconv.Itoa(i)
				messages[i].Body = bytes.Repeat([]byte{'b'}, tc.size(i))
			}
			up.Publish("", "q", messages...)
			down.federate("q", up, object{"ack-mode": tc.mode})
			// The limit comes while the link runs.
			down.API("PUT", "operator-policies/$V/limit", object{"pattern": "^q$", "apply-to": "queues", "definition": tc.limit})
			down.awaitLink(object{"status": "running"})

			w := down.work(1)
			first := w.next()
			up.awaitConsumers(0)
			if left := up.counts().Messages; left < count-50 {
				t.Errorf("only %d of %d messages are left upstream", left, count)
			}
			linktest.Must(t, first.Ack(false))
			for i := 1; i < count; i++ {
				d := w.next()
				wantEqual(t, "the next message", d.MessageId, strconv.Itoa(i))
				linktest.Must(t, d.Ack(false))
			}
		})
	}
}

func TestInteropAQueueWithALimit(t *testing.T) {
	among(t, func(t *testing.T, s []*site) {
		down, up := s[0], s[1]
		up.API("DELETE", "queues/$V/q", nil)
		up.Declare("q", object{"x-queue-type": "quorum", "x-delivery-limit": 0})
		up.Publish("", "q", linktest.Numbered(0, 100)...)
		down.API("PUT", "operator-policies/$V/limit", object{"pattern": "^q$", "apply-to": "queues", "definition": object{"max-length": 10}})
		down.federate("q", up, nil)
		down.work(1).finish(0, 100)
	}, "LR")
}

func TestHealthyLinksLeaveNoErrorAtEitherEnd(t *testing.T) {
	t.Parallel()
	down, up := leveret(t, "down"), leveret(t, "up")
	up.Declare("in", nil)
	down.federate("q", up, nil)
	down.setPolicy("x", "federation-upstream", down.upstream())
	for name, value := range map[string]object{"queue": {"src-queue": "in"}, "exchange": {"src-exchange": "x"}} {
		value["src-uri"] = up.URI()
		value["dest-uri"] = down.LocalURI()
		value["dest-queue"] = "out"
		down.API("PUT", "parameters/shovel/$V/"+name, object{"value": value})
		down.AwaitOne("links/$V", object{"name": name, "state": "running"})
	}
	down.awaitLink(object{"type": "exchange", "status": "running"})
	for _, s := range []*site{down, up} {
		wantEqual(t, "the errors", s.API("GET", "channel-errors", nil), []any{})
	}

	// Another client that asks the same is at fault.
	if _, err := up.Channel().Consume("in", "", false, false, false, false, amqp091.Table{"x-stream-offset": "next"}); err == nil {
		t.Fatal("a classic queue was read as a stream")
	}
	up.AwaitOne("channel-errors", object{"code": 406, "count": 1})
}
