package crashtest

import (
	"errors"
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"
)

// width is enough that a copy of a body for each queue passes every bound.
const width = 32

const (
	wideExchange = "wide"
	wideDelayer  = "wide.delays"
	wideRelay    = "wide.relay"
)

// wideFanout reaches many queues at once: plainly, in a transaction, as a delay ends, and as a dead letter.
var wideFanout = Row{
	Name: "a wide fanout", rarity: 4, timed: true, allows: allowance{wide: 1},
	queues: wideQueues(),
	declare: func(d *declarer) error {
		err := errors.Join(
			d.exchange(wideExchange, "fanout", nil),
			d.delayingExchange(wideDelayer), d.ch.ExchangeBind(wideExchange, "", wideDelayer, false, nil),
			d.queue(wideRelay, amqp.Table{"x-message-ttl": 3, "x-dead-letter-exchange": wideExchange}))
		for _, q := range wideQueues() {
			err = errors.Join(err, d.bind(q.name, wideExchange, "", nil))
		}
		return err
	},
	clients: []session{(*worker).publishWidely},
	prepare: func(a *audit) error { return errors.Join(a.outwaitDelays(wideDelayer), a.outwaitExpiry(wideRelay)) },
}

func wideQueues() (all []queue) {
	for i := range width {
		all = append(all, queue{name: fmt.Sprint("wide.", i), unfed: true, keepsAll: true, unordered: true, repeatsInCluster: true})
	}
	return all
}

// publishWidely sends about 900 kB, in one message or in several.
func (w *worker) publishWidely() error {
	allowed := false
	err := w.note(func() {
		allowed = w.left.wide > 0 && w.oneIn(2)
		if allowed {
			w.left.wide--
		}
	})
	if err != nil || !allowed {
		return err
	}
	count := oneOf(w.rand, 1, 9)
	r := oneOf(w.rand, route{exchange: wideExchange}, route{exchange: wideDelayer, delay: delays[2]}, route{key: wideRelay})
	r.size = 900 << 10 / count
	for _, q := range wideQueues() {
		r.queues = append(r.queues, q.name)
	}
	if w.oneIn(2) {
		return w.commitMany(r, count)
	}
	if err := w.ch.Confirm(false); err != nil {
		return err
	}
	return w.publishMany(count, func() route { return r })
}

func (w *worker) commitMany(r route, count int) error {
	if err := w.ch.Tx(); err != nil {
		return err
	}
	tx := &transaction{}
	for range count {
		entries, _, err := w.publish(r, absent)
		if err != nil {
			return err
		}
		tx.published = append(tx.published, entries...)
	}
	return w.commit(tx)
}
