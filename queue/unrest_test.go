package queue

import (
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/leveret/leveret/persist/record"
)

// TestKeepsPromisesWithoutRest takes random steps while slow reads, commits and
// dead-letterings are under way. No model can say what happens then, but no
// message may be lost, doubled, overtaken in its lane or expired early, and
// nothing may stall. A seed fixes the dice but not the scheduler, so a failure
// may need -count to repeat.
func TestKeepsPromisesWithoutRest(t *testing.T) {
	forSeeds(t, func(r *rig, d *dice) {
		u := &unrest{rig: r, dice: d, fates: []*fate{{place: done}}}
		r.onLetter, r.pause = u.lettered, randomPauses(d)
		r.budget.keptLetters = pick(d, 1, 4, leastKeptLetters)
		r.budget.untakenLetters = pick(d, 1, 8, maxUntakenLetters)
		r.stepLetters, r.letterCost = pick(d, 0, 0, 7), pick(d, 0, 100, 1<<20)
		r.open(u.newSettings())
		actions := []action{
			{30, u.publish}, {8, u.get}, {5, u.subscribe}, {3, u.cancel}, {10, u.grant}, {20, u.settle},
			{10, func() { r.clock.advance(d.millis(), func() {}) }}, {4, func() { r.Configure(u.newSettings()) }},
			{2, u.purge}, {1, u.restart}, {2, func() { r.keep(d.oneIn(3)) }},
			{1, func() { r.FlushDeadLetters() }}, {1, func() { r.Status() }}, {8, u.delay}, {3, u.extract},
			{4, func() { r.setDisk(pick(d, DiskAmple, DiskAmple, DiskShort, DiskFull)) }},
		}
		for step := 0; step < 250 && !r.t.Failed(); step++ {
			d.act(actions)
			time.Sleep(pick[time.Duration](d, 0, 0, 1, 3, 10) * time.Millisecond)
		}
		r.setDisk(DiskAmple)
		pick(d, u.drain, u.drain, u.delete, u.crash)()
	})
}

func randomPauses(d *dice) func(stage) {
	var mu sync.Mutex
	own := rand.New(rand.NewPCG(d.Uint64(), 0))
	longest := [...]int64{pick[int64](d, 1, 4, 20), pick[int64](d, 1, 4, 20), pick[int64](d, 1, 4, 20)}
	return func(s stage) {
		mu.Lock()
		millis := own.Int64N(longest[s])
		mu.Unlock()
		time.Sleep(time.Duration(millis) * time.Millisecond)
	}
}

type place int

const (
	queued    place = iota
	returning       // a requeue is under way
	held
	dying // it may yet be dead-lettered, but never delivered
	done
)

// fate is what the queue's clients know of one message.
type fate struct {
	draft
	place     place
	arrived   int64
	lasts     bool
	delivered bool
	mayVanish bool
	retried   bool // it may have left its lane
	handle    Handle
	confirm   *receipt
}

type unrest struct {
	rig       *rig
	dice      *dice
	settings  Settings
	receivers []*receiver

	mu    sync.Mutex
	fates []*fate // by id
	// ttls has every queue TTL so far, each with the last time at which it held.
	ttls []ttlUntil
}

type ttlUntil struct{ ttl, until int64 }

func (u *unrest) each(visit func(*fate)) {
	u.mu.Lock()
	defer u.mu.Unlock()
	for _, f := range u.fates[1:] {
		visit(f)
	}
}

func (u *unrest) newSettings() Settings {
	u.settings = u.dice.settings()
	u.settings.DeadLetters = true // so that every message is heard of again
	u.mu.Lock()
	defer u.mu.Unlock()
	if n := len(u.ttls); n > 0 {
		u.ttls[n-1].until = u.rig.clock.millis()
	}
	u.ttls = append(u.ttls, ttlUntil{u.settings.MessageTTL, record.Never})
	return u.settings
}

