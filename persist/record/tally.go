package record

// Tally counts messages that are not settled.
type Tally struct {
	Live  int64 // ready or held
	Bytes int64 // the bodies of those
	Dead  int64
}

// Plus returns the sum of two tallies.
func (t Tally) Plus(u Tally) Tally {
	return Tally{t.Live + u.Live, t.Bytes + u.Bytes, t.Dead + u.Dead}
}

// Minus returns t without u.
func (t Tally) Minus(u Tally) Tally {
	return Tally{t.Live - u.Live, t.Bytes - u.Bytes, t.Dead - u.Dead}
}

// Empty reports whether nothing is counted.
func (t Tally) Empty() bool { return t.Live == 0 && t.Dead == 0 }

// Count returns how many messages are not settled.
func (t Tally) Count() int64 { return t.Live + t.Dead }

// Tally counts the run's messages, as a lane of the given kind does.
func (r Run) Tally(kind LaneKind) (t Tally) {
	for _, slot := range r.Slots {
		t = t.Plus(slot.Tally(kind))
	}
	return t
}

// Tally counts one message. In the Waiting lane, Dead counts the parked ones, and Bytes includes them.
func (s Slot) Tally(kind LaneKind) Tally {
	bytes := int64(s.BodySize)
	switch {
	case s.State == Settled:
		return Tally{}
	case kind == Waiting && s.State == OverDelivered:
		return Tally{Dead: 1, Bytes: bytes}
	case kind != Waiting && s.State.Dead():
		return Tally{Dead: 1}
	}
	return Tally{Live: 1, Bytes: bytes}
}
