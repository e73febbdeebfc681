package transfer

import (
	"slices"

	"github.com/leveret/leveret/internal/ordered"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost"
	"github.com/leveret/leveret/vhost/backend"
	"github.com/leveret/leveret/vhost/publish"
)

// mover carries out a plan, in steps of the size that a publisher's have.
type mover struct {
	vhost     *vhost.VHost
	source    backend.Local
	reason    queue.Reason
	queues    *queue.Env
	fanOut    publish.FanOut
	congested []<-chan struct{}
}

func newMover(from *vhost.Queue, source backend.Local, way Way) *mover {
	env := from.VHost().Env()
	m := &mover{vhost: from.VHost(), source: source, reason: queue.Moved, queues: env.Queues, fanOut: publish.FanOut{Env: env}}
	if way == ToNowhere {
		m.reason = queue.Deleted
	}
	return m
}

// moveAll stops at the first step that fails. What the disk has no room for is Refused.
func (m *mover) moveAll(outcomes []Outcome) error {
	var planned []*Outcome
	for i := range outcomes {
		if o := &outcomes[i]; o.Fate == Transferred {
			o.Fate = Gone // unless the source still has it
			planned = append(planned, o)
		}
	}
	for len(planned) > 0 {
		s := m.fillStep(planned)
		if len(s.outcomes) == 0 {
			planned[0].Fate = Refused
			planned = planned[1:]
			continue
		}
		if err := m.move(s); err != nil {
			return err
		}
		planned = planned[len(s.outcomes):]
	}
	return nil
}

type step struct {
	outcomes []*Outcome
	cost     int
	shared   []record.Blob // the bodies that it has stored, and pins
}

// fillStep takes the first of planned, up to a step's cost or one that the disk does not take.
func (m *mover) fillStep(planned []*Outcome) (s step) {
	for _, o := range planned {
		if s.cost >= m.queues.Budget.FullStep() || !m.diskTakes(o) {
			break
		}
		s.outcomes = append(s.outcomes, o)
		if len(o.Targets) == 0 {
			continue
		}
		var c record.Content
		o.message.Open(&c)
		if m.fanOut.Shares(c.Body, len(o.Targets)) {
			c = m.fanOut.Share(c)
			o.message = c.Append(nil)
			s.shared = append(s.shared, c.Blob)
		}
		s.cost += len(o.Targets) * m.fanOut.CopyCost(o.message)
	}
	return s
}

// diskTakes lets an operator discard at any time, and move under an alarm what gains no copy by it.
func (m *mover) diskTakes(o *Outcome) bool {
	switch disk, _ := m.queues.Budget.Disk(); disk {
	case queue.DiskFull:
		return len(o.Targets) == 0
	case queue.DiskShort:
		return len(o.Targets) <= 1
	}
	return true
}

func (m *mover) move(s step) error {
	leaving := make([]queue.Browsed, len(s.outcomes))
	for i, o := range s.outcomes {
		leaving[i] = *o.browsed
	}
	endTurn := publish.TakeTurn(m.vhost, s.cost)
	err := m.source.Extract(leaving, m.reason, func(found []int) (gone []bool) {
		held := make([]*Outcome, len(found))
		for n, i := range found {
			held[n] = s.outcomes[i]
		}
		m.handOver(held)
		for _, o := range held {
			gone = append(gone, o.Fate == Transferred)
		}
		return gone
	})
	endTurn()
	for _, blob := range s.shared {
		m.queues.Store.Unpin(blob)
	}
	return err
}

// target is a queue, and the kind of messages that it is given.
type target struct {
	queue *vhost.Queue
	as    backend.Admission
}

// handOver runs inside the source's unit. A message that one target refuses stays, and so
// must reach no other. The targets that may refuse are therefore asked first.
func (m *mover) handOver(held []*Outcome) {
	var targets ordered.Set[target]
	bound := map[target][]*Outcome{}
	for _, o := range held {
		o.Fate = Transferred
		for _, q := range o.Targets {
			to := target{q, o.admission(q)}
			targets.Add(to)
			bound[to] = append(bound[to], o)
		}
	}
	var limited, others []target
	for _, to := range targets.Members() {
		if isLimited(to.queue) {
			limited = append(limited, to)
		} else {
			others = append(others, to)
		}
	}
	for _, to := range append(limited, others...) {
		going := slices.DeleteFunc(bound[to], func(o *Outcome) bool { return o.Fate != Transferred })
		if len(going) > 0 {
			m.offer(to, going)
		}
	}
}

// offer sets the fate of each message that the target does not take.
func (m *mover) offer(to target, going []*Outcome) {
	messages := make([]record.Message, len(going))
	for i, o := range going {
		messages[i] = o.message
	}
	result, err := backend.AppendAndWait(to.queue.Messages(), messages, backend.Arrival{As: to.as, InUnit: true})
	if err != nil {
		for _, o := range going {
			o.Fate = NoTarget
		}
	}
	for _, i := range result.Refused {
		going[i].Fate = Refused
	}
	if result.Congested != nil {
		m.congested = append(m.congested, result.Congested)
	}
}