func (u *unrest) received(id int, d *Delivery, noAck bool) {
	u.mu.Lock()
	defer u.mu.Unlock()
	t, f := u.rig.t, u.fates[id]
	if f.place > returning || d.Redelivered != f.delivered {
		t.Errorf("doubled, overtaken or wrongly marked: redelivered %t, %+v", d.Redelivered, *f)
	}
	if d.At-f.arrived-2 > f.ttl || d.At-f.arrived-1 > f.ttl && !f.retried {
		t.Errorf("delivered at %d, after its time: %+v", d.At, *f)
	}
	for _, ahead := range u.fates[1:id] {
		if ahead.place == queued && ahead.priority == f.priority && !ahead.retried && !f.retried {
			ahead.place = dying
		}
	}
	if f.place, f.delivered, f.handle = held, true, d.Handle; noAck {
		f.place = done
	}
}

func (u *unrest) lettered(d death, kept bool) {
	u.mu.Lock()
	defer u.mu.Unlock()
	t, f, now := u.rig.t, u.fates[d.id], u.rig.clock.millis()
	if f.place == held || f.place == done {
		t.Errorf("doubled as a dead letter for reason %d: %+v", d.reason, *f)
	}
	ranOut := func(l ttlUntil) bool {
		return min(now, l.until)-f.arrived >= l.ttl || f.retried && now-f.arrived >= l.ttl // a retry takes its TTL along
	}
	if (d.reason == record.Released) != (f.delay != 0) || now-f.arrived < f.delay {
		t.Errorf("released early or wrongly, at %d for reason %d: %+v", now, d.reason, *f)
	}
	if d.reason == record.Expired && now-f.arrived < f.ttl && !slices.ContainsFunc(u.ttls, ranOut) {
		t.Errorf("expired early, at %d: %+v", now, *f)
	}
	if f.place = done; kept {
		f.place = dying
	}
}

func (u *unrest) publish() { u.send(u.dice.drafts()) }
func (u *unrest) delay()   { u.send(u.dice.delays(u.dice.drafts())) }

func (u *unrest) extract() {
	u.extractWhere(func(Browsed) bool { return u.dice.oneIn(4) }, func(id int) bool { return id%4 != 0 })
}

func (u *unrest) extractWhere(choose func(Browsed) bool, gone func(id int) bool) {
	chosen := slices.DeleteFunc(u.rig.browse(200<<10), func(s Browsed) bool { return !choose(s) })
	u.mu.Lock()
	for _, s := range chosen {
		u.fates[idOf(s.Message)].retried = true // one that stays may be overtaken meanwhile
	}
	u.mu.Unlock()
	u.rig.extract(chosen, func(id int) bool {
		u.mu.Lock()
		defer u.mu.Unlock()
		f := u.fates[id]
		if f.place == held || f.place == done {
			u.rig.t.Errorf("doubled by an extraction: %+v", *f)
		}
		if gone(id) {
			f.place = done
		}
		return gone(id)
	})
}

func (u *unrest) send(drafts []draft) {
	r := u.rig
	r.number(drafts)
	u.mu.Lock()
	for _, d := range drafts {
		u.fates = append(u.fates, &fate{draft: d, arrived: r.clock.millis(), lasts: r.durable && (d.persistent || u.settings.Quorum)})
		if d.delay != 0 {
			u.fates[d.id].place = dying
		}
	}
	u.mu.Unlock()
	refused, confirm := r.publish(drafts...)
	u.mu.Lock()
	defer u.mu.Unlock()
	for i, d := range drafts {
		if f := u.fates[d.id]; !slices.Contains(refused, i) {
			f.confirm = confirm
		} else if u.settings.Overflow == Reject {
			f.place = done
		}
	}
}

// get waits for the consumers to go, as they could be served between the
// queue's answer and the note of it.
func (u *unrest) get() {
	if noAck := u.dice.oneIn(3); len(u.receivers) == 0 {
		if id, d, _ := u.rig.get(noAck); id != 0 {
			u.received(id, &d, noAck)
		}
	}
}

func (u *unrest) subscribe() { u.subscribeAs(u.dice.consumer()) }

func (u *unrest) subscribeAs(options ConsumerOptions, room int) {
	c := &receiver{room: room, take: func(d *Delivery) { u.received(u.rig.identify(d.Message), d, options.NoAck) }}
	if u.rig.Subscribe(c, options) == nil {
		u.receivers = append(u.receivers, c)
	}
}

func (u *unrest) cancel() {
	if len(u.receivers) > 0 {
		i := u.dice.IntN(len(u.receivers))
		u.receivers[i].Cancel()
		u.receivers = slices.Delete(u.receivers, i, i+1)
	}
}

