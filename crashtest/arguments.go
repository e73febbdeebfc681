package crashtest

import amqp "github.com/rabbitmq/amqp091-go"

// These rows each have a queue with some arguments.

const maxPriority = 3

var priorities = Row{
	Name:    "priorities",
	queues:  []queue{{name: "priority", arguments: amqp.Table{"x-max-priority": maxPriority}}},
	clients: []session{consume("priority")},
}

var expiry = Row{
	Name: "messages that expire", timed: true,
	queues: []queue{{
		name: "expiring", death: "expired", expiring: true,
		// The count falls meanwhile, and must end at 0.
		empty: func(a *audit, name string) ([]amqp.Delivery, error) { return a.drain(name, 0) },
	}},
}

var queueTTL = Row{
	Name: "a queue's TTL", timed: true,
	queues: []queue{{
		name: "ttl", death: "expired", killsAny: true, arguments: amqp.Table{"x-message-ttl": 3},
		// A marker would expire too.
		empty: func(a *audit, name string) ([]amqp.Delivery, error) { return nil, a.awaitExpiry(name) },
	}},
}

var maxLength = Row{
	Name:   "a length limit",
	queues: []queue{{name: "capped", death: "maxlen", killsAny: true, most: 5, arguments: amqp.Table{"x-max-length": 5, "x-overflow": "drop-head"}}},
}

var maxBytes = Row{
	Name:   "a limit in bytes",
	queues: []queue{{name: "weighed", death: "maxlen", killsAny: true, arguments: amqp.Table{"x-max-length-bytes": 2000}}},
}

// refusing has a publisher of its own, as a refusal would end a transaction.
var refusing = Row{
	Name: "queues that refuse when full",
	queues: []queue{
		{name: "full", unfed: true, refuses: true, arguments: amqp.Table{"x-max-length": 5, "x-overflow": "reject-publish"}},
		{name: "spilling", unfed: true, refuses: true, death: "maxlen", killsAny: true, arguments: amqp.Table{"x-max-length": 5, "x-overflow": "reject-publish-dlx"}},
	},
	clients: []session{feed("full", "spilling"), consume("full"), consume("spilling")},
}

var deliveryLimit = Row{
	Name: "a delivery limit",
	queues: []queue{{
		name: "limited", death: "delivery_limit", killsAny: true, keepsAll: true, requeues: 8,
		arguments: amqp.Table{"x-queue-type": "quorum", "x-delivery-limit": 1},
	}},
	clients: []session{consume("limited")},
}

// inertSettings are those that a client cannot tell from the defaults.
var inertSettings = Row{
	Name: "a lazy queue, and mirroring",
	queues: []queue{
		{name: "lazy", arguments: amqp.Table{
			"x-queue-mode": "lazy", "x-queue-version": 2, "x-max-in-memory-length": 1, "x-max-in-memory-bytes": 1, "x-expires": 1 << 30,
			"x-queue-master-locator": "min-masters", "x-queue-leader-locator": "balanced", "x-quorum-initial-group-size": 5,
		}},
		{name: "mirrored", policy: object{
			"ha-mode": "exactly", "ha-params": 3, "ha-sync-mode": "automatic", "ha-sync-batch-size": 10,
			"ha-promote-on-shutdown": "always", "ha-promote-on-failure": "always", "target-group-size": 3,
		}},
	},
	clients: []session{consume("lazy")},
}

// feed publishes to queues that the other publishers leave alone.
func feed(names ...string) session {
	return func(w *worker) error {
		if err := w.ch.Confirm(false); err != nil {
			return err
		}
		return w.burst(12, func() route { return direct(oneOf(w.rand, names...)) })
	}
}
