package crashtest

import (
	"errors"
	"slices"
	"strconv"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// confirming is in every load. Its queue is never consumed.
var confirming = Row{
	Name: "confirms", always: true,
	queues:  []queue{{name: "backlog"}},
	clients: []session{(*worker).publishConfirmed, (*worker).publishConfirmed},
}

// largeBodies lets any publisher send a few, and has one that does.
var largeBodies = Row{
	Name: LargeRow, Delicate: true, rarity: 2, allows: allowance{large: 2, huge: 3},
	queues:  []queue{{name: "large"}},
	clients: []session{(*worker).publishLarge, consume("large")},
}

// LargeRow names the row whose bodies take many writes.
const LargeRow = "large bodies"

// route is where a message is sent, and the queues that it then reaches.
type route struct {
	exchange, key string
	headers       amqp.Table
	queues        []string
	delay         time.Duration
	// size, unless it is 0, is that of the body. bulk asks for about 100 kB, while the allowance lasts.
	size int
	bulk bool
}

func direct(name string) route { return route{key: name, queues: []string{name}} }

// fixed is a queue's route that never varies, and reaches no other.
func fixed(r route) func(*worker, string) route {
	return func(_ *worker, name string) route {
		to := r
		to.queues = []string{name}
		return to
	}
}

func (w *worker) anyRoute() route {
	q := oneOf(w.rand, w.fed...)
	if q.route != nil {
		return q.route(w, q.name)
	}
	return direct(q.name)
}

// compose needs the ledger's lock.
func (w *worker) compose(r route) *message {
	reaches := func(has func(*queue) bool) bool {
		return slices.ContainsFunc(r.queues, func(name string) bool { return has(w.named(name)) })
	}
	m := &message{stream: w.stream, size: w.rand.IntN(300), headers: r.headers, delay: r.delay, sent: time.Now()}
	switch {
	case r.size > 0:
		m.size = r.size
	case r.bulk && w.left.bulk > 0:
		w.left.bulk--
		m.size = 80<<10 + w.rand.IntN(40<<10)
	case w.left.large > 0 && w.oneIn(25):
		w.left.large--
		m.size = w.largeSize()
	case w.oneIn(40):
		m.size = w.rand.IntN(20 << 10)
	}
	m.transient = !r.bulk && w.oneIn(5) && (w.clustered || !reaches(func(q *queue) bool { return q.keepsAll }))
	m.fleeting = m.transient && !w.clustered
	if reaches(func(q *queue) bool { return q.arguments["x-max-priority"] != nil }) {
		m.priority = uint8(w.rand.IntN(maxPriority + 1))
	}
	if reaches(func(q *queue) bool { return q.expiring }) && !w.oneIn(3) {
		m.expiration = strconv.Itoa(w.rand.IntN(30))
	}
	return m
}

// largeSize is mostly that of a blob, and else just below one.
func (w *worker) largeSize() int {
	if w.oneIn(5) {
		return blobSize - 1 - w.rand.IntN(2)*w.rand.IntN(blobSize/2)
	}
	return blobSize + w.rand.IntN(300<<10)
}

// record enters a new message in the ledger, before it is sent.
func (w *worker) record(r route, stored presence) (m *message, entries []*entry, err error) {
	err = w.note(func() {
		m = w.compose(r)
		entries = w.enter(m, stored, r.queues)
	})
	return m, entries, err
}

func (w *worker) publish(r route, stored presence) ([]*entry, *amqp.DeferredConfirmation, error) {
	m, entries, err := w.record(r, stored)
	if err != nil {
		return nil, nil, err
	}
	if m.size >= blobSize {
		w.delicate()
	}
	confirm, err := w.ch.PublishWithDeferredConfirm(r.exchange, r.key, false, false, m.publishing())
	return entries, confirm, err
}

// burst publishes a few messages on a confirming channel and waits for their confirms.
func (w *worker) burst(most int, next func() route) error {
	return w.publishMany(1+w.rand.IntN(most), next)
}

func (w *worker) publishMany(n int, next func() route) (err error) {
	entries := make([][]*entry, n)
	confirms := make([]*amqp.DeferredConfirmation, n)
	for i := range n {
		if entries[i], confirms[i], err = w.publish(next(), unknown); err != nil {
			return err
		}
	}
	return w.awaitConfirms(entries, confirms)
}

var errNotConfirmed = errors.New("a publish was not confirmed")

// awaitConfirms notes every confirm, also those that follow a nack.
func (w *worker) awaitConfirms(entries [][]*entry, confirms []*amqp.DeferredConfirmation) (failure error) {
	for i, confirm := range confirms {
		acked, err := confirm.WaitContext(w.ctx)
		if acked {
			err = w.note(func() { w.promise(entries[i]) })
		} else if w.ch.IsClosed() || !slices.ContainsFunc(entries[i], func(e *entry) bool { return e.queue.refuses }) {
			failure = errNotConfirmed
		}
		if err != nil {
			return err
		}
	}
	return failure
}

func (w *worker) publishConfirmed() error {
	if err := w.ch.Confirm(false); err != nil {
		return err
	}
	return w.repeat(6, func() error {
		// In a mixed burst, one queue's sync would cover for another's early confirm.
		if r := w.anyRoute(); w.oneIn(2) {
			return w.burst(6, func() route { return r })
		}
		return w.burst(16, w.anyRoute)
	})
}

// publishLarge keeps its allowance for a rush, when a fault is near.
func (w *worker) publishLarge() error {
	r := direct("large")
	err := w.note(func() {
		if w.left.huge > 0 && w.isRushing() {
			w.left.huge--
			r.size = maxBodySize - w.rand.IntN(maxBodySize/2)
		}
	})
	if err := errors.Join(err, w.ch.Confirm(false)); err != nil {
		return err
	}
	// A node that has a consumer stays attached to the queue through a fault.
	if err := w.ch.Qos(1, 0, false); err != nil {
		return err
	}
	if _, err := w.ch.Consume("large", "", false, false, false, false, amqp.Table{"x-priority": -1}); err != nil {
		return err
	}
	return w.burst(1, func() route { return r })
}
