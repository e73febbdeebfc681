package replica

import (
	"math"
	"slices"
	"time"

	"github.com/leveret/leveret/persist"
)

const (
	tickInterval = 50 * time.Millisecond
	// stallLimit is how long a write may take before the node gives way to others.
	stallLimit = 5 * time.Second
	// campaignsPerTick keeps the elections after a node's loss from timing each other out.
	campaignsPerTick = 200
)

// post has the loop run a task.
func (r *Replicas) post(task func()) {
	r.mu.Lock()
	r.tasks = append(r.tasks, task)
	r.mu.Unlock()
	r.wakeLoop()
}

func (r *Replicas) wakeLoop() {
	select {
	case r.posted <- struct{}{}:
	default:
	}
}

// postTo has the loop run a task on a group, if this node has it.
func (r *Replicas) postTo(id uint64, task func(*group)) {
	r.post(func() {
		if g := r.groups[id]; g != nil {
			task(g)
			g.touch()
		}
	})
}

func (r *Replicas) takeTasks() []func() {
	r.mu.Lock()
	defer r.mu.Unlock()
	tasks := r.tasks
	r.tasks = nil
	return tasks
}

// loop goes on after Close until the work under way has ended.
func (r *Replicas) loop() {
	ticker := time.NewTicker(tickInterval)
	defer ticker.Stop()
	stopping := r.stopping
	r.placeUpTo(math.MaxInt) // those of a node that starts, which serves no one yet
	for !r.stopped || r.writesUnderWay > 0 || r.asidesUnderWay > 0 {
		select {
		case <-r.posted:
		case <-ticker.C:
			r.tick(time.Now())
		case <-stopping:
			stopping = nil
			r.stopped = true
			for _, g := range r.groups {
				g.endTerm()
				g.replaySoon()
			}
		}
		tasks := r.takeTasks()
		r.placeSome() // first, as a task for a group that is not placed yet is dropped
		for _, task := range tasks {
			task()
		}
		r.processTouched()
		now := time.Now()
		r.replayOldest(now)
		r.startCampaigns(now)
		r.processTouched()
		if gaveAny := r.giveTurns(); gaveAny {
			r.processTouched()
			r.wakeLoop() // there may be room for more by then
		}
	}
}

// touch has the group processed in this round of the loop, as Raft may have work for it.
func (g *group) touch() {
	if !g.isTouched {
		g.isTouched = true
		g.touched = append(g.touched, g)
	}
}

// wake is touch, and also has the group ticked until it is idle again.
func (g *group) wake() {
	g.awake[g] = struct{}{}
	g.touch()
}

func (r *Replicas) processTouched() {
	for i := 0; i < len(r.touched); i++ { // the list grows meanwhile
		r.touched[i].process()
	}
	clear(r.touched)
	r.touched = r.touched[:0]
}

func (r *Replicas) tick(now time.Time) {
	r.muteIfStalled(now)
	r.early = slices.DeleteFunc(r.early, func(e earlyMessage) bool { return now.Sub(e.cameAt) > earlyPatience })
	r.lookAtDisk()
	r.startMoves(now)
	r.pacer.startOverdue(now)

	campaigns := 0
	for g := range r.awake {
		switch {
		case g.leads():
			g.guard(g.tickLeader)
		case g.campaignAt.IsZero():
			delete(r.awake, g)
		case g.awaitsTurn || now.Before(g.campaignAt):
		case g.isNew():
			g.awaitTurn()
		case campaigns < campaignsPerTick || g.isTopology():
			campaigns++
			g.guard(g.campaign)
		}
	}
}

// muteIfStalled makes a node whose disk hangs seem down, so that the others take over what it leads.
func (r *Replicas) muteIfStalled(now time.Time) {
	stalled := r.writesUnderWay > 0 && now.Sub(r.diskAnsweredAt) > stallLimit
	if stalled == r.stalled {
		return
	}
	r.Log.Warn().Bool("stalled", stalled).Msg("while its disk does not answer, the node keeps away from the cluster")
	r.stalled = stalled
	r.Mesh.Mute(stalled)
}

// write gives the committer a write, and runs done on the loop once that is committed.
func (r *Replicas) write(write func(persist.ReplicaWriter), done func()) {
	if r.writesUnderWay == 0 {
		r.diskAnsweredAt = time.Now()
	}
	r.writesUnderWay++
	r.Store.WriteLater(write, func() {
		r.post(func() {
			r.writesUnderWay--
			r.diskAnsweredAt = time.Now()
			done()
		})
	})
}

// aside runs slow work on a goroutine of its own, and then done on the loop.
func (r *Replicas) aside(work, done func()) {
	r.asidesUnderWay++
	r.working.Go(func() {
		work()
		r.post(func() {
			r.asidesUnderWay--
			done()
		})
	})
}
