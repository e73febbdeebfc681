package replica

import (
	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/leveret/leveret/cluster/mesh"
	"github.com/leveret/leveret/persist"
	"github.com/leveret/leveret/persist/record"
)

// From the second level on, an entry only names the large bodies of its messages.
// A replica takes it once it has them, and its log keeps them from then on. So a
// committed entry's bodies are on a majority, as the entry is.

// maxAwaiting bounds the messages of a group that wait for bodies. Raft sends again what is dropped.
const maxAwaiting = 64

// arrival is a message from a link.
type arrival struct {
	message  *pb.Message
	admitted int // its bytes in the intake
}

// blobsOf returns the bodies that an entry names.
func (l *log) blobsOf(e *pb.Entry) []record.Blob {
	if l.group == persist.TopologyGroup {
		return nil
	}
	_, records := splitEntry(e)
	return record.NamedBlobs(records)
}

func (g *group) blobsIn(m *pb.Message) (blobs []record.Blob) {
	for _, e := range m.Entries {
		blobs = append(blobs, g.log.blobsOf(e)...)
	}
	return blobs
}

// awaitsBodies keeps a message that must wait for its bodies, or for its turn behind one that does.
func (g *group) awaitsBodies(a arrival) bool {
	m := a.message
	if m.GetType() != pb.MsgApp {
		return false
	}
	n := len(g.awaiting)
	if n == 0 && len(g.blobsIn(m)) == 0 {
		return false
	}
	if n == maxAwaiting || n > 0 && addsNothing(m, g.awaiting[n-1].message) {
		g.intake.release(a.admitted)
		return true
	}
	g.awaiting = append(g.awaiting, a)
	if len(g.awaiting) == 1 {
		g.takeAwaiting()
	}
	return true
}

// addsNothing is true of what a leader sends at each heartbeat while it has no answer.
func addsNothing(m, last *pb.Message) bool {
	return m.GetTerm() == last.GetTerm() && (len(m.Entries) == 0 || m.GetIndex() == last.GetIndex())
}

// takeAwaiting goes on until a message names a body, and again when that has come.
func (g *group) takeAwaiting() {
	for len(g.awaiting) > 0 {
		m := g.awaiting[0].message
		blobs := g.blobsIn(m)
		if len(blobs) == 0 {
			g.takeFirstAwaiting()
			continue
		}
		var err error
		g.Bodies.Pin(blobs)
		fetch := func() { err = g.Bodies.Fetch(ID(m.GetFrom()).Node(), blobs) }
		g.aside(fetch, func() {
			g.keepUntilWritten(blobs)
			if err != nil {
				g.Log.Debug().Uint64("group", g.id).Err(err).Msg("the bodies of an entry did not come")
				g.dropAwaiting()
				return
			}
			g.takeFirstAwaiting()
			g.takeAwaiting()
		})
		return
	}
	g.awaiting = nil
}

func (g *group) takeFirstAwaiting() {
	first := g.awaiting[0]
	g.awaiting[0] = arrival{}
	g.awaiting = g.awaiting[1:]
	g.accept(first)
}

func (g *group) dropAwaiting() {
	for _, a := range g.awaiting {
		g.intake.release(a.admitted)
	}
	g.awaiting = nil
}

// keepUntilWritten takes over pins, for the time until the log owns the bodies.
func (g *group) keepUntilWritten(pinned []record.Blob) {
	g.unwrittenBlobs = append(g.unwrittenBlobs, pinned...)
	g.touch()
}

// nameBodies returns an entry that names the bodies of its records, and those, pinned.
// One that is not whole here either comes in pieces in this entry, or is damaged.
func (t *Term) nameBodies(batch *record.Batch) (entry []byte, pinned []record.Blob) {
	if t.replicas.Mesh.Level() < mesh.SecondLevel {
		return batch.Data, nil
	}
	for _, blob := range batch.Blobs {
		if t.replicas.Store.TryPin(blob) {
			pinned = append(pinned, blob)
		}
	}
	if len(pinned) == 0 {
		return batch.Data, nil
	}
	entry = record.AppendBlobNames(make([]byte, floorSize), pinned)
	return append(entry, batch.Data[floorSize:]...), pinned
}
