package mgmt

import (
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/auth"
	"github.com/leveret/leveret/cluster"
	"github.com/leveret/leveret/mgmt/internal/form"
	"github.com/leveret/leveret/mgmt/internal/object"
	"github.com/leveret/leveret/vhost"
	"github.com/leveret/leveret/vhost/setting"
)

func (a *api) clusterRoutes() (all []route) {
	for pattern, handle := range map[string]handler{
		"POST /api/nodes/{node}/drain":             onMember("draining a node", func(name string) error { return a.Cluster.Drain(name, true) }),
		"POST /api/nodes/{node}/revive":            onMember("reviving a node", func(name string) error { return a.Cluster.Drain(name, false) }),
		"POST /api/nodes/{node}/forget":            a.forgetMember,
		"POST /api/rebalance/leaders":              a.rebalanceLeaders,
		"POST /api/rebalance/replicas":             a.rebalanceReplicas,
		"POST /api/queues/{vhost}/{name}/leader":   onQueue(a.moveLeader),
		"POST /api/queues/{vhost}/{name}/force":    onQueue(a.forceQueue),
		"POST /api/exchanges/{vhost}/{name}/force": inVHost(a.forceExchange),
	} {
		all = append(all, route{pattern: pattern, role: auth.Administrator, handle: inCluster(handle)})
	}
	return all
}

func inCluster(handle handler) handler {
	return func(r *request) (int, any) {
		if r.api.Cluster == nil {
			return badRequest(errors.New("this node is not in a cluster"))
		}
		return handle(r)
	}
}

// members are this node alone if there is no cluster.
func (a *api) members() []cluster.MemberStatus {
	if a.Cluster == nil {
		return []cluster.MemberStatus{{Member: cluster.Member{Name: a.Hub.NodeName}, Self: true, Up: true}}
	}
	return a.Cluster.Members()
}

// member also takes the part of a name before its @, if only one has that.
func (a *api) member(name string) (cluster.MemberStatus, error) {
	var like []cluster.MemberStatus
	for _, m := range a.members() {
		if m.Name == name {
			return m, nil
		}
		if short, _, _ := strings.Cut(m.Name, "@"); short == name {
			like = append(like, m)
		}
	}
	switch len(like) {
	case 0:
		return cluster.MemberStatus{}, amqp.Errorf(amqp.NotFound, "no node '%s' in the cluster", name)
	case 1:
		return like[0], nil
	}
	return cluster.MemberStatus{}, fmt.Errorf("%d nodes have the short name '%s': give the whole name", len(like), name)
}

func onMember(doing string, change func(name string) error) handler {
	return func(r *request) (int, any) {
		m, err := r.api.member(r.path("node"))
		if err != nil {
			return failed(err)
		}
		r.api.Log.Info().Str("user", r.user.Name).Str("member", m.Name).Msg(doing)
		return changed(true, change(m.Name))
	}
}

func (a *api) forgetMember(r *request) (int, any) {
	accepted := r.flag("accept_data_loss")
	return onMember("removing a node", func(name string) error { return a.Cluster.Forget(name, accepted) })(r)
}

func (a *api) rebalanceLeaders(r *request) (int, any) {
	r.refresh()
	return http.StatusOK, object.Object{"moves", a.Cluster.RebalanceLeaders()}
}

// rebalanceQueues is RabbitMQ's route, which says nothing of what it did.
func (a *api) rebalanceQueues(r *request) (int, any) {
	if a.Cluster != nil {
		a.rebalanceLeaders(r)
	}
	return noContent(r)
}

func (a *api) rebalanceReplicas(*request) (int, any) {
	moves, err := a.Cluster.RebalanceReplicas()
	if err != nil {
		return failed(err)
	}
	return http.StatusOK, object.Object{"moves", moves}
}

func (a *api) moveLeader(r *request, q *vhost.Queue) (int, any) {
	var body struct{ Node string }
	if err := r.decode(&body); err != nil {
		return badRequest(err)
	}
	if body.Node == "" {
		return badRequest(form.Missing("node"))
	}
	m, err := a.member(body.Node)
	if err != nil {
		return failed(err)
	}
	r.refresh()
	return changed(true, a.Cluster.Lead(q, m.Name))
}

func (a *api) forceExchange(r *request, v *vhost.VHost) (int, any) {
	if q := v.Delayed(r.path("name")); q != nil {
		return a.forceQueue(r, q)
	}
	return notFound()
}

func (a *api) forceQueue(r *request, q *vhost.Queue) (int, any) {
	var body struct {
		Node     string
		Accepted bool `json:"accept_data_loss"`
	}
	if err := r.decode(&body); err != nil {
		return badRequest(err)
	}
	if body.Node == "" {
		return badRequest(form.Missing("node"))
	}
	if !body.Accepted {
		return badRequest(errors.New("confirmed messages that the node lacks would be lost: accept_data_loss must be true"))
	}
	m, err := a.member(body.Node)
	if err != nil {
		return failed(err)
	}
	if err := a.Cluster.Force(q, m.Name); err != nil {
		return failed(err)
	}
	a.Log.Warn().Str("user", r.user.Name).Str("vhost", q.VHost().Name()).Str(q.Subject()).Str("member", m.Name).Msg("forced onto one node's copy")
	return noContent(r)
}

func (a *api) listReplicas(r *request, q *vhost.Queue) (int, any) {
	describe := func(node, state, membership string) object.Object {
		return object.Object{"Node Name", node, "Raft State", state, "Membership", membership}
	}
	if a.Cluster == nil {
		if q.Info().Type != setting.Quorum {
			return badRequest(errors.New("the queue is not a quorum queue"))
		}
		return listObjects(r, []object.Object{describe(a.Hub.NodeName, "leader", "voter")})
	}
	r.refresh()
	where := a.Cluster.Locate(q)
	var all []object.Object
	for _, replica := range where.Replicas {
		state := "follower"
		if !replica.Online {
			state = "noproc"
		} else if replica.Node == where.Leader {
			state = "leader"
		}
		membership := "voter"
		if !replica.Voter {
			membership = "promotable"
		}
		all = append(all, describe(replica.Name, state, membership))
	}
	return listObjects(r, all)
}
