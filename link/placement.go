package link

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/leveret/leveret/cluster"
	"github.com/leveret/leveret/topology"
)

// Where a link runs is a part of the topology, so nodes cannot disagree on it.
// The topology's leader gives out the links that have no node. To move one, it
// asks the node to let go, which that does once the link has finished. It takes
// a link away only from a node that it has not heard from for lostTime, by when
// that node's lease and leaseTolerance have both run out.
const (
	// leaseTolerance lets links run on through an election.
	leaseTolerance = 1500 * time.Millisecond
	lostTime       = 4 * time.Second
)

// roster is the cluster as its leader sees it.
type roster struct {
	// takers are up and not drained.
	takers []string
	// keepers are not lost. For those that are drained, it is false.
	keepers map[string]bool
}

func (s *Supervisor) placeLoop() {
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	lastUp := map[string]time.Time{}
	for {
		select {
		case <-ticker.C:
		case <-s.ctx.Done():
			return
		}
		if !s.options.Cluster.InMajority() {
			clear(lastUp)
			continue
		}
		moves, wanted, placed := s.releases()
		if r, leads := s.roster(placed, lastUp); !leads {
			clear(lastUp)
		} else if len(moves) == 0 {
			moves = r.plan(wanted, placed)
		}
		if len(moves) > 0 {
			if _, err := s.options.Topology.Do("", topology.PlaceLinks{Moves: moves}); err != nil {
				s.options.Log.Debug().Err(err).Msg("cannot place links just now")
			}
		}
	}
}

// releases lets go of what this node was asked to, once that has finished. It also returns what plan needs.
func (s *Supervisor) releases() (moves []topology.Move, wanted map[string]bool, placed map[string]topology.Placement) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.refresh()
	for key, p := range s.placed {
		if p.Node == s.options.NodeName && p.Leaving && s.workers[key] == nil {
			moves = append(moves, topology.Move{Link: key, From: p})
		}
	}
	wanted = map[string]bool{}
	for key, spec := range s.wanted {
		if !spec.Paused && !spec.onlyHere {
			wanted[key] = true
		}
	}
	return moves, wanted, s.placed
}

// roster keeps in lastUp when it saw each node, or first missed it.
func (s *Supervisor) roster(placed map[string]topology.Placement, lastUp map[string]time.Time) (r roster, leads bool) {
	now, active := time.Now(), map[string]bool{}
	for _, m := range s.options.Cluster.Members() {
		leads, active[m.Name] = leads || m.Self && m.Leader, m.State == cluster.Active
		if m.Up || m.Self {
			if lastUp[m.Name] = now; active[m.Name] {
				r.takers = append(r.takers, m.Name)
			}
		}
	}
	r.keepers = map[string]bool{}
	for _, p := range placed {
		if lastUp[p.Node] = cmp.Or(lastUp[p.Node], now); now.Sub(lastUp[p.Node]) < lostTime {
			r.keepers[p.Node] = active[p.Node]
		}
	}
	return r, leads
}

// plan moves as few links as it can, until no taker has two more than another.
func (r roster) plan(wanted map[string]bool, placed map[string]topology.Placement) (moves []topology.Move) {
	held, free, leaving := map[string][]string{}, []string(nil), false
	askToLeave := func(key string) {
		moves = append(moves, topology.Move{Link: key, From: placed[key], To: topology.Placement{Node: placed[key].Node, Leaving: true}})
		leaving = true
	}
	for _, key := range slices.Sorted(maps.Keys(placed)) {
		p := placed[key]
		switch stays, known := r.keepers[p.Node]; {
		case !known && wanted[key] && len(r.takers) > 0:
			free = append(free, key)
		case !known:
			moves = append(moves, topology.Move{Link: key, From: p})
		case p.Leaving:
			leaving = true
		case !stays || !wanted[key]:
			askToLeave(key)
		default:
			held[p.Node] = append(held[p.Node], key)
		}
	}
	if len(r.takers) == 0 {
		return moves
	}
	for key := range wanted {
		if _, has := placed[key]; !has {
			free = append(free, key)
		}
	}
	slices.Sort(free)
	byLoad := func(a, b string) int { return cmp.Compare(len(held[a]), len(held[b])) }
	for _, key := range free {
		node := slices.MinFunc(r.takers, byLoad)
		held[node] = append(held[node], key)
		moves = append(moves, topology.Move{Link: key, From: placed[key], To: topology.Placement{Node: node}})
	}
	for settled := !leaving && len(free) == 0; settled; {
		most, least := slices.MaxFunc(r.takers, byLoad), slices.MinFunc(r.takers, byLoad)
		if len(held[most])-len(held[least]) < 2 {
			break
		}
		askToLeave(held[most][0])
		held[most], held[least] = held[most][1:], append(held[least], held[most][0])
	}
	return moves
}
