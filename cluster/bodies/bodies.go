// Package bodies brings the bodies that are stored apart from their messages to
// the nodes that need them. A body has the same id on every node, and crosses to
// each once, however many queues, log entries and deliveries name it.
//
// A node fetches what it lacks, from one that keeps the body pinned meanwhile.
// Nothing here is sent at the first level, where package relay sends a body in
// pieces with each message.
package bodies

import (
	"sync"

	"github.com/leveret/leveret/cluster/mesh"
	"github.com/leveret/leveret/persist"
	"github.com/leveret/leveret/persist/record"
)

// Bodies is safe for concurrent use.
type Bodies struct {
	mesh    *mesh.Mesh
	store   *persist.Store
	turns   chan struct{} // a fetch takes one
	working sync.WaitGroup

	// mu guards the rest, and is taken last of all locks.
	mu       sync.Mutex
	fetching map[uint64]*fetch // by the id of each body
	lastLoan uint64
	lent     map[uint64]*loan                         // those without an answer, by number
	borrowed map[mesh.NodeID]map[uint64][]record.Blob // pinned, by lender and number
}

// New starts to answer the fetches of other nodes.
func New(m *mesh.Mesh, store *persist.Store) *Bodies {
	b := &Bodies{
		mesh:     m,
		store:    store,
		turns:    make(chan struct{}, maxFetches),
		fetching: map[uint64]*fetch{},
		lent:     map[uint64]*loan{},
		borrowed: map[mesh.NodeID]map[uint64][]record.Blob{},
	}
	m.Handle(mesh.ForBodies, b.serve)
	return b
}

// Close returns when nothing more is stored. Close the mesh first.
func (b *Bodies) Close() { b.working.Wait() }

// Pin keeps bodies, whether or not they are here yet, until Unpin.
func (b *Bodies) Pin(blobs []record.Blob) {
	for _, blob := range blobs {
		b.store.Pin(blob)
	}
}

// Unpin undoes Pin.
func (b *Bodies) Unpin(blobs []record.Blob) {
	for _, blob := range blobs {
		b.store.Unpin(blob)
	}
}
