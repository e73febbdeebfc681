package queue

import (
	"bytes"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2"

	"github.com/leveret/leveret/persist/record"
)

// Where a key's section is, and the sections, as docs/format.md has them.
const sectionAt, laneSection, runSection, dueSection = 9, 0, 1, 2

func inSection(section byte) func([]byte) bool {
	return func(key []byte) bool { return key[0] == 'p' && key[sectionAt] == section }
}

func isEntries(key []byte) bool { return inSection(runSection)(key) && key[len(key)-1] == 0 }
func isMarks(key []byte) bool   { return inSection(runSection)(key) && key[len(key)-1] == 1 }
func isPiece(key []byte) bool   { return key[0] == 'b' && key[sectionAt] == 0 }

// tamper replaces the value of the nth chosen key of a stopped store, or with nil deletes it.
func (r *rig) tamper(chosen func(key []byte) bool, n int, value []byte) {
	r.t.Helper()
	r.tampered = true
	db, err := pebble.Open("data/store", &pebble.Options{FS: r.fs, Logger: quiet{pebble.DefaultLogger}})
	equal(r.t, "open", err, nil)
	it, err := db.NewIter(nil)
	equal(r.t, "iterate", err, nil)
	var keys [][]byte
	for it.First(); it.Valid(); it.Next() {
		if chosen(it.Key()) {
			keys = append(keys, bytes.Clone(it.Key()))
		}
	}
	equal(r.t, "iterate", it.Close(), nil)
	if value == nil {
		equal(r.t, "delete", db.Delete(keys[n], nil), nil)
	} else {
		equal(r.t, "set", db.Set(keys[n], value, nil), nil)
	}
	equal(r.t, "close", db.Close(), nil)
}

type quiet struct{ pebble.Logger }

func (quiet) Infof(string, ...any) {}

// fillRuns stores the messages 1 to 12, in four runs of three.
func (r *rig) fillRuns(ttl int64) {
	for range 4 {
		d := draft{size: 100, ttl: ttl, persistent: true}
		r.publish(d, d, d)
		r.rest()
	}
}

func idsWithout(last int, lost ...int) (ids []int) {
	for id := 1; id <= last; id++ {
		if !slices.Contains(lost, id) {
			ids = append(ids, id)
		}
	}
	return ids
}

func (r *rig) wantDamage(lost int, says string) {
	r.t.Helper()
	r.rest()
	trouble := r.store.Trouble()
	equal(r.t, "messages reported lost", trouble.Lost, int64(lost))
	if len(trouble.Notices) == 0 || !strings.Contains(trouble.Notices[0].Problem, says) {
		r.t.Fatalf("the notices do not say %q: %+v", says, trouble.Notices)
	}
}

func TestDamagedRecordsTakeDownOnlyThemselves(t *testing.T) {
	junk := []byte{0xFF, 0xFF}
	for _, tc := range []struct {
		name   string
		key    func([]byte) bool
		nth    int
		value  []byte
		lost   []int
		says   string
		inFile bool
	}{
		{"a run that does not parse", isEntries, 1, junk, []int{4, 5, 6}, "run 6", true},
		{"the first run", isEntries, 0, junk, []int{1, 2, 3}, "run 3", true},
		{"a run that is missing", isEntries, 2, nil, []int{7, 8, 9}, "does not hold", false},
		{"the last run", isEntries, 3, nil, []int{10, 11, 12}, "does not hold", false},
		{"the lane's state", inSection(laneSection), 0, junk, nil, "made anew", false},
		{"counts that are too low", inSection(laneSection), 0, record.LaneState{Head: 1, End: 13, Tally: record.Tally{Live: 4, Bytes: 400}}.Append(nil), nil, "more messages", false},
	} {
		for _, ttl := range []int64{record.Never, 1e6} {
			t.Run(tc.name, func(t *testing.T) {
				withRig(t, ample, func(r *rig) {
					r.open(Defaults())
					r.fillRuns(ttl)
					r.shut()
					r.tamper(tc.key, tc.nth, tc.value)
					r.open(Defaults())
					equal(t, "Verify sees it", r.store.Verify(queueID) != nil, true)
					r.publish(draft{size: 100, ttl: ttl, persistent: true})
					same(t, "delivered", r.drain(), idsWithout(13, tc.lost...))
					r.wantDamage(len(tc.lost), tc.says)
					equal(t, "bytes are kept", r.store.Trouble().Notices[0].File != "", tc.inFile)
					equal(t, "Verify afterwards", r.store.Verify(queueID), nil)
					r.checkNothingLeft()
				})
			})
		}
	}
}

func TestMendedQueueKeepsItsCountsAndDeadlines(t *testing.T) {
	withRig(t, ample, func(r *rig) {
		r.open(Defaults())
		r.fillRuns(1000)
		r.shut()
		r.tamper(isEntries, 0, []byte{9})
		r.open(Defaults())
		id, _, left := r.get(true)
		equal(t, "first message, and those left", [2]int64{int64(id), left}, [2]int64{4, 8})
		r.rest()
		r.checkAtRest()
		r.shut()
		r.open(Defaults())
		equal(t, "ready after a restart", r.Status().Ready, 8)
		r.pass(2000)
		equal(t, "ready after their TTL", r.Status().Ready, 0)
		r.checkNothingLeft()
	})
}

func TestDamagedMarksBringARunBackAsRepeats(t *testing.T) {
	withRig(t, ample, func(r *rig) {
		r.open(Defaults())
		r.fillRuns(record.Never)
		r.get(true)
		r.shut()
		r.tamper(isMarks, 0, []byte{0xFF})
		r.open(Defaults())
		id, d, left := r.get(true)
		equal(t, "first message, and those left", [2]int64{int64(id), left}, [2]int64{1, 11})
		equal(t, "redelivered", d.Redelivered, true)
		same(t, "the rest", r.drain(), idsWithout(12, 1))
		r.wantDamage(0, "marks")
		r.checkNothingLeft()
	})
}

