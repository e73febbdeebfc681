package crashtest

import (
	"errors"
	"slices"
	"strconv"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// route is where a message is sent, and the queues that it then reaches.
type route struct {
	exchange, key string
	queues        []string
	delay         time.Duration
}

func direct(name string) route { return route{key: name, queues: []string{name}} }

func (w *worker) anyRoute() route {
	name := lasting[w.rand.IntN(len(lasting))].name
	if slices.Contains(fannedOut, name) {
		return route{exchange: fanout, queues: fannedOut}
	}
	switch name {
	case "delayed":
		return w.delayedRoute(name)
	case "relayed":
		return route{key: relay, queues: []string{name}}
	}
	return direct(name)
}

// compose needs the ledger's lock.
func (w *worker) compose(r route) *message {
	keepsAll := slices.ContainsFunc(r.queues, func(name string) bool { return w.queues[name].keepsAll })
	m := &message{stream: w.stream, size: w.rand.IntN(300), transient: !keepsAll && w.oneIn(5), delay: r.delay, sent: time.Now()}
	switch {
	case w.mix.Bulk > 0 && r.key == "purged":
		w.mix.Bulk--
		m.size, m.transient = 80<<10+w.rand.IntN(40<<10), false
	case w.mix.Blobs > 0 && w.oneIn(25):
		w.mix.Blobs--
		m.size = blobSize + w.rand.IntN(maxBodySize-blobSize)
	case w.oneIn(40):
		m.size = w.rand.IntN(20 << 10)
	}
	if r.key == "priority" {
		m.priority = uint8(w.rand.IntN(maxPriority + 1))
	}
	if r.key == "expiring" && !w.oneIn(3) {
		m.expiration = strconv.Itoa(w.rand.IntN(30))
	}
	return m
}

func (w *worker) publish(r route, stored presence) (entries []*entry, confirm *amqp.DeferredConfirmation, err error) {
	var m *message
	if err := w.note(func() {
		m = w.compose(r)
		entries = w.enter(m, stored, r.queues)
	}); err != nil {
		return nil, nil, err
	}
	confirm, err = w.ch.PublishWithDeferredConfirm(r.exchange, r.key, false, false, m.publishing())
	return entries, confirm, err
}

// burst publishes a few messages on a confirming channel and waits for their confirms.
func (w *worker) burst(most int, next func() route) (err error) {
	n := 1 + w.rand.IntN(most)
	entries, confirms := make([][]*entry, n), make([]*amqp.DeferredConfirmation, n)
	for i := range n {
		if entries[i], confirms[i], err = w.publish(next(), unknown); err != nil {
			return err
		}
	}
	return w.awaitConfirms(entries, confirms)
}

func (w *worker) awaitConfirms(entries [][]*entry, confirms []*amqp.DeferredConfirmation) error {
	for i, confirm := range confirms {
		if acked, err := confirm.WaitContext(w.ctx); !acked {
			return errors.Join(errors.New("a publish was not confirmed"), err)
		}
		if err := w.note(func() { w.promise(entries[i]) }); err != nil {
			return err
		}
	}
	return nil
}

func (w *worker) publishConfirmed() error {
	err := w.ch.Confirm(false)
	for err == nil {
		// In a mixed burst, one queue's sync would cover for another's early confirm.
		if r := w.anyRoute(); w.oneIn(2) {
			err = w.burst(6, func() route { return r })
		} else {
			err = w.burst(24, w.anyRoute)
		}
	}
	return err
}

// transact commits transactions until it abandons one.
func (w *worker) transact() error {
	if err := w.ch.Tx(); err != nil {
		return err
	}
	for {
		tx, err := w.prepare()
		if err != nil {
			return err
		}
		switch w.rand.IntN(12) {
		case 0:
			return errHangUp
		case 1:
			// The commit shows that the rollback has left nothing behind.
			return errors.Join(w.ch.TxRollback(), w.ch.TxCommit(), w.close())
		}
		if err := w.commit(tx); err != nil {
			return err
		}
	}
}

func (w *worker) prepare() (*transaction, error) {
	tx := &transaction{}
	for range w.rand.IntN(3) {
		e, d, err := w.get(w.queues["tasks"], false)
		if e != nil {
			tx.acked, err = append(tx.acked, e), d.Ack(false)
		}
		if err != nil {
			return nil, err
		}
	}
	for range w.rand.IntN(6) {
		entries, _, err := w.publish(w.anyRoute(), absent)
		if err != nil {
			return nil, err
		}
		tx.published = append(tx.published, entries...)
	}
	return tx, nil
}

func (w *worker) commit(tx *transaction) error {
	return w.request(func() {
		w.inDoubt[tx] = struct{}{}
		for _, e := range tx.published {
			e.stored, e.mayBeGone = unknown, e.queue.purging
		}
		for _, e := range tx.acked {
			e.mayBeGone = true
		}
	}, w.ch.TxCommit, func() {
		delete(w.inDoubt, tx)
		w.promise(tx.published)
		forget(tx.acked)
	})
}
