package relay

import (
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/leveret/leveret/cluster/mesh"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost"
	"github.com/leveret/leveret/vhost/backend"
)

// notAttached is in place of an attachment's number.
const notAttached = 0

// proxy is a queue as the clients of one node see it, wherever it is led. It
// outlasts any number of leaders. While it is idle it has no goroutine. It implements backend.Queue.
type proxy struct {
	*backend.Leadership
	relay *Relay
	id    uint64
	queue *vhost.Queue

	// mu guards the rest. Whoever changes anything unlocks with actAndUnlock.
	mu           sync.Mutex
	gone         error // why it takes no more ops, or nil
	started      bool
	singleActive bool // the queue has a single active consumer

	leaderNode mesh.NodeID    // 0 while none is known
	report     report         // the latest of the highest term
	activity   queue.Activity // the sum over all leaders

	attachment    uint64 // its number, or notAttached
	owesInventory bool   // the attachment's first frame is still to be sent
	// engaged says that a leader may have something of this node, so it attaches even with no op to send.
	engaged bool

	// An op is in unsent, then in sent, and back in unsent if the attachment ends. Both are in order of number.
	lastNumber uint64
	unsent     []op
	sent       []op
	sending    bool // sendLoop runs
	// unsynced says that a settlement may not be committed yet.
	unsynced bool
	// dueAnswers wait for the lock to be released.
	dueAnswers []dueAnswer

	unansweredBytes int // of unsent and sent
	sentBytes       int
	bodyOps         int // those of them that have a large body, or a piece of one
	// lentBodies and lentBytes count the large bodies of unanswered publishes, which are on disk.
	lentBodies int
	lentBytes  int
	// relief is what congested publishers wait on, or nil.
	relief chan struct{}
	// waitingSince is when it last lost or found a leader, was answered, or began to wait.
	waitingSince time.Time
	watchdog     *time.Timer // set while ops are unanswered

	consumers map[uint64]*consumer
	// holds are the deliveries that clients have been given, and have not settled.
	holds     map[deliveryID]queue.Place
	mostHolds int // for shrunk
}

type dueAnswer struct {
	to     func(answer, error)
	answer answer
	err    error
}

// actAndUnlock starts whatever the changes under p.mu have made possible, unlocks
// it, and then gives the answers that are due, whose takers may call the proxy.
func (p *proxy) actAndUnlock() {
	if p.shouldAttach() {
		p.attachment = p.relay.lastNumber.Add(1)
		p.owesInventory = true
	}
	p.send()
	if p.watchdog == nil && p.unansweredBytes > 0 && p.gone == nil {
		p.watchdog = time.AfterFunc(watchdogInterval, p.giveUpIfOverdue)
	}
	if p.relief != nil && !p.isCongested() {
		close(p.relief)
		p.relief = nil
	}
	due := p.dueAnswers
	p.dueAnswers = nil
	p.mu.Unlock()

	for _, d := range due {
		d.to(d.answer, d.err)
	}
}

// shouldAttach needs p.mu. A proxy that has nothing to do with its queue costs the leader nothing.
func (p *proxy) shouldAttach() bool {
	canAttach := p.attachment == notAttached && p.leaderNode != 0 && p.gone == nil
	return canAttach && (p.engaged || len(p.unsent) > 0)
}

// takeInventory is for an attachment's first frame, when all ops are unsent. It needs p.mu.
func (p *proxy) takeInventory() *inventory {
	inv := &inventory{Boot: p.relay.Boot}
	for _, c := range p.consumers {
		inv.Consumers = append(inv.Consumers, c.consumerState)
	}
	for id, at := range p.holds {
		inv.Holds = append(inv.Holds, heldMessage{Consumer: id.Consumer, Place: packPlace(at)})
	}
	// A message whose settlement is unanswered is held too, unless the leader finds that op committed.
	for _, o := range p.unsent {
		settle, ok := o.(*settleOp)
		if !ok {
			continue
		}
		for i, id := range settle.deliveries {
			inv.Holds = append(inv.Holds, heldMessage{Consumer: id.Consumer, Place: packPlace(settle.places[i]), SettledBy: settle.number})
		}
	}
	p.engaged = len(inv.Consumers) > 0 || len(inv.Holds) > 0 || len(p.unsent) > 0
	return inv
}

