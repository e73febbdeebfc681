package vhost

import (
	"slices"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
)

// spyJournal notes what reaches it.
type spyJournal struct {
	mu   sync.Mutex
	seen []string
}

func (j *spyJournal) note(what string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.seen = append(j.seen, what)
}

func (j *spyJournal) Schedule(s record.Source) {
	if named, isNamed := s.(namedSource); isNamed {
		j.note(named.name)
	} else {
		s.Committed() // it is a Sync
	}
}

func (j *spyJournal) Hurry() {}

func (j *spyJournal) Atomically(change func()) {
	j.note("unit")
	change()
}

type namedSource struct {
	record.Source
	name string
}

func TestAHeldJournalSplitsNoUnitAndPassesNothingOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		shared := new(spyJournal)
		wantSeen := func(want ...string) {
			t.Helper()
			synctest.Wait()
			if !slices.Equal(shared.seen, want) {
				t.Fatalf("the node's journal has seen %v, want %v", shared.seen, want)
			}
		}
		j := newJournal(shared, &queue.Env{Budget: queue.NewBudget(1 << 20)})
		goOn := make(chan struct{})
		go j.Atomically(func() {
			<-goOn
			j.Schedule(namedSource{name: "end of the unit"})
		})
		wantSeen("unit")
		go func() {
			j.Hold()
			shared.note("held")
		}()
		wantSeen("unit")
		close(goOn)
		wantSeen("unit", "end of the unit", "held")

		go j.Atomically(func() {})
		j.Schedule(namedSource{name: "taken"})
		if kept := j.TakeKept(); len(kept) != 1 {
			t.Errorf("%d sources were kept, want 1", len(kept))
		}
		j.Schedule(namedSource{name: "late"})
		wantSeen("unit", "end of the unit", "held")
		j.Release()
		wantSeen("unit", "end of the unit", "held", "late", "unit")
	})
}

func TestAReleasedJournalAwaitsACommitAfterEachStep(t *testing.T) {
	shared := new(spyJournal)
	j := newJournal(shared, &queue.Env{Budget: queue.NewBudget(1 << 20)})
	j.Hold()
	for range 2*releaseStep + 1 {
		j.Schedule(namedSource{name: "kept"})
	}
	j.Release()
	step := append(slices.Repeat([]string{"kept"}, releaseStep), "unit")
	if want := slices.Concat(step, step, []string{"kept"}); !slices.Equal(shared.seen, want) {
		t.Errorf("the node's journal has seen %v", shared.seen)
	}
}
