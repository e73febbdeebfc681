package queue

import (
	"errors"
	"testing"
)

func parking(change func(*Settings)) Settings {
	s := settings(change)
	s.Quorum, s.Parks, s.DeliveryLimit = true, true, 2
	return s
}

// failPastLimit gives the first message back until it is no longer ready.
func (r *rig) failPastLimit() {
	for range 3 {
		_, d, _ := r.get(false)
		r.Settle([]Handle{d.Handle}, Fail)
		r.rest()
	}
}

func (r *rig) exits() map[Exit]int64 {
	_, activity := r.Peek()
	all := map[Exit]int64{}
	for _, e := range activity.Exits() {
		all[e.Exit] = e.Count
	}
	return all
}

func TestAParkedMessageStaysUntilItIsPurged(t *testing.T) {
	withRig(t, ample, func(r *rig) {
		s := parking(func(s *Settings) { s.Expires, s.MaxLength, s.Overflow = 1000, 1, Reject })
		r.dropping = true
		r.open(s)
		r.publish(draft{size: 100, ttl: Unlimited, blob: true})
		r.failPastLimit()
		r.shut()
		r.open(s)
		r.pass(1 << 32)
		r.checkAtRest()

		equal(t, "status", r.Status(), Status{Parked: 1, DelayedBytes: 100})
		seen := r.browse(1000)
		equal(t, "it is listed as parked", len(seen) == 1 && seen[0].Parked(), true)
		same(t, "delivered", r.drain(), nil)
		equal(t, "times that the queue has expired", r.expiries, 0)
		_, err := r.Delete(IfEmpty)
		equal(t, "a deletion if empty is refused", errors.Is(err, ErrNotEmpty), true)
		refused, _ := r.publish(draft{})
		same(t, "refused at the limit", refused, []int{0})

		count, _ := r.Deletable(0)
		equal(t, "what a deletion would count", count, 1)
		count, err = r.Purge()
		equal(t, "purge", err, nil)
		equal(t, "what the purge counts", count, 1)
		r.rest()
		equal(t, "purged", r.exits()[Exit{Reason: Purged}], 1)
		r.checkNothingLeft()
	})
}

func TestWhatBecomesOfAMessagePastItsDeliveryLimit(t *testing.T) {
	for _, c := range []struct {
		rule                               string
		userSet, exchange, taken, outdated bool
		want                               Status
		exit                               *Exit
	}{
		{rule: "with no exchange it is parked", want: Status{Parked: 1}},
		{rule: "with no taker it is parked", exchange: true, want: Status{Parked: 1}},
		{rule: "a target takes it", exchange: true, taken: true, exit: &Exit{OverDeliveryLimit, DeadLettered}},
		{rule: "a limit that was set drops it", userSet: true, exit: &Exit{OverDeliveryLimit, NotOffered}},
		{rule: "also with no taker", userSet: true, exchange: true, exit: &Exit{OverDeliveryLimit, NoTaker}},
		{rule: "beside an earlier release it stays queued", outdated: true, want: Status{Ready: 1}},
		{rule: "there also with no taker", outdated: true, exchange: true, want: Status{Ready: 1}},
	} {
		t.Run(c.rule, func(t *testing.T) {
			withRig(t, ample, func(r *rig) {
				s := parking(func(s *Settings) { s.DeadLetters = c.exchange })
				s.Parks = !c.userSet
				r.dropping = !c.taken
				r.outdated = c.outdated
				r.open(s)
				r.publish(draft{ttl: Unlimited})
				r.failPastLimit()
				r.checkAtRest()
				got := r.Status()
				got.Memory = 0
				equal(t, "status", got, c.want)
				exits := r.exits()
				if c.exit != nil {
					equal(t, "left that way", exits[*c.exit], 1)
					delete(exits, *c.exit)
				}
				equal(t, "other ways out", len(exits), 0)

				r.shut()
				r.open(s)
				equal(t, "the format stays the first", r.store.OpenedInFirstFormat(), c.want.Parked == 0)
			})
		})
	}
}

func TestALetterThatOnlyWaitsLeavesTheFormatAlone(t *testing.T) {
	for why, holdUp := range map[string]func(*rig){
		"for a target": func(r *rig) { r.keep(true) },
		"for the disk": func(r *rig) { r.setDisk(DiskFull) },
	} {
		t.Run(why, func(t *testing.T) {
			withRig(t, ample, func(r *rig) {
				s := parking(func(s *Settings) { s.DeadLetters, s.AtLeastOnce = true, true })
				r.open(s)
				r.publish(draft{ttl: Unlimited})
				holdUp(r)
				r.failPastLimit()
				equal(t, "letters that wait", r.Status().Dead, 1)
				r.shut()
				r.open(s)
				equal(t, "the format stays the first", r.store.OpenedInFirstFormat(), true)
			})
		})
	}
}

func TestARestoredDeliveryCountsForNothing(t *testing.T) {
	withRig(t, ample, func(r *rig) {
		r.open(settings(func(s *Settings) { s.DeliveryLimit = 1 }))
		r.publish(draft{ttl: Unlimited})
		for _, outcome := range []Outcome{Restore, Restore, Fail, Restore} {
			_, d, _ := r.get(false)
			r.Settle([]Handle{d.Handle}, outcome)
		}
		id, d, _ := r.get(false)
		equal(t, "id, count, redelivered", [3]any{id, d.Count, d.Redelivered}, [3]any{1, uint32(1), true})
	})
}
