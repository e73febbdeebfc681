package migrate

import (
	"strconv"
	"time"

	"github.com/leveret/leveret/cmd/leveret/internal/ctl/remote"
)

// RabbitMQ's statistics keep, for an hour, how long a queue was and how much had
// been published to it. While a queue only grows, by just what is published, the
// messages that it had at some time are the ones at its head now. That gives each
// message an age that it has at least, whatever the message says of itself.

// history is what the statistics say of the messages that a queue had when a run began to read it.
type history struct {
	// length is the queue's at that time, and received counts the deliveries since.
	length, received int64
	// asked says that marks has all there is to know.
	asked bool
	marks []mark
}

// mark says that the first count messages have at least this age.
type mark struct {
	count int64
	age   time.Duration
}

// series has the newest sample first.
type series struct {
	Samples []struct{ Sample, Timestamp int64 }
}

type queueSamples struct {
	Lengths series `json:"messages_details"`
	Stats   struct {
		Publishes series `json:"publish_details"`
	} `json:"message_stats"`
}

// sampleSpans are RabbitMQ's defaults for what it keeps, in seconds.
var sampleSpans = []struct{ age, step int }{{600, 5}, {3600, 60}}

// ask leaves the messages undated if the source does not answer.
func (h *history) ask(from *remote.Node, q place) {
	h.asked = true
	for _, span := range sampleSpans {
		age, step := strconv.Itoa(span.age), strconv.Itoa(span.step)
		path := remote.API("queues", q.VHost, q.Name).
			With("lengths_age", age).With("lengths_incr", step).
			With("msg_rates_age", age).With("msg_rates_incr", step)
		var samples queueSamples
		if from.Get(path, &samples) == nil {
			h.marks = append(h.marks, samples.marks(h.length)...)
		}
	}
}

// giveUp is for a queue whose messages may not leave in the order of their publishes.
func (h *history) giveUp() {
	h.asked = true
	h.marks = nil
}

// ageAt returns 0 if the statistics do not show the age of the message at that position.
func (h *history) ageAt(position int64) (age time.Duration) {
	for _, m := range h.marks {
		if position < m.count {
			age = max(age, m.age)
		}
	}
	return age
}

// marks goes back in time until a message has left the queue, or has come by another way than a publish.
func (s *queueSamples) marks(lengthNow int64) (marks []mark) {
	lengths, publishes := s.Lengths.Samples, s.Stats.Publishes.Samples
	// The statistics lag, so they must have come to rest. The newest length is dated ahead, and the next is not.
	if len(lengths) < 2 || len(publishes) == 0 || lengths[0].Sample != lengthNow {
		return nil
	}
	publishedBy := map[int64]int64{}
	for _, p := range publishes {
		publishedBy[p.Timestamp] = p.Sample
	}
	// A queue that has lost nothing since some time has had this many publishes more than it has messages.
	gone := publishes[0].Sample - lengthNow
	if gone < 0 {
		return nil
	}
	for i := 1; i+1 < len(lengths); i++ {
		later := lengths[i-1]
		then := lengths[i]
		earlier := lengths[i+1]
		atMost, hasLater := publishedBy[later.Timestamp]
		if !hasLater {
			atMost = publishes[0].Sample
		}
		// The two series are not sampled at one instant, so the neighbours bound the publishes.
		atLeast := publishedBy[earlier.Timestamp]
		if then.Sample > later.Sample || then.Sample+gone > atMost || then.Sample+gone < atLeast {
			break
		}
		marks = append(marks, mark{
			count: min(then.Sample, publishedBy[then.Timestamp]-gone),
			age:   time.Duration(lengths[1].Timestamp-then.Timestamp) * time.Millisecond,
		})
	}
	return marks
}
