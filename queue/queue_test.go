package queue

import (
	"slices"
	"sync/atomic"
	"testing"
	"time"
	"unsafe"

	"github.com/leveret/leveret/persist/record"
)

var (
	small = draft{size: 10, ttl: Unlimited, persistent: true}
	// large fills a run by itself.
	large = draft{size: 60_000, ttl: Unlimited, persistent: true}
)

func (d draft) times(n int) []draft         { return slices.Repeat([]draft{d}, n) }
func (d draft) lasting(ttl int64) draft     { d.ttl = ttl; return d }
func (d draft) ranked(priority uint8) draft { d.priority = priority; return d }
func (d draft) transient() draft            { d.persistent = false; return d }

func settings(change func(*Settings)) Settings {
	s := Defaults()
	change(&s)
	return s
}

// holdAt makes everything that reaches a stage wait until release is called.
func (r *rig) holdAt(s stage) (release func()) {
	released := make(chan struct{})
	r.pause = func(at stage) {
		if at == s {
			<-released
		}
	}
	return func() { close(released) }
}

// consume subscribes, and collects the handles of what is delivered.
func (r *rig) consume(room int) *[]Handle {
	handles := new([]Handle)
	c := &receiver{room: room, take: func(d *Delivery) { *handles = append(*handles, d.Handle) }}
	equal(r.t, "subscribe", r.Subscribe(c, ConsumerOptions{}), nil)
	r.rest()
	return handles
}

func TestConfirmWaitsForSync(t *testing.T) {
	withRig(t, ample, func(r *rig) {
		release := r.holdAt(syncing)
		r.open(Defaults())
		_, persistent := r.publish(small)
		_, transient := r.publish(small.transient())
		r.rest()
		early := [2]bool{persistent.confirmed(), transient.confirmed()}
		release()
		equal(r.t, "confirmed before the sync: persistent, transient", early, [2]bool{false, true})
		r.rest()
		equal(r.t, "confirmed after the sync", persistent.confirmed(), true)
	})
}

func TestAcknowledgedMessageSkipsTheDisk(t *testing.T) {
	withRig(t, ample, func(r *rig) {
		release := r.holdAt(syncing)
		r.open(Defaults())
		handles := r.consume(10)
		r.publish(small)
		r.rest()
		_, confirm := r.publish(small, small, large, large)
		r.Settle([]Handle{(*handles)[1], (*handles)[4]}, Ack)
		release()
		r.rest()
		same(r.t, "written", r.spy.written, []int{1, 3, 4})
		equal(r.t, "confirmed", confirm.confirmed(), true)
	})
}

func TestDeliveryWaitsForItsMark(t *testing.T) {
	withRig(t, ample, func(r *rig) {
		r.open(Defaults())
		r.publish(small)
		r.rest()
		release := r.holdAt(syncing)
		handles := r.consume(1)
		early := r.Status().Unacked
		release()
		equal(r.t, "delivered before a crash would remember it", early, 0)
		r.rest()
		equal(r.t, "delivered after", len(*handles), 1)
	})
}

func TestOneSyncLetsAConsumerFillItsPrefetch(t *testing.T) {
	for _, tc := range []struct{ prefetch, taken int }{{0, 500}, {200, 200}, {1, 1}} {
		withRig(t, ample, func(r *rig) {
			r.open(Defaults())
			r.publish(slices.Repeat([]draft{small}, 500)...)
			r.rest()
			var syncs atomic.Int32
			released := make(chan struct{})
			r.pause = func(at stage) {
				if at == syncing && syncs.Add(1) > 1 {
					<-released
				}
			}
			equal(t, "subscribe", r.Subscribe(&receiver{room: tc.taken, take: func(*Delivery) {}}, ConsumerOptions{Prefetch: tc.prefetch}), nil)
			r.rest()
			early := r.Status().Unacked
			close(released)
			r.rest()
			equal(t, "delivered after one sync", early, int64(tc.taken))
			if mark := r.store.Lanes(r.id)[0].Delivered; mark > record.Seq(2*tc.taken+2) {
				t.Errorf("with a prefetch of %d, a crash would mark the messages below %d", tc.prefetch, mark)
			}
		})
	}
}

