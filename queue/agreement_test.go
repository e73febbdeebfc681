package queue

import (
	"cmp"
	"maps"
	"slices"
	"testing"

	"github.com/leveret/leveret/persist/record"
)

// TestAgreesWithModel lets the queue come to rest after each random step, and
// requires that it has then done exactly what the model did.
func TestAgreesWithModel(t *testing.T) {
	forSeeds(t, func(r *rig, d *dice) {
		p := &pair{
			rig: r, dice: d, model: &model{Settings: d.settings(), durable: r.durable, now: r.clock.millis()},
			handles: map[int]Handle{}, receivers: map[*modelConsumer]*receiver{}, untaken: map[death]bool{},
		}
		t := r.t
		t.Logf("budget %d, durable %t, %+v", r.budget.limit, r.durable, p.model.Settings)
		r.open(p.model.Settings)
		actions := []action{
			{30, p.publish}, {10, p.get}, {5, p.subscribe}, {3, p.cancel}, {8, p.grant}, {18, p.settle},
			{10, func() { p.pass(d.millis()) }}, {5, p.configure}, {1, p.purge}, {2, p.restart}, {2, p.toggleKeeping},
			{8, p.delay}, {4, p.extract},
		}
		for step := 0; step < 150 && !t.Failed(); step++ {
			d.act(actions)
			p.compare()
			if step%10 == 0 {
				r.rest() // Status may have noticed that memory is tight
				r.checkAtRest()
			}
		}
		p.finish()
	})
}

// pair does each step to both the queue and the model.
type pair struct {
	rig   *rig
	dice  *dice
	model *model

	// The queue's lock guards these two while it is not at rest.
	deliveries []handout
	handles    map[int]Handle

	receivers map[*modelConsumer]*receiver
	untaken   map[death]bool
}

func (p *pair) compare() {
	r, m, t := p.rig, p.model, p.rig.t
	t.Helper()
	m.catchUp()
	r.rest()
	r.mu.Lock()
	got := p.deliveries
	p.deliveries = nil
	ready := r.ready // before Status makes up for a missed wake-up
	r.mu.Unlock()
	same(t, "deliveries", got, m.deliveries)

	letters := slices.DeleteFunc(r.takeLetters(), func(d death) bool {
		again := p.untaken[d]
		p.untaken[d] = r.keeping
		return again
	})
	same(t, "dead letters", p.inPromisedOrder(letters), p.inPromisedOrder(m.deaths))
	m.deliveries, m.deaths = nil, nil
	m.remove(func(msg *modelMessage) bool { return msg.state == record.Settled || msg.state.Dead() && !r.keeping })

	want, _ := m.status()
	equal(t, "ready", ready, want.Ready)
	status := r.Status()
	status.Memory = 0 // the model has no disk
	equal(t, "status", status, want)
}

// inPromisedOrder hides what depends on when a read ends: the order of
// expiries, and that of overflows in different lanes.
func (p *pair) inPromisedOrder(deaths []death) []death {
	key := func(d death) int {
		msg := p.model.find(d.id)
		switch {
		case d.reason == record.Expired || msg == nil:
			return d.id
		case d.reason == record.Overflowed:
			weight := map[bool]int{true: 256}
			return int(msg.priority) + weight[msg.lasts] + 2*weight[msg.retried]
		}
		return 0
	}
	slices.SortStableFunc(deaths, func(a, b death) int { return cmp.Or(cmp.Compare(a.reason, b.reason), key(a)-key(b)) })
	return deaths
}

func (p *pair) note(consumer int, noAck bool, id int, d *Delivery) {
	p.deliveries = append(p.deliveries, handout{id, consumer, d.Redelivered, d.Count})
	if !noAck {
		p.handles[id] = d.Handle
	}
}

func (p *pair) publish() {
	m, drafts := p.model, p.rig.number(p.dice.drafts())
	if m.Overflow == DropHead && m.MaxBytes != Unlimited && p.headMayBeOnDisk() {
		// A trim that waits for a read also sees the rest of the batch. By
		// bytes and across priorities, it may then rightly choose otherwise.
		for i := range drafts {
			drafts[i].priority = drafts[0].priority
		}
	}
	p.rig.t.Logf("publish %v", drafts)
	var want []int
	for i, d := range drafts {
		if !m.publish(d) {
			want = append(want, i)
		}
	}
	refused, _ := p.rig.publish(drafts...)
	same(p.rig.t, "refused", refused, want)
}

func (p *pair) delay() {
	m, drafts := p.model, p.rig.number(p.dice.delays(p.dice.drafts()))
	p.rig.t.Logf("delay %v", drafts)
	for _, d := range drafts {
		m.wait(&modelMessage{draft: d, lasts: m.durable && (d.persistent || m.Quorum), state: record.Released}, d.delay)
	}
	p.rig.publish(drafts...)
}

func (p *pair) extract() {
	step := pick(p.dice, 1, 3, 10)
	p.extractWhere(func(Browsed) bool { return p.dice.oneIn(step) }, func(id int) bool { return id%4 != 0 })
}

