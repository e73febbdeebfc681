package broker

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/leveret/leveret/internal/crashtest"
)

var (
	powerCutSeeds = flag.Int("powercut.seeds", 0, "how many seeds TestPowerCut runs")
	powerCutFirst = flag.Uint64("powercut.first", 1, "the first of those seeds")
)

// A seed fixes the clients' choices and the cuts, but not how goroutines
// interleave, so a failure may take some repeats to come again.
func TestPowerCut(t *testing.T) {
	for i := range effort(*powerCutSeeds, 300) {
		seed := *powerCutFirst + uint64(i)
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			h := newHistory(seed)
			if err := h.run(); err != nil {
				t.Fatalf("%v\nrepeat with: go test ./broker -run 'TestPowerCut$' -powercut.first %d -powercut.seeds 1 -count 50", err, seed)
			}
			t.Logf("%d promises kept", h.ledger.Promises())
		})
	}
}

// Start-up is short enough to cut before each of its steps, several times over.
func TestPowerCutAtEveryStepOfRecovery(t *testing.T) {
	crashed := newHistory(7)
	noError(t, crashed.live(1))
	for step, finished := 0, false; !finished; step++ {
		for try := range effort(0, 8) {
			h := *crashed
			h.files = crashed.files.CrashClone(vfs.CrashCloneCfg{})
			survival := vfs.CrashCloneCfg{UnsyncedDataPercent: 50, RNG: rand.New(rand.NewPCG(uint64(step), uint64(try)))}
			var err error
			if finished, err = h.cutStartup(powerCut{after: step, survival: survival}); err == nil {
				err = h.audit()
			}
			if err != nil {
				t.Fatalf("cut after %d steps: %v", step, err)
			}
		}
	}
}

func TestPowerCutFindsAMissingSync(t *testing.T) {
	// A seed may lose a declaration first, or keep all that was not synced.
	for seed := range uint64(30) {
		h := newHistory(1 + seed)
		h.withoutSync = true
		if err := h.run(); errors.Is(err, crashtest.ErrLost) {
			t.Logf("seed %d: %v", 1+seed, err)
			return
		}
	}
	t.Fatal("with no sync at all, no seed reports a lost message")
}

// history takes one store through several power cuts.
type history struct {
	rand   *rand.Rand
	ledger *crashtest.Ledger
	files  *vfs.MemFS // what the last cut left
	// long gives the store the time and the bytes to excise runs and sweep blobs.
	long        bool
	withoutSync bool
}

func newHistory(seed uint64) *history {
	return &history{rand: rand.New(rand.NewPCG(seed, 0)), ledger: crashtest.NewLedger(), files: vfs.NewCrashableMem(), long: seed%100 == 0}
}

func (h *history) run() error {
	if err := h.cutStartups(); err != nil {
		return fmt.Errorf("on an empty disk: %w", err)
	}
	lives := 1 + h.rand.IntN(3)
	if h.long {
		lives = 2
	}
	for life := 1; life <= lives; life++ {
		for _, step := range []func() error{func() error { return h.live(life) }, h.cutStartups, h.audit} {
			if err := step(); err != nil {
				return fmt.Errorf("life %d: %w", life, err)
			}
		}
	}
	return nil
}

func anyQueueMemory(r *rand.Rand) int64 {
	return []int64{1, 32 << 10, 96 << 20}[r.IntN(3)]
}

// live runs the load until the power goes.
func (h *history) live(life int) error {
	disk := newCrashDisk(h.files)
	node, err := startMemNode(disk, anyQueueMemory(h.rand))
	if err != nil {
		return err
	}
	if life == 1 {
		if err := node.watch("declaring", func() error { return crashtest.Declare(node.address()) }); err != nil {
			return err
		}
	}
	if h.withoutSync {
		disk.dropSyncs()
	}
	mix := crashtest.Mix{Seed: h.rand.Uint64(), Blobs: max(0, h.rand.IntN(10)-7)}
	cut := powerCut{after: h.rand.IntN(120), survival: anySurvival(h.rand), before: h.ledger.Cut}
	if h.long {
		mix.Blobs, mix.Bulk = 4, 120
		cut.after, cut.excisePatience = h.rand.IntN(12), time.Now().Add(3*time.Second)
	}
	load := h.ledger.Start(node.address(), mix)
	disk.schedule(cut)
	var image *vfs.MemFS
	err = node.watch("under load", func() error {
		image = <-disk.image
		return nil
	})
	if err := errors.Join(load.Stop(), err); err != nil {
		return err
	}
	h.files = image
	return node.shutDown()
}

// cutStartups may cut the power during recovery, and again during the next.
func (h *history) cutStartups() error {
	for h.rand.IntN(4) == 0 {
		if _, err := h.cutStartup(powerCut{after: h.rand.IntN(50), survival: anySurvival(h.rand)}); err != nil {
			return err
		}
	}
	return nil
}

// cutStartup starts and closes a node, and reports whether it did so ahead of the cut.
func (h *history) cutStartup(cut powerCut) (finished bool, err error) {
	disk := newCrashDisk(h.files)
	disk.schedule(cut)
	node, err := startMemNode(disk, anyQueueMemory(h.rand))
	if err != nil {
		return false, err
	}
	if err := node.shutDown(); err != nil {
		return false, err
	}
	finished = len(disk.image) == 0
	disk.cutNow()
	h.files = <-disk.image
	return finished, nil
}

func (h *history) audit() error {
	// An image has nothing unsynced, so its clone is an exact copy.
	node, err := startMemNode(h.files.CrashClone(vfs.CrashCloneCfg{}), anyQueueMemory(h.rand))
	if err != nil {
		return err
	}
	if err := node.watch("audit", func() error { return h.ledger.Audit(node.address()) }); err != nil {
		go func() { _ = node.Close() }() // a failed node never closes
		return err
	}
	return node.shutDown()
}