func TestUnusedQueueExpires(t *testing.T) {
	withRig(t, ample, func(r *rig) {
		r.open(settings(func(s *Settings) { s.Expires = 1000 }))
		c := &receiver{}
		for _, use := range []func(){
			r.Touch,
			func() { r.get(true) },
			func() { equal(r.t, "subscribe", r.Subscribe(c, ConsumerOptions{}), nil); r.pass(5000); c.Cancel() },
		} {
			r.pass(1000)
			use()
		}
		r.pass(1000)
		r.publish(small) // not a use
		equal(r.t, "expiries while in use", r.expiries, 0)
		r.pass(10)
		equal(r.t, "expiries once unused", r.expiries, 1)

		r.Touch()
		_, err := r.Delete(IfExpired)
		equal(r.t, "delete after a late use", err, ErrInUse)
		r.pass(1010)
		equal(r.t, "expiries once unused again", r.expiries, 2)
		_, err = r.Delete(IfExpired)
		equal(r.t, "delete", err, nil)
	})
}

func TestClosedQueueDoesNotExpire(t *testing.T) {
	withRig(t, ample, func(r *rig) {
		r.open(settings(func(s *Settings) { s.Expires, s.MaxLength, s.Overflow = 1000, 0, Reject }))
		r.Close()
		r.pass(2000)
		r.publish(small)
		r.rest()
		equal(r.t, "expiries", r.expiries, 0)
	})
}

func TestQuorumQueueStaysWhileAMessageIsHeld(t *testing.T) {
	withRig(t, ample, func(r *rig) {
		r.open(settings(func(s *Settings) { s.Expires, s.Quorum = 1000, true }))
		r.publish(small)
		d, _, err := r.Get(false)
		equal(r.t, "get", err, nil)
		r.pass(5000)
		r.Settle([]Handle{d.Handle}, Requeue)
		r.pass(1000)
		equal(r.t, "expiries while it is held, and just after", r.expiries, 0)
		r.pass(10)
		equal(r.t, "expiries once unused", r.expiries, 1)
	})
}

func TestWaitingDeadLettersKeepTheirQueue(t *testing.T) {
	withRig(t, ample, func(r *rig) {
		r.open(settings(func(s *Settings) { s.Expires, s.MessageTTL, s.DeadLetters, s.AtLeastOnce = 1000, 0, true, true }))
		r.keep(true)
		r.publish(small)
		r.pass(5000)
		_, err := r.Delete(IfEmpty)
		equal(r.t, "if empty", err, ErrNotEmpty)
		equal(r.t, "expiries while a letter waits", r.expiries, 0)
		r.keep(false)
		r.pass(2000)
		equal(r.t, "expiries once it has gone", r.expiries, 1)
	})
}

func TestDeleteKeepsToItsConditions(t *testing.T) {
	withRig(t, ample, func(r *rig) {
		r.open(Defaults())
		r.publish(small)
		r.consume(0)
		_, err := r.Delete(IfEmpty)
		equal(r.t, "if empty", err, ErrNotEmpty)
		_, err = r.Delete(IfUnused)
		equal(r.t, "if unused", err, ErrInUse)
		_, err = r.Delete(0)
		equal(r.t, "regardless", err, nil)
		_, _, err = r.Get(true)
		equal(r.t, "get", err, ErrDeleted)
		_, err = r.Append(nil, nil)
		equal(r.t, "append", err, ErrDeleted)
	})
}

func TestZeroTTLTakesNoRoomWithinItsBatch(t *testing.T) {
	for _, overflow := range []Overflow{DropHead, Reject} {
		withRig(t, ample, func(r *rig) {
			r.open(settings(func(s *Settings) { s.MaxLength, s.Overflow = 2, overflow }))
			r.publish(small)
			r.publish(small.lasting(0), small.lasting(0).ranked(1), small)
			same(r.t, "left", r.drain(), []int{1, 4})
		})
	}
}

