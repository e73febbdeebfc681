package queue

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/leveret/leveret/persist/record"
)

func (r *rig) storedKeys() (count int) {
	r.store.Scan(r.keyTable(), nil, func(_, _ []byte) bool { count++; return true })
	return count
}

// keysInUse are those of the messages that are ready, held or waiting for a retry, each with whether one lasts.
func (r *rig) keysInUse() map[int]bool {
	keys := map[int]bool{}
	for _, s := range r.browse(1 << 20) {
		if isQueued(s.State) {
			key := idOf(s.Message) % keyPeriod
			keys[key] = keys[key] || s.Message.Persistent()
		}
	}
	return keys
}

func TestAKeyIsKnownExactlyWhileItsMessageIsQueued(t *testing.T) {
	for seed := range uint64(12) {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			d := rand.New(rand.NewPCG(seed, 1))
			withRig(t, []int64{ample, 64 << 10}[seed%2], func(r *rig) { playWithKeys(r, d) })
		})
	}
}

func playWithKeys(r *rig, d *rand.Rand) {
	s := settings(func(s *Settings) {
		s.KnowsKeys, s.Lazy, s.MaxPriority = true, true, 1
		s.RetryAfter, s.Retry = Failures, Retry{Min: 50, Max: 50}
	})
	r.unique = true
	r.open(s)
	var held []Handle
	round := 0
	for range 120 {
		switch d.IntN(14) {
		case 8, 9:
			round++
			bringKeys(r, d, round)
		case 0:
			r.shut()
			r.open(s)
			held = nil
		case 1:
			r.pass(int64(d.IntN(80)))
		case 2:
			if d.IntN(3) == 0 {
				_, err := r.Purge()
				equal(r.t, "purge", err, nil)
			}
		case 3, 4:
			for range d.IntN(30) {
				if id, delivery, _ := r.get(false); id != 0 {
					held = append(held, delivery.Handle)
				}
			}
		case 5, 6:
			some := d.IntN(len(held) + 1)
			r.Settle(held[:some], []Outcome{Ack, Ack, Requeue, Fail, Discard}[d.IntN(5)])
			held = held[some:]
		case 7:
			delayed, _ := r.BrowseDelayed(record.Due{}, 1<<20)
			r.extract(delayed, func(int) bool { return d.IntN(2) == 0 })
		default:
			round++
			publishKeys(r, d, round)
		}
		if d.IntN(2) == 0 {
			r.rest()
		}
	}
	r.rest()
	r.checkAtRest()
}

// bringKeys adds messages whose keys may be in use.
func bringKeys(r *rig, d *rand.Rand, round int) {
	r.unchecked = true
	defer func() { r.unchecked = false }()
	for i := range 1 + d.IntN(20) {
		key := 1 + d.IntN(150)
		r.publish(draft{ttl: Unlimited, id: key + keyPeriod*((round*61+i)%4000), size: 3000, persistent: key%4 > 0, priority: uint8(d.IntN(2))})
	}
}

// publishKeys gives a key the same delivery mode each time.
func publishKeys(r *rig, d *rand.Rand, round int) {
	if status := r.Status(); status.Delayed+status.Dead > 0 {
		r.rest() // a browse can miss a message on its way between lanes
	}
	known := r.keysInUse()
	var drafts []draft
	var want []int
	for i := range 1 + d.IntN(60) {
		key := 1 + d.IntN(150)
		m := draft{ttl: Unlimited, id: key + keyPeriod*((round*61+i)%4000), size: 3000, persistent: key%4 > 0, priority: uint8(key % 2)}
		drafts = append(drafts, m)
		if _, isKnown := known[key]; !isKnown {
			known[key] = m.persistent
			want = append(want, m.id)
		}
	}
	_, end, _ := r.Span()
	r.publish(drafts...)
	var got []int
	for _, s := range r.browse(1 << 20) {
		if s.Seq >= end {
			got = append(got, idOf(s.Message))
		}
	}
	same(r.t, "the messages that got in", got, want)
}

func TestAPersistentMessageIsNoRepeatOfATransientOne(t *testing.T) {
	withRig(t, ample, func(r *rig) {
		s := settings(func(s *Settings) { s.KnowsKeys = true })
		r.unique = true
		r.open(s)
		r.publish(draft{ttl: Unlimited, id: 1}, draft{ttl: Unlimited, id: 1 + keyPeriod}, draft{ttl: Unlimited, id: 1 + 2*keyPeriod, persistent: true}, draft{ttl: Unlimited, id: 1 + 3*keyPeriod, persistent: true})
		r.rest()
		r.shut()
		r.open(s)
		r.publish(draft{ttl: Unlimited, id: 1 + 4*keyPeriod, persistent: true})
		same(t, "after a restart", r.drain(), []int{1 + 2*keyPeriod})
	})
}

func TestARepeatIsConfirmedOnlyWithItsOriginal(t *testing.T) {
	withRig(t, ample, func(r *rig) {
		r.unique = true
		r.open(settings(func(s *Settings) { s.KnowsKeys = true }))
		var repeat *receipt
		r.store.Atomically(func() {
			r.publish(draft{ttl: Unlimited, id: 1, persistent: true})
			_, repeat = r.publish(draft{ttl: Unlimited, id: 1 + keyPeriod, persistent: true})
			equal(t, "confirmed before the commit", repeat.confirmed(), false)
		})
		r.rest()
		equal(t, "confirmed after it", repeat.confirmed(), true)
	})
}

func TestTheKeysOfMessagesThatHaveLeftAreSweptAway(t *testing.T) {
	withRig(t, ample, func(r *rig) {
		r.unique = true
		r.open(settings(func(s *Settings) { s.KnowsKeys = true }))
		r.publish(draft{ttl: Unlimited, persistent: true})
		_, stuck, _ := r.get(false)
		for range 4 {
			r.publish(slices.Repeat([]draft{{ttl: Unlimited, persistent: true, size: 100}}, staleKeys)...)
			r.rest()
			equal(t, "drained", len(r.drain()), staleKeys)
			r.rest()
		}
		if left := r.storedKeys(); left > 2*staleKeys {
			t.Errorf("%d keys are stored for one message", left)
		}
		r.publish(draft{ttl: Unlimited, id: 1 + keyPeriod, persistent: true})
		same(t, "a repeat of the message that is held", r.drain(), nil)

		r.Settle([]Handle{stuck.Handle}, Ack)
		r.Configure(Defaults())
		r.rest()
		equal(t, "keys after it is switched off", r.storedKeys(), 0)
	})
}
