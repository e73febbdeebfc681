package session

import (
	"sync"
	"sync/atomic"
	"time"
)

// The node must remember each delivery until it is settled. Consumers with no
// prefetch, and channels that use gets, share Limits.Unacked of those.
// Two rules keep the ones that are stuck from starving the rest: each has a few
// deliveries of its own, and a reserve is kept for those that hold little.
const (
	ownHolds = 32
	// holdsPerLoan keeps the shared counter off the path of most deliveries.
	holdsPerLoan = 32
	// Below modestHolds, a holder may exceed the node's limit by 1/reserveShare.
	modestHolds  = 1024
	reserveShare = 4
	// wakePause lets many repayments share one round of the consumers that wait.
	wakePause = 50 * time.Millisecond
)

// holdPool is the node's count of what has been lent.
type holdPool struct {
	limit int64
	lent  atomic.Int64
	// mustWake says that consumers wait, and no round of them is planned.
	mustWake atomic.Bool

	// Lock order: Session.mu, then mu.
	mu      sync.Mutex
	waiting map[*Consumer]struct{}
}

// holdLoan is what one consumer, or one channel's gets, has of the pool.
type holdLoan struct{ borrowed int }

// covers reports whether a holder of so many may have one more.
func (l *holdLoan) covers(held int) bool { return held < ownHolds+l.borrowed }

func (l *holdLoan) extend(p *holdPool) bool {
	limit := p.limit
	if ownHolds+l.borrowed < modestHolds {
		limit += p.limit / reserveShare
	}
	for {
		lent := p.lent.Load()
		if lent >= limit {
			return false
		}
		if p.lent.CompareAndSwap(lent, lent+holdsPerLoan) {
			l.borrowed += holdsPerLoan
			return true
		}
	}
}

// shrink repays what a holder of so many no longer needs.
func (l *holdLoan) shrink(p *holdPool, held int) {
	for l.borrowed > 0 && l.covers(held+holdsPerLoan) {
		l.borrowed -= holdsPerLoan
		p.repay()
	}
}

func (p *holdPool) repay() {
	p.lent.Add(-holdsPerLoan)
	if p.mustWake.CompareAndSwap(true, false) {
		time.AfterFunc(wakePause, p.wake)
	}
}

// borrow extends a consumer's loan, or else has it woken after a repayment. It needs Session.mu held.
func (p *holdPool) borrow(c *Consumer) bool {
	if c.loan.extend(p) {
		return true
	}
	p.mu.Lock()
	p.waiting[c] = struct{}{}
	p.mu.Unlock()
	p.mustWake.Store(true)
	return c.loan.extend(p) // a repayment may have come too early to see it wait
}

func (p *holdPool) forget(c *Consumer) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.waiting, c)
}

// wake goes in the map's random order, so that no consumer is always last.
func (p *holdPool) wake() {
	p.mu.Lock()
	waiting := p.waiting
	p.waiting = map[*Consumer]struct{}{}
	p.mu.Unlock()
	for c := range waiting {
		c.subscription.Resume()
	}
}

// mayHoldMore needs Session.mu held.
func (c *Consumer) mayHoldMore() bool {
	return !c.pooled || c.loan.covers(c.credit.Held) || c.channel.session.hub.holds.borrow(c)
}

// mayGetMore reports whether the channel may hold another message from basic.get.
func (ch *Channel) mayGetMore() bool {
	s := ch.session
	// Only this goroutine changes heldFromGet and getLoan, so they need no lock.
	if ch.heldFromGet >= s.hub.Limits.Unacked {
		return false
	}
	return ch.getLoan.covers(ch.heldFromGet) || ch.getLoan.extend(&s.hub.holds)
}
