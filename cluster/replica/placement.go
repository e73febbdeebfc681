package replica

import (
	"slices"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/leveret/leveret/cluster/mesh"
	"github.com/leveret/leveret/persist"
)

// ID names a replica: its node, and the generation of the placement that put it
// there. A node that is given a group again gets a new ID, so it never votes as one that it has forgotten.
type ID uint64

const nodeBits = 16

// NewID returns a replica's name.
func NewID(node mesh.NodeID, generation uint64) ID { return ID(generation<<nodeBits | uint64(node)) }

// Node returns where the replica is.
func (id ID) Node() mesh.NodeID { return mesh.NodeID(id) }

func (id ID) generation() uint64 { return uint64(id >> nodeBits) }

// Placement says where a group should be. Its leader brings that about. It is stored with the topology.
type Placement struct {
	Replicas []ID `cbor:"Replicas"`
	// Founders are the group's first voters, which start from the data that they have.
	Founders []ID `cbor:"Founders"`
	// Generation rises with each change.
	Generation uint64 `cbor:"Generation"`
}

func (p Placement) has(id ID) bool { return slices.Contains(p.Replicas, id) }

// ReplicaOn returns 0 if the node is to have none.
func (p Placement) ReplicaOn(node mesh.NodeID) ID {
	for _, id := range p.Replicas {
		if id.Node() == node {
			return id
		}
	}
	return 0
}

// Place says where a group should be, which may or may not be here. The
// placement must be stored already: a replica that it removes must not come back.
func (r *Replicas) Place(id uint64, p Placement) {
	place := func() { r.place(id, p) }
	if id == persist.TopologyGroup {
		r.post(place)
	} else {
		r.postPlacing(place)
	}
}

func (r *Replicas) place(id uint64, p Placement) {
	g := r.groups[id]
	if g == nil {
		if p.ReplicaOn(r.Self) == 0 && !r.hasRemains(id) {
			return
		}
		stored := r.unopened[id]
		delete(r.unopened, id)
		g = r.open(id, p, stored)
		for _, e := range r.early {
			if e.group == id {
				g.step(e.message)
			}
		}
	}
	g.placement = p
	if g.leads() && !g.isTopology() {
		g.touch()
		r.moves.line = append(r.moves.line, g)
	} else {
		g.wake()
	}
}

// hasRemains is about a group that is not open. One that is damaged may have data, and have lost its state.
func (r *Replicas) hasRemains(id uint64) bool {
	return r.unopened[id] != nil || r.Store.Damaged(id) != nil
}

// Remove discards a group that has been deleted.
func (r *Replicas) Remove(id uint64) { r.postPlacing(func() { r.remove(id) }) }

func (r *Replicas) remove(id uint64) {
	if g := r.groups[id]; g != nil {
		g.placement = Placement{}
		g.isExcluded = true
		g.endTerm()
		g.touch() // it leaves when no write is under way
		return
	}
	if r.hasRemains(id) {
		delete(r.unopened, id)
		damage := r.Store.Damaged(id)
		wipe := func(w persist.ReplicaWriter) { w.Wipe(id) }
		r.writeRemoval(wipe, func() { r.Store.Mended(id, damage) })
	}
}

// Observe tells of a group's members as its leader has them. A replica that is
// no longer wanted stays until it is not among them.
func (r *Replicas) Observe(id uint64, members []Member) {
	r.postTo(id, func(g *group) {
		isDeleted := len(g.placement.Replicas) == 0
		isMember := slices.ContainsFunc(members, func(m Member) bool { return m.ID == g.log.Self })
		g.isExcluded = isDeleted || !isMember
	})
}

// isForced reports whether the placement founds the group anew on this node, whatever its other replicas have.
func (g *group) isForced() bool {
	wanted := g.placement.ReplicaOn(g.Self)
	return wanted != 0 && wanted != g.log.Self && slices.Contains(g.placement.Founders, wanted)
}

// mustLeave reports whether the placement has no place for this replica, and the group needs it no more.
func (g *group) mustLeave() bool {
	if g.isTopology() || g.placement.ReplicaOn(g.Self) == g.log.Self {
		return false
	}
	return g.isExcluded || g.isForced()
}

// leave removes the replica, and then opens the one that the placement wants here, if any.
func (g *group) leave() {
	g.endTerm()
	g.dropStaged(false)
	g.gone = true
	delete(g.awake, g)

	mended := g.Store.Damaged(g.id)
	deferred := g.takeDeferred()
	remove := func(w persist.ReplicaWriter) { w.Wipe(g.id) }
	if g.isForced() {
		remove = g.log.flatten(deferred)
		mended = nil // its queue will mend what is damaged, as no better copy is left
	}
	g.writeRemoval(remove, func() {
		g.Store.Mended(g.id, mended)
		delete(g.groups, g.id)
		g.place(g.id, g.placement)
	})
}

// The rest are for a leader.

func (g *group) allWantedVote(all []follower) bool {
	for _, id := range g.placement.Replicas {
		votes := slices.ContainsFunc(all, func(f follower) bool { return f.ID == id && f.Voter })
		if !votes {
			return false
		}
	}
	return true
}

// proposeMembership takes one step towards the placement, if there is one to take.
func (g *group) proposeMembership(all []follower) (proposed bool) {
	kind, id := g.nextMembershipChange(all)
	if id == 0 {
		return false
	}
	g.lastChange = g.log.Last + 1
	err := g.raft.ProposeConfChange(&pb.ConfChange{Type: kind.Enum(), NodeId: new(uint64(id))})
	return err == nil
}

// nextMembershipChange returns the id 0 if there is none. A replica joins as a learner, and votes once it is in sync.
func (g *group) nextMembershipChange(all []follower) (pb.ConfChangeType, ID) {
	if len(g.placement.Replicas) == 0 {
		return 0, 0
	}
	for _, f := range all {
		if g.placement.has(f.ID) && !f.Voter && f.InSync {
			return pb.ConfChangeAddNode, f.ID
		}
		if g.mayRemove(f, all) {
			return pb.ConfChangeRemoveNode, f.ID
		}
	}
	for _, id := range g.placement.Replicas {
		nodeHasOne := slices.ContainsFunc(all, func(f follower) bool { return f.ID.Node() == id.Node() })
		if !nodeHasOne {
			return pb.ConfChangeAddLearnerNode, id
		}
	}
	return 0, 0
}

func (g *group) mayRemove(f follower, all []follower) bool {
	// One of a later generation is in a placement that has yet to be applied here.
	if g.placement.has(f.ID) || f.ID == g.log.Self || f.ID.generation() > g.placement.Generation {
		return false
	}
	if !f.Voter || !f.up {
		return true
	}
	// A live voter leaves only if a majority stays up, and if it is replaced or in the way of its successor.
	leavesMajority := len(g.votersUp())-1 >= majorityOf(len(g.log.applied.Voters)-1)
	isInTheWay := g.placement.ReplicaOn(f.ID.Node()) != 0
	return leavesMajority && (isInTheWay || g.allWantedVote(all))
}
