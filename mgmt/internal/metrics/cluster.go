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
			now := q.Meter().Read().Counts
			latest[q] = now
			if !s.leads(q) {
				continue
			}
			last := c.last[q]
			for kind := range now {
				c.total[kind] += max(now[kind]-last[kind], 0)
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
	members := s.Cluster.Members()
	var down, replicas float64
	for _, m := range members {
		down += oneIf(!m.Up)
		if m.Self {
			replicas = float64(s.Cluster.Loads()[m.ID].Replicas)
		}
	}
	health := s.replicaLag()
	s.one("unreachable_cluster_peers_count", "Members that this node has no link to.", down)
	s.one(ownPrefix+"cluster_members", "Nodes in the cluster.", float64(len(members)))
	s.one(ownPrefix+"cluster_level", "The cluster's level, which rises once every member knows the next.", float64(s.Cluster.Level()))
	s.one(ownPrefix+"cluster_in_majority", "1 while the node is in touch with a majority.", oneIf(s.Cluster.InMajority()))
	s.one(ownPrefix+"cluster_replicas", "Replicas of queues on this node.", replicas)
	s.one(ownPrefix+"cluster_queues_without_leader", "Replicated queues of which this node knows no leader.", health.leaderless)
	s.one(ownPrefix+"cluster_queues_degraded", "Queues led here that have a replica down or out of sync.", health.degraded)
	s.one(ownPrefix+"cluster_max_replica_lag_entries", "The greatest lag of a replica of any queue led here.", float64(health.greatestLag))
}

// replicaHealth sums up the replicated queues.
type replicaHealth struct {
	leaderless, degraded float64
	greatestLag          uint64
}

// replicaLag writes the lag of each replica of the queues that are led here.
func (s *scrape) replicaLag() (health replicaHealth) {
	each := s.newMetric(ownPrefix+"queue_replica_lag_entries", "Committed batches of changes that the replica lacks.")
	for _, v := range s.vhosts {
		for _, q := range v.Placed() {
			where := s.Cluster.Locate(q)
			health.leaderless += oneIf(view.Leaderless(where))
			if !where.Replicated || !s.leads(q) {
				continue
			}
			kind, name := q.Subject()
			degraded := false
			for _, r := range where.Replicas {
				health.greatestLag = max(health.greatestLag, r.Lag)
				degraded = degraded || !r.InSync || !r.Online
				if !s.summed && r.Name != "" && kind == "queue" {
					each.add(newLabels("vhost", v.Name(), "queue", name, "replica", r.Name), float64(r.Lag))
				}
			}
			health.degraded += oneIf(degraded)
		}
	}
	s.encode(each.MetricFamily)
	return health
}

// ledQueues yields the queues that are this node's to count.
func (s *scrape) ledQueues(yield func(*vhost.Queue) bool) {
	for _, v := range s.vhosts {
		for _, q := range s.ledIn(v) {
			if !yield(q) {
				return
			}
		}
	}
}

// ledExchanges leaves out those whose storage another node leads.
func (s *scrape) ledExchanges(yield func(*vhost.VHost, vhost.ExchangeInfo) bool) {
	for _, v := range s.vhosts {
		for _, x := range v.Exchanges() {
			storage := v.Delayed(x.Name)
			if (storage == nil || s.leads(storage)) && !yield(v, x) {
				return
			}
		}
	}
}
