package browse

import (
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
)

// headSteps is how far a seek looks for the end of the gaps that consumers
// leave at the head, before it takes the far end for nearer.
const headSteps = 16

// past returns where a walk stands once it has passed s.
func past(s *queue.Sighting, backwards bool) Place {
	place := placeOf(s)
	if !backwards {
		place.Run++
	}
	return place
}

// seek heads for the place that has so many messages before it. It returns how
// many are still to be skipped, backwards if negative.
func (w *Walk) seek(position int64, mayGoOn func() bool) (skip int64) {
	switch {
	case position >= w.Count:
		w.At = farEnd
		return 0
	case position >= w.queued && position-w.queued <= w.Count-position:
		w.At = delayedStart
		return position - w.queued
	case position >= w.queued:
		w.At = farEnd
		return position - w.Count
	}
	w.At, skip = Place{Run: w.first}, position
	for steps := 0; skip > 0 && w.At.At == 0; steps++ {
		switch remaining := w.queued - (position - skip); {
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
	backwards, wanted := skip < 0, max(skip, -skip)
	if w.Finished(backwards) {
		return 0
	}
	seen := w.Step(backwards)
	switch passed := int64(len(seen)); {
	case passed >= wanted:
		w.At = past(&seen[wanted-1], backwards)
		return 0
	case backwards:
		return skip + passed
	default:
		return skip - passed
	}
}
