package metrics

import (
	"sync"
	"time"

	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost"
	"github.com/leveret/leveret/vhost/setting"
)

// sweepBudget bounds what one scrape spends on finding the oldest message.
const sweepBudget = 100 * time.Millisecond

// oldestSweep finds the node's oldest message. A queue reads a head that is on
// disk, so with many backlogs one sweep is spread over several scrapes.
type oldestSweep struct {
	mu sync.Mutex
	// These two are of the sweep under way.
	left  []*vhost.Queue
	soFar int64
	// These two are of the last whole sweep.
	finished bool
	arrived  int64
}

// advance returns the result of the last whole sweep.
func (o *oldestSweep) advance(vhosts []*vhost.VHost, budget time.Duration) (arrived int64, known bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(o.left) == 0 {
		o.soFar = queue.Unlimited
		for _, v := range vhosts {
			o.left = append(o.left, v.Queues()...)
		}
	}
	started := time.Now()
	for len(o.left) > 0 {
		q := o.left[0]
		o.left = o.left[1:]
		// A stream's messages do not wait for anyone.
		if q.Local() == nil || q.Status().Ready == 0 || q.Info().Type == setting.Stream {
			continue
		}
		o.soFar = min(o.soFar, q.Oldest())
		if time.Since(started) >= budget {
			break
		}
	}
	if len(o.left) == 0 {
		o.left = nil
		o.finished = true
		o.arrived = o.soFar
	}
	return o.arrived, o.finished
}

// age is 0 if there is no message.
func age(arrived int64) float64 { return float64(max(time.Now().UnixMilli()-arrived, 0)) / 1000 }

func (s *scrape) oldestOfAll(sweep *oldestSweep) {
	if arrived, known := sweep.advance(s.vhosts, sweepBudget); known {
		s.one(ownPrefix+"oldest_message_age_seconds", "How long the oldest ready message of any queue has waited.", age(arrived))
	}
}

func (s *scrape) oldestOfEach(rows []row[queueState]) {
	m := s.newMetric(ownPrefix+"queue_oldest_message_age_seconds", "How long the queue's oldest ready message has waited.")
	for i := 0; i < len(rows) && !s.stopped(); i++ {
		m.add(rows[i].labels, age(rows[i].object.queue.Oldest()))
	}
	s.encode(m.MetricFamily)
}
