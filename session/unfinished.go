package session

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
func (h *Hub) Relieve(memoryShort bool, diskLacks int64) {
	h.memoryShort.Store(memoryShort)
	if memoryShort {
		h.spillAll()
	}
	switch now := h.Clock.Now(); {
	case diskLacks <= 0:
		h.diskShortSince = time.Time{}
	case h.diskShortSince.IsZero():
		h.diskShortSince = now
	case now.Sub(h.diskShortSince) >= diskPatience:
		h.diskShortSince = now
		h.takeDiskBack(diskLacks)
	}
}

func (h *Hub) spillAll() {
	h.mu.Lock()
	defer h.mu.Unlock()
	for s := range h.sessions {
		if s.mayHoldMemory.Swap(false) {
			s.Post(s.spillUnfinished)
		}
	}
}

// takeDiskBack starts with the largest holders. It spares them all if that could not end the alarm.
func (h *Hub) takeDiskBack(lacks int64) {
	holders := h.diskHolders()
	count := 0
	for count < len(holders) && lacks > 0 {
		lacks -= holders[count].bytes
		count++
	}
	if lacks > 0 {
		return
	}
	for _, holder := range holders[:count] {
		holder.session.Post(holder.session.dropUnfinished)
	}
}

type diskHolder struct {
	session *Session
	bytes   int64
}

// diskHolders returns the sessions that have something unfinished in the store, largest first.
func (h *Hub) diskHolders() (holders []diskHolder) {
	h.mu.Lock()
	for s := range h.sessions {
		if bytes := s.unfinishedOnDisk.Load(); bytes > 0 {
			holders = append(holders, diskHolder{s, bytes})
		}
	}
	h.mu.Unlock()
	slices.SortFunc(holders, func(a, b diskHolder) int { return cmp.Compare(b.bytes, a.bytes) })
	return holders
}

// reserve takes memory for something unfinished, if the node can spare it.
func (s *Session) reserve(from *Allowance, bytes int) bool {
	if s.hub.memoryShort.Load() || !from.take(bytes) {
		return false
	}
	s.mayHoldMemory.Store(true)
	return true
}

// spillUnfinished and dropUnfinished are posted, so they run on the reader.
func (s *Session) spillUnfinished() error {
	for _, ch := range s.channels {
		ch.incoming.spill(s.hub)
		if ch.tx != nil {
			ch.tx.spill(s)
		}
		ch.countDisk()
	}
	return nil
}

func (s *Session) dropUnfinished() error {
	for _, ch := range s.channels {
		if ch.onDisk > 0 {
			ch.closeWith(errHoldsDisk, amqp.BasicPublishID)
		}
	}
	return nil
}

// countDisk follows each change to what the channel has unfinished in the store.
func (ch *Channel) countDisk() {
	bytes := ch.incoming.onDisk()
	if ch.tx != nil {
		bytes += ch.tx.onDisk + ch.tx.batch.StoredBytes()
	}
	if bytes != ch.onDisk {
		ch.session.unfinishedOnDisk.Add(bytes - ch.onDisk)
		ch.onDisk = bytes
	}
}
