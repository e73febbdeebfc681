package session

import (
	"slices"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/internal/wire"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost/publish"
)

// spillOverhead is the memory that it takes to remember a chunk, which is one spilled part of a transaction.
const spillOverhead = 128

// transaction is what a channel has published and settled since its last
// commit or rollback. As in RabbitMQ, a publish is routed when it arrives. The
// latest publishes are in memory, up to one step and within the node's
// allowance. The earlier ones are spilled to the store.
type transaction struct {
	batch       publish.Batch
	returns     []record.Message
	returnBytes int
	reserved    int // from the allowance

	chunks         []record.Chunk // pinned
	chunksCost     int            // see publish.Batch.Cost
	spilledReturns []record.Blob  // pinned
	spilledBytes   int            // what those and the chunks took in memory

	blobs   []record.Blob // pinned
	onDisk  int64         // the size of all its blobs
	settled [queue.Discard + 1][]unacked
}

var (
	errNotTransactional = amqp.Errorf(amqp.PreconditionFailed, "channel is not transactional: send tx.select first")
	errCommitUnknown    = amqp.Errorf(amqp.PreconditionFailed, "partial tx completion: a queue or this node is out of the cluster's reach")
	errCommitRefused    = amqp.Errorf(amqp.PreconditionFailed, "partial tx completion: a full queue refused a message")
	errCommitDamaged    = amqp.Errorf(amqp.InternalError, "a part of the transaction cannot be read back from the disk")
)

// SelectTransactions has publishes and settlements wait for Commit from now on.
func (ch *Channel) SelectTransactions() error {
	if ch.confirming {
		return amqp.Errorf(amqp.PreconditionFailed, "cannot switch from confirm to tx mode: use another channel")
	}
	ch.session.mu.Lock()
	defer ch.session.mu.Unlock()
	if ch.tx == nil {
		ch.tx = &transaction{}
	}
	return nil
}

// add takes over w's publishes and pins.
func (tx *transaction) add(ch *Channel, w *work) error {
	s := ch.session
	defer ch.countDisk()
	for _, blob := range w.blobs {
		tx.blobs = append(tx.blobs, blob)
		tx.onDisk += int64(blob.Size)
	}
	w.blobs = w.blobs[:0]
	step := s.vhost.Budget().FullStep()
	for rest := w.pending(); len(rest.publishes) > 0; {
		if _, err := ch.route(&tx.batch, &rest, step, tx.handBack); err != nil {
			return err
		}
		if limit := s.hub.Limits.TransactionBytes; tx.spilledBytes+tx.memory() > limit {
			return amqp.Errorf(amqp.PreconditionFailed, "the transaction holds more than the configured max of %d bytes: commit more often", limit)
		}
		if tx.batch.Cost() >= step || tx.memory() >= step || !tx.reserve(s) {
			tx.spill(s)
		}
	}
	return nil
}

func (tx *transaction) handBack(m *record.Content) {
	tx.returns = append(tx.returns, m.Append(nil))
	tx.returnBytes += m.Size()
}

func (tx *transaction) dropReturns() {
	tx.returns = nil
	tx.returnBytes = 0
}

func (tx *transaction) memory() int { return tx.batch.Bytes() + tx.returnBytes }

// reserve takes from the allowance for what is new in memory, and reports whether all of it may stay there.
func (tx *transaction) reserve(s *Session) bool {
	more := tx.memory() - tx.reserved
	if s.reserve(&s.hub.transactionMemory, more) {
		tx.reserved += more
		return true
	}
	// A chunk for each message would take more memory than it frees.
	return tx.memory() <= spillOverhead*(len(tx.chunks)+len(tx.spilledReturns))
}

// spill moves all that is in memory to the store.
func (tx *transaction) spill(s *Session) {
	store := s.hub.Store
	tx.spilledBytes += tx.memory()
	if tx.batch.Bytes() > 0 {
		tx.chunksCost += tx.batch.Cost()
		tx.onDisk += tx.batch.StoredBytes()
		tx.batch.Spill(func(part publish.Part) {
			tx.chunks = append(tx.chunks, record.Chunk{VHost: s.vhost.Name(), Data: store.PutBlob(part.Data), Bodies: part.Bodies})
			tx.onDisk += int64(len(part.Data))
		})
		tx.batch = publish.Batch{}
	}
	if len(tx.returns) > 0 {
		data := wire.Encode(tx.returns)
		tx.spilledReturns = append(tx.spilledReturns, store.PutBlob(data))
		tx.onDisk += int64(len(data))
		tx.dropReturns()
	}
	s.hub.transactionMemory.Give(tx.reserved)
	tx.reserved = 0
}

// Rollback drops the transaction's publishes. What it settled is outstanding again.
func (ch *Channel) Rollback() error {
	if ch.tx == nil {
		return errNotTransactional
	}
	ch.abandonTransaction()
	return nil
}

func (ch *Channel) abandonTransaction() {
	s := ch.session
	s.mu.Lock()
	ch.unacked.restore(slices.Concat(ch.tx.settled[:]...))
	ch.checkTimeoutsSoon()
	s.mu.Unlock()
	ch.resetTransaction()
}

func (ch *Channel) resetTransaction() {
	s := ch.session
	tx := ch.tx
	tx.batch.Abandon()
	s.hub.transactionMemory.Give(tx.reserved)
	s.hub.Store.UnpinChunks(tx.chunks)
	s.unpin(tx.spilledReturns)
	s.unpin(tx.blobs)
	*tx = transaction{}
	ch.countDisk()
	s.mu.Lock()
	defer s.mu.Unlock()
	ch.uncommittedPublishes = 0
	ch.uncommittedAcks = 0
}
