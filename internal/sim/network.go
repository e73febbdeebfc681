// Package sim is a network and a disk in memory, which fail when a test says
// so. All their waits are ones that testing/synctest can skip.
package sim

import (
	"math/rand/v2"
	"sync"
	"time"
)

// UsualDelay is the longest that a packet takes on a sound network.
const UsualDelay = time.Millisecond

// Network is TCP in memory. What is lost or crosses a cut is sent again, and
// holds up all behind it; so loss is a delay, or ends its connection.
type Network struct {
	// mu also guards the endpoints, listeners and pipes.
	mu        sync.Mutex
	random    *rand.Rand
	listeners map[string]*listener
	cuts      map[direction]bool
	pipes     map[*pipe]struct{}
	maxDelay  time.Duration
	loss      float64
	lastPort  int
}

type direction struct{ from, to string }

// NewNetwork returns a sound network.
func NewNetwork(seed uint64) *Network {
	return &Network{
		random:    rand.New(rand.NewPCG(seed, 1)),
		listeners: map[string]*listener{},
		cuts:      map[direction]bool{},
		pipes:     map[*pipe]struct{}{},
		maxDelay:  UsualDelay,
	}
}

// change runs f under the lock, and has all readers and writers look again.
func (n *Network) change(f func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	f()
	for p := range n.pipes {
		p.changed.Broadcast()
	}
}

// Cut holds up all that one host sends to another.
func (n *Network) Cut(from, to string) { n.change(func() { n.cuts[direction{from, to}] = true }) }

// Heal undoes every Cut.
func (n *Network) Heal() { n.change(func() { clear(n.cuts) }) }

// SetDelay sets the longest that a packet takes between two nodes.
func (n *Network) SetDelay(longest time.Duration) { n.change(func() { n.maxDelay = longest }) }

// SetLoss sets the chance that one sending of a packet between two nodes is lost.
func (n *Network) SetLoss(chance float64) { n.change(func() { n.loss = chance }) }

// Reset ends a host's connections, and loses what is on its way.
func (n *Network) Reset(host string) {
	n.change(func() {
		for p := range n.pipes {
			if p.from.Host == host || p.to.Host == host {
				p.discard()
				p.closed = true
			}
		}
	})
}

// delay is how long a packet takes. It needs the lock.
func (n *Network) delay(p *pipe) time.Duration {
	if p.from.Client || p.to.Client {
		return time.Duration(n.random.Int64N(int64(UsualDelay)))
	}
	delay := time.Duration(n.random.Int64N(int64(n.maxDelay)))
	for again := 200 * time.Millisecond; n.random.Float64() < n.loss && again < time.Minute; again *= 2 {
		delay += again
	}
	return delay
}
