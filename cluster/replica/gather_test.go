package replica

import (
	"testing"
	"testing/synctest"
	"time"
)

const round = 2 * time.Millisecond

// commitBeside ends a commit of some publishes, during which others have come.
func (g *gatherer) commitBeside(waiting, bytes int) {
	g.beginCommit()
	time.Sleep(round)
	for range waiting {
		g.arrive(bytes)
	}
	g.endCommit(time.Now(), round)
}

func TestWhenACommitWaitsForPublishers(t *testing.T) {
	for _, tc := range []struct {
		rule                    string
		answered, waiting, back int
		bytes                   int
		later                   time.Duration
		waits                   bool
	}{
		{rule: "for those that were answered", answered: 16, waiting: 16, bytes: 1000, waits: true},
		{rule: "until all are back", answered: 16, waiting: 16, back: 15, bytes: 1000, waits: true},
		{rule: "and no longer", answered: 16, waiting: 16, back: 16, bytes: 1000},
		{rule: "not for a few", answered: 2, waiting: 1, bytes: 1000},
		{rule: "not after a large one", answered: 16, waiting: 16, bytes: 10_000},
		{rule: "not after a quiet time", answered: 16, back: 1, bytes: 1000, later: maxGatherTime},
	} {
		synctest.Test(t, func(t *testing.T) {
			var g gatherer
			for range tc.answered {
				g.arrive(tc.bytes)
			}
			g.commitBeside(tc.waiting, tc.bytes)
			time.Sleep(tc.later)
			for range tc.back {
				g.arrive(tc.bytes)
			}
			if wait := g.timeToWait(); wait > 0 != tc.waits || wait > maxGatherTime {
				t.Errorf("%s: it waits %v", tc.rule, wait)
			}
		})
	}
}

func TestPublishersThatDoNotWaitForConfirmsAreSeldomWaitedFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const commits, perRound = 5000, 4
		var g gatherer
		waited := 0
		for range commits {
			g.commitBeside(perRound, 1000)
			if g.timeToWait() > 0 {
				waited++
			}
			for g.timeToWait() > 0 {
				time.Sleep(round / perRound)
				g.arrive(1000)
			}
		}
		if waited == 0 || waited > commits/100 {
			t.Errorf("%d of %d commits have waited", waited, commits)
		}
	})
}
