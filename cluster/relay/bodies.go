package relay

import (
	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/cluster/mesh"
	"github.com/leveret/leveret/persist/record"
)

// A blob lasts on a node only while something there pins it, or a stored message
// names it. So on its way, each holder pins it before the last lets go:
//
//	a publish:  the proxy until the answer, the loan, the leader until the queue has it
//	a delivery: the outbox, the loan, the proxy until the client has it

// errBodyIncomplete refuses a publish, which its publisher may send again.
var errBodyIncomplete = &amqp.Error{Code: amqp.InternalError, Detail: "a large body did not reach the queue's leader whole"}

// Lend gets pinned blobs to a node ahead of a frame that names them. Call end after that frame.
func (r *Relay) Lend(to mesh.NodeID, blobs ...record.Blob) (end func()) {
	switch {
	case to == r.Self || len(blobs) == 0:
		return func() {}
	case r.atFirstLevel():
		return r.lendInPieces(to, blobs)
	}
	return r.Bodies.Lend(to, blobs)
}

// sendBodyAhead pins a publish's body until it is answered, and chooses how it travels. It needs p.mu.
func (p *proxy) sendBodyAhead(publish *publishOp) {
	p.relay.Store.Pin(publish.blob)
	if p.relay.atFirstLevel() {
		p.enqueuePieces(publish.blob)
	} else {
		publish.lendsBlob = true
	}
}

func blobsToLend(ops []op) (blobs []record.Blob) {
	for _, o := range ops {
		if publish, ok := o.(*publishOp); ok && publish.lendsBlob {
			blobs = append(blobs, publish.blob)
		}
	}
	return blobs
}

func (l *leader) pinBodies(ops []op) {
	for _, o := range ops {
		if publish, ok := o.(*publishOp); ok && publish.hasBlob() {
			l.store.Pin(publish.blob)
		}
	}
}

func (l *leader) unpinBodies(ops []op) {
	for _, o := range ops {
		if publish, ok := o.(*publishOp); ok && publish.hasBlob() {
			l.store.Unpin(publish.blob)
		}
	}
}

// hasBody reports whether every replica will have the whole of a body that a node publishes. It is for a task.
func (l *leader) hasBody(o *origin, blob record.Blob) bool {
	if cameInPieces := o.ArrivingBlob == blob.ID; cameInPieces {
		return true
	}
	return !l.relay.atFirstLevel() && l.relay.Store.IsWhole(blob)
}

func blobsOf(events []event) (blobs []record.Blob) {
	for i := range events {
		if blob := events[i].blob(); blob.ID != 0 {
			blobs = append(blobs, blob)
		}
	}
	return blobs
}

func (l *leader) unpinAll(blobs []record.Blob) {
	for _, blob := range blobs {
		l.store.Unpin(blob)
	}
}

// pinBody reports false if the event has a large body that is not whole on this node.
func (p *proxy) pinBody(e *event) bool {
	blob := e.blob()
	return blob.ID == 0 || p.relay.Store.TryPin(blob)
}

func (p *proxy) unpinBody(e *event) {
	if blob := e.blob(); blob.ID != 0 {
		p.relay.Store.Unpin(blob)
	}
}

func carriesBody(o op) bool {
	switch o := o.(type) {
	case *publishOp:
		return o.hasBlob()
	case *pieceOp:
		return true
	}
	return false
}
