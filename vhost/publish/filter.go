package publish

import (
	"slices"

	"github.com/leveret/leveret/internal/ordered"
	"github.com/leveret/leveret/message"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/queue/dedup"
	"github.com/leveret/leveret/vhost"
)

// An exchange's deduplication filter stands between a publisher and many queues, so
// the publisher applies it. A message with a key is routed as any other, and its way
// is noted. At delivery, a repeat is taken out of the parcels of the queues that it
// reaches only through that exchange. A queue drops its own repeats: see package backend.

// The memory that a hop and a probe take.
const (
	hopSize   = 48
	probeSize = 256
)

// filtering is a batch's messages that have keys.
type filtering struct {
	storages ordered.Set[*vhost.Queue]
	checks   []*dedup.Check // one for each of storages
	messages []keyedMessage
	wasRead  bool
	failed   bool // a far filter did not answer
}

type keyedMessage struct {
	index      int // in the batch
	persistent bool
	way        []vhost.Hop
	probes     []probe
	reached    []*vhost.Queue // once the repeats are known
}

// probe is a message's key at one exchange.
type probe struct {
	*dedup.Probe
	exchange string
}

// noteKeys is for the message that the router has just routed. passed, unless nil,
// is the storage of an exchange that has judged the message already.
func (b *Batch) noteKeys(c *record.Content, index int, passed *vhost.Queue) {
	if len(b.router.Queues()) == 0 {
		return // its claim would drop a later message of this batch that has somewhere to go
	}
	b.noteKeysOnWay(c, index, b.router.Way(), passed)
}

func (b *Batch) noteKeysOnWay(c *record.Content, index int, way []vhost.Hop, passed *vhost.Queue) {
	headers := message.Properties(c).Headers
	m := keyedMessage{index: index, persistent: c.Persistent}
	for _, hop := range way {
		if hop.Keys == nil || hop.Keys == passed || m.probeAt(hop.Exchange) != nil {
			continue
		}
		rule := hop.Keys.KeyRule()
		if rule == nil {
			continue // it has been switched off since the message was spilled
		}
		if key := rule.Key(headers); key != nil {
			m.probes = append(m.probes, probe{b.checkFor(hop.Keys).Add(key, rule.TTL(headers)), hop.Exchange})
		}
	}
	if len(m.probes) == 0 {
		return
	}
	f := b.filtering
	if n := len(f.messages); n > 0 && slices.Equal(f.messages[n-1].way, way) {
		m.way = f.messages[n-1].way
	} else {
		m.way = slices.Clone(way)
		b.bytes += len(way) * hopSize
	}
	f.messages = append(f.messages, m)
	b.bytes += len(m.probes) * probeSize
}

func (b *Batch) checkFor(storage *vhost.Queue) *dedup.Check {
	if b.filtering == nil {
		b.filtering = new(filtering)
	}
	f := b.filtering
	i := f.storages.Add(storage)
	if i == len(f.checks) {
		f.checks = append(f.checks, storage.Messages().CheckKeys())
	}
	return f.checks[i]
}

// probeAt returns nil if the message has no key there.
func (m *keyedMessage) probeAt(exchange string) *dedup.Probe {
	for _, p := range m.probes {
		if p.exchange == exchange {
			return p.Probe
		}
	}
	return nil
}

// read looks the keys up, unless it has. It is best done outside the unit, which would hold a commit back.
func (f *filtering) read() {
	if f.wasRead {
		return
	}
	f.wasRead = true
	for _, c := range dedup.InOrder(f.checks) {
		if err := c.Read(); err != nil {
			f.failed = true
		}
	}
}

// copyID is a message of the batch in one queue's parcel.
type copyID struct {
	queue *vhost.Queue
	index int
}

