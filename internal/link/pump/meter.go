package pump

import "sync/atomic"

// Meter shows what a pump does, to any goroutine. It may serve one run after another.
type Meter struct {
	// OnRefusal, if set, is told when the reason for which messages are held changes.
	OnRefusal func(reason string)

	forwarded, pending atomic.Int64
	refusal            atomic.Pointer[string]
}

// Forwarded counts the messages that were published and acknowledged.
func (m *Meter) Forwarded() int64 { return m.forwarded.Load() }

// Pending counts those that are taken and not acknowledged yet.
func (m *Meter) Pending() int64 { return m.pending.Load() }

// Refusal returns why messages are held, or "" if none is.
func (m *Meter) Refusal() string {
	if reason := m.refusal.Load(); reason != nil {
		return *reason
	}
	return ""
}

func (m *Meter) refuse(reason string) {
	if before := m.refusal.Swap(&reason); m.OnRefusal != nil && (before == nil || *before != reason) {
		m.OnRefusal(reason)
	}
}
