package crashtest

import (
	"errors"
	"math"
	"slices"
	"strconv"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

const (
	filterExchange = "filter"
	// windowless has no consumer, so it knows its keys until an audit empties it.
	windowless  = "unique.queued"
	keysDelayer = "unique.delays"
	keyHeader   = "x-deduplication-header"
)

// remembering forgets no key in a test's time.
var remembering = amqp.Table{"x-message-deduplication": true, "x-cache-size": 1 << 30, "x-cache-ttl": 1 << 30, "x-deduplication-header": keyHeader}

var deduplication = Row{
	Name: "deduplication", timed: true,
	queues: []queue{
		{name: "unique", unordered: true, arguments: remembering, alsoLeaves: []string{"duplicate"}},
		{name: windowless, unordered: true, arguments: amqp.Table{"x-message-deduplication": true}, alsoLeaves: []string{"duplicate"}},
		{name: "filtered", unordered: true, repeatsInCluster: true},
	},
	declare: func(d *declarer) error {
		return errors.Join(
			d.delayingExchange(keysDelayer),
			d.ch.QueueBind("unique", "unique", keysDelayer, false, nil),
			d.exchange(filterExchange, oneOf(d.random, "fanout", "x-message-deduplication"), remembering),
			d.ch.QueueBind("filtered", "", filterExchange, false, nil))
	},
	clients: []session{(*worker).resend, (*worker).resend, consume("filtered")},
	prepare: func(a *audit) error { return a.outwaitDelays(keysDelayer) },
	check:   (*audit).checkKeys,
}

type keyState struct{ keyed []*keyed }

// keyed is a message that any client may send again, in any life. All its
// copies share one entry, so the confirm of any is a promise, and a second
// arrival a fault.
type keyed struct {
	*message
	route route
	entry *entry // nil once an audit has shown that no copy was stored
}

func (w *worker) resend() error {
	if err := w.ch.Confirm(false); err != nil {
		return err
	}
	return w.repeat(4, func() (err error) {
		n := 1 + w.rand.IntN(3)
		entries, confirms := make([][]*entry, n), make([]*amqp.DeferredConfirmation, n)
		for i := range n {
			var k *keyed
			var m amqp.Publishing
			if err := w.note(func() {
				k = w.anyKeyed()
				entries[i], m = []*entry{k.entry}, k.publishing()
			}); err != nil {
				return err
			}
			if confirms[i], err = w.ch.PublishWithDeferredConfirm(k.route.exchange, k.route.key, false, false, m); err != nil {
				return err
			}
		}
		return w.awaitConfirms(entries, confirms)
	})
}

// anyKeyed favours the newest, whose first copy may not be synced yet. It needs the ledger's lock.
func (w *worker) anyKeyed() *keyed {
	if n := len(w.keyed); n > 0 && !w.oneIn(3) {
		k := w.keyed[n-1-w.rand.IntN(min(n, []int{1, 3, n}[w.rand.IntN(3)]))]
		if k.entry == nil {
			k.sent = time.Now()
			k.entry = w.expect(k.message, unknown, k.route.queues)[0]
		}
		if k.size < blobSize || w.oneIn(10) {
			w.published += int64(k.size)
			return k
		}
	}
	r := []route{
		direct("unique"),
		direct(windowless),
		{exchange: keysDelayer, key: "unique", queues: []string{"unique"}, delay: delays[1]},
		{exchange: filterExchange, queues: []string{"filtered"}},
	}[w.rand.IntN(4)]
	m := w.compose(r)
	m.keyed = true
	m.transient = false
	m.fleeting = false
	w.keyed = append(w.keyed, &keyed{m, r, w.enter(m, unknown, r.queues)[0]})
	return w.keyed[len(w.keyed)-1]
}

// checkKeys sends every key again once the queues are empty. Only those whose
// messages were never stored may come through, and they must.
func (a *audit) checkKeys() error {
	// One that was consumed ahead of its commit may have left a key, or none.
	a.keyed = slices.DeleteFunc(a.keyed, func(k *keyed) bool {
		if k.route.key == windowless {
			return true
		}
		e := k.entry
		if e == nil || e.promisedAt != math.MaxInt {
			return false
		}
		// A cluster stores an exchange's key after its message.
		return !e.found && e.mayBeGone || e.queue.repeats
	})
	for _, k := range a.keyed {
		r := k.route
		if k.delay > 0 {
			r = direct(r.key)
		}
		if err := a.ch.Publish(r.exchange, r.key, false, false, amqp.Publishing{MessageId: strconv.Itoa(k.id), Headers: amqp.Table{keyHeader: k.id}}); err != nil {
			return err
		}
	}
	through := map[string]bool{}
	for _, name := range []string{"unique", "filtered"} {
		deliveries, err := a.drain(name, 0)
		if err != nil {
			return err
		}
		for _, d := range deliveries {
			through[d.MessageId] = true
		}
	}
	for _, k := range a.keyed {
		if e := k.entry; e != nil && !e.found && e.promisedAt == math.MaxInt {
			k.entry = nil
		}
		if came := through[strconv.Itoa(k.id)]; came && k.entry != nil {
			a.fault("the key of %v is lost", k.entry)
		} else if !came && k.entry == nil {
			a.fault("%w: %v has left its key and nothing else", ErrLost, k.message)
		}
	}
	return nil
}
