package diagnose

import (
	"fmt"
	"maps"
	"slices"

	"github.com/leveret/leveret/mgmt/internal/words"
	"github.com/leveret/leveret/persist"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/vhost"
)

// damageItems shows the damage of the queues in hosts. That of the node, and
// of queues that are gone or elsewhere, is only for one who monitors the node.
func (d Doctor) damageItems(node Node, hosts []*vhost.VHost) (items []Item) {
	trouble := node.Trouble
	if len(trouble.Notices)+len(trouble.Rebuilding) == 0 {
		return nil
	}
	queues := map[uint64]*vhost.Queue{}
	for _, v := range hosts {
		for _, q := range v.Placed() {
			queues[q.ID()] = q
		}
	}
	add := func(id uint64, f Finding) {
		if q := queues[id]; q != nil {
			kind, name := q.Subject()
			items = append(items, Item{f, kind, q.VHost().Name(), name})
		} else if node.ShowsOwnDamage {
			items = append(items, Item{f, "node", "", d.Hub.NodeName})
		}
	}
	for _, n := range slices.Backward(trouble.Notices) {
		add(n.Queue, d.setAside(n))
	}
	for _, id := range slices.Sorted(maps.Keys(trouble.Rebuilding)) {
		add(id, d.rebuilding(id, trouble.Rebuilding[id]))
	}
	return items
}

func (d Doctor) setAside(n record.Notice) Finding {
	summary := fmt.Sprintf("Node %s found damaged data: %s.", d.Hub.NodeName, n.Problem)
	if n.Lost > 0 {
		summary += fmt.Sprintf(" It cost %s %s or more.", n.Subject, words.Count(n.Lost, "message"))
	} else if n.Subject != "" {
		summary += fmt.Sprintf(" No message is known to be missing from %s, but its count may be lost too.", n.Subject)
	}
	if n.File != "" {
		summary += fmt.Sprintf(" What was left is in %s in the data folder.", n.File)
	}
	return Finding{"damage", Critical, summary, "Check the node's disk. To clear this, remove the folder named damaged from its data folder."}
}

func (d Doctor) rebuilding(group uint64, why string) Finding {
	what := "its replica"
	if group == persist.TopologyGroup {
		what = "its copy of the definitions"
	}
	return Finding{
		"replica_rebuilding", Warning, fmt.Sprintf("Node %s is rebuilding %s from a good one: %s.", d.Hub.NodeName, what, why),
		"Check the node's disk, and keep the other nodes up until this has gone.",
	}
}
