package stream

import (
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
)

// A reader that keeps up is fed from the commits, and any other from the store.
// Either way it joins a line, which a few goroutines serve in turn.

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
		r.ahead = append(r.ahead, c)
		r.aheadBytes += c.size
		r.loaded = c.end()
	}
}

func (s *Stream) lineUp(r *reader) {
	if !r.inLine {
		r.inLine = true
		s.line = append(s.line, r)
	}
}

// serveLine keeps the work for many readers off the journal's goroutine.
func (s *Stream) serveLine() {
	if len(s.line) == 0 || s.servers == maxServers {
		return
	}
	s.servers++
	go s.runServer()
}

// runServer takes the lock anew for each reader, so that publishers get their turn.
func (s *Stream) runServer() {
	for s.serveNext() {
	}
}

// serveNext takes the lock. It returns false, and the server must end, if the line is empty.
func (s *Stream) serveNext() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.line) == 0 {
		s.servers--
		return false
	}
	r := s.line[0]
	s.line[0] = nil
	s.line = s.line[1:]
	if s.needsRead(r) {
		s.readAhead(r)
	}
	s.checkBody(r)
	r.inLine = false
	s.offer(r)
	s.parent.Changed()
	return true
}

// readAhead releases the lock to read.
func (s *Stream) readAhead(r *reader) {
	from := max(r.loaded, s.head)
	pass := r.pass
	safe := s.safe
	budget := readSize
	if r.frugal {
		budget = 1
	}
	runs, sound := s.read(from, budget)
	// Meanwhile the reader may have been reset, or have given up what it had loaded.
	if sound && !r.gone && r.pass == pass && max(r.loaded, s.head) >= from {
		s.loadRuns(r, runs, safe)
	}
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
			c.size += len(c.entries[i].Message) + entryOverhead
			if run.Slots[i].State == record.Settled {
				c.entries[i].Message = nil
			}
		}
		r.load(c)
	}
}

func (s *Stream) needsRead(r *reader) bool {
	if r.gone || s.mending {
		return false
	}
	isBehind := max(r.loaded, s.head) < s.safe
	wouldDropIt := r.stalled && r.frugal
	return isBehind && r.aheadBytes < readSize && !wouldDropIt
}

// offer delivers what the reader has loaded, and keeps the rest if memory allows.
func (s *Stream) offer(r *reader) {
	if r.gone {
		return
	}
	awaitsCheck := s.offerAhead(r)
	s.keepUp(r)
	s.borrowAhead(r)
	if s.needsRead(r) || awaitsCheck && !s.mending {
		s.lineUp(r)
	}
}

// offerAhead reports whether it has stopped at a large body that must be checked first.
func (s *Stream) offerAhead(r *reader) (awaitsCheck bool) {
	now := s.now()
	for !r.stalled && len(r.ahead) > 0 {
		c := r.ahead[0]
		if !s.trustsBody(r, c) {
			return true
		}
		first := c.entries[0].Seq
		for i := int(max(r.next, s.head, first) - first); i < len(c.entries) && !r.stalled; i++ {
			s.offerOne(r, &c.entries[i], now)
		}
		if r.stalled {
			break
		}
		r.ahead[0] = nil
		r.ahead = r.ahead[1:]
		r.aheadBytes -= c.size
		r.next = max(r.next, c.end())
	}
	return false
}

// borrowAhead has the budget lend the memory of what the reader has loaded, or else gives that up.
func (s *Stream) borrowAhead(r *reader) {
	loan := r.aheadBytes - r.borrowed
	if granted := s.env.Budget.Lend(loan); !granted {
		s.dropAhead(r)
		r.frugal = true
		return
	}
	r.borrowed = r.aheadBytes
	if loan > 0 {
		r.frugal = false
	}
}

func (s *Stream) offerOne(r *reader, e *record.Entry, now int64) {
	if e.Message != nil && (r.wants == nil || r.wants(e.Message)) {
		r.offered = queue.Delivery{Handle: queue.Handle{Holder: r.pass, Number: uint64(e.Seq)}, Message: e.Message, At: now, Seq: e.Seq}
		r.stalled = !r.receiver.Receive(&r.offered)
		r.offered.Message = nil
		if r.stalled {
			return
		}
		r.pass.delivered = e.Seq + 1
		s.activity.Delivered++
	}
	r.next = e.Seq + 1
}
