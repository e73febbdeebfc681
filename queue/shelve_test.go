package queue

import (
	"testing"
	"testing/synctest"

	"github.com/leveret/leveret/persist/record"
)

func deadLettering(s *Settings) { s.DeadLetters = true }

// wantLetters requires the letters of the ids from 1 to count, in that order.
func (r *rig) wantLetters(count int) {
	r.t.Helper()
	letters := r.takeLetters()
	equal(r.t, "letters", len(letters), count)
	for i, letter := range letters {
		equal(r.t, "the next letter", letter.id, i+1)
	}
}

func (r *rig) wantFewLettersInMemory() {
	r.t.Helper()
	r.mu.Lock()
	defer r.mu.Unlock()
	if most := leastKeptLetters + 2*maxRunSize/entryOverhead; r.dead > int64(most) || len(r.dying) > most {
		r.t.Fatalf("%d letters are in memory, want at most %d", r.dead, most)
	}
}

func TestLettersWaitOnDiskUnderAnAlarm(t *testing.T) {
	const count = 40_000
	for name, d := range map[string]draft{"persistent": small, "transient": small.transient()} {
		t.Run(name, func(t *testing.T) {
			withRig(t, ample, func(r *rig) {
				r.setDisk(DiskFull)
				r.open(settings(deadLettering))
				r.publish(d.lasting(0).times(count)...)
				r.pass(5)
				r.wantLetters(0)
				r.wantFewLettersInMemory()
				equal(t, "counted", r.Status().Dead, count)
				equal(t, "browsed", len(r.browse(1<<20)), count)
				r.checkAtRest()

				r.setDisk(DiskAmple)
				r.rest()
				r.wantLetters(count)
				r.checkNothingLeft()
			})
		})
	}
}

func atLeastOnceWithTTL(s *Settings) { s.DeadLetters, s.AtLeastOnce, s.MessageTTL = true, true, 10 }

// parkBacklog has so many messages expire, a thousand at a time, while no target takes them.
func (r *rig) parkBacklog(d draft, count int) {
	r.keep(true)
	r.open(settings(atLeastOnceWithTTL))
	for range count / 1000 {
		r.publish(d.times(1000)...)
		r.pass(100)
		r.takeLetters()
	}
}

func (r *rig) wantFewUntaken() {
	r.t.Helper()
	r.mu.Lock()
	defer r.mu.Unlock()
	if most := int64(3 * maxUntakenLetters); r.dead > most {
		r.t.Fatalf("%d letters are in memory, want at most %d", r.dead, most)
	}
}

func TestLettersWithoutATargetWaitOnDisk(t *testing.T) {
	const count = 60_000
	for name, d := range map[string]draft{"persistent": small, "transient": small.transient()} {
		t.Run(name, func(t *testing.T) {
			withRig(t, ample, func(r *rig) {
				r.parkBacklog(d, count)
				r.wantFewUntaken()
				r.checkAtRest()
				if d.persistent {
					r.shut()
					r.open(settings(atLeastOnceWithTTL))
					r.pass(5000)
					r.wantFewUntaken()
				}
				status := r.Status()
				equal(t, "counted", status.Dead+status.Ready, count)

				r.takeLetters()
				r.keep(false)
				r.pass(5000)
				r.wantLetters(count)
				r.checkNothingLeft()
			})
		})
	}
}

func TestLettersBehindTheUntakenHoldUpNoClient(t *testing.T) {
	const count = 30_000
	withRig(t, ample, func(r *rig) {
		r.parkBacklog(small, count)
		appended, err := r.Append(nil, nil)
		equal(t, "publishers go on", err == nil && appended.Congested == nil, true)
		r.publish(small)
		same(t, "got", r.drain(), []int{count + 1})
		r.rest()
		r.FlushDeadLetters()
		_, err = r.Delete(IfEmpty)
		equal(t, "if empty", err, ErrNotEmpty)
		_, err = r.Purge()
		equal(t, "purge", err, nil)
		r.rest()
		r.checkNothingLeft()
	})
}

func TestShelvedLettersSurviveARestart(t *testing.T) {
	const count = 20_000
	withRig(t, ample, func(r *rig) {
		r.setDisk(DiskFull)
		r.open(settings(deadLettering))
		r.publish(small.lasting(0).times(count)...)
		r.pass(5)
		r.shut()
		r.open(settings(deadLettering))
		r.pass(5)
		r.wantLetters(0)
		r.wantFewLettersInMemory()
		r.setDisk(DiskAmple)
		r.rest()
		r.wantLetters(count)
		r.checkNothingLeft()
	})
}

