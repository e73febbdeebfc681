package crashtest

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"

	amqp "github.com/rabbitmq/amqp091-go"
)

type audit struct {
	*Ledger
	*client
}

// Audit empties a broker that has recovered and compares it with the ledger.
// What was in doubt is settled by what it finds, and binds later lives.
func (l *Ledger) Audit(site Site) error {
	err := withClient(site, l.random, func(c *client) error { return (&audit{l, c}).run() })
	return errors.Join(errors.Join(l.faults...), err)
}

func (a *audit) run() error {
	if err := a.forRows(func(row *Row) func(*audit) error { return row.prepare }); err != nil {
		return err
	}
	for _, q := range slices.Concat(a.lasting, a.churnedQueues()) {
		if err := a.check(q); err != nil {
			return fmt.Errorf("auditing %s: %w", q.name, err)
		}
		if len(a.faults) > 0 {
			return nil
		}
	}
	for tx := range a.inDoubt {
		a.checkTransaction(tx)
	}
	clear(a.inDoubt)
	if err := a.forRows(func(row *Row) func(*audit) error { return row.check }); err != nil {
		return err
	}
	for _, q := range slices.AppendSeq(slices.Clone(a.lasting), maps.Values(a.churnedLedgers)) {
		a.settleDoubts(q)
	}
	return nil
}

func (a *audit) forRows(step func(*Row) func(*audit) error) error {
	for _, row := range a.rows {
		if step(row) == nil {
			continue
		}
		if err := step(row)(a); err != nil {
			return fmt.Errorf("auditing the row %q: %w", row.Name, err)
		}
	}
	return nil
}

func (a *audit) check(q *queue) error {
	switch {
	case q.log != nil:
		return a.checkStream(q)
	case q.roams:
		return a.checkRoaming(q)
	}
	return a.checkQueue(q)
}

func (a *audit) checkQueue(q *queue) error {
	deliveries, err := a.contents(q)
	if err != nil {
		return err
	}
	entries := a.findAll(q, deliveries)
	if !q.unordered {
		for _, delay := range delays {
			a.checkOrder(slices.DeleteFunc(slices.Clone(entries), func(e *entry) bool { return e.delay != delay }))
		}
	}
	if q.most > 0 && len(entries) > q.most {
		a.fault("%s holds %d messages", q.name, len(entries))
	}
	if q.leaks > 0 {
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

// checkRoaming waits for messages that may be on their way, and then takes whatever else is there.
func (a *audit) checkRoaming(q *queue) error {
	for _, place := range q.places() {
		if _, err := a.count(place); err != nil {
			return err
		}
	}
	if err := a.collectOwed(q); err != nil {
		return err
	}
	for _, place := range q.places() {
		deliveries, err := a.drain(place, 0)
		if err != nil {
			return err
		}
		a.findAll(q, deliveries)
	}
	a.checkLosses(q)
	return nil
}

// findAll returns the entries of deliveries, each only the first time.
func (a *audit) findAll(q *queue, deliveries []amqp.Delivery) (entries []*entry) {
	for i := range deliveries {
		e := a.delivered(q, &deliveries[i], a.life+1)
		if e != nil && (!e.found || !q.repeats) {
			entries = append(entries, a.find(e))
		}
	}
	return entries
}

func (a *audit) checkLosses(q *queue) {
	for _, e := range q.entries {
		if e.missing() {
			a.fault("%w: %v", ErrLost, e)
		}
	}
}

func (e *entry) missing() bool { return e.owed() && !e.fleeting && !e.found }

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
	if !e.found || !a.clustered { // a change of leader can repeat a letter
		a.find(e)
	}
	if !e.mayBeDead || death["reason"] != q.death || death["queue"] != q.name || death["count"] != int64(1) {
		a.fault("%v is dead-lettered wrongly: %v", e, d.Headers["x-death"])
	}
}

// checkTransaction looks for signs both that it was applied and that it was not.
func (a *audit) checkTransaction(tx *transaction) {
	if a.clustered { // there it is durable, but not atomic
		return
	}
	var applied, dropped *entry
	for _, e := range tx.published {
		if e.found {
			applied = e
		} else if !e.fleeting && !e.mayBeGone && !e.mayBeDead && !e.queue.roams {
			dropped = e
		}
	}
	for _, e := range tx.acked {
		if e.found {
			dropped = e
		} else if !e.fleeting && e.stored == present {
			applied = e
		}
	}
	if applied != nil && dropped != nil {
		a.fault("a transaction is torn: it holds for %v and not for %v", applied, dropped)
	}
}

func (a *audit) settleDoubts(q *queue) {
	q.purges = 0
	q.leaks = 0
	for id, e := range q.entries {
		switch {
		case e.found:
			if e.promisedAt == math.MaxInt {
				e.promisedAt = a.lastID
			}
			e.stored, e.mayBeGone, e.found = present, false, false
		case q.log != nil && q.log.trims: // the next life may read it before it is trimmed
		case q.roams: // it was not owed, and so not waited for
		case !e.mayBeDead || e.fleeting || e.stored == absent: // a letter that was not owed was not waited for
			delete(q.entries, id)
		}
	}
}
