package crashtest

import (
	"errors"
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"
)

const (
	fanout      = "amq.fanout"
	maxPriority = 3
	maxLength   = 5
	churned     = 2 // how many queues, and how many exchanges, come and go
)

// queue is a durable queue and all that was ever sent to it.
type queue struct {
	name      string
	arguments amqp.Table
	// death is the reason for which its messages go to its dead-letter queue, if it has one.
	death    string
	killsAny bool // a message may die with no client's word
	// keepsAll says that it would keep a transient message, and so gets none.
	keepsAll  bool
	unordered bool

	entries map[int]*entry
	purging bool // a purge is sent and not answered
	leaking bool // messages are leaving with no-ack, perhaps unseen
	log     *log // nil unless it is a stream
}

func (q *queue) deadLetterQueue() string { return q.name + ".dead" }

// lasting are the queues that are declared once and never deleted.
var lasting = []queue{
	{name: "backlog"}, // bound to the fanout, and never consumed
	{name: "shared"},  // bound to the fanout
	{name: "tasks"},   // consumed in transactions
	{name: "purged"},
	{name: "no-ack"},
	{name: "priority", arguments: amqp.Table{"x-max-priority": maxPriority}},
	{name: "work", death: "rejected"},
	{name: "expiring", death: "expired"}, // by each message's own time
	{name: "ttl", death: "expired", killsAny: true, arguments: amqp.Table{"x-message-ttl": 3}},
	{name: "capped", death: "maxlen", killsAny: true, arguments: amqp.Table{"x-max-length": maxLength}},
	{name: "limited", death: "delivery_limit", killsAny: true, keepsAll: true, arguments: amqp.Table{"x-queue-type": "quorum", "x-delivery-limit": 1}},
	{name: "delayed", keepsAll: true},  // behind the delaying exchange
	{name: "relayed", unordered: true}, // gets the dead letters of the relay, and unlike the other such queues is consumed
	{name: "retried", death: "rejected", unordered: true, arguments: amqp.Table{"x-delayed-retry-type": "all", "x-delayed-retry-min": 2, "x-delayed-retry-max": 10}},
	{name: "unique", unordered: true, arguments: deduplication}, // never consumed
	{name: "screened", unordered: true},                         // behind the deduplicating exchange
	{name: "log", keepsAll: true, arguments: amqp.Table{"x-queue-type": "stream"}},
	{name: "window", keepsAll: true, arguments: amqp.Table{"x-queue-type": "stream", "x-max-length-bytes": 1000}},
}

var fannedOut = []string{"backlog", "shared"}

func churnedQueue(i int) string    { return fmt.Sprint("queue.", i) }
func churnedExchange(i int) string { return fmt.Sprint("exchange.", i) }

func newQueues() map[string]*queue {
	queues := map[string]*queue{}
	for _, q := range lasting {
		if q.entries = map[int]*entry{}; q.arguments["x-queue-type"] == "stream" {
			q.log = &log{trims: q.arguments["x-max-length-bytes"] != nil, ids: map[int64]string{}}
		}
		queues[q.name] = &q
	}
	for i := range churned {
		queues[churnedQueue(i)] = &queue{name: churnedQueue(i), entries: map[int]*entry{}}
	}
	return queues
}

// Declare makes the lasting topology, once for a store.
func Declare(address string) error {
	return withChannel(address, func(_ *client, ch *amqp.Channel) error {
		for _, q := range lasting {
			if q.death != "" {
				if _, err := ch.QueueDeclare(q.deadLetterQueue(), true, false, false, true, nil); err != nil {
					return err
				}
			}
			if _, err := ch.QueueDeclare(q.name, true, false, false, true, q.declaration()); err != nil {
				return err
			}
		}
		for _, name := range fannedOut {
			if err := ch.QueueBind(name, "", fanout, false, nil); err != nil {
				return err
			}
		}
		_, err := ch.QueueDeclare(relay, true, false, false, true, amqp.Table{"x-message-ttl": 3, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "relayed"})
		return errors.Join(err,
			ch.ExchangeDeclare(delayer, "x-delayed-message", true, false, false, true, amqp.Table{"x-delayed-type": "direct"}),
			ch.ExchangeDeclare(screen, "fanout", true, false, false, true, deduplication),
			ch.QueueBind("delayed", "delayed", delayer, true, nil),
			ch.QueueBind("unique", "unique", delayer, true, nil),
			ch.QueueBind("screened", "", screen, false, nil))
	})
}

func (q *queue) declaration() amqp.Table {
	arguments := amqp.Table{}
	for name, value := range q.arguments {
		arguments[name] = value
	}
	if q.death != "" {
		arguments["x-dead-letter-exchange"], arguments["x-dead-letter-routing-key"] = "", q.deadLetterQueue()
	}
	return arguments
}