// extractWhere also requires that browsing shows all that the model has, in order.
func (p *pair) extractWhere(choose func(Browsed) bool, gone func(id int) bool) {
	type sight struct {
		id      int
		state   record.State
		returns uint32
		delayed bool
	}
	var got, want []sight
	var chosen []Browsed
	var offered, due []int
	m := p.model
	for _, msg := range slices.Concat(m.messages, m.waiting) {
		want = append(want, sight{msg.id, msg.state, msg.returns, msg.due != 0})
	}
	for _, s := range p.rig.browse(pick(p.dice, 1, 100<<10)) {
		if got = append(got, sight{idOf(s.Message), s.State, s.Returns, s.Due != 0}); !choose(s) {
			continue
		}
		if chosen = append(chosen, s); s.Due != 0 || s.State == record.Ready {
			due = append(due, idOf(s.Message))
		}
	}
	same(p.rig.t, "browsed", got, want)
	p.rig.t.Logf("extract from %v", due)
	p.rig.extract(chosen, func(id int) bool {
		offered = append(offered, id)
		return gone(id)
	})
	same(p.rig.t, "offered for extraction", offered, due)
	taken := func(msg *modelMessage) bool { return slices.Contains(due, msg.id) && gone(msg.id) }
	m.remove(taken)
	m.waiting = slices.DeleteFunc(m.waiting, taken)
}

func (p *pair) headMayBeOnDisk() bool {
	p.rig.mu.Lock()
	defer p.rig.mu.Unlock()
	return slices.ContainsFunc(p.rig.lanes, func(l *lane) bool { return !l.cold.Empty() || len(l.resident) < len(l.runs) })
}

func (p *pair) get() {
	noAck := p.dice.oneIn(3)
	p.rig.t.Logf("get, no-ack %t", noAck)
	if p.model.next() != nil {
		p.model.handOut(&modelConsumer{ConsumerOptions: ConsumerOptions{NoAck: noAck}})
	}
	id, d, left := p.rig.get(noAck)
	if id != 0 {
		p.note(0, noAck, id, &d)
	}
	equal(p.rig.t, "left", int(left), len(p.model.in(record.Ready)))
}

func (p *pair) subscribe() {
	options, room := p.dice.consumer()
	c := &modelConsumer{ConsumerOptions: options, name: len(p.receivers) + 1, room: room}
	p.rig.t.Logf("subscribe %+v", *c)
	p.receivers[c] = &receiver{room: room, take: func(d *Delivery) { p.note(c.name, c.NoAck, p.rig.identify(d.Message), d) }}
	var want error
	if !p.model.subscribe(c) {
		want = ErrExclusive
	}
	equal(p.rig.t, "subscribe", p.rig.Subscribe(p.receivers[c], options), want)
}

func (p *pair) cancel() {
	if m := p.model; len(m.consumers) > 0 {
		c := pick(p.dice, m.consumers...)
		p.rig.t.Logf("cancel %d", c.name)
		m.consumers = slices.DeleteFunc(m.consumers, func(o *modelConsumer) bool { return o == c })
		equal(p.rig.t, "last", p.receivers[c].Cancel(), len(m.consumers) == 0)
	}
}

func (p *pair) grant() {
	if len(p.model.consumers) > 0 {
		c, room := pick(p.dice, p.model.consumers...), pick(p.dice, 0, 1, 4, 30)
		p.rig.t.Logf("grant %d to %d", room, c.name)
		c.room, c.stalled = c.room+room, false
		p.receivers[c].grant(room)
	}
}

func (p *pair) settle() {
	ids := p.dice.some(slices.Sorted(maps.Keys(p.handles)))
	p.settleAs(ids, pick(p.dice, Ack, Ack, Requeue, Fail, Discard))
}

func (p *pair) settleAs(ids []int, outcome Outcome) {
	p.rig.t.Logf("settle %v as %d", ids, outcome)
	var handles []Handle
	for _, id := range ids {
		handles = append(handles, p.handles[id])
		delete(p.handles, id)
		p.model.settle(id, outcome)
	}
	p.rig.Settle(handles, outcome)
}

func (p *pair) pass(millis int64) {
	p.rig.t.Logf("pass %d ms", millis)
	p.model.pass(millis, true)
	p.rig.pass(millis)
}

func (p *pair) configure() {
	p.model.Settings = p.dice.settings()
	p.rig.t.Logf("configure %+v", p.model.Settings)
	p.rig.Configure(p.model.Settings)
}

func (p *pair) purge() {
	p.rig.t.Log("purge")
	want := len(p.model.in(record.Ready))
	want, p.model.waiting = want+len(p.model.waiting), nil
	p.model.remove(func(msg *modelMessage) bool { return msg.state != record.Held })
	ready, err := p.rig.Purge()
	equal(p.rig.t, "purge", err, nil)
	equal(p.rig.t, "purged", int(ready), want)
}

func (p *pair) restart() {
	down := pick(p.dice, 0, p.dice.millis())
	p.rig.t.Logf("restart after %d ms", down)
	p.rig.shut()
	equal(p.rig.t, "memory after Close", p.rig.budget.Used(), 0)
	p.rig.pass(down)
	clear(p.handles)
	p.model.restart()
	p.model.pass(down, false)
	p.rig.open(p.model.Settings)
}

func (p *pair) toggleKeeping() {
	p.rig.t.Logf("keep letters: %t", !p.rig.keeping)
	if p.rig.keep(!p.rig.keeping); !p.rig.keeping {
		p.pass(2 * retryMillis)
	}
}

func (p *pair) finish() {
	r := p.rig
	if p.dice.oneIn(2) {
		ready, err := r.Delete(0)
		equal(r.t, "delete", err, nil)
		equal(r.t, "deleted", int(ready), len(p.model.in(record.Ready))+len(p.model.waiting))
		for _, c := range p.model.consumers {
			equal(r.t, "cancelled", p.receivers[c].cancelled, true)
		}
	} else {
		if r.keeping {
			p.toggleKeeping()
			p.compare()
		}
		p.extractWhere(func(s Browsed) bool { return s.Due != 0 }, func(int) bool { return true })
		for len(p.model.messages) > 0 {
			p.get()
			p.compare()
			p.settleAs(slices.Sorted(maps.Keys(p.handles)), Ack)
			p.compare()
		}
	}
	r.rest()
	r.checkNothingLeft()
}
