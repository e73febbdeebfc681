package vhost

import (
	"slices"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/message"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/queue/dedup"
)

// probe has a nil check if the message has no key.
func (r *keyRule) probe(check *dedup.Check, headers amqp.RawTable) probe {
	if value, has := r.key(headers); has {
		return probe{check: check, key: check.Add(keyOf(value)), ttl: keyTTL(headers, r.ttl), original: -1}
	}
	return probe{original: -1}
}

// setKeyRule is for a queue in a cluster. The vhost must be locked.
func (q *Queue) setKeyRule(rule *keyRule) {
	q.keyRule = rule
	if l := q.local.Load(); l != nil {
		l.deduplicate(rule)
	}
}

// screen is the deduplication that a publisher does in front of a queue or an
// exchange. The vhost's lock guards it.
type screen struct {
	keeper *Queue
	rule   *keyRule      // nil while it is off
	filter *dedup.Filter // nil in a cluster, where only exchanges have screens
}

func (s *screen) on() bool { return s != nil && s.rule != nil }

// configureScreen forgets the keys if it switches the screen off. keeper is the
// queue under whose id they are stored, and may then be nil.
func (d *destination) configureScreen(v *VHost, keeper *Queue, rule *keyRule) {
	if d.screen.on() {
		v.screens--
	}
	if d.screen == nil && rule != nil {
		d.screen = &screen{keeper: keeper}
		if v.env.Cluster == nil {
			d.screen.filter = dedup.Open(v.env.Queues, keeper.ID(), d.durable, keeper.bookDuplicates)
		}
	}
	var size int64
	if rule != nil {
		v.screens, size = v.screens+1, rule.size
	}
	if s := d.screen; s != nil {
		if s.rule = rule; s.filter != nil {
			s.filter.Resize(size)
		}
	}
}

func (d *destination) closeScreen(v *VHost) {
	if f := d.filter(v, false); f != nil {
		f.Close()
	}
}

func (d *destination) filter(v *VHost, onlyIfOn bool) *dedup.Filter {
	v.mu.RLock()
	defer v.mu.RUnlock()
	if d.screen == nil || onlyIfOn && !d.screen.on() {
		return nil
	}
	return d.screen.filter
}

// Deduplication is what a queue or an exchange remembers, and has dropped since the node started.
type Deduplication struct{ Keys, Dropped int64 }

func (d *destination) deduplication(v *VHost) (counts Deduplication, on bool) {
	f := d.filter(v, true)
	if f != nil {
		counts = Deduplication{Keys: f.Keys(), Dropped: d.screen.keeper.local.Load().duplicates()}
	}
	return counts, f != nil
}

// edge is a part of a message's way, from an exchange to a destination. The first comes from nil.
type edge struct {
	from *exchangeNode
	to   *destination
}

// screening is a batch's messages that have keys. They are routed as any
// other, and a repeat is taken out of the queues behind its screen at delivery.
type screening struct {
	vhost    *VHost
	places   set[*destination]
	checks   []*dedup.Check // one for each of places
	messages []screened
	wasRead  bool
	unsent   bool             // none of the batch was delivered
	failed   bool             // a far filter did not answer
	refused  map[arrival]bool // with a nil queue: by any
}

type screened struct {
	index      int
	persistent bool
	way        []edge
	probes     []probe
	reached    []*Queue
}

// probe is a message's key at one screen.
type probe struct {
	at       *destination
	check    *dedup.Check
	key      int
	ttl      int64
	claimed  bool
	original int // the index of the message in this batch that it repeats, or -1
}

// claim reports whether the message of that index is the first with the key.
func (p *probe) claim(index int, lasting bool) bool {
	original, repeat := p.check.Claim(p.key, index, lasting)
	if p.claimed = !repeat; repeat {
		p.original = original
	}
	return p.claimed
}

// arrival is a message of the batch at a queue.
type arrival struct {
	queue *Queue
	index int
}

// screen notes the keys of the message that the router has just routed, but
// for that at a screen which it has passed already.
func (b *Batch) screen(v *VHost, c *record.Content, index int, passed *destination) {
	if len(b.router.queues.members) == 0 {
		return // its claim would drop a later message of this batch that has somewhere to go
	}
	b.screenWay(v, c, index, b.router.edges, passed)
}

func (b *Batch) screenWay(v *VHost, c *record.Content, index int, way []edge, passed *destination) {
	headers := message.Properties(c).Headers
	m := screened{index: index, persistent: c.Persistent}
	for _, edge := range way {
		at := edge.to
		if !at.screen.on() || at == passed || m.probeAt(at) != nil {
			continue
		}
		if _, has := at.screen.rule.key(headers); has {
			if b.screening == nil {
				b.screening = &screening{vhost: v}
			}
			p := at.screen.rule.probe(b.screening.checkFor(at), headers)
			p.at = at
			m.probes = append(m.probes, p)
		}
	}
	if len(m.probes) == 0 {
		return
	}
	s := b.screening
	if n := len(s.messages); n > 0 && slices.Equal(s.messages[n-1].way, way) {
		m.way = s.messages[n-1].way
	} else {
		m.way = slices.Clone(way)
		b.bytes += len(m.way) * edgeSize
	}
	s.messages, b.bytes = append(s.messages, m), b.bytes+len(m.probes)*probeSize
}

