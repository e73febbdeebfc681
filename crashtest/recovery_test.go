package crashtest_test

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/leveret/leveret/crashtest"
)

// Start-up is short enough to cut before each of its steps, several times over.
func TestPowerCutAtEveryStepOfRecovery(t *testing.T) {
	t.Parallel()
	rows := slices.DeleteFunc(slices.Clone(crashtest.Rows), (*crashtest.Row).IsDear)
	err := simulate(t, plan{seed: 7, nodes: 1, rows: rows}, func(w *world) {
		w.begin()
		time.Sleep(w.pace())
		w.strike((*process).cutPower)
		w.endLife()
		h := w.hosts[0]
		crashed := h.disk
		for steps, more := 0, true; more; steps++ {
			for range cutsPerStep {
				h.disk = crashed.Copy()
				more = w.cutStartup(h, steps)
				w.auditCopy(h.disk)
			}
		}
	})
	if err != nil {
		t.Fatal(err)
	}
}

func TestAuditFindsAMissingSync(t *testing.T) {
	t.Parallel()
	// A seed may keep all that was not synced.
	for seed := range uint64(30) {
		err := simulate(t, plan{seed: seed, nodes: 1, rows: crashtest.Rows[:1]}, func(w *world) {
			w.begin()
			w.hosts[0].disk.IgnoreSyncs()
			time.Sleep(w.pace())
			w.strike((*process).cutPower)
			w.endLife()
			w.auditCopy(w.hosts[0].disk)
		})
		if errors.Is(err, crashtest.ErrLost) {
			return
		}
	}
	t.Fatal("with no sync at all, no seed reports a lost message")
}
