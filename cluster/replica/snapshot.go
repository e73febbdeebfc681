package replica

import (
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"time"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/leveret/leveret/cluster/mesh"
	"github.com/leveret/leveret/internal/wire"
	"github.com/leveret/leveret/persist"
)

// A snapshot has a connection of its own, unless it is small (smallsnapshot.go).
// The sender makes an offer, and the receiver says yes or no. Then the group's data
// follows, straight from the store. The receiver stages it, shows it to Raft, and
// says whether it was installed.
const (
	maxSnapshotsSent = 2 // at a time
	// snapshotPatience bounds each read and write, and so the wait for the installation.
	snapshotPatience = 15 * time.Second
	// snapshotPause follows a snapshot that was not taken. It doubles with each, up to maxPauseDoublings times.
	snapshotPause     = 200 * time.Millisecond
	maxPauseDoublings = 4
)

var errUnwanted = errors.New("the replica is not ready for it")

func (g *group) sendSnapshot(m *pb.Message) {
	o := offer{Group: g.id, Term: m.GetTerm(), From: g.log.Self, To: ID(m.GetTo())}
	if g.Mesh.Level() >= mesh.SecondLevel {
		o.Size = g.dataSize()
	}
	h := new(headway)
	if g.leads() {
		h = g.headwayOf(o.To)
	}
	doublings := min(h.failures, maxPauseDoublings)
	index := m.GetSnapshot().GetMetadata().GetIndex()
	g.working.Go(func() {
		if !g.mayBeSmall(o) || !g.sendIfSmall(o) {
			g.runSnapshot(o, h, snapshotPause<<doublings)
			return
		}
		time.AfterFunc(smallSnapshotPatience+snapshotPause<<doublings, func() {
			g.postTo(o.Group, func(g *group) {
				g.guard(func() { g.failIfUnanswered(o.To, index, h) })
			})
		})
	})
}

// runSnapshot runs beside the loop, and tells Raft the outcome: a failure only after the pause.
func (r *Replicas) runSnapshot(o offer, h *headway, pause time.Duration) {
	select {
	case r.snapshotTurns <- struct{}{}:
	case <-r.stopping:
		return
	}
	err := r.streamSnapshot(o, h)
	<-r.snapshotTurns
	r.post(func() { h.noteSnapshot(err == nil) })

	status := raft.SnapshotFinish
	if err != nil {
		r.Log.Debug().Uint64("group", o.Group).Err(err).Msg("a snapshot was not taken")
		status = raft.SnapshotFailure
		select {
		case <-time.After(pause):
		case <-r.stopping:
		}
	}
	r.postTo(o.Group, func(g *group) {
		g.guard(func() { g.raft.ReportSnapshot(uint64(o.To), status) })
		g.wake()
	})
}

func (r *Replicas) streamSnapshot(o offer, h *headway) error {
	raw, err := r.Mesh.Open(context.Background(), o.To.Node(), mesh.ForSnapshot)
	if err != nil {
		return err
	}
	defer func() { _ = raw.Close() }()
	conn := mesh.Patient{Conn: raw, Limit: snapshotPatience}
	begin := func(applied []byte) error {
		if err := makeOffer(conn, o, applied); err != nil {
			return err
		}
		r.post(func() { h.inSnapshot = true })
		return nil
	}
	err = r.Store.Export(o.Group, persist.Exporting{Begin: begin, To: conn, BodiesOnRequest: r.Mesh.Level() >= mesh.SecondLevel})
	if err != nil {
		return err
	}
	return awaitYes(conn)
}

// describe takes the stored appliedState of the data that is offered.
func (o *offer) describe(applied []byte) error {
	if err := wire.Decode(applied, &o.Applied); err != nil {
		return err
	}
	if !slices.Contains(o.Applied.members(), o.To) {
		return errUnwanted
	}
	return nil
}