func TestTrimWaitsForExpiryOnDisk(t *testing.T) {
	withRig(t, ample, func(r *rig) {
		r.open(Defaults())
		r.publish(small.lasting(100))
		r.shut()
		r.pass(200)
		release := r.holdAt(reading)
		r.open(Defaults())
		r.publish(small.ranked(1))
		r.Configure(settings(func(s *Settings) { s.MaxLength, s.MaxPriority = 1, 1 }))
		release()
		same(r.t, "left", r.drain(), []int{2})
	})
}

// The spy fails the test if a run is stored where the store may still wipe.
func TestPurgeSparesTheRangeOfAnUnwrittenRun(t *testing.T) {
	withRig(t, ample, func(r *rig) {
		r.open(settings(func(s *Settings) { s.Lazy = true }))
		var held []Handle
		for range 3 {
			r.publish(large.transient())
			_, d, _ := r.get(false)
			held = append(held, d.Handle)
		}
		r.publish(large.transient())
		r.Settle(held[:2], Requeue) // 1 is the head, 2 and 4 go cold, 3 stays unwritten
		r.rest()
		_, err := r.Purge()
		equal(r.t, "purge", err, nil)
		r.rest()
		r.budget.Charge(ample + 1)
		r.rest()
		r.budget.Charge(-ample - 1)
		same(r.t, "written", slices.Sorted(slices.Values(r.spy.written)), []int{2, 3, 4})
	})
}

// The spy fails the test if a range is reclaimed while it holds a run.
func TestReclaimWaitsForThePurge(t *testing.T) {
	withRig(t, ample, func(r *rig) {
		r.open(Defaults())
		r.publish(large.times(100)...)
		r.rest()
		var held []Handle
		for range 80 {
			_, d, _ := r.get(false)
			held = append(held, d.Handle)
		}
		r.shutOutReadyRuns()
		release := r.holdAt(syncing)
		r.Settle(held, Ack)
		r.rest()
		_, err := r.Purge()
		release()
		equal(r.t, "purge", err, nil)
		r.rest()
		r.checkNothingLeft()
	})
}

// shutOutReadyRuns makes every run of ready messages cold.
func (r *rig) shutOutReadyRuns() {
	r.rest()
	r.update(func() {
		for _, l := range r.lanes {
			for len(l.withReady) > 0 {
				r.forget(l.withReady[0])
			}
		}
	})
}

func TestDrainedBacklogIsReclaimed(t *testing.T) {
	withRig(t, ample, func(r *rig) {
		r.open(Defaults())
		r.publish(large.times(100)...)
		r.rest()
		equal(r.t, "drained", len(r.drain()), 100)
		r.rest()
		same(r.t, "reclaimed", r.spy.vacated, []span{{record.Lane{Queue: queueID}, 0, 101}})
	})
}

// The spy fails the test if a range is reclaimed while it holds a run.
func TestReclaimGoesRoundAStuckMessage(t *testing.T) {
	withRig(t, ample, func(r *rig) {
		r.open(Defaults())
		r.publish(large.times(300)...)
		r.rest()
		r.get(false)
		for range 290 {
			r.get(true)
		}
		r.rest()
		equal(r.t, "ranges reclaimed", len(r.spy.vacated), 1)
		equal(r.t, "start of the range", r.spy.vacated[0].from, 2)
	})
}

func TestColdBacklogExpiresPastACongestedTarget(t *testing.T) {
	withRig(t, 1<<20, func(r *rig) {
		r.congested = []<-chan struct{}{make(chan struct{})}
		r.open(settings(func(s *Settings) { s.DeadLetters = true }))
		r.publish(small)
		r.publish(small.lasting(100).times(3 * maxDying)...)
		r.rest()
		r.pass(110)
		time.Sleep(time.Minute)
		equal(r.t, "letters", len(r.takeLetters()), 3*maxDying)
		equal(r.t, "the due index was used", r.spy.dueReads.Load() > 0, true)
		same(r.t, "left", r.drain(), []int{1})
	})
}

func TestPressureDuringTheReclaimPauseIsRelieved(t *testing.T) {
	withRig(t, 1000, func(r *rig) {
		r.open(Defaults())
		r.publish(large.transient().times(2)...)
		r.rest()
		r.get(false)
		time.Sleep(reclaimPause / 2)
		r.get(false)
		r.rest()
		equal(r.t, "memory in use", r.budget.Used(), 0)
	})
}

