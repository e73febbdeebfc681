package stream

import (
	"cmp"
	"fmt"

	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
)

const mendReadSize = 1 << 20

// Damage leaves a gap in the offsets. From when it is found until mend has
// ended, nothing is trimmed and no reader is given what was read.
type damageState struct {
	damage error
	// missing is how many messages the store found to be lost when the stream was opened.
	missing int64
	mending bool
	// mendsEnded counts the calls of mend that have ended. A read that spans one is worthless.
	mendsEnded int
	// mends is what the next commit writes before anything else.
	mends []func(record.Writer)
}

// foundDamage starts a mend if there is damage, be it err or earlier.
func (s *Stream) foundDamage(err error) {
	s.damage = cmp.Or(s.damage, err)
	if s.damage != nil && !s.mending && s.running() {
		s.mending = true
		s.working++
		go s.mend()
	}
}

// misfit returns what is wrong with the runs that were read from a number on,
// when all below safe was committed.
func (s *Stream) misfit(runs []record.Run, from, safe record.Seq) error {
	next := max(from, s.head)
	if len(runs) == 0 && next < safe && s.lost == 0 {
		return missingFrom(next)
	}
	for _, r := range runs {
		switch {
		case r.Last() < s.head:
		case r.Damage != nil:
			return r.Damage.Cause
		case r.Entries[0].Seq > next && next < safe && s.lost == 0:
			return missingFrom(next)
		}
		next = max(next, r.Last()+1)
	}
	return nil
}

func missingFrom(seq record.Seq) error {
	return fmt.Errorf("it counted messages from offset %d on that the store does not hold", seq-1)
}

// trustsBody reports whether a chunk may be offered without a look at its large body.
func (s *Stream) trustsBody(r *reader, c *chunk) bool {
	e := &c.entries[0]
	if e.Message == nil || e.Message.Blob().ID == 0 || e.Seq < max(r.next, s.head) {
		return true
	}
	state := s.env.Store.Body(e.Message.Blob())
	return state == record.Whole || state == record.Unchecked && !c.unchecked
}

// checkBody releases s.mu to read the body that a reader waits for, if it waits for one.
func (s *Stream) checkBody(r *reader) {
	if len(r.ahead) == 0 || s.mending || !s.running() || s.trustsBody(r, r.ahead[0]) {
		return
	}
	c := r.ahead[0]
	mends := s.mendsEnded
	var err error
	s.unlocked(func() { err = s.env.Store.CheckBody(c.entries[0].Message.Blob()) })
	if err == nil {
		c.unchecked = false
	} else if c.entries[0].Seq >= s.head && mends == s.mendsEnded { // or else it has gone meanwhile
		s.foundDamage(err)
	}
}

// mend sets aside what is unreadable, and counts the rest. It runs on a goroutine of its own, and takes the lock.
func (s *Stream) mend() {
	if s.env.Replaced() {
		s.Stop()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.running() {
		s.recount()
	}
	s.damage = nil
	s.mending = false
	s.mendsEnded++
	for r := range s.readers {
		s.dropAhead(r)
		s.lineUp(r)
	}
	s.working--
	s.idle.Broadcast()
	s.advance()
}

// census is what a recount has found so far.
type census struct {
	head, end record.Seq   // of the stream, when it began
	gone      record.Tally // what the stream counted then, less all that is found
	changes   []func(record.Writer)
	notice    record.Notice
}

// awaitCommit releases the lock.
func (s *Stream) awaitCommit() { s.unlocked(func() { record.Sync(s.env.Journal) }) }

// countRuns reads on from a number, and returns where to go on. It needs no lock.
func (s *Stream) countRuns(c *census, from record.Seq) (next record.Seq) {
	next = c.end
	for _, r := range s.env.Store.Runs(s.lane, from, mendReadSize) {
		if change := s.mendRun(r, c.head, &c.notice); change != nil {
			c.changes = append(c.changes, change)
		}
		for i, e := range r.Entries {
			if e.Seq < c.end && r.Slots[i].State != record.Settled {
				c.gone = c.gone.Minus(record.Tally{Live: 1, Bytes: int64(r.Slots[i].BodySize)})
			}
		}
		next = r.Last() + 1
	}
	return next
}

// recount releases the lock to read and to wait.
func (s *Stream) recount() {
	c := census{head: s.head, end: s.next, gone: record.Tally{Live: s.count(), Bytes: s.bytes}}
	c.notice = record.Notice{Queue: s.lane.Queue, Subject: s.parent.String()}
	var storeDamage error
	s.unlocked(func() { storeDamage = s.env.Store.Damaged(s.lane.Queue) })
	s.awaitCommit()
	for s.safe < c.end && s.running() {
		s.awaitCommit()
	}
	for from := record.Seq(0); from < c.end && s.running(); {
		s.unlocked(func() { from = s.countRuns(&c, from) })
	}
	if !s.running() {
		return
	}
	s.lost += c.gone.Live
	s.bytes -= c.gone.Bytes
	s.outlines = nil
	s.mends = append(c.changes, func(w record.Writer) { w.SetLane(s.state()) })
	s.schedule()
	s.awaitCommit()
	notice := c.notice
	notice.Lost = c.gone.Live + s.missing
	s.book(queue.Damaged, notice.Lost)
	notice.Problem = cmp.Or(storeDamage, s.damage).Error()
	s.missing = 0
	if !s.running() {
		return
	}
	s.unlocked(func() {
		s.env.Store.Mended(s.lane.Queue, storeDamage)
		s.env.Store.Report(notice) // also if nothing is missing, as the count may be lost too
	})
}

// mendRun settles the slots of what is not to be delivered, and returns what
// stores that, or nil. It runs without s.mu.
func (s *Stream) mendRun(r record.Run, head record.Seq, notice *record.Notice) func(record.Writer) {
	var broken record.Blob
	if m := r.Entries[0].Message; m != nil && m.Blob().ID != 0 && s.env.Store.Body(m.Blob()) == record.Broken {
		if err := s.env.Store.CheckBody(m.Blob()); err != nil {
			broken = m.Blob()
			r.Damage = &record.Damage{Cause: err, Stored: m}
			r.Slots[0].State = record.Settled
		}
	}
	changed := r.Damage != nil
	if changed {
		file := s.env.Store.SetAside(s.lane, r, broken)
		notice.File = cmp.Or(notice.File, file)
	}
	for i, e := range r.Entries {
		if e.Seq < head && r.Slots[i].State != record.Settled { // the record of its trimming is lost
			r.Slots[i].State = record.Settled
			changed = true
		}
	}
	// The function must not keep the run, with its messages, in memory.
	last := r.Last()
	slots := r.Slots
	switch {
	case !changed:
		return nil
	case r.Tally(s.lane.Kind).Empty():
		return func(w record.Writer) { w.Drop(s.lane, last, 0) }
	}
	return func(w record.Writer) { w.Mark(s.lane, last, slots, record.Never) }
}

func (s *Stream) collectMends(w record.Writer) {
	for _, write := range s.mends {
		write(w)
	}
	s.mends = nil
}
