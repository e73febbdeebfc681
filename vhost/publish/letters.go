package publish

import (
	"slices"
	"sync"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/internal/stats"
	"github.com/leveret/leveret/message"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost"
	"github.com/leveret/leveret/vhost/backend"
	"github.com/leveret/leveret/vhost/setting"
)

// Forwarder publishes what a node's queues pass on: their dead letters, and the
// messages of delaying exchanges that are due. The zero Forwarder is ready.
type Forwarder struct {
	owing sync.WaitGroup // one for each Owed
}

// Forward is vhost.Env.Forward. It is called in a unit.
func (f *Forwarder) Forward(from *vhost.Queue, letters []queue.Letter) (congested []<-chan struct{}) {
	p := post{from: from, letters: letters, takers: make([]int, len(letters))}
	p.Batch = Batch{vhost: from.VHost(), From: from.AsSender(), letters: true}
	p.checkLease()
	var out Delivered
	if from.IsStorage() {
		out = p.release()
	} else {
		out = p.deadLetter()
	}
	for _, i := range out.Failed {
		letters[i].Kept = true
	}
	if out.Owed != nil {
		// The letters' queue delivers that before it sends more.
		f.owing.Add(1)
		letters[0].Finish = func() {
			defer f.owing.Done()
			out.Owed.Deliver()
		}
	}
	return out.Congested
}

// Wait follows the closing of the vhosts, which does not wait for the letters of a queue that has been deleted.
func (f *Forwarder) Wait() { f.owing.Wait() }

// post is a batch whose messages are one queue's letters, and have their numbers.
type post struct {
	Batch
	from    *vhost.Queue
	letters []queue.Letter
	// takers has the number of each letter's targets, and after delivery of those that took it. Or it has onlyCycles.
	takers []int
}

// onlyCycles is for a dead letter that has nowhere to go, and never will.
const onlyCycles = -1

func (p *post) deadLetter() Delivered {
	p.as = backend.DeadLettered
	rule := p.routeDead()
	out := p.deliverLetters()
	for i := range p.letters {
		if rule.AtLeastOnce && p.takers[i] == 0 {
			p.letters[i].Kept = true
		}
	}
	return out
}

// routeDead returns the rule that it went by.
func (p *post) routeDead() vhost.DeadLetterRule {
	p.router.Lock(p.vhost, nil)
	defer p.router.Unlock()
	rule := p.from.DeadLetterRule()
	if rule.Exchange == nil {
		return rule
	}
	if err := p.router.Enter([]byte(*rule.Exchange)); err != nil {
		p.from.WarnOnce("its dead-letter exchange does not exist")
		return rule
	}
	now := amqp.Timestamp(p.vhost.Env().Queues.Clock.Now().Unix())
	for i := range p.letters {
		if hadRoom := p.addDead(i, rule, now); !hadRoom {
			break
		}
	}
	return rule
}

func (p *post) addDead(i int, rule vhost.DeadLetterRule, now amqp.Timestamp) (hadRoom bool) {
	letter := &p.letters[i]
	var m Message
	letter.Message.Open(&m.Content)
	// A quorum queue has confirmed it as lasting, whatever its delivery mode.
	m.Persistent = m.Persistent || rule.AtLeastOnce && p.from.Durable() && p.from.Type() == setting.Quorum
	history := message.RecordDeath(&m.Content, p.from.Name(), letter.Reason, now)
	rule.Address(&m.Content)
	if err := message.Make(&m.Content, message.Forwarded()); err != nil {
		p.from.WarnOnce(err.Error())
		letter.Kept = true
		p.count++ // its number stays unused
		return true
	}

	p.router.Route(&m.Content)
	p.stretch.targets = p.stretch.targets[:0]
	for _, q := range p.router.Queues() {
		if !history.WouldCycle(q.Name()) {
			p.stretch.targets = append(p.stretch.targets, q)
		}
	}
	if !p.takesLetter(letter, p.stretch.targets) {
		letter.Later = true
		return false
	}
	p.addLetter(i, &m)
	if len(p.stretch.targets) < len(p.router.Queues()) {
		p.from.WarnOnce("its dead letters go round in a cycle, and are dropped where they would re-enter a queue")
		if p.takers[i] == 0 {
			p.takers[i] = onlyCycles
		}
	}
	return true
}

// release routes the messages whose delay has ended. Their publishers have long
// been told that they are safe, and can get no return. So one that all its queues
// refuse is kept, and offered again. So is one that finds the exchange without any binding.
func (p *post) release() Delivered {
	p.routeDue()
	out := p.deliverLetters()
	for _, i := range slices.Concat(out.Refused, out.Missed) {
		p.letters[i].Kept = p.takers[i] <= 0
	}
	return out
}

func (p *post) routeDue() {
	r := &p.router
	r.Lock(p.vhost, nil)
	defer r.Unlock()
	_, exchange := p.from.Subject()
	if err := r.Enter([]byte(exchange)); err != nil || !r.IsAtStorage(p.from) {
		for i := range p.letters {
			p.letters[i].Kept = true // for a salvage that lost the exchange
		}
		return
	}
	var m Message
	var scratch []byte
	for i := range p.letters {
		letter := &p.letters[i]
		letter.Message.Open(&m.Content)
		scratch = message.EndDelay(&m.Content, scratch)
		r.Route(&m.Content)
		if !p.takesLetter(letter, r.Queues()) {
			letter.Later = true
			return
		}
		if r.PassesFilter() && !m.DeadLetter {
			p.noteKeys(&m.Content, i, p.from)
		}
		p.stretch.targets = append(p.stretch.targets[:0], r.Queues()...)
		p.addLetter(i, &m)
		switch {
		case p.takers[i] > 0:
		case r.HasBindings():
			r.Count(stats.DropUnroutable, 1)
		default:
			letter.Kept = true
		}
	}
}

// addLetter adds the letter that has become m, and has just been routed, as a stretch of its own to stretch.targets.
func (p *post) addLetter(i int, m *Message) {
	before := p.cost
	p.takers[i] = len(p.stretch.targets) + len(p.router.Replies())
	p.addReplies(m)
	p.stretch.bytes = p.charge(m, len(p.stretch.targets))
	p.endStretch([]Message{*m})
	p.letters[i].Cost = p.cost - before
}

// deliverLetters says in each letter whether it was taken. A queue that
// dead-letters what it refuses has taken it, or each new offer would add a copy.
func (p *post) deliverLetters() Delivered {
	out := p.DeliverInUnit(nil)
	for _, i := range slices.Concat(out.Refused, out.Missed) {
		p.takers[i]--
	}
	for _, i := range out.diverted {
		p.takers[i]++
	}
	for i := range p.letters {
		p.letters[i].Taken = p.takers[i] > 0
	}
	return out
}
