package bodies

import (
	"github.com/leveret/leveret/cluster/mesh"
	"github.com/leveret/leveret/internal/wire"
	"github.com/leveret/leveret/persist/record"
)

// A loan has another node fetch bodies and keep them, ahead of a frame that
// names them. It ends when the lender says so, or with their peer connection.

// loanFrame is any of the three frames about a loan. Only the first has Blobs.
type loanFrame struct {
	Number uint64        `cbor:"Number"`
	Blobs  []record.Blob `cbor:"Blobs,omitempty"`
}

type loan struct {
	to       mesh.NodeID
	answered chan struct{}
}

// Lend returns when a node has the blobs, which the caller has pinned, or cannot
// get them. Either way the caller sends its frame, whose receiver checks the
// bodies, and then calls end. The wait is bounded by the fetch's, and by the peer connection.
func (b *Bodies) Lend(to mesh.NodeID, blobs []record.Blob) (end func()) {
	l := &loan{to: to, answered: make(chan struct{})}
	b.mu.Lock()
	b.lastLoan++
	number := b.lastLoan
	b.lent[number] = l
	b.mu.Unlock()

	isUp := b.mesh.Send(to, mesh.LoanFrame, wire.Encode(loanFrame{Number: number, Blobs: blobs}))
	if !isUp {
		b.answered(number)
	}
	<-l.answered
	return func() { b.mesh.Send(to, mesh.LoanEndFrame, wire.Encode(loanFrame{Number: number})) }
}

// answered ends the wait in Lend.
func (b *Bodies) answered(number uint64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if l := b.lent[number]; l != nil {
		delete(b.lent, number)
		close(l.answered)
	}
}

// Receive takes the frames about loans.
func (b *Bodies) Receive(from mesh.NodeID, kind mesh.Kind, payload []byte) error {
	var f loanFrame
	if err := wire.Decode(payload, &f); err != nil {
		return err
	}
	switch kind {
	case mesh.LoanFrame:
		b.borrow(from, f)
	case mesh.LoanAnswerFrame:
		b.answered(f.Number)
	case mesh.LoanEndFrame:
		b.giveBack(from, f.Number)
	}
	return nil
}

// borrow keeps the blobs pinned until giveBack, and answers when their fetch has ended.
func (b *Bodies) borrow(from mesh.NodeID, f loanFrame) {
	b.Pin(f.Blobs)
	b.mu.Lock()
	if b.borrowed[from] == nil {
		b.borrowed[from] = map[uint64][]record.Blob{}
	}
	b.borrowed[from][f.Number] = f.Blobs
	b.mu.Unlock()

	b.Pin(f.Blobs) // the fetch may outlast the loan
	b.working.Go(func() {
		defer b.Unpin(f.Blobs)
		_ = b.Fetch(from, f.Blobs) // whoever is sent a body's name checks that it is whole
		b.mesh.Send(from, mesh.LoanAnswerFrame, wire.Encode(loanFrame{Number: f.Number}))
	})
}

func (b *Bodies) giveBack(to mesh.NodeID, number uint64) {
	b.mu.Lock()
	blobs := b.borrowed[to][number]
	delete(b.borrowed[to], number)
	b.mu.Unlock()
	b.Unpin(blobs)
}

// PeerLost ends the loans to and from a node.
func (b *Bodies) PeerLost(node mesh.NodeID) {
	b.mu.Lock()
	for number, l := range b.lent {
		if l.to == node {
			delete(b.lent, number)
			close(l.answered)
		}
	}
	borrowed := b.borrowed[node]
	delete(b.borrowed, node)
	b.mu.Unlock()
	for _, blobs := range borrowed {
		b.Unpin(blobs)
	}
}
