package crashtest

import (
	"fmt"
	"maps"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"
)

// queue is a durable queue and all that was ever sent to it.
type queue struct {
	name      string
	arguments amqp.Table
	// route says how to reach it. Nil is the default exchange.
	route func(w *worker, name string) route
	unfed bool // only its own row sends to it

	// death is the reason for which its messages go to its dead-letter queue, if it has one.
	death string
	// alsoLeaves are the other reasons for which its messages may leave, besides a consumer's.
	alsoLeaves []string
	killsAny   bool // a message may die with no client's word
	expiring   bool // most messages have an expiration
	refuses    bool // it may nack a publish
	most       int  // how many it may hold, or 0
	requeues   int  // how many of ten deliveries a consumer returns, if more than usual
	replayed   bool // consumers reject most messages, which an operator then replays
	// keepsAll says that it would keep a transient message, and so gets none on a single node.
	keepsAll  bool
	unordered bool
	// roams says that a link or an operator moves its messages, so that they
	// may come late, or be in one of the queues elsewhere.
	roams     bool
	elsewhere []string
	// repeats says that a fault may put a message there twice.
	repeats, repeatsInCluster bool
	// empty, unless it is nil, takes the messages of a queue whose count changes by itself.
	empty func(a *audit, name string) ([]amqp.Delivery, error)

	policy  map[string]any
	entries map[int]*entry
	purges  int  // that are sent and not answered
	leaks   int  // no-ack consumers whose messages may be leaving unseen
	log     *log // nil unless it is a stream
}

func (q *queue) deadLetterQueue() string { return q.name + ".dead" }

func (q *queue) places() []string { return append([]string{q.name}, q.elsewhere...) }

// addLasting enters a row's queue, as classic or quorum, with its settings as arguments or in a policy.
func (l *Ledger) addLasting(q queue) {
	q.entries = map[int]*entry{}
	q.repeats = q.repeats || q.repeatsInCluster && l.clustered
	q.unordered = q.unordered || q.repeats
	given := q.arguments
	q.arguments = amqp.Table{}
	maps.Copy(q.arguments, given)
	if given["x-queue-type"] == "stream" {
		q.log = &log{trims: given["x-max-length-bytes"] != nil, ids: map[int64]string{}}
	}
	if given["x-queue-type"] == nil && l.random.IntN(4) == 0 {
		q.keepsAll = true
		q.arguments["x-queue-type"] = "quorum"
		q.arguments["x-delivery-limit"] = -1
	}
	if q.death != "" || q.replayed {
		q.arguments["x-dead-letter-exchange"] = ""
		q.arguments["x-dead-letter-routing-key"] = q.deadLetterQueue()
		q.arguments["x-dead-letter-strategy"] = oneOf(l.random, "at-most-once", "at-least-once")
	}
	if l.random.IntN(3) == 0 {
		q.moveSettingsToPolicy()
	}
	l.queues[q.name] = &q
	l.lasting = append(l.lasting, &q)
	if !q.unfed {
		l.fed = append(l.fed, &q)
	}
}

func (q *queue) moveSettingsToPolicy() {
	q.policy = maps.Clone(q.policy)
	for name, value := range q.arguments {
		switch name {
		case "x-queue-type", "x-max-priority", "x-single-active-consumer", "x-quorum-initial-group-size":
			continue // no policy has these
		}
		if q.policy == nil {
			q.policy = map[string]any{}
		}
		q.policy[strings.TrimPrefix(name, "x-")] = value
		delete(q.arguments, name)
	}
}

// declarer makes the lasting topology.
type declarer struct {
	*Ledger
	*client
}

// Declare makes the rows' topology, once for a store.
func (l *Ledger) Declare(site Site) error {
	for _, row := range l.rows {
		// Each may get another node, which then leads its queues.
		err := withClient(site, l.random, func(c *client) error { return (&declarer{l, c}).row(row) })
		if err != nil {
			return fmt.Errorf("declaring the row %q: %w", row.Name, err)
		}
	}
	return nil
}

func (d *declarer) row(row *Row) error {
	for _, listed := range row.queues {
		if err := d.lastingQueue(d.queues[listed.name]); err != nil {
			return err
		}
	}
	if row.declare == nil {
		return nil
	}
	return row.declare(d)
}

func (d *declarer) lastingQueue(q *queue) error {
	others := q.elsewhere
	if q.death != "" {
		others = []string{q.deadLetterQueue()}
	}
	for _, name := range others {
		if err := d.queue(name, nil); err != nil {
			return err
		}
	}
	if err := d.queue(q.name, q.arguments); err != nil || q.policy == nil {
		return err
	}
	return d.putPolicy(q.name, "queues", q.policy)
}

// queue declares a durable one.
func (c *client) queue(name string, arguments amqp.Table) error {
	_, err := c.ch.QueueDeclare(name, true, false, false, false, arguments)
	return err
}

// exchange declares a durable one.
func (c *client) exchange(name, kind string, arguments amqp.Table) error {
	return c.ch.ExchangeDeclare(name, kind, true, false, false, false, arguments)
}

// Queues returns the names of those that last.
func (l *Ledger) Queues() (names []string) {
	for _, q := range l.lasting {
		names = append(names, q.name)
	}
	return names
}
