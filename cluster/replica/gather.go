package replica

import "time"

// A queue has one entry on its way. Publishers that each wait for their confirm
// therefore fall into two groups, of which each waits for the other's commit and
// then for its own. So after a small commit, a Term gathers: it holds the next until
// those that it has just answered are back, and they all share one. It waits at most
// twice as long as the last commit took. After each wait in vain, it skips gathering
// for four times as many commits as before, so other publishers are seldom delayed.
const (
	// leastGathered is how many publishes make it worth a wait.
	leastGathered = 4
	// maxGatheredBytes is the size from which a commit's cost is that of its bytes, so that sharing saves nothing.
	maxGatheredBytes = 256 << 10
	maxGatherTime    = 10 * time.Millisecond

	// maxSkip is the most commits between two tries.
	maxSkip = 1024
	// trustedAfter successes in a row make it forget its failures.
	trustedAfter = 8
)

// publishes counts the requests that publishers wait for.
type publishes struct{ count, bytes int }

// gatherer decides when a Term gathers. The Term's lock guards it.
type gatherer struct {
	arrived    publishes // since the last commit began
	committing publishes
	// wanted is how many the next commit waits for, or 0.
	wanted int
	until  time.Time // when that wait ends

	successes int // in a row
	toSkip    int // commits, before it gathers again
	nextSkip  int // what the next failure sets that to
}

func (g *gatherer) arrive(bytes int) {
	g.arrived.count++
	g.arrived.bytes += bytes
}

func (g *gatherer) beginCommit() {
	g.committing = g.arrived
	g.arrived = publishes{}
}

// endCommit comes before the commit's publishers are answered.
func (g *gatherer) endCommit(now time.Time, took time.Duration) {
	count := g.committing.count + g.arrived.count
	bytes := g.committing.bytes + g.arrived.bytes
	switch {
	case count < leastGathered || bytes > maxGatheredBytes:
	case g.toSkip > 0:
		g.toSkip--
	default:
		g.wanted = count
		g.until = now.Add(min(2*took, maxGatherTime))
	}
}

// timeToWait is for a commit that is due. If that need not wait, the gathering ends.
func (g *gatherer) timeToWait() time.Duration {
	if g.wanted == 0 {
		return 0
	}
	if g.arrived.count >= g.wanted || g.arrived.bytes >= maxGatheredBytes {
		g.succeed()
		return 0
	}
	left := time.Until(g.until)
	if left <= 0 {
		g.giveUp()
		return 0
	}
	return left
}

func (g *gatherer) succeed() {
	g.wanted = 0
	g.successes++
	if g.successes >= trustedAfter {
		g.nextSkip = 0
	}
}

func (g *gatherer) giveUp() {
	g.wanted = 0
	g.successes = 0
	g.toSkip = g.nextSkip
	g.nextSkip = min(max(4*g.nextSkip, 1), maxSkip)
}

// NotePublish tells of a publish that is scheduled, or is about to be in the present unit.
func (t *Term) NotePublish(bytes int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.gatherer.arrive(bytes)
}

// gathers reports whether a commit that is due must wait, and then has it started in time. It needs t.mu.
func (t *Term) gathers() bool {
	wait := t.gatherer.timeToWait()
	if wait > 0 {
		t.hurryAfter(wait)
	}
	return wait > 0
}
