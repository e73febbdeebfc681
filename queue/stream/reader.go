package stream

import (
	"cmp"

	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
)

const (
	readSize = 256 << 10
	// maxTailBytes is how far a reader may fall behind and still be fed from the commits.
	maxTailBytes = 4 << 20
	maxServers   = 2
)

// Start says where a reader begins. The zero Start is the next message to come.
type Start struct {
	Kind  StartKind
	Value int64
}

// StartKind says what a Start's Value is.
type StartKind uint8

// AtOffset may lie before the first message, or beyond the last.
const (
	FromEnd  StartKind = iota // that many messages before the end
	AtOffset                  // that offset
	AtTime                    // the first message that arrived in that Unix millisecond or later
	Ago                       // the same, so many milliseconds ago
)

// Options says how a reader is served.
type Options struct {
	Start     Start
	Exclusive bool
	// Wants, unless nil, chooses the messages. It is called under the stream's lock.
	Wants func(record.Message) bool
	// Name, unless empty, has the reader's place kept. A kept place beats Start.
	Name string
	// Resume, unless 0, beats both: it is the number at which the reader stood under the stream's last leader.
	Resume record.Seq
}

type readerState struct {
	readers   map[*reader]struct{}
	exclusive bool
	line      []*reader // those that have something to be offered or read, in turn
	servers   int
}

// reader implements queue.Subscription.
type reader struct {
	stream   *Stream
	receiver queue.Receiver
	wants    func(record.Message) bool
	place    *place // nil if it is not kept

	// next is the number to offer next. ahead holds all from there to loaded.
	next, loaded record.Seq
	start        record.Seq
	ahead        []*chunk
	aheadBytes   int
	borrowed     int
	frugal       bool // the budget refused its last loan

	stalled, inLine, gone bool
	pass                  *pass
	offered               queue.Delivery
}

// pass is a reader's way through the stream, which ends when its place is reset.
type pass struct {
	reader    *reader
	delivered record.Seq // above every delivery
}

// Subscribe adds a reader.
func (s *Stream) Subscribe(receiver queue.Receiver, o Options) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if o.Name != "" {
		s.loadOffsets()
	}
	s.advance()
	start := s.find(o.Start)
	switch {
	case !s.running():
		return queue.ErrDeleted
	case len(s.readers) > 0 && (o.Exclusive || s.exclusive):
		return queue.ErrExclusive
	}
	r := &reader{stream: s, receiver: receiver, wants: o.Wants}
	if o.Name != "" {
		if r.place = s.placeFor(o.Name, start); r.place == nil {
			return ErrTooManyNames
		}
		start = r.place.next
	}
	if s.readers == nil {
		s.readers = map[*reader]struct{}{}
	}
	s.readers[r], s.exclusive = struct{}{}, o.Exclusive
	s.jump(r, cmp.Or(o.Resume, start))
	r.start = r.next
	receiver.Subscribed(r)
	s.advance()
	return nil
}

// find releases the lock to search for a time, which takes a read for each halving.
func (s *Stream) find(start Start) record.Seq {
	switch start.Kind {
	case FromEnd:
		return s.next - record.Seq(min(uint64(start.Value), uint64(s.next-s.head)))
	case AtOffset:
		return record.Seq(start.Value) + 1
	case Ago:
		start.Value = s.now() - start.Value
	}
	low, high := s.head, s.safe
	for low < high {
		middle := low + (high-low)/2
		runs, _ := s.read(middle, 1)
		// An unreadable run has no time of arrival.
		if len(runs) == 0 || runs[0].Entries[0].Arrived == 0 || runs[0].Entries[0].Seq >= high {
			high = middle
			continue
		}
		for _, e := range runs[0].Entries {
			if e.Arrived >= start.Value {
				high = min(high, e.Seq)
				break
			}
			low = max(low, e.Seq+1)
		}
	}
	return low
}

func (s *Stream) jump(r *reader, to record.Seq) {
	r.next, r.pass = to, &pass{reader: r}
	s.dropAhead(r)
	s.lineUp(r)
}

func (s *Stream) dropAhead(r *reader) {
	s.env.Budget.Lend(-r.borrowed)
	r.loaded, r.ahead, r.aheadBytes, r.borrowed = r.next, nil, 0, 0
}

func (s *Stream) remove(r *reader) {
	r.gone = true
	s.dropAhead(r)
	delete(s.readers, r)
}

func (r *reader) Grant(int) { r.Resume() }

func (r *reader) Resume() {
	r.stream.update(func() {
		r.stalled = false
		r.stream.offer(r)
	})
}

func (r *reader) Cancel() (last bool) {
	s := r.stream
	s.update(func() {
		s.remove(r)
		last = len(s.readers) == 0
	})
	return last
}

// Start returns the number at which the reader began.
func (r *reader) Start() record.Seq { return r.start }

func (r *reader) Assume(handles []queue.Handle) {
	r.stream.update(func() {
		for i := range handles {
			handles[i].Holder, r.pass.delivered = r.pass, max(r.pass.delivered, record.Seq(handles[i].Number)+1)
		}
	})
}

