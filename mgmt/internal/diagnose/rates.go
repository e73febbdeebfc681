package diagnose

import (
	"time"

	"github.com/leveret/leveret/internal/stats"
)

const (
	maxIntervals = 12
	enoughEvents = 20
)

// Rates are messages a second over a window of milliseconds.
type Rates struct {
	Window    int64   `json:"window"`
	Publish   float64 `json:"publish"`
	Deliver   float64 `json:"deliver"`
	Ack       float64 `json:"ack"`
	Redeliver float64 `json:"redeliver"`
	Growth    float64 `json:"growth"`
}

// flow is what a queue has done lately.
type flow struct {
	window                            time.Duration
	published, delivered, redelivered int64
	done                              int64 // acknowledged, or sent to a consumer that does not acknowledge
	grew                              int64 // negative if the queue has shrunk
}

// flowOf looks back only as far as it must to see enough, so that a busy
// queue's figures are fresh and a slow one's are not all zero.
func flowOf(live stats.Counts, history []stats.Point, now time.Time) (f flow) {
	for _, past := range history[1:] {
		since := func(kinds ...stats.Kind) (n int64) {
			for _, kind := range kinds {
				n += live[kind] - past.Counts[kind]
			}
			return n
		}
		f = flow{
			window: max(now.Sub(past.At), time.Millisecond), published: since(stats.Publish), redelivered: since(stats.Redeliver),
			delivered: since(stats.Deliver, stats.DeliverNoAck, stats.Get, stats.GetNoAck),
			done:      since(stats.Ack, stats.DeliverNoAck, stats.GetNoAck), grew: since(stats.Ready, stats.Unacked),
		}
		if f.published+f.delivered >= enoughEvents {
			break
		}
	}
	return f
}

func (f flow) rate(count int64) float64 { return float64(count) / f.window.Seconds() }

func (f flow) rates() Rates {
	return Rates{f.window.Milliseconds(), f.rate(f.published), f.rate(f.delivered), f.rate(f.done), f.rate(f.redelivered), f.rate(f.grew)}
}

// A queue's trends.
const (
	empty    = "empty"
	growing  = "growing"
	steady   = "steady"
	draining = "draining"
)

// trend overlooks a change that is small beside the traffic, as a healthy queue's length jitters.
func (f flow) trend(ready, unacked int64) string {
	const jitter = 50 // a fiftieth
	switch {
	case ready+unacked == 0:
		return empty
	case f.grew*jitter > f.published && (ready > 0 || f.done == 0):
		return growing
	case -f.grew*jitter > f.published:
		return draining
	}
	return steady
}
