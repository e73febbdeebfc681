package crashtest_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/leveret/leveret/crashtest"
)

var (
	firstSeed  = flag.Uint64("seed", 1, "the first seed of TestMixedFaults")
	seedCount  = flag.Uint64("seeds", usualSeeds, "how many seeds it runs")
	firstFault = flag.String("fault", "", "the fault with which each seed begins; seeds that it does not suit are skipped")
)

// TestMixedFaults runs a random subset of what clients do through a random
// subset of faults. A seed fixes both, but not how goroutines interleave, so a
// failure may take some repeats to come again.
func TestMixedFaults(t *testing.T) {
	for seed := *firstSeed; seed < *firstSeed+*seedCount; seed++ {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			t.Parallel()
			p := newPlan(seed)
			if *firstFault != "" {
				p.first = faultNamed(t, *firstFault, p)
			}
			if err := simulate(t, p, (*world).runMixed); err != nil {
				t.Errorf("%v\nrepeat with: go test ./crashtest -run MixedFaults -seed %d -seeds 1 -fault %q -count 20", err, seed, *firstFault)
			}
		})
	}
}

func faultNamed(t *testing.T, name string, p plan) *fault {
	i := slices.IndexFunc(faults, func(f fault) bool { return f.name == name })
	if i < 0 {
		t.Fatalf("the faults are %q", faults)
	}
	if !faults[i].suits(p) {
		t.Skip("the fault does not suit this seed")
	}
	return &faults[i]
}

// plan is what a seed chooses.
type plan struct {
	seed   uint64
	nodes  int
	rows   []*crashtest.Row
	faults []fault
	first  *fault // nil leaves it to chance
	// rounds is how many times one of the faults strikes.
	rounds int

	// stepwise has a cluster first go through freezeAtEachStep.
	stepwise bool

	smallDisk       bool
	smallBudget     bool
	skewedClocks    bool
	logForTheAbsent int64
}

func newPlan(seed uint64) plan {
	r := rand.New(rand.NewPCG(seed, 3))
	p := plan{seed: seed, nodes: oneOf(r, 1, 1, 1, 1, 3, 3, 3, 3, 3, 5), rounds: 3 + r.IntN(4)}
	p.smallDisk = r.IntN(4) == 0
	p.smallBudget = r.IntN(2) == 0
	size := oneOf(r, 5, 15, 30)
	if p.nodes > 1 {
		p.skewedClocks = r.IntN(4) == 0
		p.logForTheAbsent = oneOf[int64](r, 0, 1, 2000)
		p.stepwise = r.IntN(4) == 0
		size = oneOf(r, 4, 8, 14)
	}
	p.rows = crashtest.Choose(r, size, !p.skewedClocks)
	p.faults = chooseFaults(r, p)
	return p
}

func (p plan) String() string {
	return fmt.Sprintf("seed %d: %d nodes, small disk: %t, small budget: %t, skewed clocks: %t, log for the absent: %d\nrows: %q\nfaults: %q",
		p.seed, p.nodes, p.smallDisk, p.smallBudget, p.skewedClocks, p.logForTheAbsent, p.rows, p.faults)
}

func (p plan) hasRow(name string) bool {
	return slices.ContainsFunc(p.rows, func(row *crashtest.Row) bool { return row.Name == name })
}

// pace is the longest pause of a client. Between faults, more work would only cost time.
func (p plan) pace() time.Duration {
	if p.nodes == 1 {
		return 500 * time.Millisecond
	}
	return 3 * time.Second
}

func (w *world) runMixed() {
	if w.nodes == 1 {
		w.cutStartups(w.hosts[0])
	}
	w.begin()
	if w.stepwise {
		w.freezeAtEachStep()
	}
	for round := range w.rounds {
		// Some faults come while the last has hardly begun.
		w.sleepUpTo(w.pace() / oneOf[time.Duration](w.random, 1, 2, 2, 100))
		f := oneOf(w.random, w.faults...)
		if round == 0 && w.first != nil {
			f = *w.first
		}
		w.tell("%s", f.name)
		f.do(w)
		if w.nodes == 1 && w.hosts[0].process == nil {
			w.nextLife()
		}
		switch w.random.IntN(6) {
		case 0:
			w.recover()
		case 1, 2:
			w.sleepUpTo(w.pace())
			w.repair()
		}
	}
	w.end()
}

// begin starts the nodes on empty disks, and the clients.
func (w *world) begin() {
	w.repair()
	w.awaitHealth()
	w.must(w.ledger.Declare(w.site()))
	w.startLoad()
}

func (w *world) startLoad() { w.load.Store(w.ledger.Start(w.site(), w.pace())) }

// nextLife audits a copy of what a single node has left, and starts it again.
func (w *world) nextLife() {
	w.endLife()
	w.cutStartups(w.hosts[0])
	w.auditCopy(w.hosts[0].disk)
	w.repair()
	w.awaitHealth()
	w.startLoad()
}

func (w *world) endLife() {
	time.Sleep(lastWords)
	w.must(w.load.Load().Stop())
}

// lastWords lets what a node sent before its end reach the clients.
const lastWords = 2 * time.Millisecond

// end wants every client to get its work done again, and then audits.
func (w *world) end() {
	w.reviveAll()
	w.recover()
	w.must(w.load.Load().Finish())
	if w.nodes == 1 {
		w.stopAny()
		w.auditCopy(w.hosts[0].disk)
	} else {
		time.Sleep(settling)
		w.awaitHealth()
		w.wantEqualReplicas()
		w.tell("audit")
		w.must(w.ledger.Audit(w.site()))
		w.awaitHealth()
	}
	if w.ledger.Promises() == 0 {
		w.failf("nothing was confirmed")
	}
}

func oneOf[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }
