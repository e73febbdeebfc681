package crashtest_test

import (
	"fmt"

	"github.com/leveret/leveret/internal/sim"
	"github.com/leveret/leveret/persist"
)

// Many nodes share this process, so its memory says nothing of one. These
// bounds are on what can be measured for each. They grow with the bodies that
// clients have sent, and not with the number of queues that those reach.

const (
	usualQueueMemory = 16 << 20
	memoryWatermark  = 64 << 20
	diskFreeLimit    = 48 << 20

	// A commit is whole in memory, twice.
	largestCommit = 16 << 20
	// queueOverdraft is what queues may hold past their budget: what is not written yet, and what is being read.
	queueOverdraft = 16 << 20
	// emptyStore is the reserve, and the logs that Pebble keeps for reuse.
	emptyStore = 56 << 20
	// A body may be in the log of a replica and in its queue, in Pebble's log and
	// in a table that is being rewritten, and then move to another queue.
	diskPerByte = 8
	// A body may be sent to its queue's leader, back to a replica and a consumer, and again after a failure.
	sentPerByte = 8
	sentAnyway  = 8 << 20
)

func (w *world) newDisk() *sim.Disk {
	if w.smallDisk {
		return sim.NewDisk(diskFreeLimit + 80<<20)
	}
	return sim.NewDisk(4 << 30)
}

// The methods below are for any goroutine.

func (p *process) usedMemory() int64 { return p.queuedBytes() + p.host.otherMemory.Load() }

func (p *process) queuedBytes() int64 {
	insides := p.insides.Load()
	if insides == nil {
		return 0
	}
	return insides.Budget.Used()
}

func (p *process) checkBound(what string, bytes, bound int64) {
	if bytes > bound && !p.crashed.Load() {
		p.world.report(fmt.Errorf("%s has %d bytes %s, over the bound of %d", p.host.name, bytes, what, bound))
	}
}

func (p *process) checkCommit(bytes int) {
	p.checkBound("in one commit", int64(bytes), largestCommit)
	p.checkBound("in its queues' memory", p.queuedBytes(), p.queueMemory+queueOverdraft)
	used, _ := p.disk.Usage()
	if w := p.world; w.nodes > 1 && !w.smallBudget && !w.smallDisk {
		used -= persist.WideMemory // its reserve is that much larger
	}
	p.checkBound("on its disk", used, emptyStore+diskPerByte*p.world.ledger.Published())
}

func (p *process) checkSent(to *sim.Endpoint, bytes int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.sent[to] += int64(bytes)
	p.checkBound("sent to "+to.Host, p.sent[to], sentAnyway+sentPerByte*p.world.ledger.Published())
}
