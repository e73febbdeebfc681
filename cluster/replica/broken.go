package replica

import (
	"errors"
	"fmt"

	"github.com/leveret/leveret/persist"
)

// A queue's replica whose log or votes cannot be trusted is broken: it takes no
// more part in its group, as if its node were down, until its placement replaces
// it. The node and its other groups go on.

// brokenLog is what a log panics with. Raft has no other way out of a read that fails.
type brokenLog struct{ error }

// must never returns an error to Raft. Without its topology a node can do nothing, so that stops one that runs.
func (l *log) must(err error) {
	switch {
	case err == nil:
	case l.group == persist.TopologyGroup && l.isLoaded:
		l.store.Fail(fmt.Errorf("the log of the topology is damaged: %w. Start this node on an empty folder, and the others will fill it", err))
	default:
		panic(brokenLog{fmt.Errorf("its log is damaged: %w", err)})
	}
}

// catchDamage returns the damage that work meets in a log.
func catchDamage(work func()) (damage error) {
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case brokenLog:
			damage = cause.error
		default:
			panic(cause)
		}
	}()
	work()
	return nil
}

// guard is around every use of a queue's g.raft, which may read the log, and
// which a broken replica may lack. It reports whether work ran to its end.
func (g *group) guard(work func()) bool {
	if g.broken {
		return false
	}
	if damage := catchDamage(work); damage != nil {
		g.breakDown(damage)
	}
	return !g.broken
}

// breakDown takes the replica out of its group, and asks for a new one.
func (g *group) breakDown(damage error) {
	if g.broken {
		return
	}
	if g.leads() {
		g.resign()
	}
	g.broken = true
	g.leader = 0
	g.electionState = electionState{}
	g.dropStaged(false)
	g.touch()
	g.Broken(g.id, damage)
}

// CheckTopology reads all that the topology's replica needs of its log to start.
func CheckTopology(store *persist.Store) error {
	stored := store.Logs()[persist.TopologyGroup]
	if stored == nil && store.Applied(persist.TopologyGroup) != nil {
		return errors.New("its votes are lost")
	}
	_, damage := openLog(store, persist.TopologyGroup, 0, nil, stored)
	return damage
}

// checkTrust returns why a log may be older than what the
// replica has promised. A group's only voter has promised nothing to anyone.
func (l *log) checkTrust() error {
	if len(l.applied.Voters) == 1 && ID(l.applied.Voters[0]) == l.Self {
		return nil
	}
	return l.store.Damaged(l.group)
}

// Own returns the id of this node's replica of a group, or 0, and whether that is broken.
func (r *Replicas) Own(group uint64) (id ID, broken bool) {
	type state struct {
		id     ID
		broken bool
	}
	answer := make(chan state, 1)
	r.post(func() {
		if g := r.groups[group]; g != nil {
			answer <- state{g.log.Self, g.broken}
		}
		close(answer)
	})
	select {
	case s := <-answer:
		return s.id, s.broken
	case <-r.stopping:
		return 0, false
	}
}

// Reopen ends the Term of a group that is led here, and starts another.
func (r *Replicas) Reopen(id uint64) {
	r.postTo(id, func(g *group) {
		if g.term != nil {
			g.endTerm()
			g.handingOver = true // to no one, so the next tick takes it back
			g.wake()
		}
	})
}