// dropRepeats takes the filters' turns, which finish gives back.
func (b *Batch) dropRepeats() {
	f := b.filtering
	f.read()
	dedup.Begin(f.checks...)
	var w walk
	dropped := map[copyID]bool{}
	for i := range f.messages {
		m := &f.messages[i]
		w.follow(m)
		for _, hop := range m.way {
			if hop.Queue != nil && !w.queues.Has(hop.Queue) {
				dropped[copyID{hop.Queue, m.index}] = true
			}
		}
		m.reached = slices.Clone(w.queues.Members())
	}
	if len(dropped) == 0 {
		return
	}
	for i, q := range b.queues.Members() {
		b.parcels[i].remove(func(index int32) bool { return dropped[copyID{q, int(index)}] })
	}
}

func (p *parcel) remove(isChosen func(index int32) bool) {
	kept := parcel{messages: p.messages[:0], indexes: p.indexes[:0]}
	for i, index := range p.indexes {
		if !isChosen(index) {
			kept.add(p.messages[i], index)
		}
	}
	clear(p.messages[len(kept.messages):])
	*p = kept
}

// walk goes a message's way again, but not past an exchange that knows its key.
type walk struct {
	judged ordered.Set[string] // the exchanges that it has come to
	passed ordered.Set[string] // those of them that let it through
	queues ordered.Set[*vhost.Queue]
}

func (w *walk) follow(m *keyedMessage) {
	w.judged.Reset()
	w.passed.Reset()
	w.queues.Reset()
	w.passed.Add("") // where the first hop comes from
	// An exchange may be reached by a later hop than those that leave it.
	for known := 0; w.passed.Len() > known; {
		known = w.passed.Len()
		for _, hop := range m.way {
			if w.passed.Has(hop.From) {
				w.take(m, hop)
			}
		}
	}
}

func (w *walk) take(m *keyedMessage, hop vhost.Hop) {
	if hop.Queue != nil {
		w.queues.Add(hop.Queue)
		return
	}
	if w.judged.Has(hop.Exchange) {
		return
	}
	w.judged.Add(hop.Exchange)
	p := m.probeAt(hop.Exchange)
	if p == nil || p.Claim(m.index, m.lastsBehind(hop.Exchange)) {
		w.passed.Add(hop.Exchange)
	}
}

// lastsBehind reports whether the message would survive a restart in a queue that an exchange leads to.
func (m *keyedMessage) lastsBehind(exchange string) bool {
	behind := []string{exchange}
	for i := 0; i < len(behind); i++ {
		for _, hop := range m.way {
			switch {
			case hop.From != behind[i]:
			case hop.Queue != nil && m.lastsIn(hop.Queue):
				return true
			case hop.Queue == nil && !slices.Contains(behind, hop.Exchange):
				behind = append(behind, hop.Exchange)
			}
		}
	}
	return false
}

func (m *keyedMessage) lastsIn(q *vhost.Queue) bool { return q.Messages().Keeps(m.persistent) }

// finish keeps no key of a message that was refused or went nowhere, as its
// publisher is told to send it again. A repeat shares its original's fate.
func (f *filtering) finish(out *Delivered, receipt queue.Receipt) {
	notTaken := map[int]bool{}
	for _, index := range slices.Concat(out.Refused, out.Failed) {
		notTaken[index] = true
	}
	for _, m := range f.messages {
		for _, p := range m.probes {
			switch {
			case notTaken[m.index]:
			case notTaken[p.Original()]:
				out.Refused = append(out.Refused, m.index)
			case p.Claimed() && len(m.reached) > 0:
				p.Keep(slices.ContainsFunc(m.reached, m.lastsIn))
			}
		}
	}
	for _, c := range f.checks {
		if congested := c.End(receipt); congested != nil {
			out.Congested = append(out.Congested, congested)
		}
	}
	// A confirm says that the key is stored too.
	for _, m := range f.messages {
		if slices.ContainsFunc(m.probes, probe.Lost) {
			out.Failed = append(out.Failed, m.index)
		}
	}
}
