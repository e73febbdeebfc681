package metrics

import (
	"slices"
	"sync"

	"github.com/leveret/leveret/internal/stats"
	"github.com/leveret/leveret/mgmt/internal/view"
	"github.com/leveret/leveret/vhost"
)

// leads reports whether a queue is this node's to count. Every member knows
// every queue's figures, and a sum over the nodes must have each once.
func (s *scrape) leads(q *vhost.Queue) bool { return s.Cluster == nil || q.Local() != nil }

func (s *scrape) ledIn(v *vhost.VHost) []*vhost.Queue {
	return slices.DeleteFunc(v.Queues(), func(q *vhost.Queue) bool { return !s.leads(q) })
}

// ledCounts sums what queues counted between scrapes while they were led here, and never falls.
type ledCounts struct {
	mu    sync.Mutex
	last  map[*vhost.Queue]stats.Counts
	total stats.Counts
}

func (c *ledCounts) advance(s *scrape) stats.Counts {
	c.mu.Lock()
	defer c.mu.Unlock()
	latest := make(map[*vhost.Queue]stats.Counts, len(c.last))
	for _, v := range s.vhosts {
		for _, q := range v.Queues() {
			now, last := q.Meter().Read().Counts, c.last[q]
			if latest[q] = now; s.leads(q) {
				for kind := range now {
					c.total[kind] += max(now[kind]-last[kind], 0)
				}
			}
		}
	}
	c.last = latest
	return c.total
}

func (s *scrape) cluster() {
	if s.Cluster == nil {
		return
	}
	members, loads, number := s.Cluster.Members(), s.Cluster.Loads(), map[bool]float64{true: 1}
	var down, replicas, leaderless, degraded float64
	for _, m := range members {
		if down += number[!m.Up]; m.Self {
			replicas = float64(loads[m.ID].Replicas)
		}
	}
	var greatest uint64
	each := s.newMetric(ownPrefix+"queue_replica_lag_entries", "Committed batches of changes that the replica lacks.")
	for _, v := range s.vhosts {
		for _, q := range v.Placed() {
			kind, name := q.Subject()
			w, behind := s.Cluster.Locate(q), false
			if leaderless += number[view.Leaderless(w)]; !w.Replicated || !s.leads(q) {
				continue
			}
			for _, r := range w.Replicas {
				if greatest, behind = max(greatest, r.Lag), behind || !r.InSync || !r.Online; !s.summed && r.Name != "" && kind == "queue" {
					each.add(newLabels("vhost", v.Name(), "queue", name, "replica", r.Name), float64(r.Lag))
				}
			}
			degraded += number[behind]
		}
	}
	s.encode(each.MetricFamily)
	s.one("unreachable_cluster_peers_count", "Members that this node has no link to.", down)
	s.one(ownPrefix+"cluster_members", "Nodes in the cluster.", float64(len(members)))
	s.one(ownPrefix+"cluster_level", "The cluster's level, which rises once every member knows the next.", float64(s.Cluster.Level()))
	s.one(ownPrefix+"cluster_in_majority", "1 while the node is in touch with a majority.", number[s.Cluster.InMajority()])
	s.one(ownPrefix+"cluster_replicas", "Replicas of queues on this node.", replicas)
	s.one(ownPrefix+"cluster_queues_without_leader", "Replicated queues of which this node knows no leader.", leaderless)
	s.one(ownPrefix+"cluster_queues_degraded", "Queues led here that have a replica down or out of sync.", degraded)
	s.one(ownPrefix+"cluster_max_replica_lag_entries", "The greatest lag of a replica of any queue led here.", float64(greatest))
}