func TestMessageWithUnreadablePropertiesIsSetAsideAlone(t *testing.T) {
	withRig(t, ample, func(r *rig) {
		r.open(Defaults())
		r.tampered = true
		var batch []record.Message
		for id, properties := range [][]byte{{0, 0}, {0x80, 0, 200}, {0, 0}} {
			c := record.Content{RoutingKey: []byte{0, 0, 0, byte(id + 1)}, Properties: properties, Body: body(id+1, 50), TTL: record.Never, Persistent: true}
			batch = append(batch, c.Append(nil))
			r.spy.expect(id+1, &receipt{})
		}
		r.spy.receipts[1].holds, r.spy.receipts[2].holds, r.spy.receipts[3].holds = 1, 1, 1
		_, err := r.Append(batch, nil)
		equal(t, "append", err, nil)
		r.shut()
		r.open(Defaults())
		equal(t, "messages that are shown", len(r.browse(1<<20)), 2)
		same(t, "delivered", r.drain(), []int{1, 3})
		r.wantDamage(1, "message 2")
		r.checkNothingLeft()
	})
}

func TestBodyWithoutAPieceIsNeverDelivered(t *testing.T) {
	for piece := range 3 {
		withRig(t, ample, func(r *rig) {
			r.open(Defaults())
			small := draft{size: 100, ttl: record.Never, persistent: true}
			r.publish(small, draft{size: 300 << 10, ttl: record.Never, persistent: true, blob: true}, small)
			r.shut()
			r.tamper(isPiece, piece, nil)
			r.open(Defaults())
			equal(t, "Verify sees it", r.store.Verify(queueID) != nil, true)
			same(t, "delivered", r.drain(), []int{1, 3})
			r.wantDamage(1, "lacks its piece")
			kept, err := r.fs.Stat("data/" + r.store.Trouble().Notices[0].File + ".body")
			equal(t, "the rest of the body is kept", err == nil && kept.Size() > 200<<10, true)
			r.checkNothingLeft()
		})
	}
}

func TestDamagedDelayedRunIsSetAside(t *testing.T) {
	for _, value := range [][]byte{{0xFF}, nil} {
		withRig(t, ample, func(r *rig) {
			r.open(Defaults())
			for _, delay := range []int64{100, 200, 300} {
				r.publish(draft{size: 10, ttl: record.Never, persistent: true, delay: delay})
			}
			r.shut()
			r.tamper(inSection(dueSection), 1, value)
			r.open(Defaults())
			r.pass(1000)
			same(t, "released", r.takeLetters(), []death{{1, record.Released}, {3, record.Released}})
			r.wantDamage(1, "delayed")
			r.checkNothingLeft()
		})
	}
}

func TestReplacedQueueSetsNothingAside(t *testing.T) {
	withRig(t, ample, func(r *rig) {
		r.open(Defaults())
		r.fillRuns(record.Never)
		r.shut()
		r.tamper(isEntries, 0, []byte{9})
		r.open(Defaults())
		r.env.Repair = func() bool { return true }
		_, _, err := r.Get(true)
		equal(t, "get", err, ErrDeleted)
		r.rest()
		equal(t, "stored count", r.store.Lanes(queueID)[0].Tally.Live, 12)
		equal(t, "notices", len(r.store.Trouble().Notices), 0)
	})
}

func TestLostBodyIsNotTakenForANewOne(t *testing.T) {
	withRig(t, ample, func(r *rig) {
		large := draft{size: 1000, ttl: record.Never, persistent: true, blob: true}
		r.open(Defaults())
		r.publish(large)
		r.shut()
		for range 2 { // its piece, and its referrer
			r.tamper(func(key []byte) bool { return key[0] == 'b' }, 0, nil)
		}
		r.open(Defaults())
		r.publish(large)
		same(t, "delivered", r.drain(), []int{2})
		r.wantDamage(1, "lacks its piece")
	})
}

func TestRetryWhoseBodyLacksAPieceIsNotDelivered(t *testing.T) {
	withRig(t, 1, func(r *rig) {
		retrying := settings(func(s *Settings) { s.RetryAfter, s.Retry = Requeues, Retry{Min: 10, Max: 10} })
		r.open(retrying)
		r.publish(draft{size: 1000, ttl: record.Never, persistent: true, blob: true}, draft{size: 10, ttl: record.Never, persistent: true})
		_, d, _ := r.get(false)
		r.Settle([]Handle{d.Handle}, Requeue)
		r.rest()
		r.shut()
		r.tamper(isPiece, 0, nil)
		r.open(retrying)
		r.pass(100)
		same(t, "delivered", r.drain(), []int{2})
		r.wantDamage(1, "lacks its piece")
	})
}

func TestQueueThatIsBeingMendedHoldsNoTurn(t *testing.T) {
	const count = 100
	withRig(t, 1000, func(r *rig) {
		r.tampered = true
		r.setDisk(DiskFull)
		r.open(settings(deadLettering))
		r.publish(small.lasting(0).times(count)...)
		r.pass(5)
		mayMend := make(chan struct{})
		r.update(func() {
			r.env.Repair = func() bool {
				<-mayMend
				return false
			}
			r.foundDamage(errors.New("a doubt"))
		})
		r.rest()
		r.setDisk(DiskAmple)
		r.rest()
		r.budget.gate.mu.Lock()
		taken := r.budget.gate.inFlight
		r.budget.gate.mu.Unlock()
		close(mayMend)
		r.rest()
		equal(t, "taken of the gate during the mend", taken, 0)
		r.wantLetters(count)
	})
}