// detach ends the attachment, so that the next one sends all unanswered ops
// again. The leader will take back what no client has got. It needs p.mu.
func (p *proxy) detach() {
	if p.leaderNode != 0 {
		p.waitingSince = time.Now()
	}
	p.attachment = notAttached
	p.owesInventory = false
	p.unsent = append(p.sent, p.unsent...)
	p.sent = nil
	p.sentBytes = 0
	p.finishUnsent(nil, isNotice)
	for _, c := range p.consumers {
		c.dropBuffer()
	}
}

func isNotice(o op) bool { return o.class() == noticeClass }

// forgetLeader needs p.mu.
func (p *proxy) forgetLeader() {
	p.detach()
	p.leaderNode = 0
}

func (p *proxy) peerLost(node mesh.NodeID) {
	p.mu.Lock()
	defer p.actAndUnlock()
	if p.leaderNode == node {
		p.forgetLeader()
	}
}

// receive takes a leader's answers and deliveries.
func (p *proxy) receive(from mesh.NodeID, f *events) {
	p.mu.Lock()
	defer p.actAndUnlock()
	if f.Attachment != p.attachment || from != p.leaderNode {
		return
	}
	if f.Committed > 0 {
		p.takeCommit(f.Committed, f.Answers)
	}
	var fed []*consumer
	for i := range f.Events {
		e := &f.Events[i]
		if !p.pinBody(e) {
			p.detach() // the body did not arrive, so the leader must take the message back
			break
		}
		if e.Reply != nil {
			p.takeReply(e)
			continue
		}
		c := p.feed(e)
		if c != nil && len(c.buffer) == 1 {
			fed = append(fed, c)
		}
	}
	for _, c := range fed {
		c.drain()
	}
}

// takeCommit finishes the writes through a number. It needs p.mu.
func (p *proxy) takeCommit(through uint64, answers []answer) {
	isCommitted := func(o op) bool { return o.class() == writeClass && o.head().number <= through }
	for _, o := range p.sent {
		if isCommitted(o) {
			p.finishSent(o, answerTo(o, answers))
		}
	}
	p.sent = slices.DeleteFunc(p.sent, isCommitted)
}

// answerTo returns an empty answer if the list has none to the op.
func answerTo(o op, answers []answer) answer {
	for _, a := range answers {
		if a.Number == o.head().number {
			return a
		}
	}
	return answer{}
}

// takeReply finishes a call. One that was given up on gets no reply, as its attachment has ended. It needs p.mu.
func (p *proxy) takeReply(e *event) {
	i := slices.IndexFunc(p.sent, func(o op) bool { return o.head().number == e.Reply.Number })
	if i < 0 {
		return
	}
	o := p.sent[i]
	p.sent = slices.Delete(p.sent, i, i+1)
	if onReply := o.head().onReply; onReply != nil && e.Reply.Error == nil {
		onReply(e)
	}
	p.finishSent(o, *e.Reply)
}

// Close is for a node that stops.
func (p *proxy) Close() { p.end(backend.ErrNoLeader) }

// Delete is called on every node, once the topology has deleted the queue.
func (p *proxy) Delete(only queue.Condition) (int64, error) {
	if only != 0 {
		return 0, backend.ErrUnjudged
	}
	r := p.relay
	r.mu.Lock()
	l := r.leaders[p.id]
	delete(r.proxies, p.id)
	r.mu.Unlock()

	p.end(queue.ErrDeleted)
	if l != nil {
		l.endDeleted()
	}
	r.Deleted(p.id)
	return backend.Uncounted, nil
}

// end fails every op, now and from now on.
func (p *proxy) end(why error) {
	p.mu.Lock()
	defer p.actAndUnlock()
	if p.gone != nil {
		return
	}
	p.gone = why
	p.forgetLeader()
	p.finishUnsent(why, func(op) bool { return true })
	if p.watchdog != nil {
		p.watchdog.Stop()
	}
	if errors.Is(why, queue.ErrDeleted) {
		for _, c := range p.consumers {
			c.receiver.Cancelled()
		}
	}
	p.consumers = nil
	p.holds = nil
}