const edgeSize, probeSize = 16, 256

func keyTTL(headers amqp.RawTable, usual int64) int64 {
	value, _ := headers.Get("x-cache-ttl")
	if ttl, ok := value.Integer(); ok && ttl > 0 {
		return ttl
	}
	return usual
}

func (m *screened) probeAt(d *destination) *probe {
	if i := slices.IndexFunc(m.probes, func(p probe) bool { return p.at == d }); i >= 0 {
		return &m.probes[i]
	}
	return nil
}

func (s *screening) checkFor(at *destination) *dedup.Check {
	i := s.places.add(at)
	if f := at.screen.filter; i == len(s.checks) && f != nil {
		s.checks = append(s.checks, f.NewCheck())
	} else if i == len(s.checks) {
		q := at.exchange.storage.delayed
		s.checks = append(s.checks, dedup.NewFarCheck(q.standIn, q.ID()))
	}
	return s.checks[i]
}

func (s *screening) read() {
	if !s.wasRead {
		s.wasRead = true
		for _, c := range dedup.InOrder(s.checks) {
			s.failed = c.Read() != nil || s.failed
		}
	}
}

func (b *Batch) dropRepeats() {
	s := b.screening
	s.read()
	dedup.Begin(s.checks)
	var visited, open set[*destination]
	dropped := map[arrival]bool{}
	for i := range s.messages {
		m := &s.messages[i]
		m.walk(&visited, &open)
		for _, edge := range m.way {
			if q := edge.to.queue; q != nil && !open.has(edge.to) {
				dropped[arrival{q, m.index}] = true
			}
		}
	}
	for i := 0; i < len(b.queues.members) && len(dropped) > 0; i++ {
		p, kept := &b.parcels[i], 0
		for j, index := range p.indexes {
			if !dropped[arrival{b.queues.members[i], int(index)}] {
				p.messages[kept], p.indexes[kept], kept = p.messages[j], index, kept+1
			}
		}
		clear(p.messages[kept:])
		p.messages, p.indexes = p.messages[:kept], p.indexes[:kept]
	}
}

// walk goes the message's way again, but not past a screen that knows its key.
func (m *screened) walk(visited, open *set[*destination]) {
	visited.reset()
	open.reset()
	for before := -1; len(visited.members) > before; {
		before = len(visited.members)
		for _, edge := range m.way {
			if edge.from != nil && !open.has(&edge.from.destination) || visited.has(edge.to) {
				continue
			}
			visited.add(edge.to)
			if p := m.probeAt(edge.to); p != nil && !p.claim(m.index, m.wouldLast(edge.to)) {
				continue
			}
			if open.add(edge.to); edge.to.queue != nil {
				m.reached = append(m.reached, edge.to.queue)
			}
		}
	}
}

// wouldLast reports whether the message would survive a restart behind a screen.
func (m *screened) wouldLast(at *destination) bool {
	if at.queue != nil {
		return at.queue.keeps(m.persistent)
	}
	behind := []*destination{at}
	for i := 0; i < len(behind); i++ {
		for _, edge := range m.way {
			if edge.from == nil || &edge.from.destination != behind[i] {
				continue
			}
			if q := edge.to.queue; q != nil && q.keeps(m.persistent) {
				return true
			}
			if edge.to.queue == nil && !slices.Contains(behind, edge.to) {
				behind = append(behind, edge.to)
			}
		}
	}
	return false
}

// noteRefusal does nothing on the nil screening.
func (s *screening) noteRefusal(q *Queue, index int) {
	if s != nil {
		if s.refused == nil {
			s.refused = map[arrival]bool{}
		}
		s.refused[arrival{q, index}], s.refused[arrival{nil, index}] = true, true
	}
}

// finish keeps no key of a message that was refused or went nowhere, as its
// publisher is told to send it again. A repeat shares its original's refusal.
func (s *screening) finish(out *Delivered, receipt queue.Receipt) {
	for _, m := range s.messages {
		for _, p := range m.probes {
			q := p.at.queue
			if p.original >= 0 && !s.unsent && s.refused[arrival{q, p.original}] {
				out.Refused = append(out.Refused, m.index)
			} else if p.claimed && len(m.reached) > 0 && !s.unsent && !s.refused[arrival{q, m.index}] {
				p.check.Keep(p.key, p.ttl, slices.ContainsFunc(m.reached, func(r *Queue) bool { return (q == nil || r == q) && r.keeps(m.persistent) }))
			}
		}
	}
	for _, c := range s.checks {
		if congested := c.End(receipt); congested != nil {
			out.Congested = append(out.Congested, congested)
		}
	}
	// A confirm says that the key is stored too.
	for _, m := range s.messages {
		if slices.ContainsFunc(m.probes, func(p probe) bool { return p.claimed && p.check.KeysLost() }) {
			out.Failed = append(out.Failed, m.index)
		}
	}
}
