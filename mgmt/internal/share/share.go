// Package share bounds the memory that a node's HTTP requests hold together.
// A request takes its part before it reads its body or makes its answer.
package share

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"
)

const (
	// patience is how long a request waits for its part. It outlasts a holder's maxCredit.
	patience = 10 * time.Second
	// lookEvery is how often one that waits looks for slow holders.
	lookEvery = 250 * time.Millisecond
)

// errBusy is why a request has not got its part.
var errBusy = errors.New("other requests hold all the memory that the node has for HTTP; try again")

// Share is safe for concurrent use.
type Share struct {
	// Small requests have a pool of their own, so that they never wait behind an upload.
	small, large pool
}

// New returns a share of so many bytes.
func New(bytes int64) *Share {
	s := new(Share)
	s.small.size = bytes / 4
	s.large.size = bytes - s.small.size
	return s
}

// Small returns the highest cost that never waits behind a large one.
func (s *Share) Small() int64 { return s.small.size / 8 }

// Half returns the highest cost that leaves room for another like it.
func (s *Share) Half() int64 { return s.large.size / 2 }

// Take waits for cost bytes. A request that costs more than there is runs alone.
// interrupt must break off the client's read or write that is under way.
func (s *Share) Take(ctx context.Context, cost int64, interrupt func(writing bool)) (*Part, error) {
	from := &s.large
	if cost <= s.Small() {
		from = &s.small
	}
	part := &Part{pool: from, bytes: min(cost, from.size), granted: make(chan struct{}), interrupt: interrupt, credit: maxCredit}
	if from.enter(part) {
		return part, nil
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	look := time.NewTicker(lookEvery)
	defer look.Stop()
	for {
		select {
		case <-part.granted:
			return part, nil
		case <-look.C:
			from.cutSlowHolders(part)
		case <-ctx.Done():
			part.Return()
			return nil, errBusy
		}
	}
}

// pool serves requests in order of arrival, so that a large one is not starved.
type pool struct {
	size int64

	// Lock order: mu, then a Part's lock.
	mu               sync.Mutex
	used             int64
	holders, waiting []*Part
}

func (p *pool) enter(part *Part) (granted bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.waiting = append(p.waiting, part)
	p.grant()
	return len(p.waiting) == 0
}

// grant needs p.mu.
func (p *pool) grant() {
	for len(p.waiting) > 0 && p.used+p.waiting[0].bytes <= p.size {
		part := p.waiting[0]
		p.waiting = slices.Delete(p.waiting, 0, 1)
		p.holders = append(p.holders, part)
		p.used += part.bytes
		close(part.granted)
	}
}

// cutSlowHolders acts only for the first in line, as once is enough.
func (p *pool) cutSlowHolders(waiter *Part) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.waiting) == 0 || p.waiting[0] != waiter {
		return
	}
	for _, holder := range p.holders {
		holder.cutIfSlow()
	}
}

// Keep gives back all but so many bytes.
func (part *Part) Keep(bytes int64) {
	p := part.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	spare := max(part.bytes-bytes, 0)
	part.bytes -= spare
	p.used -= spare
	p.grant()
}

// Return ends the part. Its interrupt is not called afterwards.
func (part *Part) Return() {
	p := part.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	if i := slices.Index(p.holders, part); i >= 0 {
		p.holders = slices.Delete(p.holders, i, i+1)
		p.used -= part.bytes
	} else {
		p.waiting = slices.DeleteFunc(p.waiting, func(other *Part) bool { return other == part })
	}
	p.grant()
}
