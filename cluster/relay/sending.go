package relay

import (
	"slices"
	"time"

	"github.com/leveret/leveret/vhost/backend"
)

// This file is an op's life at its proxy: it is numbered, sent within a window,
// and kept until it is answered or given up on.
const (
	// window is how many bytes of ops may be on their way, and how many may be
	// unanswered before publishers wait.
	window = 2 << 20
	// The window of all queues together is this share of the queues' memory. A
	// leader holds several copies of what it is sent, and is sent by every node.
	nodeWindowShare = 4
	// opOverhead is about what an op or a delivery costs in memory, besides its messages.
	opOverhead = 64

	// Ops fail after so long with no leader, or with one that answers nothing.
	leaderPatience = 5 * time.Second
	answerPatience = 30 * time.Second
	// slowestBytesPerSecond adds to that for large bodies, which must reach a majority before the next answer.
	slowestBytesPerSecond = 1 << 20
	watchdogInterval      = 250 * time.Millisecond
)

// enqueue numbers an op for sending, or fails it at once if it would wait in vain. It needs p.mu.
func (p *proxy) enqueue(o op) {
	mayBeNew := p.lastNumber == 0 && p.report.Term == 0 // its first election may be waiting for a client
	if mayBeNew || p.leaderNode != 0 && p.unansweredBytes == 0 {
		p.waitingSince = time.Now()
	}
	p.lastNumber++
	head := o.head()
	head.number = p.lastNumber
	head.size += opOverhead
	p.count(o, +1)

	switch {
	case p.gone != nil:
		p.finish(o, answer{}, p.gone)
	case p.attachment == notAttached && isNotice(o):
		p.finish(o, answer{}, nil)
	case (p.isLongWithoutLeader() || p.relay.hasGivenUp()) && mayGiveUp(o):
		p.finish(o, answer{}, backend.ErrNoLeader)
	default:
		p.unsent = append(p.unsent, o)
	}
}

// mayGiveUp is false for a settlement. That can be kept for as long as it takes,
// as there are no more of them than deliveries.
func mayGiveUp(o op) bool {
	_, isSettlement := o.(*settleOp)
	return !isSettlement
}

// count adds an op to what is unanswered, or with the sign -1 takes it away. It needs p.mu.
func (p *proxy) count(o op, sign int) {
	bytes := sign * o.head().size
	p.unansweredBytes += bytes
	p.relay.unansweredBytes.Add(int64(bytes))
	if carriesBody(o) {
		p.bodyOps += sign
	}
	if publish, ok := o.(*publishOp); ok && publish.lendsBlob {
		p.lentBodies += sign
		p.lentBytes += sign * int(publish.blob.Size)
	}
}

// isCongested reports whether publishers should wait. It needs p.mu.
func (p *proxy) isCongested() bool {
	switch {
	case p.unansweredBytes > window:
		return true
	case p.lentBodies > 1 && p.lentBytes > window:
		return true
	}
	// A queue with nothing on its way always may send, so that none starves.
	return p.unansweredBytes > 0 && p.relay.unansweredBytes.Load() > p.relay.nodeWindow
}

// hasFrame needs p.mu.
func (p *proxy) hasFrame() bool {
	return p.attachment != notAttached && (p.owesInventory || p.maySendOp())
}

// maySendOp needs p.mu.
func (p *proxy) maySendOp() bool { return len(p.unsent) > 0 && p.sentBytes < window }

// send does so at once, unless large bodies must be read or lent first. It needs p.mu.
func (p *proxy) send() {
	if p.sending || !p.hasFrame() {
		return
	}
	if p.bodyOps > 0 {
		p.sending = true
		p.relay.spawn(p.sendLoop)
		return
	}
	p.relay.sendRequests(p.leaderNode, p.nextFrame())
}

// sendLoop runs while there is anything to send. It holds no lock while it reads or lends bodies.
func (p *proxy) sendLoop() {
	for {
		p.mu.Lock()
		if !p.hasFrame() {
			p.sending = false
			p.mu.Unlock()
			return
		}
		to := p.leaderNode
		f := p.nextFrame()
		p.actAndUnlock()

		p.relay.readPieces(f.ops)
		endLoan := p.relay.Lend(to, blobsToLend(f.ops)...)
		p.relay.sendRequests(to, f)
		endLoan()
	}
}

