package pump

import "sync/atomic"

// Meter shows what a pump does, to any goroutine. It may serve one transfer after another.
type Meter struct {
	// OnRefusal is told when the reason for which messages are held changes.
	OnRefusal func(reason string)

	forwarded, pending, waiting atomic.Int64
	refusal                     atomic.Pointer[string]
}

// Forwarded counts the messages that were published and acknowledged.
func (m *Meter) Forwarded() int64 { return m.forwarded.Load() }

// Pending counts those that are taken and not acknowledged yet.
func (m *Meter) Pending() int64 { return m.pending.Load() }

// Waiting counts those that are ready at the source, as of the last look.
func (m *Meter) Waiting() int64 { return m.waiting.Load() }

// SetWaiting is for whoever has looked.
func (m *Meter) SetWaiting(messages int64) { m.waiting.Store(messages) }

// Refusal returns why messages are held, or "" if none is.
func (m *Meter) Refusal() string {
	if reason := m.refusal.Load(); reason != nil {
		return *reason
	}
	return ""
}

func (m *Meter) refuse(reason string) {
	before := m.refusal.Swap(&reason)
	if before == nil || *before != reason {
		m.OnRefusal(reason)
	}
}
