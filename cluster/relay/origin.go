package relay

import (
	"bytes"
	"encoding/binary"
	"fmt"

	"github.com/leveret/leveret/cluster/mesh"
	"github.com/leveret/leveret/internal/wire"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
)

// origin is a node's proxy as a leader knows it. The leader's lock guards it.
type origin struct {
	storedOrigin
	node mesh.NodeID
	// isUnstored has the next commit store it.
	isUnstored bool

	attachment uint64 // its number, or notAttached
	losses     uint64 // how often its peer connection has gone down
	consumers  map[uint64]*remoteConsumer
	// hadLastConsumer says that an auto-delete queue's last consumer was here.
	hadLastConsumer bool

	// holds are its unsettled deliveries, including those on their way.
	holds        map[deliveryID]hold
	chargedHolds int // for chargeHolds
	mostHolds    int // for shrunk

	outbox outbox
	// doneBlobs came in pieces, and their messages have come since, or never will.
	doneBlobs []uint64
}

// storedOrigin is what the next leader needs. It is in the same commit as the effect of the node's writes.
type storedOrigin struct {
	_ struct{} `cbor:",toarray"`
	// LastWrite is the number of the last write of that Boot which was carried out.
	Boot      uint64 `cbor:"Boot"`
	LastWrite uint64 `cbor:"Last"`
	// Answers are those to writes that the node may not have got, less the empty ones.
	Answers []answer `cbor:"Results"`
	// Engaged has the next leader wait for the node, which has consumers or holds messages.
	Engaged bool `cbor:"Engaged"`
	// Consuming has the next leader delete an auto-delete queue, if no consumer turns up.
	Consuming bool `cbor:"Consuming"`
	// ArrivingBlob is the id of the one whose pieces are coming, or 0.
	ArrivingBlob uint64 `cbor:"Arriving"`
}

// hold is an unsettled delivery at the leader.
type hold struct {
	handle   queue.Handle
	consumer *remoteConsumer // nil after a get, or if an earlier leader lost it
}

func newOrigin(node mesh.NodeID) *origin {
	return &origin{node: node, consumers: map[uint64]*remoteConsumer{}, holds: map[deliveryID]hold{}}
}

func (l *leader) table(name record.TableName) record.Table {
	return record.Table{Queue: l.queue.ID(), Name: name, Transient: !l.isReplicated()}
}

// originKey names the cluster, as a queue can outlast one, and node ids then start again.
func (l *leader) originKey(node mesh.NodeID) []byte {
	return binary.BigEndian.AppendUint16([]byte(l.relay.Cluster), uint16(node))
}

func (l *leader) loadOrigins() map[mesh.NodeID]*origin {
	origins := map[mesh.NodeID]*origin{}
	cluster := []byte(l.relay.Cluster)
	l.relay.Store.Scan(l.table(record.Origins), cluster, func(key, value []byte) (more bool) {
		node, isOurs := bytes.CutPrefix(key, cluster)
		if !isOurs || len(node) != 2 {
			return false
		}
		o := newOrigin(mesh.NodeID(binary.BigEndian.Uint16(node)))
		if err := wire.Decode(value, &o.storedOrigin); err != nil {
			problem := fmt.Sprintf("what it knew of node %d is unreadable, so that node's last publishes may be repeated: %v", o.node, err)
			l.relay.Store.Report(record.Notice{Queue: l.queue.ID(), Problem: problem})
			return true
		}
		origins[o.node] = o
		return true
	})
	return origins
}

// updateEngaged follows a change to an origin's consumers or holds. It needs l.mu.
func (l *leader) updateEngaged(o *origin) {
	l.setEngaged(o, len(o.consumers) > 0 || len(o.holds) > 0)
}

// setEngaged also brings Consuming up to date. It needs l.mu.
func (l *leader) setEngaged(o *origin, engaged bool) {
	consuming := len(o.consumers) > 0 || o.hadLastConsumer
	if engaged == o.Engaged && consuming == o.Consuming {
		return
	}
	o.Engaged = engaged
	o.Consuming = consuming
	if engaged {
		o.outbox.awaitsCommit = true // no delivery goes to a node before the next leader would wait for it
	}
	l.scheduleOrigin(o)
}