func (u *unrest) grant() {
	if len(u.receivers) > 0 {
		pick(u.dice, u.receivers...).grant(pick(u.dice, 1, 4, 30))
	}
}

func (u *unrest) heldIDs() (ids []int) {
	u.each(func(f *fate) {
		if f.place == held {
			ids = append(ids, f.id)
		}
	})
	return ids
}

func (u *unrest) settle() {
	u.settleAs(u.dice.some(u.heldIDs()), pick(u.dice, Ack, Ack, Requeue, Requeue, Discard))
}

func (u *unrest) settleAs(ids []int, outcome Outcome) {
	var handles []Handle
	u.mu.Lock()
	for _, id := range ids {
		handles = append(handles, u.fates[id].handle)
		u.fates[id].place = [...]place{Ack: done, Requeue: returning, Discard: dying}[outcome]
		u.fates[id].retried = u.fates[id].retried || u.settings.RetryAfter != 0
	}
	u.mu.Unlock()
	u.rig.Settle(handles, outcome)
	u.each(func(f *fate) {
		if f.place == returning {
			f.place = queued
		}
	})
}

func (u *unrest) purge() {
	_, err := u.rig.Purge()
	equal(u.rig.t, "purge", err, nil)
	u.each(func(f *fate) {
		if f.place == queued || f.place == dying {
			f.place, f.mayVanish = dying, true
		}
	})
}

func (u *unrest) restart() {
	u.rig.shut()
	u.receivers = nil
	u.each(func(f *fate) {
		if !f.lasts {
			f.place = done
		} else if f.place == held {
			f.place = queued
		}
	})
	u.rig.open(u.settings)
}

// wait outlasts any chain of slow reads and commits.
func (u *unrest) wait() {
	time.Sleep(2 * time.Minute)
	u.rig.rest()
}

// outwait lets every retry come due, and takes out what is delayed for longer.
func (u *unrest) outwait() {
	u.wait()
	u.rig.clock.advance(400_000, u.wait)
	u.extractWhere(func(s Browsed) bool { return s.Due != 0 }, func(int) bool { return true })
	u.wait()
}

func (u *unrest) drain() {
	r := u.rig
	r.keep(false)
	for len(u.receivers) > 0 {
		u.cancel()
	}
	u.subscribeAs(ConsumerOptions{NoAck: true}, len(u.fates))
	u.settleAs(u.heldIDs(), Requeue)
	u.outwait()
	u.each(func(f *fate) {
		if f.place != done && !f.mayVanish {
			r.t.Errorf("lost or stalled: %+v", *f)
		}
	})
	r.checkNothingLeft()
}

func (u *unrest) delete() {
	_, err := u.rig.Delete(0)
	equal(u.rig.t, "delete", err, nil)
	u.wait()
	u.rig.checkNothingLeft()
}

// crash cuts the power. What was confirmed and not disposed of must be there,
// and what had been delivered must say so.
func (u *unrest) crash() {
	r := u.rig
	owed, seen := map[int]bool{}, map[int]bool{}
	u.each(func(f *fate) {
		owed[f.id], seen[f.id] = f.lasts && f.confirm != nil && f.confirm.confirmed(), f.delivered
	})
	disk := r.fs.CrashClone(vfs.CrashCloneCfg{})
	r.shut()
	r.takeLetters()
	r.fs, r.onLetter = disk, nil
	r.keep(false)
	s := Defaults()
	s.DeadLetters = true
	r.open(s)
	u.wait() // what was due before the crash needs no timer
	r.clock.advance(400_000, u.wait)
	r.extract(r.browse(1<<20), func(id int) bool {
		delayed := u.fates[id].delay != 0
		owed[id] = owed[id] && !delayed
		return delayed
	})
	for id, d, _ := r.get(true); id != 0; id, d, _ = r.get(true) {
		if owed[id] = false; seen[id] && !d.Redelivered {
			r.t.Errorf("message %d does not say that it was delivered before the crash", id)
		}
	}
	u.wait()
	for _, d := range r.takeLetters() {
		owed[d.id] = false
	}
	u.each(func(f *fate) {
		if owed[f.id] && f.place != done && !f.mayVanish {
			r.t.Errorf("confirmed, and lost in the crash: %+v", *f)
		}
	})
	r.checkNothingLeft()
}
