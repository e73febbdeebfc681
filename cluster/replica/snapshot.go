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

const (
	maxSendings = 2
	// snapshotPatience bounds each read and write, and so the wait for the installation.
	snapshotPatience = 15 * time.Second
	// snapshotPause follows a snapshot that was not taken. It doubles with each, up to maxPauseDoublings times.
	snapshotPause     = 200 * time.Millisecond
	maxPauseDoublings = 4
)

// offer comes before a snapshot, which is the group's data as the sender has it
// by then. Raft takes one that is later than the one that it asked for.
type offer struct {
	Group, Term uint64
	From, To    ID
	Applied     applied
	// Size is about how many bytes follow, or 0 if the sender does not say.
	Size int64 `cbor:",omitempty"`
}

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
	pause := snapshotPause << min(h.failures, maxPauseDoublings)
	g.working.Go(func() {
		select {
		case g.sendings <- struct{}{}:
		case <-g.stopping:
			return
		}
		err := g.stream(o, func() { g.post(func() { h.inSnapshot = true }) })
		<-g.sendings
		g.post(func() { h.noteSnapshot(err == nil) })
		status := raft.SnapshotFinish
		if err != nil {
			g.Log.Debug().Uint64("group", o.Group).Err(err).Msg("a snapshot was not taken")
			status = raft.SnapshotFailure
			select {
			case <-time.After(pause):
			case <-g.stopping:
			}
		}
		g.in(o.Group, func(g *group) {
			g.guard(func() { g.node.ReportSnapshot(uint64(o.To), status) })
			g.rouse()
		})
	})
}

func (h *headway) noteSnapshot(taken bool) {
	h.inSnapshot = false
	if taken {
		h.at = time.Now()
		h.failures = 0
	} else {
		h.failures++
	}
}

// stream calls accepted once the receiver has agreed to take the snapshot.
func (r *Replicas) stream(o offer, accepted func()) error {
	raw, err := r.Mesh.Open(context.Background(), o.To.Node(), mesh.ForSnapshot)
	if err != nil {
		return err
	}
	defer func() { _ = raw.Close() }()
	conn := mesh.Patient{Conn: raw, Limit: snapshotPatience}
	agreed := func() error {
		var yes bool
		if err := mesh.Receive(conn, &yes); err != nil || yes {
			return err
		}
		return errUnwanted
	}
	begin := func(stored []byte) error {
		if err := wire.Decode(stored, &o.Applied); err != nil {
			return err
		}
		if !slices.Contains(slices.Concat(o.Applied.Voters, o.Applied.Learners), uint64(o.To)) {
			return errUnwanted
		}
		if err := mesh.Send(conn, o); err != nil {
			return err
		}
		if err := agreed(); err != nil {
			return err
		}
		accepted()
		return nil
	}
	err = r.Store.Export(o.Group, persist.Exporting{Begin: begin, To: conn, BodiesOnRequest: r.Mesh.Level() >= mesh.SecondLevel})
	if err != nil {
		return err
	}
	return agreed()
}

func (r *Replicas) receiveSnapshot(raw net.Conn, _ mesh.NodeID) {
	conn := mesh.Patient{Conn: raw, Limit: snapshotPatience}
	var o offer
	if mesh.Receive(conn, &o) != nil {
		return
	}
	// ask runs a task that answers on the group, if that can take the snapshot.
	ask := func(task func(*group, chan<- bool)) (yes bool) {
		answer := make(chan bool, 1)
		r.post(func() {
			if g := r.groups[o.Group]; g == nil || g.gone || g.broken || g.log.Self != o.To || g.installed != nil {
				answer <- false
			} else {
				task(g, answer)
			}
		})
		return <-answer
	}
	var from io.ReadWriter = conn
	fits := true
	if o.Group != persist.TopologyGroup {
		meter := &snapshotMeter{ReadWriter: conn, disk: r.Disk, replaces: r.Store.GroupSize(o.Group)}
		from = meter
		fits = meter.fits(o.Size, o.Size)
	}
	if !fits {
		r.warnOfRoom(o.Group)
	}
	ready := fits && ask(func(g *group, answer chan<- bool) {
		knownToBeSmall := r.Mesh.Level() >= mesh.SecondLevel && o.Size <= smallSnapshot
		answer <- knownToBeSmall || time.Now().After(g.noSnapshotUntil)
	})
	if mesh.Send(conn, ready) != nil || !ready {
		return
	}
	staged, err := r.Store.Import(o.Group, from)
	if errors.Is(err, errNoRoom) {
		r.warnOfRoom(o.Group)
		r.in(o.Group, func(g *group) { g.noSnapshotUntil = time.Now().Add(noRoomSnapshotPause) })
		return
	}
	if err != nil {
		r.Log.Warn().Uint64("group", o.Group).Err(err).Msg("a replica could not be copied to this node, and will be tried again")
		return
	}
	taken := false
	installed := ask(func(g *group, answer chan<- bool) {
		taken, g.staged, g.installed = true, staged, answer
		g.step(&pb.Message{Type: pb.MsgSnap.Enum(), From: new(uint64(o.From)), To: new(uint64(o.To)), Term: &o.Term, Snapshot: o.Applied.snapshot()})
	})
	if !taken {
		staged.Discard()
	}
	_ = mesh.Send(conn, installed)
}

// dropStaged answers the sender of a snapshot that is installed, or that Raft had no use for.
func (g *group) dropStaged(installed bool) {
	if g.staged != nil {
		g.staged.Discard()
	}
	if g.installed != nil {
		g.installed <- installed
	}
	g.staged, g.installed = nil, nil
}
