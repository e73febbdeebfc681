package crashtest

import (
	"fmt"
	"maps"
	"slices"

	amqp "github.com/rabbitmq/amqp091-go"
)

var churn = Row{
	Name: "declarations and deletions", Delicate: true,
	clients: []session{(*worker).churn},
	prepare: (*audit).checkDeclarations,
	check:   (*audit).checkBindings,
}

var bindingElsewhere = Row{
	Name: "a binding made on one node and used on another", Delicate: true,
	queues:  []queue{{name: "bound", unfed: true}},
	clients: []session{(*worker).bindElsewhere},
}

// churned is how many queues, and how many exchanges, come and go at a time.
const churned = 2

// part is a queue, a fanout exchange, or with both names the binding between them.
type part struct{ exchange, queue string }

type churnState struct {
	topology map[part]presence
	// churnedLedgers are kept apart from the rows' queues, which are read with no lock.
	churnedLedgers map[string]*queue
	// firstName numbers the first of the parts that are in use. A request that
	// fails may yet take effect, so its parts are left as they are for the audit.
	firstName int
}

func churnedQueue(i int) string    { return fmt.Sprint("queue.", i) }
func churnedExchange(i int) string { return fmt.Sprint("exchange.", i) }

// churn makes and removes parts under a few names, and publishes through them.
// No other client touches them, so it knows where each message goes.
func (w *worker) churn() error {
	if err := w.ch.Confirm(false); err != nil {
		return err
	}
	err := w.repeat(8, w.churnOnce)
	if err != nil {
		_ = w.note(func() { w.firstName += churned }) // after a cut, the audit settles the doubts
	}
	return err
}

func (w *worker) churnOnce() error {
	x := churnedExchange(w.firstName + w.rand.IntN(churned))
	q := churnedQueue(w.firstName + w.rand.IntN(churned))
	exchange, queue, binding := part{exchange: x}, part{queue: q}, part{x, q}
	switch choice := w.rand.IntN(10); {
	case w.topology[queue] == absent:
		return w.add(queue, func() error { return w.queue(q, nil) })
	case w.topology[exchange] == absent:
		return w.add(exchange, func() error { return w.exchange(x, "fanout", nil) })
	case w.topology[binding] == absent:
		return w.add(binding, func() error { return w.bind(q, x, "", nil) })
	case choice < 2:
		return w.removePart(queue, func() error {
			_, err := w.ch.QueueDelete(q, false, false, false)
			return err
		})
	case choice == 2:
		return w.removePart(exchange, func() error { return w.ch.ExchangeDelete(x, false, false) })
	case choice == 3:
		return w.removePart(binding, func() error { return w.ch.QueueUnbind(q, "", x, nil) })
	}
	return w.burst(6, func() route { return w.through(x) })
}

func (l *Ledger) through(exchange string) route {
	r := route{exchange: exchange}
	for i := range churned {
		if name := churnedQueue(l.firstName + i); l.topology[part{exchange, name}] == present {
			r.queues = append(r.queues, name)
		}
	}
	return r
}

func (w *worker) add(p part, call func() error) error {
	w.delicate()
	return w.request(func() {
		w.topology[p] = unknown
		if p.exchange == "" && w.churnedLedgers[p.queue] == nil {
			w.churnedLedgers[p.queue] = &queue{name: p.queue, entries: map[int]*entry{}}
		}
	}, call, func() { w.topology[p] = present })
}

// removePart excuses neither messages nor bindings: if the part is still there
// after a crash, so must they be.
func (w *worker) removePart(p part, call func() error) error {
	w.delicate()
	return w.request(func() { w.topology[p] = unknown }, call, func() { w.removed(p) })
}

func (l *Ledger) removed(p part) {
	for other := range l.topology {
		if other == p || p == (part{exchange: other.exchange}) || p == (part{queue: other.queue}) {
			l.topology[other] = absent
		}
	}
	if p.exchange == "" {
		for _, e := range l.churnedLedgers[p.queue].entries {
			e.stored = absent
		}
	}
}

// churnedQueues returns those that exist.
func (l *Ledger) churnedQueues() (all []*queue) {
	for _, name := range slices.Sorted(maps.Keys(l.churnedLedgers)) {
		if l.topology[part{queue: name}] == present {
			all = append(all, l.churnedLedgers[name])
		}
	}
	return all
}

func (a *audit) judge(p part, found bool) {
	if want := a.topology[p]; want != unknown && want != presenceOf(found) {
		a.fault("the presence of %+v is %t, against the broker's last reply", p, found)
	}
	a.topology[p] = presenceOf(found)
	if !found {
		a.removed(p)
	}
}

// checkDeclarations looks for the queues and exchanges that come and go.
func (a *audit) checkDeclarations() error {
	for p := range a.topology {
		var found bool
		var err error
		switch {
		case p.exchange == "":
			found, err = a.hasQueue(p.queue)
		case p.queue == "":
			found, err = a.hasExchange(p.exchange)
		default:
			continue
		}
		if err != nil {
			return err
		}
		a.judge(p, found)
	}
	return nil
}

func (c *client) hasExchange(name string) (bool, error) {
	err := c.ch.ExchangeDeclarePassive(name, "fanout", true, false, false, false, nil)
	if isRefusal(err, amqp.NotFound) {
		return false, c.newChannel()
	}
	return err == nil, err
}

// checkBindings sends a probe through each exchange, once the queues are empty.
func (a *audit) checkBindings() error {
	for p, exists := range a.topology {
		if p.queue != "" || exists == absent {
			continue
		}
		if err := a.ch.Publish(p.exchange, "", false, false, amqp.Publishing{}); err != nil {
			return err
		}
		for _, q := range a.churnedQueues() {
			_, found, err := a.ch.Get(q.name, true)
			if err != nil {
				return err
			}
			a.judge(part{p.exchange, q.name}, found)
		}
	}
	return nil
}

// bindElsewhere relies on a binding as soon as any node has answered for it.
func (w *worker) bindElsewhere() error {
	other, err := dial(w.ctx, w.site, w.rand)
	if err != nil {
		return err
	}
	defer other.drop()
	if err := w.ch.Confirm(false); err != nil {
		return err
	}
	key := w.uniqueName("bound")
	w.delicate()
	if err := other.bind("bound", "amq.direct", key, nil); err != nil {
		return err
	}
	return w.burst(1, func() route { return route{exchange: "amq.direct", key: key, queues: []string{"bound"}} })
}
