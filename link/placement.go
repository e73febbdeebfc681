package link

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/leveret/leveret/cluster"
	"github.com/leveret/leveret/internal/clock"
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
	// takers are the nodes that are up and not drained.
	takers []string
	// keepers has the nodes with links that are not lost. For those that are drained, it is false.
	keepers map[string]bool
}

func (s *Supervisor) placeLoop() {
	// lastUp has when this node, as the leader, last saw each node or first missed it.
	lastUp := map[string]time.Time{}
	for clock.Sleep(s.ctx, tick) {
		if !s.options.Cluster.InMajority() {
			clear(lastUp)
			continue
		}
		moves, wanted, placed := s.releases()
		r, leads := s.roster(placed, lastUp)
		if !leads {
			clear(lastUp)
		} else if len(moves) == 0 {
			moves = r.plan(wanted, placed)
		}
		if len(moves) == 0 {
			continue
		}
		if _, err := s.options.Topology.Do("", topology.PlaceLinks{Moves: moves}); err != nil {
			s.options.Log.Debug().Err(err).Msg("cannot place links just now")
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

// roster also brings lastUp up to date.
func (s *Supervisor) roster(placed map[string]topology.Placement, lastUp map[string]time.Time) (r roster, leads bool) {
	now := time.Now()
	active := map[string]bool{}
	for _, m := range s.options.Cluster.Members() {
		leads = leads || m.Self && m.Leader
		active[m.Name] = m.State == cluster.Active
		if !m.Up && !m.Self {
			continue
		}
		lastUp[m.Name] = now
		if active[m.Name] {
			r.takers = append(r.takers, m.Name)
		}
	}
	r.keepers = map[string]bool{}
	for _, p := range placed {
		if lastUp[p.Node].IsZero() {
			lastUp[p.Node] = now
		}
		if now.Sub(lastUp[p.Node]) < lostTime {
			r.keepers[p.Node] = active[p.Node]
		}
	}
	return r, leads
}

// plan moves as few links as it can, until no taker has two more than another.
func (r roster) plan(wanted map[string]bool, placed map[string]topology.Placement) []topology.Move {
	p := planner{roster: r, placed: placed, held: map[string][]string{}}
	p.review(wanted)
	if len(r.takers) == 0 {
		return p.moves
	}
	for key := range wanted {
		if _, isPlaced := placed[key]; !isPlaced {
			p.free = append(p.free, key)
		}
	}
	p.placeFree()
	// Links that are on their way would make the counts wrong.
	if !p.anyLeaving && len(p.free) == 0 {
		p.balance()
	}
	return p.moves
}

// planner is a plan in the making. Links are known by their keys.
type planner struct {
	roster
	placed map[string]topology.Placement
	moves  []topology.Move
	// held has the links that each node will have, and free those that need a node.
	held       map[string][]string
	free       []string
	anyLeaving bool
}

// review decides for each link that is placed whether it stays.
func (p *planner) review(wanted map[string]bool) {
	for _, key := range slices.Sorted(maps.Keys(p.placed)) {
		at := p.placed[key]
		isActive, isThere := p.keepers[at.Node]
		switch {
		case !isThere && wanted[key] && len(p.takers) > 0:
			p.free = append(p.free, key)
		case !isThere:
			p.move(key, topology.Placement{})
		case at.Leaving:
			p.anyLeaving = true
		case !isActive || !wanted[key]:
			p.askToLeave(key)
		default:
			p.held[at.Node] = append(p.held[at.Node], key)
		}
	}
}

func (p *planner) placeFree() {
	slices.Sort(p.free)
	for _, key := range p.free {
		node := slices.MinFunc(p.takers, p.byLoad)
		p.held[node] = append(p.held[node], key)
		p.move(key, topology.Placement{Node: node})
	}
}

// balance asks the busiest nodes to let go. A later plan places those links.
func (p *planner) balance() {
	for {
		most := slices.MaxFunc(p.takers, p.byLoad)
		least := slices.MinFunc(p.takers, p.byLoad)
		if len(p.held[most])-len(p.held[least]) < 2 {
			return
		}
		key := p.held[most][0]
		p.held[most] = p.held[most][1:]
		p.held[least] = append(p.held[least], key)
		p.askToLeave(key)
	}
}

func (p *planner) byLoad(a, b string) int { return cmp.Compare(len(p.held[a]), len(p.held[b])) }

func (p *planner) askToLeave(key string) {
	p.anyLeaving = true
	p.move(key, topology.Placement{Node: p.placed[key].Node, Leaving: true})
}

func (p *planner) move(key string, to topology.Placement) {
	p.moves = append(p.moves, topology.Move{Link: key, From: p.placed[key], To: to})
}