func TestReadAheadStaysWithinTheBudget(t *testing.T) {
	withRig(t, 200<<10, func(r *rig) {
		r.open(Defaults())
		r.publish(large.times(30)...)
		r.consume(1)
		before := r.spy.reads.Load()
		for range 10 {
			r.Status()
			r.rest()
		}
		equal(r.t, "reads for a consumer that takes nothing", r.spy.reads.Load()-before, 0)
	})
}

func TestPublisherIsHeldBackUntilTheDiskCatchesUp(t *testing.T) {
	withRig(t, ample, func(r *rig) {
		release := r.holdAt(syncing)
		r.open(Defaults())
		r.publish(large.times(2 * maxUnwrittenBytes / large.size)...)
		result, _ := r.Append(nil, nil)
		release()
		equal(r.t, "congested", result.Congested != nil, true)
		<-result.Congested
	})
}

func TestUntakenLettersHoldUpNoRetry(t *testing.T) {
	for _, mostUntaken := range []int{maxUntakenLetters, maxUntaken} {
		withRig(t, ample, func(r *rig) {
			r.budget.untakenLetters = mostUntaken
			s := Defaults()
			s.DeadLetters, s.AtLeastOnce, s.RetryAfter, s.Retry = true, true, Requeues, Retry{Min: 10, Max: 10}
			r.open(s)
			r.keep(true)
			r.publish(make([]draft, maxUntaken)...) // each has a TTL of 0
			r.pass(1)
			equal(t, "as many are untaken as can be", len(r.takeLetters()) >= mostUntaken, true)

			r.publish(draft{ttl: Unlimited})
			id, d, _ := r.get(false)
			r.Settle([]Handle{d.Handle}, Requeue)
			r.rest()
			r.pass(11)
			same(t, "retried", r.drain(), []int{id})
		})
	}
}

// With the allocator's header, one byte more costs 128, for each of perhaps 100,000 queues.
func TestAQueueKeepsToItsSizeClass(t *testing.T) {
	if size := unsafe.Sizeof(Queue{}); size > 760 {
		t.Errorf("a queue takes %d bytes: put its small fields together", size)
	}
}

func TestGrantedMessageIsTakenByAQueueThatHasFilled(t *testing.T) {
	withRig(t, ample, func(r *rig) {
		r.open(settings(func(s *Settings) { s.MaxLength, s.Overflow = 2, Reject }))
		r.publish(small)
		content := record.Content{TTL: Unlimited}
		m := content.Append(nil)
		asked, err := r.Grant([]record.Message{m, m})
		equal(t, "grant", err, nil)
		same(t, "refused", asked.Refused, []int{1})
		r.publish(small)
		_, err = r.AppendGranted([]record.Message{m}, nil)
		equal(t, "append", err, nil)
		equal(t, "ready", r.Status().Ready, 3)
	})
}

// In a cluster, a move waits for its target's leader, which may be waiting for such a read.
func TestAQueueReadsWhileItsMessagesAreBeingMoved(t *testing.T) {
	withRig(t, ample, func(r *rig) {
		r.open(Defaults())
		large := draft{ttl: Unlimited, persistent: true, size: maxRunSize}
		r.publish(large, large)
		r.shut()
		r.open(Defaults())
		r.extract(r.browse(1)[1:], func(int) bool {
			r.mu.Lock()
			defer r.mu.Unlock()
			equal(t, "the turn to read is taken", r.readComing(), false)
			return true
		})
	})
}

func TestAHeldMessageCanBeAUseOfItsQueue(t *testing.T) {
	withRig(t, ample, func(r *rig) {
		r.open(settings(func(s *Settings) { s.HeldIsUse = true }))
		r.publish(draft{ttl: Unlimited})
		_, d, _ := r.get(false)
		_, err := r.Delete(IfEmpty | IfUnused)
		equal(t, "while it is held", err, ErrInUse)
		r.Settle([]Handle{d.Handle}, Ack)
		_, err = r.Delete(IfEmpty | IfUnused)
		equal(t, "afterwards", err, nil)
	})
}
