// Package browse finds, searches and shows the messages of a queue, a stream or
// a delaying exchange. It changes nothing, and holds no lock between its reads.
package browse

import (
	"slices"

	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
)

// Source is the part of vhost.Queue that is browsed.
type Source interface {
	Status() queue.Status
	Span() (first, end record.Seq, count int64)
	Browse(from, to record.Seq, budget int) ([]queue.Browsed, record.Seq)
	BrowseDelayed(from record.Due, budget int) ([]queue.Browsed, record.Due)
}

// Place orders messages: first those that are not delayed, whose At is 0, by
// number, and then the others by due time and number. A walk forwards from a
// place includes the message there, and one backwards does not.
type Place = record.Due

// delayedStart lies between the messages that are not delayed and those that are.
var delayedStart = Place{At: 1}

// FarEnd lies beyond every message.
var FarEnd = Place{At: record.Never}

func placeOf(s *queue.Browsed) Place { return Place{At: s.Due, Run: s.Seq} }

const (
	pageBudget = 128 << 10
	// browsedSize is what a message costs a walk besides its bytes.
	browsedSize = 80
)

// Walk goes through a source, about Budget bytes at a time. Messages that
// arrive after its start are left out, unless they are delayed.
type Walk struct {
	At     Place
	Budget int
	// End is above the number of every message that was there at the start, and Count is how many those were.
	End   record.Seq
	Count int64

	source Source
	first  record.Seq
	queued int64 // of Count, those that are not delayed
	// A step backwards goes by one of these two.
	numbers window
	times   window
}

// NewWalk returns a walk that stands at the head.
func NewWalk(source Source) *Walk {
	w := &Walk{source: source, Budget: pageBudget, numbers: window{width: 64}, times: window{width: 1}}
	w.first, w.End, w.queued = source.Span()
	status := source.Status()
	w.Count = w.queued + status.Delayed + status.Parked
	return w
}

// Finished reports whether nothing lies further in that direction.
func (w *Walk) Finished(backwards bool) bool {
	if backwards {
		return w.At.At == 0 && w.At.Run <= w.first
	}
	return w.At.At == record.Never
}

// Step returns the next messages in the order of travel, which may be none, and moves past them.
func (w *Walk) Step(backwards bool) (seen []queue.Browsed) {
	if !backwards {
		seen, w.At = w.read(w.At, w.End)
		return seen
	}
	// A cursor does not keep a window's width, so a gap is crossed in one go.
	for len(seen) == 0 && !w.Finished(true) {
		seen = w.stepBack()
	}
	slices.Reverse(seen)
	return seen
}

// read gives the numbers below end, if they are not delayed.
func (w *Walk) read(from Place, end record.Seq) ([]queue.Browsed, Place) {
	if from.At != 0 {
		return w.source.BrowseDelayed(from, w.Budget)
	}
	if from.Run >= end {
		return nil, delayedStart
	}
	seen, next := w.source.Browse(from.Run, end, w.Budget)
	if next >= end {
		return seen, delayedStart
	}
	return seen, Place{Run: next}
}

// stepBack has only reads that go forwards, so it tries windows that end where
// the walk stands: of numbers within one time, and else of times.
func (w *Walk) stepBack() []queue.Browsed {
	for {
		from, tried := w.windowBehind()
		if seen, size, whole := w.readAll(from, w.At); whole {
			tried.fitted(size, w.Budget)
			w.At = from
			return seen
		}
		if tried == &w.times && w.times.width == 1 { // a single millisecond is too much
			w.At = Place{At: from.At, Run: w.End}
		}
		tried.overflowed()
	}
}

// windowBehind returns where the next window starts, and which kind it is. It
// first moves the walk over what it knows to be empty.
func (w *Walk) windowBehind() (from Place, kind *window) {
	to := &w.At
	noDelayedBehind := *to == delayedStart || w.Count == w.queued
	if to.At != 0 && to.Run == 0 && noDelayedBehind {
		*to = Place{Run: w.End}
	}
	switch {
	case to.At == 0:
		to.Run = max(min(to.Run, w.End), w.first)
		back := min(w.numbers.width, uint64(to.Run-w.first))
		return Place{Run: to.Run - record.Seq(back)}, &w.numbers
	case to.Run > 0:
		back := min(w.numbers.width, uint64(to.Run))
		return Place{At: to.At, Run: to.Run - record.Seq(back)}, &w.numbers
	}
	back := min(w.times.width, uint64(to.At-1))
	return Place{At: to.At - int64(back)}, &w.times
}

// readAll gives up on a window that holds over twice the budget.
func (w *Walk) readAll(from, to Place) (all []queue.Browsed, size int, whole bool) {
	for from.Before(to) && from.At != record.Never {
		if size > 2*w.Budget && len(all) > 1 {
			return nil, size, false
		}
		var seen []queue.Browsed
		seen, from = w.read(from, to.Run)
		for i := 0; i < len(seen) && placeOf(&seen[i]).Before(to); i++ {
			all = append(all, seen[i])
			size += len(seen[i].Message) + browsedSize
		}
	}
	return all, size, true
}

// window doubles over a gap, and bisects once it has reached too far.
type window struct {
	width     uint64
	bisecting bool
}

func (w *window) overflowed() {
	w.width = max(w.width/2, 1)
	w.bisecting = true
}

func (w *window) fitted(size, budget int) {
	w.bisecting = w.bisecting && size == 0 && w.width > 1
	if w.bisecting {
		w.width /= 2
	} else if size < budget/2 {
		w.width = min(w.width*2, 1<<62)
	}
}
