package crashtest

import (
	"errors"

	amqp "github.com/rabbitmq/amqp091-go"
)

// These rows are the ways of routing.

var fanout = Row{
	Name:   "a fanout",
	queues: []queue{{name: "kept", route: toFanout}, {name: "shared", route: toFanout}},
	declare: func(d *declarer) error {
		return errors.Join(d.exchange("fanout", "fanout", nil), d.bind("kept", "fanout", "", nil), d.bind("shared", "fanout", "", nil))
	},
	clients: []session{consume("shared")},
}

func toFanout(*worker, string) route {
	return route{exchange: "fanout", queues: []string{"kept", "shared"}}
}

var keyExchanges = Row{
	Name: "direct, topic and headers exchanges",
	queues: []queue{{name: "matched", route: func(w *worker, name string) route {
		r := oneOf(w.rand,
			route{exchange: "direct", key: "paid"},
			route{exchange: "direct", key: "unbound", headers: amqp.Table{"CC": []any{"paid"}}},
			route{exchange: "direct", key: "paid", headers: amqp.Table{"BCC": []any{"paid"}}},
			route{exchange: "topic", key: "order.paid.eu"},
			route{exchange: "headers", headers: amqp.Table{"state": "paid"}})
		r.queues = []string{name}
		return r
	}}},
	declare: func(d *declarer) error {
		return errors.Join(
			d.exchange("direct", "direct", nil), d.bind("matched", "direct", "paid", nil),
			d.exchange("topic", "topic", nil), d.bind("matched", "topic", "order.#", nil), d.bind("matched", "topic", "*.paid.*", nil),
			d.exchange("headers", "headers", nil), d.bind("matched", "headers", "", amqp.Table{"x-match": "any", "state": "paid"}))
	},
	clients: []session{consume("matched")},
}

// choosers are the exchange types that pick one binding, with a binding key for each.
var choosers = [][2]string{{"x-consistent-hash", "5"}, {"x-modulus-hash", ""}, {"x-random", ""}, {"x-local-random", ""}}

var choosingExchanges = Row{
	Name: "hash and random exchanges",
	queues: []queue{{name: "chosen", route: func(w *worker, name string) route {
		return route{exchange: oneOf(w.rand, choosers...)[0], key: w.uniqueName("key"), queues: []string{name}}
	}}},
	declare: func(d *declarer) (err error) {
		hashed := oneOf(d.random, nil, amqp.Table{"hash-header": "stream"}, amqp.Table{"hash-property": "message_id"})
		for _, c := range choosers {
			err = errors.Join(err, d.exchange(c[0], c[0], hashed), d.bind("chosen", c[0], c[1], nil))
		}
		return err
	},
}

// exchangeChains has a ring of two exchanges, and an alternate for the first.
var exchangeChains = Row{
	Name: "bound and alternate exchanges",
	queues: []queue{
		{name: "chained", route: fixed(route{exchange: "outer", key: "in"})},
		{name: "stray", route: fixed(route{exchange: "outer", key: "astray"})},
	},
	declare: func(d *declarer) error {
		alternate := amqp.Table{"alternate-exchange": "alternate"}
		var byPolicy error
		if d.random.IntN(2) == 0 {
			byPolicy = d.putPolicy("outer", "exchanges", alternate)
			alternate = nil
		}
		return errors.Join(byPolicy,
			d.exchange("outer", "direct", alternate), d.exchange("inner", "fanout", nil), d.exchange("alternate", "fanout", nil),
			d.ch.ExchangeBind("inner", "in", "outer", false, nil), d.ch.ExchangeBind("outer", "", "inner", false, nil),
			d.bind("chained", "inner", "", nil), d.bind("stray", "alternate", "", nil))
	},
}

func (c *client) bind(queue, exchange, key string, arguments amqp.Table) error {
	return c.ch.QueueBind(queue, key, exchange, false, arguments)
}
