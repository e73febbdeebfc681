package crashtest_test

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/leveret/leveret/cluster"
)

// An operator's requests may fail, as another fault is in the way.

func (w *world) try(method, path string, body any) {
	w.strike(func(*process) {})
	w.tell("  %s %s %v: %v", method, path, body, w.operate(method, path, body))
}

func (w *world) drain() {
	w.drained = true
	w.try(http.MethodPost, "nodes/"+w.anyHost().name+oneOf(w.random, "/drain", "/drain", "/revive"), nil)
}

// reviveAll gives links somewhere to run.
func (w *world) reviveAll() {
	if !w.drained {
		return
	}
	w.finishParting()
	w.awaitHealth()
	w.load.Load().Disturb()
	for _, h := range w.hosts {
		w.eventually("a node is revived", time.Minute, func() error { return w.operate(http.MethodPost, "nodes/"+h.name+"/revive", nil) })
	}
}

func (w *world) rebalance() {
	w.try(http.MethodPost, "rebalance/replicas", nil)
	w.try(http.MethodPost, "rebalance/leaders", nil)
}

func (w *world) anyQueue() string {
	return "queues/%2F/" + url.PathEscape(oneOf(w.random, w.ledger.Queues()...))
}

func (w *world) moveLeader() {
	w.try(http.MethodPost, w.anyQueue()+"/leader", map[string]any{"node": w.anyHost().name})
}

func (w *world) resize() {
	w.try(http.MethodPatch, w.anyQueue(), map[string]any{"arguments": map[string]any{"x-quorum-initial-group-size": 1 + w.random.IntN(5)}})
}

// canSpare heals the cluster, and reports whether every queue then bears the loss of a member for good.
func (w *world) canSpare(h *host) bool {
	w.recover()
	for _, q := range replicated(w.hosts[0].process.insides.Load()) {
		if q.Replicas() < 3 {
			return false
		}
	}
	return slices.Contains(w.hosts, h)
}

// cutPowerOf strikes a chosen host.
func (w *world) cutPowerOf(h *host) {
	w.tell("  it is %s", h.name)
	w.strike(func(*process) { h.process.cutPower() })
}

func (w *world) wipeDisk() {
	h := w.anyHost()
	if !w.canSpare(h) {
		return
	}
	w.cutPowerOf(h)
	h.disk = w.newDisk()
	w.start(h)
	w.awaitHealth()
}

// addNode does not wait, so the next faults meet it while it joins.
func (w *world) addNode() {
	if len(w.hosts) >= 6 {
		return
	}
	w.load.Load().Disturb()
	h := w.newHost()
	w.hosts = append(w.hosts, h)
	w.start(h)
}

// forget has a live node leave among the next faults, or replaces a dead one.
func (w *world) forget() {
	h := w.anyHost()
	if !w.canSpare(h) {
		return
	}
	if len(w.hosts) == 3 {
		w.addNode()
		w.awaitHealth()
	}
	h.forgotten.Store(true)
	w.parting = h
	if w.random.IntN(2) == 0 {
		w.cutPowerOf(h)
		w.removeHost(h)
		w.finishParting()
		return
	}
	w.tell("  it is %s, which runs", h.name)
	w.load.Load().Disturb()
	w.must(w.operateOn(w.otherThan(h).node(), http.MethodPost, "nodes/"+h.name+"/forget", nil))
}

func (w *world) otherThan(h *host) *host {
	return oneOf(w.random, slices.DeleteFunc(slices.Clone(w.hosts), func(other *host) bool { return other == h })...)
}

func (w *world) removeHost(h *host) {
	w.hosts = slices.DeleteFunc(w.hosts, func(other *host) bool { return other == h })
}

// finishParting repairs all, and waits until a node that is being forgotten has gone.
func (w *world) finishParting() {
	w.repair()
	h := w.parting
	if h == nil {
		return
	}
	w.eventually("the node is forgotten", time.Minute, func() error {
		other := w.otherThan(h)
		insides := other.process.insides.Load()
		if insides == nil || !insides.Cluster.InMajority() {
			return errors.New("no other node serves")
		}
		members := insides.Cluster.Members()
		if !slices.ContainsFunc(members, func(m cluster.MemberStatus) bool { return m.Name == h.name }) {
			return nil
		}
		if h.process == nil {
			_ = w.operateOn(other.node(), http.MethodPost, "nodes/"+h.name+"/forget", nil) // it is asked again until it has gone
		}
		return fmt.Errorf("the members are %+v", members)
	})
	w.stop(h)
	w.removeHost(h)
	w.parting = nil
}
