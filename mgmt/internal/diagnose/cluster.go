package diagnose

import (
	"slices"

	"github.com/leveret/leveret/mgmt/internal/view"
	"github.com/leveret/leveret/vhost"
)

func noLeader(kind string) Finding {
	return Finding{
		"no_leader", Critical, "It has no leader, so it takes and delivers nothing.",
		"Bring back the nodes that have its replicas. If they are lost for good, see leveret ctl help force_" + kind + ".",
	}
}

func (d Doctor) clusterItems(hosts []*vhost.VHost) (items []Item) {
	if d.Cluster == nil {
		return nil
	}
	for _, m := range d.Cluster.Members() {
		if !m.Up {
			items = append(items, Item{Finding{
				"node_down", Warning, "The node is down, or out of reach.", "Start it, or remove it with leveret ctl forget_cluster_node.",
			}, "node", "", m.Name})
		} else if m.Self && !d.Cluster.InMajority() {
			items = append(items, Item{Finding{
				"no_majority", Critical, "The node is not in touch with a majority of the cluster, so it confirms nothing.", "Start the other nodes, or mend the network.",
			}, "node", "", m.Name})
		}
	}
	for _, v := range hosts {
		for _, q := range v.Placed() {
			if view.Leaderless(d.Cluster.Locate(q)) {
				kind, name := q.Subject()
				items = append(items, Item{noLeader(kind), kind, v.Name(), name})
			}
		}
	}
	return items
}

// With adds what only other nodes have found, as each knows its own clients.
func (a Attention) With(others []Attention) Attention {
	for _, other := range others {
		known := a.Items
		for _, item := range other.Items {
			if !slices.ContainsFunc(known, item.repeats) {
				a.Items = append(a.Items, item)
				a.Total++
			}
		}
	}
	slices.SortStableFunc(a.Items, func(a, b Item) int { return worstFirst(a.Severity, b.Severity) })
	a.Items = a.Items[:min(len(a.Items), maxItems)]
	return a
}

func (i Item) repeats(other Item) bool {
	switch i.Code {
	case "damage", "replica_rebuilding", "setting":
		return i == other // each is one node's own
	case "vhosts_closed":
		return i.Code == other.Code // every node says it, under its own name
	}
	return i.Code == other.Code && i.Kind == other.Kind && i.VHost == other.VHost && i.Name == other.Name
}

// With adds other nodes' clients, and the causes that only they have found.
func (q Queue) With(others []Queue) Queue {
	if len(others) == 0 {
		return q
	}
	for _, other := range others {
		q.Consumers = append(q.Consumers, other.Consumers...)
		q.Publishers = append(q.Publishers, other.Publishers...)
		for _, cause := range other.Causes {
			if !slices.ContainsFunc(q.Causes, func(f Finding) bool { return f.Code == cause.Code }) {
				q.Causes = append(q.Causes, cause)
			}
		}
	}
	rank := map[string]int{stuck: -1, paused: -1}
	slices.SortStableFunc(q.Consumers, func(a, b Consumer) int { return rank[a.State] - rank[b.State] })
	slices.SortStableFunc(q.Causes, func(a, b Finding) int { return worstFirst(a.Severity, b.Severity) })
	q.Consumers = q.Consumers[:min(len(q.Consumers), maxConsumers)]
	q.summarize()
	return q
}
