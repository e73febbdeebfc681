package browse

import (
	"context"

	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
)

// headSteps is how far a seek looks for the end of the gaps that consumers
// leave at the head, before it takes the far end for nearer.
const headSteps = 16

// past returns where a walk stands once it has passed s.
func past(s *queue.Browsed, backwards bool) Place {
	place := placeOf(s)
	if !backwards {
		place.Run++
	}
	return place
}

// Start takes a new walk to where a listing with these parameters begins,
// unless ctx ends first. A streamOffset below 0 is none.
func (w *Walk) Start(ctx context.Context, offset, streamOffset int64, reverse bool) {
	mayGoOn := func() bool { return ctx.Err() == nil }
	skip := w.approach(offset, streamOffset, reverse, mayGoOn)
	for skip != 0 && mayGoOn() {
		skip = w.skipSome(skip)
	}
}

// approach is Start, but for the messages that it returns as yet to be skipped.
func (w *Walk) approach(offset, streamOffset int64, reverse bool, mayGoOn func() bool) (skip int64) {
	// A message's number is its offset plus one, and a walk backwards starts just past its first message.
	switch {
	case streamOffset >= 0 && reverse:
		w.At.Run = record.Seq(streamOffset + 2)
	case streamOffset >= 0:
		w.At.Run = record.Seq(streamOffset + 1)
	case reverse:
		skip = w.seek(max(w.Count-offset, 0), mayGoOn)
	case offset > 0:
		skip = w.seek(offset, mayGoOn)
	}
	return skip
}

// seek heads for the place that has so many messages before it. It returns how
// many are still to be skipped, backwards if negative.
func (w *Walk) seek(position int64, mayGoOn func() bool) (skip int64) {
	switch {
	case position >= w.Count:
		w.At = FarEnd
		return 0
	case position >= w.queued && position-w.queued <= w.Count-position:
		w.At = delayedStart
		return position - w.queued
	case position >= w.queued:
		w.At = FarEnd
		return position - w.Count
	}
	w.At = Place{Run: w.first}
	skip = position
	for steps := 0; skip > 0 && w.At.At == 0; steps++ {
		remaining := w.queued - (position - skip)
		switch {
		case remaining >= int64(w.End-w.At.Run): // every number from here on is a message
			w.At.Run += record.Seq(skip)
			return 0
		case steps >= headSteps && remaining-skip < skip:
			w.At = Place{Run: w.End}
			return skip - remaining
		case !mayGoOn():
			return skip
		}
		skip = w.skipSome(skip)
	}
	return skip
}

// skipSome takes one step, and returns what is left of skip.
func (w *Walk) skipSome(skip int64) int64 {
	backwards := skip < 0
	wanted := max(skip, -skip)
	if w.Finished(backwards) {
		return 0
	}
	seen := w.Step(backwards)
	passed := int64(len(seen))
	switch {
	case passed >= wanted:
		w.At = past(&seen[wanted-1], backwards)
		return 0
	case backwards:
		return skip + passed
	default:
		return skip - passed
	}
}
