package vhost

import (
	"context"
	"slices"

	"github.com/leveret/leveret/message"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost/setting"
)

// Prospect is what an act would leave a queue with. It can be sent to the node that leads the queue.
type Prospect struct {
	Queue         string
	Before, After queue.Settings
	// These two hold if After.DeadLetters does. With a nil Key, each letter keeps its own.
	Exchange string
	Key      *string
	// Returning are the sorted numbers of the deliveries that would come back.
	Returning []record.Seq
}

// Loss is the messages that would leave a queue at once, by what becomes of them.
type Loss struct {
	Destroyed    int64 `json:"destroyed"`
	DeadLettered int64 `json:"dead_lettered"`
	// Stranded are at-least-once dead letters that no queue would take, and so wait.
	Stranded int64 `json:"stranded"`
	// AtMost says that the counts are only upper bounds.
	AtMost bool `json:"at_most"`
}

// Total is how many messages would leave.
func (l Loss) Total() int64 { return l.Destroyed + l.DeadLettered + l.Stranded }

func (q *Queue) prospect(before, after setting.InForce) Prospect {
	p := Prospect{Queue: q.Name(), Before: before.ForQueue(q.kind), After: after.ForQueue(q.kind)}
	p.Exchange, _ = after["dead-letter-exchange"].Value.(string)
	if key, replaces := after["dead-letter-routing-key"].Value.(string); replaces {
		p.Key = &key
	}
	return p
}

// ProspectOfEdit fails as DoAs would with that edit.
func (q *Queue) ProspectOfEdit(who Actor, c EditQueue) (Prospect, error) {
	v := q.vhost
	v.mu.RLock()
	defer v.mu.RUnlock()
	g := guard{v: v, who: who}
	g.authorize(c)
	if g.err != nil {
		return Prospect{}, g.err
	}
	if err := q.checkAccess(c.Owner); err != nil {
		return Prospect{}, err
	}
	before := q.sources(q.policy, q.operatorPolicy)
	after := before
	var err error
	after.Edits, err = setting.Edit(q.String(), before.Arguments, slices.Clone(before.Edits), c.Arguments)
	if err != nil {
		return Prospect{}, err
	}
	return q.prospect(before.InForce(), after.InForce()), nil
}

// ProspectOfReturn is for deliveries that would be given back with queue.Restore.
func (q *Queue) ProspectOfReturn(held []queue.Handle) Prospect {
	settings := q.Settings()
	p := q.prospect(settings, settings)
	if q.standIn == nil {
		p.Returning = q.local.Load().fifo.Numbers(held)
	} else {
		for _, h := range held {
			p.Returning = append(p.Returning, record.Seq(h.Number)) // a stand-in's handle has the leader's number
		}
	}
	slices.Sort(p.Returning)
	return p
}

// Threatens reports whether any message could leave.
func (p *Prospect) Threatens() bool { return p.mayExpire() || p.mayOverflow() || p.stopsKeeping() }

// mayExpire is true of any return, as a message may have a TTL of its own.
func (p *Prospect) mayExpire() bool {
	return len(p.Returning) > 0 || p.After.MessageTTL < p.Before.MessageTTL
}

func (p *Prospect) mayOverflow() bool {
	before, after := &p.Before, &p.After
	if after.Overflow != queue.DropHead || min(after.MaxLength, after.MaxBytes) == queue.Unlimited {
		return false
	}
	return len(p.Returning) > 0 || before.Overflow != queue.DropHead || after.MaxLength < before.MaxLength || after.MaxBytes < before.MaxBytes
}

// stopsKeeping reports whether dead letters that wait for a target would wait no longer.
func (p *Prospect) stopsKeeping() bool { return keepsLetters(p.Before) && !keepsLetters(p.After) }

func keepsLetters(s queue.Settings) bool { return s.AtLeastOnce && s.DeadLetters }