func TestConsumerGetsPastLettersThatWait(t *testing.T) {
	const count = 40_000
	withRig(t, ample, func(r *rig) {
		r.open(settings(func(s *Settings) { s.DeadLetters, s.MessageTTL = true, 1000 }))
		r.publish(small.times(count)...)
		r.pass(900)
		r.publish(small)
		r.setDisk(DiskShort)
		r.pass(200)
		equal(t, "most of what expired is left unread", r.Status().Dead < count/2, true)
		same(t, "got", r.drain(), []int{count + 1})
		r.rest()
		r.wantFewLettersInMemory()

		r.setDisk(DiskAmple)
		r.rest()
		r.wantLetters(count)
		r.checkNothingLeft()
	})
}

func TestLettersThatWaitHoldUpNoRetry(t *testing.T) {
	withRig(t, 1000, func(r *rig) {
		r.setDisk(DiskFull)
		r.open(settings(func(s *Settings) { s.DeadLetters, s.RetryAfter, s.Retry = true, Requeues, Retry{Min: 10, Max: 10} }))
		r.publish(small.lasting(0).times(2 * maxDying)...)
		r.publish(large)
		id, d, _ := r.get(false)
		r.rest()
		r.Settle([]Handle{d.Handle}, Requeue)
		r.rest()
		r.pass(11)
		same(t, "retried", r.drain(), []int{id})
	})
}

func TestDueMessagesWaitUnderAnAlarm(t *testing.T) {
	const count = 20_000
	withRig(t, ample, func(r *rig) {
		r.open(settings(deadLettering))
		r.publish(draft{size: 100, ttl: Unlimited, persistent: true, delay: 100}.times(count)...)
		r.rest()
		r.setDisk(DiskShort)
		r.pass(200)
		r.wantLetters(0)
		equal(t, "most are left where they were", r.Status().Delayed > count/2, true)
		r.setDisk(DiskAmple)
		r.rest()
		r.wantLetters(count)
	})
}

func TestLettersThatWaitKeepTheirQueueUntilAPurge(t *testing.T) {
	withRig(t, ample, func(r *rig) {
		r.setDisk(DiskFull)
		r.open(settings(func(s *Settings) { s.DeadLetters, s.Expires = true, 1000 }))
		r.publish(small.lasting(0).times(5000)...)
		r.pass(5000)
		r.FlushDeadLetters()
		_, err := r.Delete(IfEmpty)
		equal(t, "if empty", err, ErrNotEmpty)
		equal(t, "expiries", r.expiries, 0)
		_, err = r.Purge()
		equal(t, "purge", err, nil)
		r.rest()
		r.checkNothingLeft()
		equal(t, "expiries after the purge", r.expiries, 1)
	})
}

func TestFlushUnderAnAlarmKeepsToItsAllowance(t *testing.T) {
	for _, tc := range []struct{ cost, want int }{{1, 2000}, {flushAllowance / 256, 256}} {
		withRig(t, ample, func(r *rig) {
			r.stepLetters, r.letterCost = 1, tc.cost
			r.setDisk(DiskShort)
			r.open(settings(deadLettering))
			r.publish(small.lasting(0).times(2000)...)
			r.pass(5)
			r.FlushDeadLetters()
			r.rest()
			r.wantLetters(tc.want)
		})
	}
}

// heldJournal commits when it is told to.
type heldJournal struct{ scheduled chan record.Source }

func (j heldJournal) Schedule(s record.Source) { j.scheduled <- s }
func (heldJournal) Hurry()                     {}
func (heldJournal) Atomically(change func())   { change() }

func TestGateAdmitsAStepForEachThatIsCommitted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const steps = 20
		env := &Env{Budget: NewBudget(ample)}
		journal := heldJournal{make(chan record.Source, steps)}
		for range steps {
			go func() { env.TakeTurn(env.Budget.FullStep()).End(journal) }()
		}
		for left := steps; left > 0; left-- {
			synctest.Wait()
			equal(t, "steps that are not committed", len(journal.scheduled), min(left, stepsInFlight))
			(<-journal.scheduled).Committed()
		}
	})
}

func TestSuspendedTurnsTakeNoRoomAtTheGate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const steps = stepsInFlight + 1
		budget := NewBudget(ample)
		ask := func(env *Env) heldJournal {
			journal := heldJournal{make(chan record.Source, steps)}
			for range steps {
				go func() { env.TakeTurn(budget.FullStep()).End(journal) }()
			}
			synctest.Wait()
			return journal
		}
		commit := func(journal heldJournal, count int) {
			for range count {
				(<-journal.scheduled).Committed()
			}
			synctest.Wait()
		}
		suspended := &Env{Budget: budget}
		own := ask(suspended)
		others := ask(&Env{Budget: budget})
		suspended.SuspendTurns()
		synctest.Wait()
		equal(t, "the others' turns", len(others.scheduled), stepsInFlight)
		commit(own, 1)
		equal(t, "the others' turns after a suspended one has ended", len(others.scheduled), stepsInFlight)
		commit(others, steps)
		equal(t, "suspended turns", len(own.scheduled), stepsInFlight-1)

		suspended.ResumeTurns()
		commit(own, steps-1)
		equal(t, "bytes in flight", budget.gate.inFlight, 0)
	})
}
