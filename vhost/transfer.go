package vhost

import (
	"cmp"
	"slices"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/message"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
)

// Way is how a Transfer finds a message's targets.
type Way uint8

// ToNowhere discards. ToOrigin returns a dead letter to the queue where
// it last died, and a parked message to its own.
const (
	ToNowhere Way = iota
	ToQueue
	ToExchange
	ToOrigin
)

// Transfer takes browsed messages out of a queue, and hands them on.
type Transfer struct {
	Way  Way
	Name string  // of the queue or the exchange
	Key  *string // replaces the routing keys on the way to an exchange
	// With a Rehearsal it finds the targets and what they would refuse, and changes nothing.
	Rehearsal *TransferRehearsal
}

// Fate is what a Transfer did with a message. All but Transferred leave it alone.
type Fate uint8

// Gone is for a message that was delivered or removed after it was browsed.
const (
	Transferred Fate = iota
	InUse
	Gone
	NotDeadLetter
	NoTarget
	Refused
)

// Outcome is one message's part in a Transfer.
type Outcome struct {
	Fate      Fate
	Targets   []*Queue
	Missing   string // the queue where it died, if that is no more
	message   record.Message
	ttl       int64  // the message's own
	replaysIn *Queue // its source, if it is parked there
}

// Transfer takes messages that one Browse or BrowseDelayed returned, in their
// order. Each leaves in the commit that appends it to its targets, past any
// deduplication or delay, and Transfer returns when that is safe. With no
// messages it only checks t. The right to read q is the caller's to check.
func (q *Queue) Transfer(who Actor, t Transfer, chosen []queue.Browsed) (outcomes []Outcome, congested []<-chan struct{}, err error) {
	l := q.local.Load()
	if l == nil {
		return nil, nil, q.ledElsewhere()
	}
	if l.stream != nil {
		return nil, nil, amqp.Errorf(amqp.PreconditionFailed, "%s is a stream, out of which no message can be taken", q.String())
	}
	outcomes, err = q.planTransfer(who, t, chosen)
	if err != nil {
		return nil, nil, err
	}
	if t.Rehearsal != nil {
		t.Rehearsal.refuse(q, chosen, outcomes)
		return outcomes, nil, nil
	}
	// Where a message has several targets, the room in all must be known before the first gets it.
	if slices.ContainsFunc(outcomes, func(o Outcome) bool { return len(o.Targets) > 1 }) {
		(&TransferRehearsal{asksLeaders: true}).refuse(q, chosen, outcomes)
	}
	var leaving []queue.Browsed
	var planned []*Outcome
	for i := range outcomes {
		if o := &outcomes[i]; o.Fate == Transferred {
			o.Fate, leaving, planned = Gone, append(leaving, chosen[i]), append(planned, o)
		}
	}
	if len(leaving) == 0 {
		return outcomes, nil, nil
	}
	reason := queue.Moved
	if t.Way == ToNowhere {
		reason = queue.Deleted
	}
	err = q.vhost.transferInSteps(planned, func(from, to int) error {
		return l.fifo.Extract(leaving[from:to], reason, func(found []int) (gone []bool) {
			held := make([]*Outcome, len(found))
			for n, i := range found {
				held[n] = planned[from+i]
			}
			congested = append(congested, handOver(held)...)
			for _, o := range held {
				gone = append(gone, o.Fate == Transferred)
			}
			return gone
		})
	})
	if l.led != nil && l.led.ended.Load() {
		return nil, nil, q.ledElsewhere()
	}
	return outcomes, congested, q.explain(err)
}

// handOver runs inside the journal's unit. A message that one target refuses stays, and so
// must reach no other. The targets that may refuse are therefore asked first.
func handOver(held []*Outcome) (congested []<-chan struct{}) {
	type entrance struct {
		queue *Queue
		as    Admission
	}
	var entrances set[entrance]
	bound := map[entrance][]*Outcome{}
	for _, o := range held {
		o.Fate = Transferred
		for _, q := range o.Targets {
			e := entrance{q, moved}
			if o.replaysIn == q {
				e.as = replayed
			}
			entrances.add(e)
			bound[e] = append(bound[e], o)
		}
	}
	var limited, others []entrance
	for _, e := range entrances.members {
		if e.queue.isLimited() {
			limited = append(limited, e)
		} else {
			others = append(others, e)
		}
	}
	for _, e := range append(limited, others...) {
		going := slices.DeleteFunc(bound[e], func(o *Outcome) bool { return o.Fate != Transferred })
		if relief := e.queue.offer(going, e.as); relief != nil {
			congested = append(congested, relief)
		}
	}
	return congested
}

