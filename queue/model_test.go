package queue

import (
	"cmp"
	"slices"

	"github.com/leveret/leveret/persist/record"
)

// model is a queue with no disk, no batches and no shortcuts: one list, which
// it searches whole for every decision.
type model struct {
	Settings
	durable bool
	now     int64

	messages  []*modelMessage  // in order of arrival
	waiting   []*modelMessage  // in order of due time
	consumers []*modelConsumer // in order of subscription
	turns     int
	active    *modelConsumer
	streak    int

	// What has happened since the test last looked.
	deliveries []handout
	deaths     []death
}

type modelMessage struct {
	draft
	lasts     bool
	arrived   int64
	state     record.State
	holder    *modelConsumer
	returns   uint32
	delivered bool
	due       int64 // the first millisecond after its wait
	retried   bool
}

type modelConsumer struct {
	ConsumerOptions
	name    int
	room    int
	stalled bool
	turn    int // the lowest goes first; 0 is outside the rotation
}

type handout struct {
	id, consumer int
	redelivered  bool
	count        uint32
}

func (m *model) in(state record.State) (found []*modelMessage) {
	for _, msg := range m.messages {
		if msg.state == state {
			found = append(found, msg)
		}
	}
	return found
}

func (m *model) find(id int) *modelMessage {
	if i := slices.IndexFunc(m.messages, func(msg *modelMessage) bool { return msg.id == id }); i >= 0 {
		return m.messages[i]
	}
	return nil
}

func (m *model) remove(doomed func(*modelMessage) bool) {
	m.messages = slices.DeleteFunc(m.messages, doomed)
}

func (m *model) status() (s Status, deadBytes int64) {
	for _, msg := range m.messages {
		switch {
		case msg.state == record.Ready:
			s.Ready, s.ReadyBytes = s.Ready+1, s.ReadyBytes+int64(msg.size)
		case msg.state == record.Held:
			s.Unacked, s.UnackedBytes = s.Unacked+1, s.UnackedBytes+int64(msg.size)
		case msg.state.Dead():
			s.Dead, deadBytes = s.Dead+1, deadBytes+int64(msg.size)
		}
	}
	for _, msg := range m.waiting {
		s.Delayed, s.DelayedBytes = s.Delayed+1, s.DelayedBytes+int64(msg.size)
	}
	s.Consumers = len(m.consumers)
	return s, deadBytes
}

func (m *model) publish(d draft) (accepted bool) {
	s, deadBytes := m.status()
	count, bytes := s.Ready+s.Delayed+1, s.ReadyBytes+s.DelayedBytes+int64(d.size)
	if m.AtLeastOnce {
		count, bytes = count+s.Dead, bytes+deadBytes
	}
	accepted = m.Overflow == DropHead || count <= m.MaxLength && bytes <= m.MaxBytes
	msg := &modelMessage{draft: d, lasts: m.durable && (d.persistent || m.Quorum), arrived: m.now}
	m.messages = append(m.messages, msg)
	switch {
	case accepted:
		m.deliver() // a waiting consumer comes before a TTL of 0 and before the limits
		m.catchUp()
	case m.Overflow == RejectAndDeadLetter:
		m.kill(msg, record.Overflowed)
	default:
		msg.state = record.Settled
	}
	return accepted
}

func (m *model) wait(msg *modelMessage, millis int64) {
	msg.due = m.now + millis + 1
	m.waiting = append(m.waiting, msg)
	slices.SortStableFunc(m.waiting, func(a, b *modelMessage) int { return cmp.Compare(a.due, b.due) })
}

// pass stops at each time at which a wait ends, unless the queue is closed.
func (m *model) pass(millis int64, open bool) {
	end := m.now + millis
	for len(m.waiting) > 0 && m.waiting[0].due <= end {
		msg := m.waiting[0]
		if m.waiting, m.now = m.waiting[1:], end; open {
			m.now = msg.due
		}
		m.catchUp()
		m.messages = append(m.messages, msg)
		msg.ttl = min(msg.ttl, m.MessageTTL)
		switch left := msg.ttl - (m.now - msg.arrived); {
		case msg.state == record.Released:
			m.deaths = append(m.deaths, death{msg.id, record.Released})
		case left < 0 || msg.ttl == 0:
			m.kill(msg, record.Expired)
		case msg.ttl != Unlimited:
			msg.ttl = max(left, 1)
		}
		msg.arrived, msg.due = m.now, 0
		m.deliver()
		m.catchUp()
	}
	m.now = end
}

