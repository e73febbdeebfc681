package metrics

import (
	"slices"
	"sync"

	"github.com/leveret/leveret/internal/stats"
	"github.com/leveret/leveret/vhost"
	"github.com/leveret/leveret/vhost/setting"
)

// Only the objects that delay, deduplicate or keep offsets have these series.

// runningTotal sums counters whose objects come and go, and never falls.
type runningTotal struct {
	mu    sync.Mutex
	last  map[*stats.Meter]int64
	total int64
}

// drops is one scrape's look at the duplicates of queues, or of exchanges.
type drops struct {
	*scrape
	each   metric
	total  *runningTotal
	latest map[*stats.Meter]int64
}

// newDrops must be followed by end.
func (s *scrape) newDrops(kind string, total *runningTotal) drops {
	if s.summed {
		total.mu.Lock()
	}
	m := s.newMetric(ownPrefix+kind+"_duplicates_dropped_total", "Messages that the "+kind+" dropped as duplicates.")
	return drops{s, m, total, map[*stats.Meter]int64{}}
}

func (d drops) add(object *stats.Meter, counts vhost.Deduplication, on bool, labelPairs ...string) {
	if !d.summed {
		if on {
			d.each.add(newLabels(labelPairs...), float64(counts.Dropped))
		}
	} else if last := d.total.last[object]; max(last, counts.Dropped) > 0 {
		d.latest[object] = max(last, counts.Dropped)
		d.total.total += d.latest[object] - last
	}
}

func (d drops) end() {
	if d.summed {
		d.total.last = d.latest
		d.each.add(nil, float64(d.total.total))
		d.total.mu.Unlock()
	}
	d.encode(d.each.MetricFamily)
}

func (s *scrape) queueFeatures(total *runningTotal) {
	if !s.wants("queue_metrics") {
		return
	}
	var streams []*vhost.Queue
	dropped := s.newDrops("queue", total)
	for _, v := range s.vhosts {
		for _, q := range s.ledIn(v) {
			counts, on := q.Deduplication()
			if dropped.add(q.Meter(), counts, on, "vhost", v.Name(), "queue", q.Name()); q.Info().Type == setting.Stream {
				streams = append(streams, q)
			}
		}
	}
	dropped.end()
	s.streamLag(streams)
}

func (s *scrape) streamLag(streams []*vhost.Queue) {
	var greatest int64
	each := s.newMetric(ownPrefix+"stream_consumer_lag_messages", "Messages from the consumer's kept offset to the stream's end.")
	for i := 0; i < len(streams) && !s.stopped(); i++ {
		offsets, _ := streams[i].Offsets() // it fails only for what is no stream
		named := newLabels("vhost", streams[i].VHost().Name(), "queue", streams[i].Name())
		for _, o := range offsets {
			if greatest = max(greatest, o.Lag); !s.summed {
				each.add(slices.Concat(named, newLabels("consumer", o.Name)), float64(o.Lag))
			}
		}
	}
	if s.encode(each.MetricFamily); !s.detailed {
		s.one(ownPrefix+"stream_max_lag_messages", "The greatest lag of any kept offset.", float64(greatest))
	}
}

func (s *scrape) exchangeFeatures(total *runningTotal) {
	if !s.wants("exchange_metrics") {
		return
	}
	var sum int64
	delayed := s.newMetric(ownPrefix+"exchange_messages_delayed", "Messages that the exchange has yet to route.")
	dropped := s.newDrops("exchange", total)
	for _, v := range s.vhosts {
		for _, x := range v.Exchanges() {
			if q := v.Delayed(x.Name); q != nil && !s.leads(q) {
				continue
			}
			counts, on := v.Deduplication(x.Name)
			dropped.add(x.Meter, counts, on, "vhost", v.Name(), "exchange", x.Name)
			count, delays := v.Waiting(x.Name)
			if sum += count; delays && !s.summed {
				delayed.add(newLabels("vhost", v.Name(), "exchange", x.Name), float64(count))
			}
		}
	}
	if dropped.end(); s.summed {
		delayed.add(nil, float64(sum))
	}
	s.encode(delayed.MetricFamily)
}
