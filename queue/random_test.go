package queue

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"testing"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the first seed of the property tests")
	seedCount = flag.Uint64("seeds", 24, "how many seeds each property test runs")
)

// forSeeds runs a subtest for each seed. To repeat one: go test ./queue -seed N -seeds 1.
func forSeeds(t *testing.T, test func(*rig, *dice)) {
	for seed := *firstSeed; seed < *firstSeed+*seedCount; seed++ {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			t.Parallel()
			d := newDice(seed)
			withRig(t, pick[int64](d, 1, 20<<10, 200<<10, 2<<20, ample), func(r *rig) {
				r.durable = !d.oneIn(8)
				test(r, d)
			})
		})
	}
}

// dice makes a seed's choices. Each seed leaves some features out, as those
// that empty a queue would otherwise keep any backlog from forming.
type dice struct {
	*rand.Rand
	priorities            []uint8
	ttls                  []int64
	sizes                 []int
	persistence           []bool
	blobs                 bool
	limits, ageing, waits bool
}

func newDice(seed uint64) *dice {
	d := &dice{Rand: rand.New(rand.NewPCG(seed, 0))}
	d.priorities = pick(d, []uint8{0}, []uint8{0, 7}, []uint8{0, 1, 2, 5, 9, 255})
	d.ttls = pick(d, []int64{Unlimited}, []int64{Unlimited, Unlimited, Unlimited, 0, 50, 500, 4000}, []int64{100, 900, 3000, 20_000, 1 << 40})
	d.sizes = pick(d, []int{0, 10, 300}, []int{0, 100, 3000, 40_000}, []int{20_000, 70_000})
	d.persistence = pick(d, []bool{true}, []bool{false}, []bool{true, false})
	d.blobs, d.limits, d.ageing = d.oneIn(3), d.oneIn(2), d.oneIn(2)
	d.waits = d.oneIn(2)
	return d
}

func pick[T any](d *dice, from ...T) T { return from[d.IntN(len(from))] }

func (d *dice) oneIn(n int) bool { return d.IntN(n) == 0 }

// millis is a multiple of 10, as are all TTLs, so a test never looks in the
// moment by which a timer may be late.
func (d *dice) millis() int64 { return pick[int64](d, 10, 10, 50, 100, 400, 1000, 3000) }

func (d *dice) drafts() []draft {
	drafts := make([]draft, pick(d, 1, 1, 2, 5, 12, 30))
	mixed, priority := d.oneIn(2), pick(d, d.priorities...)
	for i := range drafts {
		if mixed {
			priority = pick(d, d.priorities...)
		}
		drafts[i] = draft{size: d.IntN(pick(d, d.sizes...) + 1), ttl: pick(d, d.ttls...), priority: priority, persistent: pick(d, d.persistence...)}
		drafts[i].blob = d.blobs && drafts[i].size > 0 && d.oneIn(6)
	}
	return drafts
}

func (d *dice) settings() Settings {
	s := Defaults()
	if d.ageing {
		s.MessageTTL = pick(d, Unlimited, Unlimited, 0, 200, 2000, 10_000, 1<<40)
	}
	if d.limits {
		s.MaxLength = pick(d, Unlimited, Unlimited, 0, 1, 5, 20, 60)
		s.MaxBytes = pick(d, Unlimited, Unlimited, Unlimited, 0, 1000, 50_000, 600_000)
	}
	s.Expires = pick(d, Unlimited, Unlimited, 1000)
	s.DeliveryLimit = pick(d, Unlimited, Unlimited, 0, 1, 3)
	s.Overflow = pick(d, DropHead, DropHead, Reject, RejectAndDeadLetter)
	s.MaxPriority = pick[uint8](d, 0, 0, 1, 5, 255)
	s.DeadLetters, s.AtLeastOnce = !d.oneIn(4), d.oneIn(3)
	s.SingleActive, s.Lazy, s.Quorum = d.oneIn(4), d.oneIn(3), d.oneIn(4)
	if d.waits && !d.oneIn(4) {
		s.RetryAfter = pick(d, Failures, Requeues, Failures|Requeues)
		s.Retry = Retry{Min: d.millis(), Multiplier: pick[float64](d, 0, 2, 3)}
		s.Retry.Max = s.Retry.Min * pick[int64](d, 1, 5, 100)
	}
	if d.waits && len(d.priorities) > 1 {
		s.MaxBytes = Unlimited // by bytes and across priorities, a trim depends on how many are released at once
	}
	return s
}

// delays gives the drafts their delays, if the seed has any.
func (d *dice) delays(drafts []draft) []draft {
	for i := range drafts {
		drafts[i].delay = pick(d, 10, d.millis(), d.millis(), 1<<40)
	}
	if !d.waits {
		return nil
	}
	return drafts
}

func (d *dice) consumer() (options ConsumerOptions, room int) {
	return ConsumerOptions{NoAck: d.oneIn(5), Exclusive: d.oneIn(10), Priority: pick[int64](d, 0, 0, 0, -1, 3)}, pick(d, 0, 1, 3, 10, 50)
}

// some chooses a few of the ids: the first ones, or any.
func (d *dice) some(ids []int) []int {
	if d.oneIn(2) {
		d.Shuffle(len(ids), func(i, j int) { ids[i], ids[j] = ids[j], ids[i] })
	}
	return ids[:min(len(ids), pick(d, 1, 2, 5, 100))]
}

// action is a kind of step, and how often it is taken.
type action struct {
	weight int
	do     func()
}

func (d *dice) act(actions []action) {
	for {
		if a := pick(d, actions...); d.IntN(30) < a.weight {
			a.do()
			return
		}
	}
}
