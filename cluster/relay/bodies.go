package relay

import (
	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/cluster/mesh"
	"github.com/leveret/leveret/persist/record"
)

// errTorn refuses a publish, which its publisher may send again.
var errTorn = &amqp.Error{Code: amqp.InternalError, Detail: "a large body did not reach the queue's leader whole"}

// Lend gets pinned blobs to a node ahead of a frame that names them. Call end after that frame.
func (r *Relay) Lend(to mesh.NodeID, blobs ...record.Blob) (end func()) {
	switch {
	case to == r.Self || len(blobs) == 0:
		return func() {}
	case r.Mesh.Level() < mesh.SecondLevel:
		return r.lendPieces(to, blobs)
	}
	return r.Bodies.Lend(to, blobs)
}

// sendBodyAhead pins a publish's body until it is answered, and chooses how it travels. It needs the lock.
func (s *standIn) sendBodyAhead(publish *op) {
	s.relay.Store.Pin(publish.blob)
	publish.lends = s.relay.Mesh.Level() >= mesh.SecondLevel
	if !publish.lends {
		s.enqueuePieces(publish.blob)
	}
}

func blobsToLend(ops []*op) (blobs []record.Blob) {
	for _, o := range ops {
		if o.lends {
			blobs = append(blobs, o.blob)
		}
	}
	return blobs
}

// publishedBlob is for an op as its host gets it. A message with a blob has an op of its own.
func (o *op) publishedBlob() (blob record.Blob, has bool) {
	if len(o.Messages) == 1 {
		blob = o.Messages[0].Blob()
	}
	return blob, blob.ID != 0
}

// pinBodies comes before the sender can end its loan, as the frame may wait for its turn.
func (h *host) pinBodies(f *requests) {
	for _, o := range f.Ops {
		if blob, has := o.publishedBlob(); has {
			h.store.Pin(blob)
		}
	}
}

func (h *host) unpinBodies(f *requests) {
	for _, o := range f.Ops {
		if blob, has := o.publishedBlob(); has {
			h.store.Unpin(blob)
		}
	}
}

// hasBody reports whether every replica will have the whole body of a publish.
func (h *host) hasBody(o *origin, publish *op) bool {
	blob, has := publish.publishedBlob()
	if !has {
		return true
	}
	h.mu.Lock()
	cameInPieces := o.Arriving == blob.ID
	h.mu.Unlock()
	return cameInPieces || h.relay.Mesh.Level() >= mesh.SecondLevel && h.relay.Store.IsWhole(blob)
}
