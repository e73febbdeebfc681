package mgmt

import (
	"cmp"
	"fmt"
	"net/http"
	"strings"

	"github.com/leveret/leveret/internal/pattern"
	"github.com/leveret/leveret/mgmt/internal/object"
	"github.com/leveret/leveret/mgmt/internal/view"
	"github.com/leveret/leveret/vhost"
)

// checkClusterSize counts members that are down too, as RabbitMQ does, so that
// one that is away holds up no other's start.
func (a *api) checkClusterSize(r *request) (int, any) {
	if members := len(a.members()); a.Cluster != nil && members < a.Cluster.TargetSize() {
		return unhealthy(fmt.Sprintf("the cluster has %d of %d members", members, a.Cluster.TargetSize()))
	}
	return healthy(r)
}

func (a *api) checkMajority(r *request) (int, any) {
	if a.Cluster != nil && !a.Cluster.InMajority() {
		return unhealthy("the node is not in touch with a majority of the cluster, so it confirms nothing")
	}
	return healthy(r)
}

// describeQueues names only those that the user may see.
func (r *request) describeQueues(queues []*vhost.Queue) (all []object.Object) {
	for _, q := range queues {
		if host := q.VHost().Name(); r.mayManage(host) {
			kind, name := q.Subject()
			if kind == "queue" {
				kind = string(q.Info().Type)
			}
			all = append(all, object.Object{"name", name, "virtual_host", host, "type", kind, "readable_name", q.String()})
		}
	}
	return all
}

func (a *api) checkQuorumCritical(r *request) (int, any) {
	if len(a.members()) == 1 {
		return http.StatusOK, object.Object{"status", "ok", "reason", "single node cluster"}
	}
	r.refresh()
	queues, topology := a.Cluster.Critical()
	var needs []string
	if topology || !a.Cluster.InMajority() {
		needs = append(needs, "the topology")
	}
	if len(queues) > 0 {
		needs = append(needs, fmt.Sprintf("%d of the queues", len(queues)))
	}
	if needs != nil {
		return unhealthy("without this node, "+strings.Join(needs, " and ")+" would have no majority in sync", "queues", r.describeQueues(queues))
	}
	return healthy(r)
}

func (a *api) checkLeaders(r *request) (int, any) {
	if a.Cluster == nil {
		return healthy(r)
	}
	matches, err := pattern.Compile(r.path("pattern"))
	if err != nil {
		return badRequest(fmt.Errorf("the pattern %w", err))
	}
	hosts := r.vhosts(func(name string) bool { return r.mayManage(name) && name == cmp.Or(r.path("vhost"), name) })
	var leaderless []*vhost.Queue
	for _, v := range hosts {
		for _, q := range v.Placed() {
			_, name := q.Subject()
			if view.Leaderless(a.Cluster.Locate(q)) && matches(name) {
				leaderless = append(leaderless, q)
			}
		}
	}
	if len(leaderless) > 0 {
		return unhealthy("some queues have no leader", "queues", r.describeQueues(leaderless))
	}
	return healthy(r)
}
