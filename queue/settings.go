package queue

import (
	"math"

	"github.com/leveret/leveret/persist/record"
)

// Unlimited switches off any of the limits and times in Settings.
const Unlimited = record.Never

// Overflow says what a full queue does.
type Overflow uint8

// A refused publish is nacked; RejectAndDeadLetter also dead-letters it.
const (
	DropHead Overflow = iota
	Reject
	RejectAndDeadLetter
)

// Settings are the rules in force for a queue. All can change while it runs,
// and then hold for the messages that it already has. Times are milliseconds.
type Settings struct {
	MessageTTL       int64
	Expires          int64
	MaxLength        int64
	MaxBytes         int64
	DeliveryLimit    int64
	Retry            Retry
	RetryAfter       Returns // which requeued messages wait before their next delivery
	Overflow         Overflow
	MaxPriority      uint8
	DeadLetters      bool // without it, a message that dies is discarded
	AtLeastOnce      bool // messages that wait to be dead-lettered count towards a refusal
	Parks            bool // nobody set the DeliveryLimit, so it drops nothing
	SingleActive     bool
	KnowsKeys        bool // AppendUnique finds the messages that are added while it is on
	ExpiresOnlyEmpty bool // any message holds off Expires
	HeldIsUse        bool // an unacknowledged message holds off IfUnused
	Lazy             bool
	KeepsAll         bool // every message in a durable queue is persistent
	// Quorum gives that queue type's habits: every message is persistent,
	// deliveries show their count, a single active consumer gives way to one of
	// higher priority, and without MaxPriority there are two weighted priorities.
	Quorum bool
}

// Retry says how long a requeued message waits.
type Retry struct {
	Min, Max int64
	// Multiplier makes each wait that many times the last. With 0, they grow by Min.
	Multiplier float64
}

// Returns is a set of the ways in which a message comes back.
type Returns uint8

// These stand for the outcomes Fail and Requeue.
const (
	Failures Returns = 1 << iota
	Requeues
)

// delay returns the wait of a message that has come back so many times.
func (r Retry) delay(returns uint32) int64 {
	factor := float64(returns)
	if r.Multiplier != 0 {
		factor = math.Pow(r.Multiplier, float64(returns)-1)
	}
	if delay := float64(r.Min) * factor; delay < float64(r.Max) {
		return int64(delay)
	}
	return r.Max
}

// Defaults returns the settings of a queue with no arguments.
func Defaults() Settings {
	return Settings{
		MessageTTL: Unlimited, Expires: Unlimited, MaxLength: Unlimited, MaxBytes: Unlimited, DeliveryLimit: Unlimited,
	}
}

// Configure puts new settings in force.
func (q *Queue) Configure(s Settings) {
	q.update(func() {
		if s.Expires != q.settings.Expires {
			q.unusedSince = q.now()
			q.expiryReported = false
		}
		if q.settings.KnowsKeys && !s.KnowsKeys {
			q.clearKeys()
		}
		q.settings = s
		q.recheckLimits()
		q.chooseActive()
	})
}

const (
	quorumHighPriority = 5
	// After this many urgent messages in a row, the oldest of all gets a turn.
	quorumUrgentStreak = 2
)

// level ranks a priority. Lanes of one level are served as one FIFO.
func (q *Queue) level(priority uint8) uint8 { return q.settings.level(priority, q.urgentStreak) }

func (s *Settings) level(priority, urgentStreak uint8) uint8 {
	if s.Quorum && s.MaxPriority == 0 {
		if priority >= quorumHighPriority && urgentStreak < quorumUrgentStreak {
			return 1
		}
		return 0
	}
	return min(priority, s.MaxPriority)
}
