package metrics

import (
	"iter"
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

// advance goes through all objects under its lock, so that an older look never follows a newer one.
func (t *runningTotal) advance(all iter.Seq[deduplicator]) int64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	latest := map[*stats.Meter]int64{}
	for d := range all {
		last := t.last[d.identity]
		count := max(d.dropped, last)
		t.total += count - last
		if count > 0 {
			latest[d.identity] = count
		}
	}
	t.last = latest
	return t.total
}

// deduplicator is a queue or an exchange, which may have dropped duplicates even if it is not on now.
type deduplicator struct {
	identity    *stats.Meter
	vhost, name string
	on          bool
	dropped     int64
}

func (s *scrape) duplicates(kind string, total *runningTotal, all iter.Seq[deduplicator]) {
	m := s.newMetric(ownPrefix+kind+"_duplicates_dropped_total", "Messages that the "+kind+" dropped as duplicates.")
	if s.summed {
		m.add(nil, float64(total.advance(all)))
	} else {
		for d := range all {
			if d.on {
				m.add(newLabels("vhost", d.vhost, kind, d.name), float64(d.dropped))
			}
		}
	}
	s.encode(m.MetricFamily)
}

func (s *scrape) queueDeduplicators(yield func(deduplicator) bool) {
	for q := range s.ledQueues {
		counts, on := q.Deduplication()
		if !yield(deduplicator{q.Meter(), q.VHost().Name(), q.Name(), on, counts.Dropped}) {
			return
		}
	}
}

func (s *scrape) exchangeDeduplicators(yield func(deduplicator) bool) {
	for v, x := range s.ledExchanges {
		counts, on := v.Deduplication(x.Name)
		if !yield(deduplicator{x.Meter, v.Name(), x.Name, on, counts.Dropped}) {
			return
		}
	}
}

func (s *scrape) queueFeatures(total *runningTotal) {
	if !s.wants("queue_metrics") {
		return
	}
	s.duplicates("queue", total, s.queueDeduplicators)
	var streams []*vhost.Queue
	for q := range s.ledQueues {
		if q.Info().Type == setting.Stream {
			streams = append(streams, q)
		}
	}
	s.streamLag(streams)
}

func (s *scrape) streamLag(streams []*vhost.Queue) {
	var greatest int64
	each := s.newMetric(ownPrefix+"stream_consumer_lag_messages", "Messages from the consumer's kept offset to the stream's end.")
	for i := 0; i < len(streams) && !s.stopped(); i++ {
		offsets, _ := streams[i].Offsets() // it fails only for what is no stream
		named := newLabels("vhost", streams[i].VHost().Name(), "queue", streams[i].Name())
		for _, o := range offsets {
			greatest = max(greatest, o.Lag)
			if !s.summed {
				each.add(slices.Concat(named, newLabels("consumer", o.Name)), float64(o.Lag))
			}
		}
	}
	s.encode(each.MetricFamily)
	if !s.detailed {
		s.one(ownPrefix+"stream_max_lag_messages", "The greatest lag of any kept offset.", float64(greatest))
	}
}

func (s *scrape) exchangeFeatures(total *runningTotal) {
	if !s.wants("exchange_metrics") {
		return
	}
	s.duplicates("exchange", total, s.exchangeDeduplicators)
	var sum int64
	delayed := s.newMetric(ownPrefix+"exchange_messages_delayed", "Messages that the exchange has yet to route.")
	for v, x := range s.ledExchanges {
		count, delays := v.Waiting(x.Name)
		sum += count
		if delays && !s.summed {
			delayed.add(newLabels("vhost", v.Name(), "exchange", x.Name), float64(count))
		}
	}
	if s.summed {
		delayed.add(nil, float64(sum))
	}
	s.encode(delayed.MetricFamily)
}
