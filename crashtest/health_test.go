package crashtest_test

import (
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/leveret/leveret/broker/rig"
	"github.com/leveret/leveret/cluster"
	"github.com/leveret/leveret/vhost"
)

// settling is how long a healthy cluster gets to answer what it was asked
// before, and to take back what lost nodes and clients held.
const settling = 2 * time.Second

// recover ends all faults. From then on, any error is the broker's.
func (w *world) recover() {
	w.finishParting()
	w.awaitHealth()
	if w.nodes > 1 {
		time.Sleep(settling)
	} else {
		time.Sleep(settling / 4) // for a slow commit
	}
	w.awaitHealth()
	w.tell("calm")
	w.load.Load().Calm()
}

// awaitHealth waits until every node serves, every queue has all its replicas in sync, and no alarm stands.
func (w *world) awaitHealth() {
	w.eventually("the nodes recover", time.Minute, func() error {
		for _, h := range w.hosts {
			if err := w.checkServing(h); err != nil {
				return err
			}
		}
		return nil
	})
	w.eventually("the alarms clear", time.Minute, func() error {
		return w.operate(http.MethodGet, "health/checks/alarms", nil)
	})
}

func (w *world) checkServing(h *host) error {
	insides := h.process.insides.Load()
	if insides == nil || h.process.endpoint.Frozen() > 0 {
		return fmt.Errorf("%s does not serve", h.name)
	}
	node := insides.Cluster
	if node == nil {
		return nil
	}
	if !node.InMajority() {
		return fmt.Errorf("%s is in no majority", h.name)
	}
	members := node.Members()
	if len(members) != len(w.hosts) || slices.ContainsFunc(members, func(m cluster.MemberStatus) bool { return !m.Up || !m.Voter }) {
		return fmt.Errorf("%s has the members %+v", h.name, members)
	}
	for _, q := range replicated(insides) {
		where := node.Locate(q)
		if !where.Replicated { // it has just been deleted
			continue
		}
		lacking := slices.ContainsFunc(where.Replicas, func(r cluster.Replica) bool { return !r.InSync || !r.Voter || r.Name == "" })
		if where.Leader == 0 || lacking || len(where.Replicas) != min(q.Replicas(), len(w.hosts)) {
			return fmt.Errorf("%s has %s as %+v", h.name, q, where)
		}
	}
	return nil
}

// replicated returns the queues that have replicas, and what exchanges store.
func replicated(node *rig.Insides) (all []*vhost.Queue) {
	for _, v := range node.Topology.VHosts() {
		all = append(all, v.Placed()...)
	}
	return slices.DeleteFunc(all, func(q *vhost.Queue) bool { return q.Replicas() == 0 })
}
