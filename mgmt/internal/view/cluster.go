package view

import (
	"slices"

	"github.com/leveret/leveret/cluster"
	"github.com/leveret/leveret/vhost"
	"github.com/leveret/leveret/vhost/setting"
)

// Cluster is what a view needs to cover the other nodes.
type Cluster struct {
	*cluster.Node
	// Gather returns the other nodes' lists at a path of the API.
	Gather func(target string) []Object

	// These are gathered when first needed.
	owners    lazy[map[vhost.Owner]Object]
	consumers lazy[map[queueName][]Object]
}

type queueName struct{ vhost, name string }

// Member is what is known of a node without asking it.
func Member(m cluster.MemberStatus, load cluster.Load) Object {
	state := "leaving"
	switch m.State {
	case cluster.Active:
		state = "active"
	case cluster.Drained:
		state = "drained"
	default:
	}
	return Object{"membership", Object{
		"state", state, "address", m.Address, "topology_voter", m.Voter, "topology_leader", m.Leader, "queues_led", load.Leads, "replicas", load.Replicas,
		"knows_level", int(m.Knows),
	}}
}

// clusterState is every vhost's, as one runs wherever a node does.
func (v *View) clusterState() (state Object) {
	if v.Cluster == nil {
		return Object{v.node, "running"}
	}
	for _, m := range v.Cluster.Members() {
		if m.Up {
			state = append(state, m.Name, "running")
		} else {
			state = append(state, m.Name, "nodedown")
		}
	}
	return state
}

// Leaderless reports whether a queue waits for an election. One that is not
// replicated has none to wait for: it is down with its node.
func Leaderless(w cluster.Whereabouts) bool { return w.Replicated && w.Leader == 0 }

func (r *queueRow) where() *cluster.Whereabouts {
	return r.whereabouts.get(func() cluster.Whereabouts {
		if r.Cluster != nil {
			return r.Cluster.Locate(r.Queue)
		}
		return cluster.Whereabouts{
			LeaderName: r.node, Replicated: r.info().Type != setting.Classic, Replicas: []cluster.Replica{{Name: r.node, Online: true, Voter: true, InSync: true}},
		}
	})
}

// home is the leader, or while there is none a node that should have the queue, as tools need a name.
func (r *queueRow) home() any {
	if r.Cluster == nil {
		return r.node
	}
	if leader := r.where().LeaderName; leader != "" {
		return leader
	}
	if members := r.members(false); len(members) > 0 {
		return members[0]
	}
	return r.node
}

func (r *queueRow) state() any {
	switch {
	case r.Cluster == nil || r.where().Leader != 0:
		return "running"
	case r.where().Replicated:
		return "minority"
	}
	return "down"
}

// replicated makes a field that only a replicated queue has.
func replicated(of func(*queueRow) any) func(*queueRow) any {
	return func(r *queueRow) any {
		if !r.where().Replicated {
			return absent{}
		}
		return of(r)
	}
}

func (r *queueRow) leader() any {
	if name := r.where().LeaderName; name != "" {
		return name
	}
	return nil
}

func (r *queueRow) members(onlyOnline bool) (names []string) {
	for _, replica := range r.where().Replicas {
		if replica.Name != "" && (replica.Online || !onlyOnline) {
			names = append(names, replica.Name)
		}
	}
	return names
}

func (r *queueRow) replicas() any {
	if r.Cluster == nil {
		return absent{}
	}
	var all []Object
	for _, p := range r.where().Replicas {
		if p.Name != "" {
			all = append(all, Object{
				"node", p.Name, "leader", p.Node == r.where().Leader, "online", p.Online, "voter", p.Voter, "in_sync", p.InSync && p.Online, "lag", int64(p.Lag),
			})
		}
	}
	return all
}

func (r *queueRow) ownerElsewhere() any {
	c := r.Cluster
	if c == nil || r.info().Owner == 0 {
		return absent{}
	}
	owners := *c.owners.get(c.gatherOwners)
	if owner, open := owners[r.info().Owner]; open {
		return owner
	}
	return absent{}
}

func (c *Cluster) gatherOwners() map[vhost.Owner]Object {
	all := map[vhost.Owner]Object{}
	for _, connection := range c.Gather("/api/connections?columns=id,name,peer_host,peer_port") {
		if id, given := connection.Get("id").(int64); given {
			all[vhost.Owner(id)] = connection
		}
	}
	return all
}

// allConsumers describes the queue's consumers on every node.
func (r *queueRow) allConsumers() (all []Object) {
	for _, c := range r.consumersOf(r.Queue) {
		all = append(all, r.Consumer(c))
	}
	if r.Cluster == nil || r.status().Consumers <= len(all) {
		return all
	}
	elsewhere := *r.Cluster.consumers.get(r.Cluster.gatherConsumers)
	return slices.Concat(all, elsewhere[queueName{r.Queue.VHost().Name(), r.Name()}])
}

func (c *Cluster) gatherConsumers() map[queueName][]Object {
	all := map[queueName][]Object{}
	for _, consumer := range c.Gather("/api/consumers") {
		q := queueName{consumer.Text("queue.vhost"), consumer.Text("queue.name")}
		all[q] = append(all[q], consumer)
	}
	return all
}
