package session

type alarm struct {
	reason  string
	cleared chan struct{}
}

// SetAlarm blocks each session at its next publish, until it is called with an
// empty reason. Calls must not overlap.
func (h *Hub) SetAlarm(reason string) {
	switch old := h.alarm.Load(); {
	case old == nil && reason != "":
		h.alarm.Store(&alarm{reason, make(chan struct{})})
	case old != nil && reason == "":
		h.alarm.Store(nil)
		close(old.cleared)
	case old != nil && reason != old.reason:
		h.alarm.Store(&alarm{reason, old.cleared})
	}
}

// Alarm returns the reason for which publishers are blocked, or nothing.
func (h *Hub) Alarm() string {
	if a := h.alarm.Load(); a != nil {
		return a.reason
	}
	return ""
}

// mustHoldBack reports whether holdBack has anything to wait for.
func (s *Session) mustHoldBack() bool { return len(s.congested) > 0 || s.hub.alarm.Load() != nil }

// holdBack is all the back-pressure there is: the client is not read while its
// queues are behind with their writes, or an alarm stands. Its deliveries and
// confirms go on, and any of its channels may be closing afterwards.
func (s *Session) holdBack() error {
	s.Flush()
	if s.interrupted != nil {
		return s.interrupted
	}
	s.heldBack.Store(true)
	defer s.heldBack.Store(false)
	if err := s.awaitQueues(); err != nil {
		return err
	}
	return s.awaitAlarm()
}

func (s *Session) awaitQueues() error {
	for len(s.congested) > 0 {
		if err := s.await(s.congested[0], nil); err != nil {
			return err
		}
		s.congested = s.congested[1:]
	}
	s.congested = nil
	return nil
}

func (s *Session) awaitAlarm() error {
	a := s.hub.alarm.Load()
	// A visit met the alarms before its body was read. To wait now would only keep that in memory.
	if a == nil || s.isVisit {
		return nil
	}
	s.wire.SendBlocked(a.reason)
	if err := s.awaitProbing(a.cleared); err != nil {
		return err
	}
	s.wire.SendUnblocked()
	return nil
}