// offer sets the fate of each message that the queue does not take.
func (q *Queue) offer(going []*Outcome, as Admission) (congested <-chan struct{}) {
	if len(going) == 0 {
		return nil
	}
	messages := make([]record.Message, len(going))
	for i, o := range going {
		messages[i] = o.message
	}
	var result queue.Appended
	var err error
	if q.standIn == nil {
		result, err = q.local.Load().take(messages, as, nil)
	} else {
		result, err = q.forwardAndWait(messages, as)
	}
	for i := 0; err != nil && i < len(going); i++ {
		going[i].Fate = NoTarget
	}
	for _, i := range result.Refused {
		going[i].Fate = Refused
	}
	return result.Congested
}

// transferPlan is used while its vhost is locked.
type transferPlan struct {
	Transfer
	guard
	from     *Queue
	exchange *exchangeNode
	router   router
}

func (q *Queue) planTransfer(who Actor, t Transfer, chosen []queue.Browsed) (_ []Outcome, err error) {
	v := q.vhost
	v.mu.RLock()
	defer v.mu.RUnlock()
	p := transferPlan{Transfer: t, guard: guard{v: v, who: who}, from: q}
	switch t.Way {
	case ToExchange:
		p.exchange, err = p.publishTo([]byte(t.Name))
	case ToQueue, ToOrigin:
		if _, err = p.publishTo(nil); err == nil && t.Way == ToQueue && v.queues[t.Name] == nil {
			err = v.notFound("queue", t.Name)
		}
	}
	outcomes := make([]Outcome, len(chosen))
	for i := 0; i < len(chosen) && err == nil; i++ {
		if s := &chosen[i]; s.Due == 0 && s.State != record.Ready {
			outcomes[i].Fate = InUse
		} else if t.Way != ToNowhere {
			outcomes[i], err = p.plan(s)
			if s.Parked() {
				outcomes[i].replaysIn = q
			}
		}
	}
	return outcomes, err
}

func (p *transferPlan) plan(s *queue.Browsed) (o Outcome, err error) {
	var c record.Content
	if s.Message.Open(&c); p.from.storage != nil {
		message.EndDelay(&c, nil)
	}
	switch p.Way {
	case ToQueue:
		o.Targets = []*Queue{p.v.queues[p.Name]}
	case ToExchange:
		o.Targets, err = p.route(&c)
	case ToOrigin:
		if s.Parked() {
			o.Targets = []*Queue{p.from}
			break
		}
		name, dead := message.DiedIn(&c)
		if !dead {
			return Outcome{Fate: NotDeadLetter}, nil
		} else if p.v.queues[name] == nil {
			return Outcome{Fate: NoTarget, Missing: name}, nil
		}
		o.Targets = []*Queue{p.v.queues[name]}
		message.RestoreAddress(&c)
	}
	if len(o.Targets) == 0 {
		o.Fate = NoTarget
		return o, err
	}
	// Its source has confirmed it as lasting, and a retry has shortened its TTL.
	c.Persistent = c.Persistent || p.from.keeps(false)
	c.TTL, err = message.TTL(new(message.Properties(&c)))
	o.ttl = c.TTL
	if err := cmp.Or(err, message.Make(&c, message.Forwarded())); err != nil {
		return o, err
	}
	if p.Rehearsal == nil {
		o.message = c.Append(make([]byte, 0, c.Size()))
	}
	return o, nil
}

func (p *transferPlan) route(c *record.Content) ([]*Queue, error) {
	if c.Exchange = []byte(p.Name); p.Key != nil {
		c.RoutingKey, c.ExtraKeys = []byte(*p.Key), nil
	}
	if err := p.needKeysOf(c, p.exchange, p.topicKeys(Write, p.exchange)); err != nil {
		return nil, err
	}
	if p.router.route(p.v, p.exchange, c); slices.ContainsFunc(p.router.queues.members, func(q *Queue) bool { return q.storage != nil }) {
		message.EndDelay(c, nil)
		p.router.route(p.v, p.exchange, c)
	}
	return slices.Clone(p.router.queues.members), nil
}
