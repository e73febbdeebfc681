package queue

import (
	"context"
	"iter"
	"slices"

	"github.com/leveret/leveret/persist/record"
)

// forecastBudget is how much a forecast reads at a time.
const forecastBudget = 256 << 10

// Browser is a queue or a stream.
type Browser interface {
	Span() (first, end record.Seq, count int64)
	Browse(from, to record.Seq, budget int) ([]Browsed, record.Seq)
}

// Scan yields, from the head, the messages that are not delayed. It stops early if ctx ends.
func Scan(ctx context.Context, b Browser) iter.Seq[*Browsed] {
	return func(yield func(*Browsed) bool) {
		from, end, _ := b.Span()
		for from < end && ctx.Err() == nil {
			var seen []Browsed
			seen, from = b.Browse(from, end, forecastBudget)
			for i := range seen {
				if !yield(&seen[i]) {
					return
				}
			}
		}
	}
}

// Forecast changes nothing. It calls dies for each message that would die at
// once under the settings s, if the held messages with the sorted numbers
// returning came back. It reports whether it got to the end before ctx did.
func (q *Queue) Forecast(ctx context.Context, s Settings, returning []record.Seq, dies func(*Browsed, record.State)) (whole bool) {
	q.mu.Lock()
	f := forecast{
		q: q, settings: s, now: q.now(), returning: returning, dies: dies,
		urgentStreak: q.urgentStreak, count: q.ready, bytes: q.readyBytes,
	}
	for _, l := range q.lanes {
		f.ranks = append(f.ranks, f.rank(l.id))
	}
	q.mu.Unlock()
	f.giveBack(ctx)
	f.expire(ctx)
	f.trim(ctx)
	return ctx.Err() == nil
}

// forecast takes the steps that advance would, on counts alone. It browses, and so holds no lock.
type forecast struct {
	q         *Queue
	settings  Settings
	now       int64
	returning []record.Seq
	dies      func(*Browsed, record.State)

	urgentStreak uint8
	ranks        []int // of the queue's lanes
	count, bytes int64 // of those that would be ready
}

// rank is highest for the lanes that Queue.next takes first.
func (f *forecast) rank(l record.Lane) int {
	return int(f.settings.level(l.Priority, f.urgentStreak))<<8 | int(l.Kind)
}

func (f *forecast) hasExpired(m *Browsed) bool {
	return min(deadline(&m.Entry), record.Deadline(m.Arrived, f.settings.MessageTTL)) <= f.now
}

func (f *forecast) returns(m *Browsed) bool {
	_, found := slices.BinarySearch(f.returning, m.Seq)
	return found && m.State == record.Held
}

func (f *forecast) tally(m *Browsed, sign int64) {
	f.count += sign
	f.bytes += sign * int64(m.Message.BodySize())
}

// giveBack counts the returning messages as ready, unless they have expired.
func (f *forecast) giveBack(ctx context.Context) {
	for left := f.returning; len(left) > 0 && ctx.Err() == nil; {
		seen, next := f.q.Browse(left[0], left[len(left)-1]+1, forecastBudget)
		for i := range seen {
			m := &seen[i]
			switch {
			case !f.returns(m):
			case f.hasExpired(m):
				f.dies(m, record.Expired)
			default:
				f.tally(m, +1)
			}
		}
		passed, _ := slices.BinarySearch(left, next)
		left = left[passed:]
	}
}

// expire need only look at the head, as times of arrival ascend.
func (f *forecast) expire(ctx context.Context) {
	if f.settings.MessageTTL == Unlimited {
		return
	}
	for m := range Scan(ctx, f.q) {
		if record.Deadline(m.Arrived, f.settings.MessageTTL) > f.now {
			return
		}
		if m.State == record.Ready {
			f.tally(m, -1)
			f.dies(m, record.Expired)
		}
	}
}

func (f *forecast) overflows() bool {
	return f.settings.Overflow == DropHead && (f.count > f.settings.MaxLength || f.bytes > f.settings.MaxBytes)
}

// trim drops from the head, which is in the lanes of the highest rank.
func (f *forecast) trim(ctx context.Context) {
	slices.Sort(f.ranks)
	for _, rank := range slices.Backward(slices.Compact(f.ranks)) {
		if !f.overflows() {
			return
		}
		for m := range Scan(ctx, f.q) {
			ready := m.State == record.Ready || f.returns(m)
			if !ready || f.rank(m.lane) != rank || f.hasExpired(m) {
				continue
			}
			f.tally(m, -1)
			f.dies(m, record.Overflowed)
			if !f.overflows() {
				return
			}
		}
	}
}
