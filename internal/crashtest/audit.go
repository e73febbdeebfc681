package crashtest

import (
	"errors"
	"fmt"
	"math"
	"slices"

	amqp "github.com/rabbitmq/amqp091-go"
)

type audit struct {
	*Ledger
	client *client
	ch     *amqp.Channel
}

// Audit empties a broker that has recovered from a crash and compares it with
// the ledger. What was in doubt is settled by what it finds, and binds later lives.
func (l *Ledger) Audit(address string) error {
	err := withChannel(address, func(c *client, ch *amqp.Channel) error { return (&audit{l, c, ch}).run() })
	return errors.Join(errors.Join(l.faults...), err)
}

func (a *audit) run() error {
	if err := a.checkDeclarations(); err != nil {
		return err
	}
	if err := errors.Join(a.outwaitDelays(), a.outwaitRelay()); err != nil {
		return err
	}
	var queues []*queue
	for _, q := range lasting {
		queues = append(queues, a.queues[q.name])
	}
	for i := range churned {
		if name := churnedQueue(i); a.topology[part{queue: name}] == present {
			queues = append(queues, a.queues[name])
		}
	}
	for _, q := range queues {
		check := a.checkQueue
		if q.log != nil {
			check = a.checkStream
		}
		if err := check(q); err != nil {
			return fmt.Errorf("auditing %s: %w", q.name, err)
		} else if len(a.faults) > 0 {
			return nil
		}
	}
	for tx := range a.inDoubt {
		a.checkTransaction(tx)
	}
	clear(a.inDoubt)
	if err := a.checkKeys(); err != nil {
		return err
	}
	for _, q := range a.queues {
		a.settleDoubts(q)
	}
	return a.checkBindings()
}

func (a *audit) checkQueue(q *queue) error {
	deliveries, err := a.contents(q)
	if err != nil {
		return err
	}
	var entries []*entry
	for i := range deliveries {
		if e := a.delivered(q, &deliveries[i], a.life+1); e != nil {
			entries = append(entries, a.find(e))
		}
	}
	if !q.unordered {
		for _, delay := range delays {
			a.checkOrder(slices.DeleteFunc(slices.Clone(entries), func(e *entry) bool { return e.delay != delay }))
		}
	}
	if q.name == "capped" && len(entries) > maxLength {
		a.fault("%s holds %d messages", q.name, len(entries))
	}
	if q.leaking {
		excuseHead(q, entries)
	}
	if q.death != "" {
		if err := a.checkDeadLetters(q); err != nil {
			return err
		}
	}
	a.checkLosses(q)
	return nil
}

func (a *audit) checkLosses(q *queue) {
	for _, e := range q.entries {
		if e.missing() {
			a.fault("%w: %v", ErrLost, e)
		}
	}
}

func (e *entry) missing() bool { return e.owed() && !e.transient && !e.found }

func (a *audit) find(e *entry) *entry {
	if e.found {
		a.fault("%v is there twice", e)
	}
	e.found = true
	return e
}

// checkOrder wants falling priority, and within one the order of each channel,
// and no message ahead of one that was promised before it was sent.
func (a *audit) checkOrder(entries []*entry) {
	newest, newestOf := 0, map[int]int{}
	for i, e := range entries {
		if i > 0 && e.priority < entries[i-1].priority {
			newest, newestOf = 0, map[int]int{}
		}
		if i > 0 && e.priority > entries[i-1].priority || e.id < newestOf[e.stream] || e.promisedAt < newest {
			a.fault("%v is out of order, behind %v", e, entries[i-1].message)
		}
		newest, newestOf[e.stream] = max(newest, e.id), e.id
	}
}

// excuseHead allows for no-ack deliveries that the crash overtook, and for a
// stream's retention: they are older than all that is left from their channel.
func excuseHead(q *queue, left []*entry) {
	oldest := map[int]int{}
	for _, e := range slices.Backward(left) {
		oldest[e.stream] = e.id
	}
	for _, e := range q.entries {
		if id, some := oldest[e.stream]; !some || e.id < id {
			e.mayBeGone = true
		}
	}
}

// checkDeadLetters collects from the dead-letter queue of an emptied queue,
// whose last letters may still be on their way.
func (a *audit) checkDeadLetters(q *queue) error {
	collect := func() (complete bool, err error) {
		letters, err := a.drain(q.deadLetterQueue(), 0)
		for i := range letters {
			a.checkLetter(q, &letters[i])
		}
		for _, e := range q.entries {
			if e.missing() && e.mayBeDead {
				return false, err
			}
		}
		return true, err
	}
	if _, err := Await(collect); err != nil {
		return err
	}
	// The deletion waits for what is dying, and so would bring out a double.
	if left, err := a.ch.QueueDelete(q.name, false, false, false); err != nil {
		return err
	} else if left != 0 {
		a.fault("%s is empty and counts %d messages", q.name, left)
	}
	_, err := collect()
	return errors.Join(err, a.wantEmpty(q.deadLetterQueue()))
}

func (a *audit) checkLetter(q *queue, d *amqp.Delivery) {
	e := a.identify(q, d, a.life+1)
	if e == nil {
		return
	}
	var death amqp.Table
	if deaths, _ := d.Headers["x-death"].([]any); len(deaths) == 1 {
		death, _ = deaths[0].(amqp.Table)
	}
	if a.find(e); !e.mayBeDead || death["reason"] != q.death || death["queue"] != q.name || death["count"] != int64(1) {
		a.fault("%v is dead-lettered wrongly: %v", e, d.Headers["x-death"])
	}
}

// checkTransaction looks for signs both that it was applied and that it was not.
func (a *audit) checkTransaction(tx *transaction) {
	var applied, dropped *entry
	for _, e := range tx.published {
		if e.found {
			applied = e
		} else if !e.transient && !e.mayBeGone && !e.mayBeDead {
			dropped = e
		}
	}
	for _, e := range tx.acked {
		if e.found {
			dropped = e
		} else if !e.transient && e.stored == present {
			applied = e
		}
	}
	if applied != nil && dropped != nil {
		a.fault("a transaction is torn: it holds for %v and not for %v", applied, dropped)
	}
}

func (a *audit) settleDoubts(q *queue) {
	q.purging, q.leaking = false, false
	for id, e := range q.entries {
		switch {
		case e.found:
			if e.promisedAt == math.MaxInt {
				e.promisedAt = a.lastID
			}
			e.stored, e.mayBeGone, e.found = present, false, false
		case q.log != nil && q.log.trims: // the next life may read it before it is trimmed
		case !e.mayBeDead || e.transient || e.stored == absent: // a letter that was not owed was not waited for
			delete(q.entries, id)
		}
	}
}
