package replica

import (
	"errors"
	"io"
	"time"

	pb "go.etcd.io/raft/v3/raftpb"
)

// A replica that is behind catches up only as far as its disk has room. If it
// went on to the alarm, it would block the publishers of a cluster that is
// doing well without it. One that is in sync takes all, as do the others.
const (
	// roomMargin is left for Pebble's own files, and for the replicas that are in sync.
	roomMargin = 48 << 20
	// smallSnapshot is the size of a snapshot that is taken even under an alarm.
	smallSnapshot = 64 << 10
	// A replica that has run out of room takes no entries, and no large snapshot, for so long.
	noRoomEntriesPause  = time.Second
	noRoomSnapshotPause = 15 * time.Second
)

// DiskRoom is what a node's disk has left.
type DiskRoom struct {
	Free        int64
	BeforeAlarm int64 // negative under an alarm
}

var errNoRoom = errors.New("the disk has no room for it")

type roomState struct {
	noEntriesUntil, noSnapshotUntil time.Time
}

// dropIfNoRoom reports whether a message is dropped for lack of room, as Raft
// allows. Heartbeats go too for a while, as each answer would bring the entries again.
func (g *group) dropIfNoRoom(m *pb.Message) bool {
	kind := m.GetType()
	isFromLeader := kind == pb.MsgApp || kind == pb.MsgHeartbeat
	if g.isTopology() || !isFromLeader {
		return false
	}
	if !g.noEntriesUntil.IsZero() && time.Now().Before(g.noEntriesUntil) {
		return true
	}
	g.noEntriesUntil = time.Time{}
	if len(m.Entries) == 0 {
		return false
	}
	farBehind := m.GetCommit() > m.GetIndex()+uint64(len(m.Entries))+syncedLag
	if !farBehind || g.Disk().BeforeAlarm >= roomMargin {
		return false
	}
	g.noEntriesUntil = time.Now().Add(noRoomEntriesPause)
	g.warnOfRoom(g.id)
	return true
}

func (r *Replicas) warnOfRoom(group uint64) {
	r.roomWarnings.Warn().Uint64("queue_id", group).Int64("free", r.Disk().Free).
		Msg("a replica stays behind, as this node's disk has no room for what it lacks: free some, or drain or purge the queue")
}

// snapshotMeter reads a snapshot while there is room for it.
type snapshotMeter struct {
	io.ReadWriter
	disk     func() DiskRoom
	replaces int64 // the bytes that installing it gives back
	read     int64
}

// fits reports whether a snapshot of the given size can go on, with so much of it still to come.
func (s *snapshotMeter) fits(size, toCome int64) bool {
	room := s.disk()
	if room.BeforeAlarm-toCome >= roomMargin {
		return true
	}
	// One that frees space is what ends an alarm, so it must not wait for that.
	return size <= max(s.replaces, smallSnapshot) && room.Free-toCome >= roomMargin
}

func (s *snapshotMeter) Read(p []byte) (int, error) {
	if !s.fits(s.read, 0) {
		return 0, errNoRoom
	}
	n, err := s.ReadWriter.Read(p)
	s.read += int64(n)
	return n, err
}
