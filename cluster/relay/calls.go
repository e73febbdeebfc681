package relay

import (
	"context"
	"time"

	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost/backend"
)

// This file has what a vhost asks of a proxy, other than publishing and consuming.

// briefWait is for answers that there is a second best for.
const briefWait = 2 * time.Second

// pending is an op whose caller waits for it.
type pending <-chan opResult

type opResult struct {
	answer answer
	err    error
}

// enqueueAwaited needs p.mu, which the caller must release before it waits.
func (p *proxy) enqueueAwaited(o op) pending {
	done := make(chan opResult, 1)
	o.head().onAnswer = func(a answer, err error) { done <- opResult{a, err} }
	p.enqueue(o)
	return done
}

// submit is enqueueAwaited for a caller that does not have the lock.
func (p *proxy) submit(o op) pending {
	p.mu.Lock()
	defer p.actAndUnlock()
	return p.enqueueAwaited(o)
}

// wait is bounded by the proxy's watchdog.
func (done pending) wait() (answer, error) {
	result := <-done
	return result.answer, result.err
}

func (done pending) waitBriefly() (a answer, succeeded bool) {
	select {
	case result := <-done:
		return result.answer, result.err == nil
	case <-time.After(briefWait):
		return answer{}, false
	}
}

// Sync returns when all that was settled through this proxy is committed.
func (p *proxy) Sync() error {
	p.mu.Lock()
	if !p.unsynced {
		p.mu.Unlock()
		return nil
	}
	o := &syncOp{}
	done := p.enqueueAwaited(o)
	p.actAndUnlock()

	_, err := done.wait()

	p.mu.Lock()
	defer p.mu.Unlock()
	hasLaterOps := p.lastNumber != o.number
	p.unsynced = err != nil || hasLaterOps
	return err
}

func (p *proxy) Purge() (int64, error) {
	if err := p.CheckPurge(); err != nil {
		return 0, err
	}
	a, err := p.submit(&purgeOp{}).wait()
	return a.count(), err
}

// Declared returns the leader's counts, or failing that the last that were
// reported. It finishes the deletion of a queue that turns out to be condemned.
func (p *proxy) Declared() queue.Status {
	a, answered := p.submit(&declareOp{}).waitBriefly()
	if answered && a.Status != nil {
		return *a.Status
	}
	if met, isCondemned := a.condemned(); answered && isCondemned {
		_, _ = p.queue.VHost().Do(p.queue.Drop(met)) // if it fails, the leader goes on trying
	}
	status, _ := p.Peek()
	return status
}

func (p *proxy) Oldest() int64 {
	if local := p.Local(); local != nil {
		return local.Oldest()
	}
	p.mu.Lock()
	isWorthAsking := p.leaderNode != 0 && p.report.Status.Ready > 0
	p.mu.Unlock()
	if !isWorthAsking {
		return queue.Unlimited
	}
	a, answered := p.submit(&oldestOp{}).waitBriefly()
	if !answered {
		return queue.Unlimited
	}
	return a.unixMilli()
}

func (p *proxy) AwaitDemand(ctx context.Context, was bool, patience time.Duration) (bool, error) {
	done := p.submit(&awaitDemandOp{hadDemand: was, patience: patience})
	select {
	case result := <-done:
		return result.answer.isYes(), result.err
	case <-ctx.Done():
		return false, nil
	}
}

// Peek, DiskTallies and Deduplication go by the last report.

func (p *proxy) Peek() (queue.Status, queue.Activity) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.gone != nil {
		return queue.Status{}, p.activity
	}
	return p.report.Status, p.activity
}

func (p *proxy) DiskTallies() queue.DiskTallies {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.report.Storage
}

func (p *proxy) Deduplication() backend.Deduplication {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.report.Keys
}

// Start sends nothing, as a leader starts its queue by itself.
func (p *proxy) Start() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.started = true
	if p.report.Leads {
		p.flagMeter()
	}
}

// Configure sends nothing, as the leader's node has the settings from its own topology.
func (p *proxy) Configure(settings queue.Settings) {
	p.mu.Lock()
	p.singleActive = settings.SingleActive
	p.mu.Unlock()
	p.Leadership.Configure(settings)
	p.relay.Configured()
}