func (m *model) catchUp() {
	for _, msg := range m.in(record.Ready) {
		if ttl := min(msg.ttl, m.MessageTTL); ttl == 0 || m.now-msg.arrived > ttl {
			m.kill(msg, record.Expired)
		}
	}
	for m.Overflow == DropHead {
		if s, _ := m.status(); s.Ready <= m.MaxLength && s.ReadyBytes <= m.MaxBytes {
			break
		}
		m.kill(m.next(), record.Overflowed)
	}
	m.deliver()
}

func (m *model) kill(msg *modelMessage, reason record.State) {
	msg.state = record.Settled
	if m.DeadLetters {
		msg.state, m.deaths = reason, append(m.deaths, death{msg.id, reason})
	}
}

func (m *model) next() (best *modelMessage) {
	rank := func(msg *modelMessage) uint8 {
		if m.Quorum && m.MaxPriority == 0 && msg.priority >= 5 && m.streak < 2 {
			return 1
		}
		return min(msg.priority, m.MaxPriority)
	}
	for _, msg := range m.messages {
		if msg.state == record.Ready && (best == nil || rank(msg) > rank(best) || rank(msg) == rank(best) && msg.retried && !best.retried) {
			best = msg
		}
	}
	return best
}

func (m *model) deliver() {
	for {
		m.rotate()
		var c *modelConsumer
		for _, o := range m.consumers {
			if o.turn != 0 && (c == nil || o.Priority > c.Priority || o.Priority == c.Priority && o.turn < c.turn) {
				c = o
			}
		}
		if c == nil || m.next() == nil {
			return
		}
		if c.turn, c.stalled = 0, c.room == 0; !c.stalled {
			c.room--
			m.handOut(c)
		}
	}
}

// rotate puts those who may be served, and are not in the rotation, at its back.
func (m *model) rotate() {
	yielding := m.elect()
	for _, c := range m.consumers {
		if c.stalled || m.SingleActive && (c != m.active || yielding) {
			c.turn = 0
		} else if c.turn == 0 {
			m.turns++
			c.turn = m.turns
		}
	}
}

func (m *model) elect() (yielding bool) {
	if !m.SingleActive || len(m.consumers) == 0 {
		m.active = nil
		return false
	}
	best := m.consumers[0]
	for _, c := range m.consumers {
		if m.Quorum && c.Priority > best.Priority {
			best = c
		}
	}
	if best != m.active && slices.Contains(m.consumers, m.active) &&
		slices.ContainsFunc(m.in(record.Held), func(msg *modelMessage) bool { return msg.holder == m.active }) {
		return true
	}
	m.active = best
	return false
}

func (m *model) handOut(c *modelConsumer) {
	msg := m.next()
	h := handout{id: msg.id, consumer: c.name, redelivered: msg.delivered}
	if m.Quorum || m.DeliveryLimit != Unlimited || m.RetryAfter != 0 {
		h.count = msg.returns
	}
	m.deliveries = append(m.deliveries, h)
	if m.streak++; msg.priority < 5 {
		m.streak = 0
	}
	if msg.state, msg.holder, msg.delivered = record.Held, c, true; c.NoAck {
		msg.state = record.Settled
	}
}

func (m *model) subscribe(c *modelConsumer) (accepted bool) {
	if c.Exclusive && (m.SingleActive || len(m.consumers) > 0) ||
		slices.ContainsFunc(m.consumers, func(o *modelConsumer) bool { return o.Exclusive }) {
		return false
	}
	m.consumers = append(m.consumers, c)
	return true
}

func (m *model) settle(id int, outcome Outcome) {
	switch msg := m.find(id); outcome {
	case Ack:
		msg.state = record.Settled
	case Discard:
		m.kill(msg, record.Rejected)
	case Requeue, Fail:
		msg.state = record.Ready
		if msg.returns++; int64(msg.returns) > m.DeliveryLimit {
			m.kill(msg, record.OverDelivered)
		} else if m.RetryAfter&map[Outcome]Returns{Requeue: Requeues, Fail: Failures}[outcome] != 0 {
			m.backOff(msg)
		}
	}
}

func (m *model) backOff(msg *modelMessage) {
	wait := m.Retry.Min
	for range msg.returns - 1 {
		wait = min(max(wait+m.Retry.Min, wait*int64(m.Retry.Multiplier)), m.Retry.Max)
	}
	m.remove(func(o *modelMessage) bool { return o == msg })
	msg.ttl, msg.retried = min(msg.ttl, m.MessageTTL), true
	m.wait(msg, max(min(wait, msg.ttl-(m.now-msg.arrived)), 0))
}

func (m *model) restart() {
	m.remove(func(msg *modelMessage) bool { return !msg.lasts })
	m.waiting = slices.DeleteFunc(m.waiting, func(msg *modelMessage) bool { return !msg.lasts })
	for _, msg := range m.in(record.Held) {
		msg.state = record.Ready
	}
	m.consumers, m.active, m.streak = nil, nil, 0
}