// nextFrame moves as many ops from unsent to sent as the window allows. It needs p.mu.
func (p *proxy) nextFrame() *requests {
	f := &requests{queue: p.id, attachment: p.attachment}
	if p.owesInventory {
		p.owesInventory = false
		f.inventory = p.takeInventory()
	}
	for p.maySendOp() {
		o := p.unsent[0]
		p.unsent[0] = nil
		p.unsent = p.unsent[1:]
		f.ops = append(f.ops, o)
		if isNotice(o) {
			p.finish(o, answer{}, nil)
		} else {
			p.sent = append(p.sent, o)
			p.sentBytes += o.head().size
		}
	}
	f.firstUnanswered = p.firstUnanswered()
	return f
}

// firstUnanswered needs p.mu.
func (p *proxy) firstUnanswered() uint64 {
	switch {
	case len(p.sent) > 0:
		return p.sent[0].head().number
	case len(p.unsent) > 0:
		return p.unsent[0].head().number
	}
	return p.lastNumber + 1
}

// finish ends an op, which its caller takes out of its list. It needs p.mu.
func (p *proxy) finish(o op, a answer, err error) {
	p.count(o, -1)
	if publish, ok := o.(*publishOp); ok && publish.hasBlob() {
		p.relay.Store.Unpin(publish.blob)
	}
	if onAnswer := o.head().onAnswer; onAnswer != nil {
		p.dueAnswers = append(p.dueAnswers, dueAnswer{to: onAnswer, answer: a, err: err})
	}
}

// finishSent is finish for an op that the leader has answered. It needs p.mu.
func (p *proxy) finishSent(o op, a answer) {
	p.sentBytes -= o.head().size
	p.waitingSince = time.Now()
	var err error
	if a.Error != nil {
		err = a.Error
	}
	p.finish(o, a, err)
}

// finishUnsent ends the chosen ops of a proxy that is detached, and so has no others. It needs p.mu.
func (p *proxy) finishUnsent(err error, isChosen func(op) bool) {
	for _, o := range p.unsent {
		if isChosen(o) {
			p.finish(o, answer{}, err)
		}
	}
	p.unsent = slices.DeleteFunc(p.unsent, isChosen)
}

// isLongWithoutLeader needs p.mu.
func (p *proxy) isLongWithoutLeader() bool {
	return p.leaderNode == 0 && time.Since(p.waitingSince) > leaderPatience
}

// isLongWithoutAnswer needs p.mu.
func (p *proxy) isLongWithoutAnswer() bool {
	forBodies := time.Duration(p.lentBytes/slowestBytesPerSecond) * time.Second
	return time.Since(p.waitingSince) > answerPatience+forBodies
}

// giveUpIfOverdue is the watchdog's. An op that it fails may still have been carried out.
func (p *proxy) giveUpIfOverdue() {
	p.mu.Lock()
	defer p.actAndUnlock()
	p.watchdog = nil
	if p.leaderNode == 0 {
		p.relay.Awaited(p.id, func() { p.relay.spawn(p.renewPatience) })
	}
	if !p.isLongWithoutLeader() && !p.isLongWithoutAnswer() && !p.relay.hasGivenUp() {
		return
	}
	// The next inventory undoes the subscriptions and gets that were carried out unanswered.
	p.detach()
	if slices.ContainsFunc(p.unsent, isPublish) {
		p.relay.Log.Warn().Str("vhost", p.queue.VHost().Name()).Str("queue", p.queue.Name()).
			Msg("publishes are refused, as the queue has no leader that answers")
	}
	p.finishUnsent(backend.ErrNoLeader, mayGiveUp)
}

func (p *proxy) renewPatience() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.waitingSince = time.Now()
}

func isPublish(o op) bool {
	_, ok := o.(*publishOp)
	return ok
}