// message is what Raft is shown of a snapshot.
func (o *offer) message() *pb.Message {
	return &pb.Message{Type: pb.MsgSnap.Enum(), From: new(uint64(o.From)), To: new(uint64(o.To)), Term: new(o.Term), Snapshot: o.Applied.snapshot()}
}

func makeOffer(conn net.Conn, o offer, applied []byte) error {
	if err := o.describe(applied); err != nil {
		return err
	}
	if err := mesh.Send(conn, o); err != nil {
		return err
	}
	return awaitYes(conn)
}

func awaitYes(conn net.Conn) error {
	var yes bool
	if err := mesh.Receive(conn, &yes); err != nil {
		return err
	}
	if !yes {
		return errUnwanted
	}
	return nil
}

// receiveSnapshot runs beside the loop. A failure is the sender's to try again.
func (r *Replicas) receiveSnapshot(raw net.Conn, _ mesh.NodeID) {
	conn := mesh.Patient{Conn: raw, Limit: snapshotPatience}
	var o offer
	if err := mesh.Receive(conn, &o); err != nil {
		return
	}
	from, fits := r.meterSnapshot(conn, o)
	accepts := fits && r.acceptsOffer(o)
	if err := mesh.Send(conn, accepts); err != nil || !accepts {
		return
	}

	staged, err := r.Store.Import(o.Group, from)
	switch {
	case errors.Is(err, errNoRoom):
		r.warnOfRoom(o.Group)
		r.postTo(o.Group, func(g *group) { g.noSnapshotUntil = time.Now().Add(noRoomSnapshotPause) })
	case err != nil:
		r.Log.Warn().Uint64("group", o.Group).Err(err).Msg("a replica could not be copied to this node, and will be tried again")
	default:
		installed := r.showToRaft(o, staged)
		_ = mesh.Send(conn, installed)
	}
}

// meterSnapshot returns a connection that fails once the disk has no room, and whether it has that now.
func (r *Replicas) meterSnapshot(conn net.Conn, o offer) (metered io.ReadWriter, fits bool) {
	if o.Group == persist.TopologyGroup {
		return conn, true
	}
	meter := &snapshotMeter{ReadWriter: conn, disk: r.Disk, replaces: r.Store.GroupSize(o.Group)}
	fits = meter.fits(o.Size, o.Size)
	if !fits {
		r.warnOfRoom(o.Group)
	}
	return meter, fits
}

// takerOf returns the group that an offer is for, or nil if that cannot take it now. It is for the loop.
func (r *Replicas) takerOf(o offer) *group {
	g := r.groups[o.Group]
	if g == nil || g.gone || g.broken || g.log.Self != o.To || g.installed != nil || g.machineIsBusy {
		return nil
	}
	return g
}

func (r *Replicas) acceptsOffer(o offer) bool {
	answer := make(chan bool, 1)
	r.post(func() {
		g := r.takerOf(o)
		isKnownToBeSmall := r.Mesh.Level() >= mesh.SecondLevel && o.Size <= smallSnapshot
		answer <- g != nil && (isKnownToBeSmall || time.Now().After(g.noSnapshotUntil))
	})
	return <-answer
}

// showToRaft returns when the snapshot is installed, or discarded.
func (r *Replicas) showToRaft(o offer, staged *persist.Staged) (installed bool) {
	outcome := make(chan bool, 1)
	r.post(func() {
		g := r.takerOf(o)
		if g == nil {
			close(outcome)
			return
		}
		g.staged = staged
		g.installed = outcome
		g.step(o.message())
	})
	installed, wasTaken := <-outcome
	if !wasTaken {
		staged.Discard()
	}
	return installed
}

// dropStaged answers the sender of a snapshot that is installed, or that Raft had no use for.
func (g *group) dropStaged(installed bool) {
	if g.staged != nil {
		g.staged.Discard()
		g.staged = nil
	}
	if g.installed != nil {
		g.installed <- installed
		g.installed = nil
	}
}
