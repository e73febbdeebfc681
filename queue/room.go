package queue

// Room foresees what Offer would take, if no consumer made way meanwhile. It
// needs only counts, so it also serves for a queue that another node leads.
type Room struct {
	count, bytes int64
	ttl          int64
}

// RoomBeside returns the room that the settings leave beside what a queue holds. replays is as for Offer.
func (s Settings) RoomBeside(held Status, replays bool) Room {
	count := held.Ready + held.Delayed
	bytes := held.ReadyBytes
	if s.countsParked(replays) {
		count += held.Parked
	}
	if s.countsParked(replays) || held.Delayed > 0 { // beside retries, the bytes of the parked cannot be told apart
		bytes += held.DelayedBytes
	}
	if s.AtLeastOnce {
		count += held.Dead
	}
	return Room{count: s.MaxLength - count, bytes: s.MaxBytes - bytes, ttl: s.MessageTTL}
}

// Fits reports whether a message with this TTL and size of body would be taken.
func (r *Room) Fits(ttl, size int64) bool {
	return min(ttl, r.ttl) > 0 && r.count > 0 && size <= r.bytes
}

// Take uses up a message's room.
func (r *Room) Take(size int64) {
	r.count--
	r.bytes -= size
}

// Free gives back the room of a message that the queue held.
func (r *Room) Free(size int64) {
	r.count++
	r.bytes += size
}

// countsParked reports whether parked messages take up room that an offer needs. They count towards
// a limit that rejects, but a replay of them must not find them in its own way.
func (s Settings) countsParked(replays bool) bool { return s.Overflow != DropHead && !replays }
