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

// arrival is a message from a peer.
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

// keepForBodies keeps a message that must wait for its bodies, or for its turn behind one that does.
func (g *group) keepForBodies(a arrival) (kept bool) {
	m := a.message
	if m.GetType() != pb.MsgApp {
		return false
	}
	n := len(g.awaiting)
	if n == 0 && len(g.blobsIn(m)) == 0 {
		return false
	}
	isRepeat := n > 0 && addsNothing(m, g.awaiting[n-1].message)
	if isRepeat || n == maxAwaiting {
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
		g.Bodies.Pin(blobs)
		var err error
		fetch := func() { err = g.Bodies.Fetch(senderOf(m), blobs) }
		g.aside(fetch, func() { g.fetched(blobs, err) })
		return
	}
	g.awaiting = nil
}

// fetched takes over the pins of the first message's bodies.
func (g *group) fetched(blobs []record.Blob, err error) {
	g.keepUntilWritten(blobs)
	if err != nil {
		g.Log.Debug().Uint64("group", g.id).Err(err).Msg("the bodies of an entry did not come")
		g.dropAwaiting()
		return
	}
	g.takeFirstAwaiting()
	g.takeAwaiting()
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
	g.unwritten.blobs = append(g.unwritten.blobs, pinned...)
	g.touch()
}

// nameBodies returns an entry that names the bodies of its records, and those, pinned.
// One that is not whole here either comes in pieces in this entry, or is damaged.
func (t *Term) nameBodies(batch *record.Batch) (entry []byte, pinned []record.Blob) {
	if t.replicas.Mesh.Level() < mesh.SecondLevel {
		return batch.Data, nil
	}
	for _, blob := range batch.Blobs {
		if isWhole := t.replicas.Store.TryPin(blob); isWhole {
			pinned = append(pinned, blob)
		}
	}
	if len(pinned) == 0 {
		return batch.Data, nil
	}
	entry = record.AppendBlobNames(newEntry(), pinned)
	return append(entry, batch.Data[truncationIndexSize:]...), pinned
}
