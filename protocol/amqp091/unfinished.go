package amqp091

import (
	"cmp"
	"slices"
	"time"

	"github.com/leveret/leveret/amqp"
)

// An alarm blocks the very frames that would end an open transaction or a
// half-sent publish, so what those hold must be able to go without them. Their
// memory moves to the store. Their disk is taken back by closing their channels,
// which breaks no promise, as nothing in them was confirmed.

// diskPatience gives consumers the first chance to end a disk alarm.
const diskPatience = 30 * time.Second

var errHoldsDisk = &amqp.Error{
	Code:   amqp.ContentTooLarge,
	Detail: "the disk is short, and this channel's unfinished transaction or message holds what is missing: send it again later, or in smaller parts",
}

// Relieve is told, after each look at this node, whether it is short of memory
// and how many bytes its disk lacks. Calls must not overlap.
func (s *Server) Relieve(memoryShort bool, diskLacks int64) {
	s.memoryShort.Store(memoryShort)
	if memoryShort {
		s.spillAll()
	}
	switch now := s.Clock.Now(); {
	case diskLacks <= 0:
		s.diskShortSince = time.Time{}
	case s.diskShortSince.IsZero():
		s.diskShortSince = now
	case now.Sub(s.diskShortSince) >= diskPatience:
		s.diskShortSince = now
		s.takeDiskBack(diskLacks)
	}
}

func (s *Server) spillAll() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for c := range s.conns {
		if c.mayHoldMemory.Swap(false) {
			c.post(c.spillUnfinished)
		}
	}
}

// takeDiskBack starts with the largest holders. It spares them all if that could not end the alarm.
func (s *Server) takeDiskBack(lacks int64) {
	type holder struct {
		conn  *conn
		bytes int64
	}
	var holders []holder
	s.mu.Lock()
	for c := range s.conns {
		if bytes := c.unfinishedOnDisk.Load(); bytes > 0 {
			holders = append(holders, holder{c, bytes})
		}
	}
	s.mu.Unlock()
	slices.SortFunc(holders, func(a, b holder) int { return cmp.Compare(b.bytes, a.bytes) })
	count := 0
	for ; count < len(holders) && lacks > 0; count++ {
		lacks -= holders[count].bytes
	}
	if lacks > 0 {
		return
	}
	for _, h := range holders[:count] {
		h.conn.post(h.conn.dropUnfinished)
	}
}

// reserve takes memory for something unfinished, if the node can spare it.
func (c *conn) reserve(from *allowance, bytes int) bool {
	if c.server.memoryShort.Load() || !from.take(bytes) {
		return false
	}
	c.mayHoldMemory.Store(true)
	return true
}

// spillUnfinished and dropUnfinished are posted, so they run on the reading goroutine.
func (c *conn) spillUnfinished() error {
	for _, ch := range c.channels {
		ch.incoming.spill(c.server)
		if ch.tx != nil {
			ch.tx.spill(c)
		}
		ch.countDisk()
	}
	return nil
}

func (c *conn) dropUnfinished() error {
	for _, ch := range c.channels {
		if ch.onDisk > 0 {
			ch.closeWith(errHoldsDisk, amqp.BasicPublishID)
		}
	}
	return nil
}

// countDisk follows each change to what the channel has unfinished in the store.
func (ch *channel) countDisk() {
	bytes := ch.incoming.onDisk()
	if ch.tx != nil {
		bytes += ch.tx.onDisk + ch.tx.batch.StoredBytes()
	}
	if bytes != ch.onDisk {
		ch.conn.unfinishedOnDisk.Add(bytes - ch.onDisk)
		ch.onDisk = bytes
	}
}
