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
	// maxServers is how many goroutines may serve the line.
	maxServers = 2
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
	borrowed     int  // from the memory budget, for ahead
	frugal       bool // the budget refused its last loan

	stalled bool // its receiver has refused a delivery, and not resumed
	inLine  bool
	gone    bool
	pass    *pass
	offered queue.Delivery // only a buffer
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
		r.place = s.placeFor(o.Name, start)
		if r.place == nil {
			return ErrTooManyNames
		}
		start = r.place.next
	}
	if s.readers == nil {
		s.readers = map[*reader]struct{}{}
	}
	s.readers[r] = struct{}{}
	s.exclusive = o.Exclusive
	s.jump(r, cmp.Or(o.Resume, start))
	r.start = r.next
	receiver.Subscribed(r)
	s.advance()
	return nil
}

// find may release the lock.
func (s *Stream) find(start Start) record.Seq {
	switch start.Kind {
	case FromEnd:
		return s.next - record.Seq(min(uint64(start.Value), uint64(s.next-s.head)))
	case AtOffset:
		return record.Seq(start.Value) + 1
	case Ago:
		return s.findTime(s.now() - start.Value)
	}
	return s.findTime(start.Value)
}

// findTime returns the first message that arrived then or later. It releases the lock for a read at each halving.
func (s *Stream) findTime(at int64) record.Seq {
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
			if e.Arrived >= at {
				high = min(high, e.Seq)
				break
			}
			low = max(low, e.Seq+1)
		}
	}
	return low
}

// jump starts a new pass.
func (s *Stream) jump(r *reader, to record.Seq) {
	r.next = to
	r.pass = &pass{reader: r}
	s.dropAhead(r)
	s.lineUp(r)
}

func (s *Stream) dropAhead(r *reader) {
	s.env.Budget.Lend(-r.borrowed)
	r.borrowed = 0
	r.loaded = r.next
	r.ahead = nil
	r.aheadBytes = 0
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
			handles[i].Holder = r.pass
			r.pass.delivered = max(r.pass.delivered, record.Seq(handles[i].Number)+1)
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