// Claim is queue.Queue.Claim. Until a reader assumes them, settling them does nothing.
func (*Stream) Claim(places []queue.Place) (handles []queue.Handle) {
	nobody := &pass{reader: new(reader)}
	for _, p := range places {
		handles = append(handles, queue.Handle{Holder: nobody, Number: uint64(p.Seq)})
	}
	return handles
}

func (*reader) Active() (active, single bool) { return true, false }

// offerToReaders gives new chunks to the readers that have all before them.
func (s *Stream) offerToReaders(committed []*chunk) {
	if len(committed) == 0 {
		return
	}
	for r := range s.readers {
		for i := 0; i < len(committed) && r.loaded >= s.safe && r.aheadBytes < maxTailBytes; i++ {
			r.load(committed[i])
		}
		s.lineUp(r)
	}
}

func (r *reader) load(c *chunk) {
	if c.end() > r.loaded {
		r.ahead, r.aheadBytes, r.loaded = append(r.ahead, c), r.aheadBytes+c.size, c.end()
	}
}

func (s *Stream) lineUp(r *reader) {
	if !r.inLine {
		r.inLine, s.line = true, append(s.line, r)
	}
}

// serveLine keeps the work for many readers off the journal's goroutine.
func (s *Stream) serveLine() {
	if len(s.line) == 0 || s.servers == maxServers {
		return
	}
	s.servers++
	go func() {
		for more := true; more; {
			s.mu.Lock()
			if more = len(s.line) > 0; more {
				r := s.line[0]
				s.line[0], s.line = nil, s.line[1:]
				s.serve(r)
			} else {
				s.servers--
			}
			s.mu.Unlock()
		}
	}()
}

func (s *Stream) serve(r *reader) {
	if from, pass := max(r.loaded, s.head), r.pass; s.needsRead(r) {
		budget, safe := readSize, s.safe
		if r.frugal {
			budget = 1
		}
		runs, sound := s.read(from, budget)
		// Meanwhile the reader may have been reset, or have given up what it had loaded.
		if sound && !r.gone && r.pass == pass && max(r.loaded, s.head) >= from {
			s.loadRuns(r, runs, safe)
		}
	}
	s.checkBody(r)
	r.inLine = false
	s.offer(r)
	s.owner.Changed()
}

// loadRuns takes what was read when all below safe was committed.
func (s *Stream) loadRuns(r *reader, runs []record.Run, safe record.Seq) {
	if len(runs) == 0 || runs[0].Last() >= s.safe {
		r.loaded = max(r.loaded, safe) // they are lost
	}
	for _, run := range runs {
		if run.Last() >= s.safe {
			return // it can be read, but is not synced
		}
		c := &chunk{entries: run.Entries, unchecked: true}
		for i := range c.entries {
			if c.size += len(c.entries[i].Message) + entryOverhead; run.Slots[i].State == record.Settled {
				c.entries[i].Message = nil
			}
		}
		r.load(c)
	}
}

func (s *Stream) needsRead(r *reader) bool {
	return !r.gone && !s.mending && max(r.loaded, s.head) < s.safe && r.aheadBytes < readSize && (!r.stalled || !r.frugal)
}

// offer delivers what the reader has loaded, and keeps the rest if memory allows.
func (s *Stream) offer(r *reader) {
	if r.gone {
		return
	}
	doubted := false
	for now := s.now(); !r.stalled && len(r.ahead) > 0; {
		c, from := r.ahead[0], max(r.next, s.head)
		if !s.trustsBody(r, c) {
			doubted = true
			break
		}
		for i := int(max(from, c.entries[0].Seq) - c.entries[0].Seq); i < len(c.entries) && !r.stalled; i++ {
			s.offerOne(r, &c.entries[i], now)
		}
		if !r.stalled {
			r.ahead[0], r.ahead, r.aheadBytes, r.next = nil, r.ahead[1:], r.aheadBytes-c.size, max(r.next, c.end())
		}
	}
	s.keepUp(r)
	if loan := r.aheadBytes - r.borrowed; s.env.Budget.Lend(loan) {
		r.borrowed, r.frugal = r.aheadBytes, r.frugal && loan <= 0
	} else {
		s.dropAhead(r)
		r.frugal = true
	}
	if s.needsRead(r) || doubted && !s.mending {
		s.lineUp(r)
	}
}

func (s *Stream) offerOne(r *reader, e *record.Entry, now int64) {
	if e.Message != nil && (r.wants == nil || r.wants(e.Message)) {
		r.offered = queue.Delivery{Handle: queue.Handle{Holder: r.pass, Number: uint64(e.Seq)}, Message: e.Message, At: now, Seq: e.Seq}
		r.stalled = !r.receiver.Receive(&r.offered)
		if r.offered.Message = nil; r.stalled {
			return
		}
		r.pass.delivered = e.Seq + 1
		s.activity.Delivered++
	}
	r.next = e.Seq + 1
}
