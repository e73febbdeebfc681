package replica

import (
	"sync"
	"time"
)

// An entry costs about the same however little it carries. So a node has only so
// many on their way. Further commits wait in line, and collect when their turn
// comes. The busier the node, the more each entry then holds.
const (
	usualLimit = 64
	// timePerEntry is about what an entry costs a leader's node. On a slow disk or
	// network, the limit is as many as it could make during its fastest commit.
	timePerEntry = 50 * time.Microsecond
	// pacePatience ends a wait in line, as the commits ahead may have no majority.
	pacePatience = 50 * time.Millisecond
)

// pacer is safe for concurrent use. Its lock comes after a Term's.
type pacer struct {
	mu       sync.Mutex
	underWay int
	fastest  time.Duration // of the commits so far, or 0
	line     []waitingTerm
}

type waitingTerm struct {
	term  *Term
	since time.Time
}

// admit reports whether a Term may commit now. If not, its commit is started later.
func (p *pacer) admit(t *Term) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.line) == 0 && p.hasRoom() {
		p.underWay++
		return true
	}
	p.line = append(p.line, waitingTerm{term: t, since: time.Now()})
	return false
}

// hasRoom needs p.mu.
func (p *pacer) hasRoom() bool {
	return p.underWay < max(usualLimit, int(p.fastest/timePerEntry))
}

// noteRound takes the time in which a majority has stored an entry.
func (p *pacer) noteRound(took time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.fastest == 0 || took < p.fastest {
		p.fastest = took
	}
}

// release follows each commit, however it ends.
func (p *pacer) release() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.underWay--
	for len(p.line) > 0 && p.hasRoom() {
		p.startFirst()
	}
}

func (p *pacer) startOverdue(now time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for len(p.line) > 0 && now.Sub(p.line[0].since) >= pacePatience {
		p.startFirst()
	}
}

// startFirst needs p.mu.
func (p *pacer) startFirst() {
	t := p.line[0].term
	p.line[0] = waitingTerm{}
	p.line = p.line[1:]
	p.underWay++
	t.replicas.workers.Go(t.commit)
}