// Forecast changes nothing. It reads the messages that would leave. If another
// node leads the queue, or ctx ends first, it goes by the counts instead.
func (q *Queue) Forecast(ctx context.Context, p Prospect) Loss {
	status := q.Status()
	f := lossCounter{q: q, prospect: p}
	most, exact := p.mostThatLeave(status)
	switch l := q.local.Load(); {
	case most == 0:
	case exact && !p.After.DeadLetters:
		f.Destroyed = most
	case l == nil || !l.forecast(ctx, p, f.count):
		f.countUnseen(most)
	case len(p.Returning) > 0 && f.overflowed:
		f.AtMost = true // a consumer that has room may take them first
	}
	if p.stopsKeeping() && status.Dead > 0 {
		f.Destroyed += status.Dead
		f.AtMost = f.AtMost || p.After.DeadLetters
	}
	return f.Loss
}

// mostThatLeave is exact if only the number of messages matters.
func (p *Prospect) mostThatLeave(status queue.Status) (most int64, exact bool) {
	returning := int64(len(p.Returning))
	switch {
	case p.After.MessageTTL < p.Before.MessageTTL:
		return status.Ready + returning, false
	case !p.mayOverflow():
		return returning, false
	case returning > 0 && p.After.MaxBytes == queue.Unlimited:
		return returning + max(status.Ready-p.After.MaxLength, 0), false
	case returning > 0 || status.ReadyBytes > p.After.MaxBytes:
		return status.Ready + returning, false
	}
	return max(status.Ready-p.After.MaxLength, 0), true
}

func (l *Local) forecast(ctx context.Context, p Prospect, dies func(*queue.Browsed, record.State)) (whole bool) {
	if l.fifo != nil {
		return l.fifo.Forecast(ctx, p.After, p.Returning, dies)
	}
	status, _ := l.Peek()
	oldest := l.queue.vhost.env.Queues.Clock.Now().UnixMilli() - p.After.MessageTTL
	for m := range queue.Scan(ctx, l) {
		tooLong := status.ReadyBytes > p.After.MaxBytes && status.Ready > 1 // a stream keeps its last message
		if m.Arrived >= oldest && !tooLong {
			break
		}
		status.Ready--
		status.ReadyBytes -= int64(m.Message.BodySize())
		dies(m, record.Expired)
	}
	return ctx.Err() == nil
}

// lossCounter routes each dead letter as routeLetters would.
type lossCounter struct {
	Loss
	q          *Queue
	prospect   Prospect
	router     router
	overflowed bool
}

func (f *lossCounter) count(m *queue.Browsed, death record.State) {
	f.overflowed = f.overflowed || death == record.Overflowed
	reached, onward := f.route(m, death)
	switch {
	case onward:
		f.DeadLettered++
	case !reached && keepsLetters(f.prospect.After):
		f.Stranded++
	default:
		f.Destroyed++
	}
}

// route reports whether the letter reaches a queue, and one to which it is no cycle.
func (f *lossCounter) route(m *queue.Browsed, death record.State) (reached, onward bool) {
	v, p := f.q.vhost, &f.prospect
	v.mu.RLock()
	defer v.mu.RUnlock()
	x := v.exchanges[p.Exchange]
	if !p.After.DeadLetters || x == nil {
		return false, false
	}
	var c record.Content
	m.Message.Open(&c)
	history := message.RecordDeath(&c, p.Queue, death, 0)
	c.Exchange = []byte(p.Exchange)
	if p.Key != nil {
		c.RoutingKey, c.ExtraKeys = []byte(*p.Key), nil
	}
	f.router.route(v, x, &c)
	targets := f.router.queues.members
	return len(targets) > 0, slices.ContainsFunc(targets, func(to *Queue) bool { return !history.WouldCycle(to.Name()) })
}

// countUnseen makes up the total with messages that were not read. They count
// as dead-lettered only if the exchange exists, and no letter that was read missed its target.
func (f *lossCounter) countUnseen(total int64) {
	unseen := max(total-f.Total(), 0)
	f.AtMost = true
	_, exists := f.q.vhost.Exchange(f.prospect.Exchange)
	switch {
	case f.prospect.After.DeadLetters && exists && f.Destroyed+f.Stranded == 0:
		f.DeadLettered += unseen
	case keepsLetters(f.prospect.After) && f.Destroyed == 0:
		f.Stranded += unseen
	default:
		f.Destroyed += unseen
	}
}
