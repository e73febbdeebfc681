package metrics

import (
	"slices"

	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost/meters"
	"github.com/leveret/leveret/vhost/setting"
)

var holderNames = [meters.Holders]string{
	meters.ClassicQueue: "classic", meters.ClassicAtLeastOnce: "classic", meters.QuorumQueue: "quorum", meters.QuorumAtLeastOnce: "quorum",
	meters.Stream: "stream", meters.Exchange: "exchange",
}

// exitTotals has a series for each way out that has been used.
func (s *scrape) exitTotals() {
	type way struct {
		from string
		queue.Exit
	}
	totals := &s.Topology.Meters().Exits
	sums := map[way]int64{}
	var used []way
	for holder := range meters.Holders {
		for reason := range queue.Reasons {
			for fate := range queue.Fates {
				w := way{holderNames[holder], queue.Exit{Reason: reason, Fate: fate}}
				count := totals[holder][reason][fate].Load()
				if count > 0 && sums[w] == 0 {
					used = append(used, w)
				}
				sums[w] += count
			}
		}
	}
	m := s.newMetric(ownPrefix+"messages_left_total", "Messages that have left a queue, a stream or an exchange, other than to a consumer.")
	for _, w := range used {
		m.add(newLabels("from", w.from, "reason", w.Reason.String(), "dead_letter", w.Fate.String()), float64(sums[w]))
	}
	s.encode(m.MetricFamily)
}

// deadLetterTotals are RabbitMQ's. They count each death, whether or not a target took the letter.
func (s *scrape) deadLetterTotals() {
	totals := &s.Topology.Meters().Exits
	kinds := []struct {
		kind                    setting.QueueType
		atMostOnce, atLeastOnce meters.Holder
	}{
		{setting.Classic, meters.ClassicQueue, meters.ClassicAtLeastOnce},
		{setting.Quorum, meters.QuorumQueue, meters.QuorumAtLeastOnce},
	}
	labelsOf := func(kind setting.QueueType, strategy string) labels {
		return newLabels("queue_type", kind.Module(), "dead_letter_strategy", strategy)
	}
	deaths := []queue.Reason{queue.Expired, queue.OverLength, queue.OverDeliveryLimit, queue.Rejected}
	for _, reason := range deaths {
		m := s.newMetric("global_messages_dead_lettered_"+reason.String()+"_total", "Messages that have died for this reason.")
		for _, k := range kinds {
			most, least := &totals[k.atMostOnce][reason], &totals[k.atLeastOnce][reason]
			m.add(labelsOf(k.kind, "disabled"), float64(most[queue.NotOffered].Load()+least[queue.NotOffered].Load()))
			m.add(labelsOf(k.kind, "at_most_once"), float64(most[queue.DeadLettered].Load()+most[queue.NoTaker].Load()))
			m.add(labelsOf(k.kind, "at_least_once"), float64(least[queue.DeadLettered].Load()+least[queue.NoTaker].Load()))
		}
		s.encode(m.MetricFamily)
	}
	confirmed := s.newMetric("global_messages_dead_lettered_confirmed_total", "At-least-once dead letters that a target has taken.")
	for _, k := range kinds {
		var count int64
		for _, reason := range deaths {
			count += totals[k.atLeastOnce][reason][queue.DeadLettered].Load()
		}
		confirmed.add(labelsOf(k.kind, "at_least_once"), float64(count))
	}
	s.encode(confirmed.MetricFamily)
}

func (s *scrape) exitsOfEach(rows []row[queueState]) {
	m := s.newMetric(ownPrefix+"queue_messages_left_total", "Messages that have left the queue.")
	for _, r := range rows {
		for _, e := range r.object.queue.Exits() {
			way := newLabels("reason", e.Reason.String(), "dead_letter", e.Fate.String())
			m.add(slices.Concat(r.labels, way), float64(e.Count))
		}
	}
	s.encode(m.MetricFamily)
}
