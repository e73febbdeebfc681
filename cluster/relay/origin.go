package relay

import (
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/leveret/leveret/cluster/mesh"
	"github.com/leveret/leveret/internal/wire"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
)

// origin is a node as a host knows it. The host's lock guards it.
type origin struct {
	storedOrigin
	node     mesh.NodeID
	dirty    bool
	deserted bool     // its consumer was the last of an auto-delete queue
	arrived  []uint64 // blobs whose messages have come, or never will

	session                 uint64 // 0 while it is not attached
	lost                    uint64 // counts the times that it was
	proxies                 map[uint64]*proxy
	holds                   map[ref]hold
	countedHolds, mostHolds int // for countHolds

	outbox  []event
	unsafe  bool // the outbox tells of what is not committed
	pumping bool
}

// storedOrigin is in the commit that holds the effect of its ops.
type storedOrigin struct {
	_          struct{} `cbor:",toarray"`
	Boot, Last uint64
	Results    []result // those that the node may not have got
	// Engaged has the next leader wait for the node, which has consumers or holds messages.
	Engaged, Consuming bool
	Arriving           uint64 // the blob whose pieces are coming
}

type hold struct {
	handle queue.Handle
	proxy  *proxy // nil after a get, or if its consumer had gone
}

func newOrigin(node mesh.NodeID) *origin {
	return &origin{node: node, proxies: map[uint64]*proxy{}, holds: map[ref]hold{}}
}

func (h *host) table(name record.TableName) record.Table {
	return record.Table{Queue: h.queue.ID(), Name: name, Transient: h.tenure == nil}
}

// originKey names the cluster, as a queue can outlast one, and node ids then start again.
func (h *host) originKey(node mesh.NodeID) []byte {
	return binary.BigEndian.AppendUint16([]byte(h.relay.Cluster), uint16(node))
}

func (h *host) loadOrigins() map[mesh.NodeID]*origin {
	origins, prefix := map[mesh.NodeID]*origin{}, h.relay.Cluster
	h.relay.Store.Scan(h.table(record.Origins), []byte(prefix), func(key, value []byte) bool {
		if len(key) != len(prefix)+2 || string(key[:len(prefix)]) != prefix {
			return false
		}
		o := newOrigin(mesh.NodeID(binary.BigEndian.Uint16(key[len(prefix):])))
		if err := wire.Decode(value, &o.storedOrigin); err != nil {
			problem := fmt.Sprintf("what it knew of node %d is unreadable, so that node's last publishes may be repeated: %v", o.node, err)
			h.relay.Store.Report(record.Notice{Queue: h.queue.ID(), Problem: problem})
			return true
		}
		origins[o.node] = o
		return true
	})
	return origins
}

// changed has an origin stored, and told how far that is. It needs the lock.
func (h *host) changed(o *origin) {
	if o.dirty = true; !h.scheduled {
		h.scheduled = true
		h.journal.Schedule((*source)(h))
	}
}

// noteEngagement needs the lock. No delivery goes to a node before the next leader would wait for it.
func (h *host) noteEngagement(o *origin, expectsHold bool) {
	engaged := len(o.proxies) > 0 || len(o.holds) > 0 || expectsHold
	consuming := len(o.proxies) > 0 || o.deserted
	if engaged != o.Engaged || consuming != o.Consuming {
		o.Engaged, o.Consuming, o.unsafe = engaged, consuming, o.unsafe || engaged
		h.changed(o)
	}
}

// source is a host as its journal sees it.
type source host

func (s *source) Collect(w record.Writer, _ int) {
	h := (*host)(s)
	h.mu.Lock()
	defer h.mu.Unlock()
	h.collectPieces(w)
	h.scheduled = false
	for _, o := range h.origins {
		if !o.dirty {
			continue
		}
		o.dirty = false
		if h.tenure != nil {
			w.Put(h.table(record.Origins), h.originKey(o.node), wire.Encode(o.storedOrigin))
		}
		if o.session != 0 && o.Last > 0 {
			h.collected = append(h.collected, events{Queue: uint64(o.node), Session: o.session, Through: o.Last, Results: slices.Clone(o.Results)})
		}
	}
}

func (s *source) Committed() {
	h := (*host)(s)
	h.mu.Lock()
	defer h.mu.Unlock()
	for i := 0; i < len(h.collected) && !h.over; i++ {
		f := &h.collected[i]
		to := mesh.NodeID(f.Queue)
		f.Queue = h.queue.ID()
		h.relay.sendEvents(to, f)
	}
	h.collected, h.committingPieces = nil, nil
}

// send needs the lock. A message's blob must be pinned in the host's store, and is unpinned.
func (h *host) send(o *origin, e event, safe bool) {
	if o.outbox, o.unsafe = append(o.outbox, e), o.unsafe || !safe; !o.pumping {
		o.pumping = true
		h.relay.spawn(func() { h.pump(o) })
	}
}

func (h *host) dropOutbox(outbox []event) {
	for _, blob := range blobsOf(outbox) {
		h.store.Unpin(blob)
	}
}

func blobsOf(events []event) (blobs []record.Blob) {
	for _, e := range events {
		if e.Message != nil && e.Message.Blob().ID != 0 {
			blobs = append(blobs, e.Message.Blob())
		}
	}
	return blobs
}

// pump lets nothing out that a change of leader could undo.
func (h *host) pump(o *origin) {
	for {
		h.mu.Lock()
		f, unsafe := events{Queue: h.queue.ID(), Session: o.session, Events: o.outbox}, o.unsafe
		if o.pumping = len(o.outbox) > 0; !o.pumping {
			h.mu.Unlock()
			return
		}
		o.outbox, o.unsafe = nil, false
		h.mu.Unlock()
		if unsafe {
			record.Sync(h.journal)
		}
		if !h.isOver() && f.Session != 0 {
			endLoan := h.relay.Lend(o.node, blobsOf(f.Events)...)
			h.relay.sendEvents(o.node, &f)
			endLoan()
		}
		h.dropOutbox(f.Events)
	}
}
