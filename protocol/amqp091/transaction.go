package amqp091

import (
	"slices"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/internal/wire"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost"
)

// spillOverhead is the memory that it takes to remember a chunk, which is one spilled part of a transaction.
const spillOverhead = 128

// transaction is what a channel has published and settled since its last
// commit or rollback. As in RabbitMQ, a publish is routed when it arrives. The
// latest publishes are in memory, up to one step and within the node's
// allowance. The earlier ones are spilled to the store.
type transaction struct {
	batch       vhost.Batch
	returns     []record.Message
	returnBytes int
	reserved    int // from the allowance

	chunks         []record.Chunk // pinned
	chunksCost     int            // see vhost.Batch.Cost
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

func (ch *channel) selectTransactions() error {
	if ch.confirming {
		return amqp.Errorf(amqp.PreconditionFailed, "cannot switch from confirm to tx mode: use another channel")
	}
	if ch.tx == nil {
		ch.conn.locked(func() { ch.tx = &transaction{} })
	}
	return nil
}

// add takes over w's publishes and pins.
func (tx *transaction) add(ch *channel, w *work) error {
	c := ch.conn
	defer ch.countDisk()
	for _, blob := range w.blobs {
		tx.blobs = append(tx.blobs, blob)
		tx.onDisk += int64(blob.Size)
	}
	w.blobs = w.blobs[:0]
	step := c.vhost.Budget().FullStep()
	for rest := w.pending(); len(rest.publishes) > 0; {
		if _, err := ch.route(&tx.batch, &rest, step, tx.handBack); err != nil {
			return err
		}
		if limit := c.server.Limits.TransactionBytes; tx.spilledBytes+tx.memory() > limit {
			return amqp.Errorf(amqp.PreconditionFailed, "the transaction holds more than the configured max of %d bytes: commit more often", limit)
		}
		if tx.batch.Cost() >= step || tx.memory() >= step || !tx.reserve(c) {
			tx.spill(c)
		}
	}
	return nil
}

func (tx *transaction) handBack(m *record.Content) {
	tx.returns = append(tx.returns, m.Append(nil))
	tx.returnBytes += m.Size()
}

func (tx *transaction) memory() int { return tx.batch.Bytes() + tx.returnBytes }

// reserve takes from the allowance for what is new in memory, and reports whether all of it may stay there.
func (tx *transaction) reserve(c *conn) bool {
	more := tx.memory() - tx.reserved
	if c.reserve(&c.server.transactionMemory, more) {
		tx.reserved += more
		return true
	}
	// A chunk for each message would take more memory than it frees.
	return tx.memory() <= spillOverhead*(len(tx.chunks)+len(tx.spilledReturns))
}

// spill moves all that is in memory to the store.
func (tx *transaction) spill(c *conn) {
	store := c.server.Store
	tx.spilledBytes += tx.memory()
	if tx.batch.Bytes() > 0 {
		tx.chunksCost += tx.batch.Cost()
		tx.onDisk += tx.batch.StoredBytes()
		tx.batch.Spill(func(part vhost.Part) {
			tx.chunks = append(tx.chunks, record.Chunk{VHost: c.vhost.Name(), Data: store.PutBlob(part.Data), Bodies: part.Bodies})
			tx.onDisk += int64(len(part.Data))
		})
		tx.batch = vhost.Batch{}
	}
	if len(tx.returns) > 0 {
		data := wire.Encode(tx.returns)
		tx.spilledReturns = append(tx.spilledReturns, store.PutBlob(data))
		tx.onDisk += int64(len(data))
		tx.returns, tx.returnBytes = nil, 0
	}
	c.server.transactionMemory.give(tx.reserved)
	tx.reserved = 0
}

// sendReturns keeps pace with the client, as there may be many.
func (ch *channel) sendReturns() error {
	c, tx := ch.conn, ch.tx
	send := func(returns []record.Message) {
		for _, m := range returns {
			var content record.Content
			m.Open(&content)
			ch.returnUnroutable(&content)
		}
	}
	for _, blob := range tx.spilledReturns {
		var returns []record.Message
		data, whole := c.server.Store.WholeBlob(blob)
		if !whole || wire.Decode(data, &returns) != nil {
			return errCommitDamaged
		}
		send(returns)
		c.awaitWriter(c.overLimit, c.server.stopping.Done())
	}
	send(tx.returns)
	tx.returns, tx.returnBytes = nil, 0
	return nil
}

func (ch *channel) commit() error {
	c, tx := ch.conn, ch.tx
	if tx == nil {
		return errNotTransactional
	}
	if err := ch.sendReturns(); err != nil {
		return err
	}
	if len(tx.chunks) == 0 {
		return ch.commitAtOnce()
	}
	tx.spill(c)
	step := c.vhost.Budget().FullStep()
	if len(tx.chunks) > 1 && max(tx.chunksCost, tx.spilledBytes) > step {
		return ch.commitInSteps()
	}
	// It was spilled only for want of memory, and fits into one commit.
	for _, chunk := range tx.chunks {
		if err := c.server.loadChunk(&tx.batch, c.vhost, chunk, false); err != nil {
			return err
		}
	}
	tx.batch.From = Connection{c}.Sender()
	return ch.commitAtOnce()
}

// commit is a transaction on its way to the disk. It implements vhost.Receipt
// and record.Source.
type commit struct {
	channel *channel
	lasting bool
	refused bool
	done    chan struct{}
}

func (k *commit) Hold()                      { k.lasting = true }
func (k *commit) Refuse([]int)               {}
func (k *commit) Release()                   {}
func (k *commit) Collect(record.Writer, int) {}

func (k *commit) Committed() {
	if !k.refused {
		k.channel.send(&amqp.TxCommitOk{})
	}
	close(k.done)
}

// commitAtOnce answers from the committer, so that the connection's other
// channels go on meanwhile and their commits can share a sync.
func (ch *channel) commitAtOnce() error {
	c, tx := ch.conn, ch.tx
	k := &commit{channel: ch, done: make(chan struct{})}
	var unknown bool
	var owed *vhost.Owed
	tx.batch.AsStep(c.vhost, func() {
		out := tx.batch.DeliverInUnit(k)
		unknown = len(out.Failed) > 0
		if unknown {
			return // its acknowledgements must not outlast its publishes
		}
		c.congested = append(c.congested, out.Congested...)
		k.refused = len(out.Refused) > 0
		owed = out.Owed
		if ch.settleTransaction() || owed != nil {
			k.lasting = true
		}
		unknown = ch.syncStandIns() != nil
		if k.lasting && !unknown && owed == nil {
			c.server.Store.Schedule(k)
		}
	})
	if owed != nil {
		// The answer comes last, or what its client publishes elsewhere could overtake these copies.
		owed.Deliver()
		c.vhost.Atomically(func() { c.server.Store.Schedule(k) })
	}
	if unknown {
		return errCommitUnknown
	}
	ch.resetTransaction()
	ch.committing = k
	if k.lasting {
		c.server.Store.Hurry()
	} else {
		k.Committed()
	}
	if k.refused {
		return errCommitRefused
	}
	return nil
}

// settleTransaction carries out the acknowledgements, and reports whether any is of a durable queue.
func (ch *channel) settleTransaction() (durable bool) {
	settler := &ch.conn.startWork().settler
	for outcome, settled := range ch.tx.settled {
		durable = durable || slices.ContainsFunc(settled, unacked.durable)
		settler.settle(settled, queue.Outcome(outcome))
		ch.tx.settled[outcome] = nil
	}
	return durable
}

// awaitCommit keeps a channel's answers in order.
func (ch *channel) awaitCommit() {
	if ch.committing != nil {
		<-ch.committing.done
		ch.committing = nil
	}
}

func (ch *channel) rollback() error {
	if ch.tx == nil {
		return errNotTransactional
	}
	ch.abandonTransaction()
	return nil
}

// abandonTransaction requeues nothing: what it settled is outstanding again.
func (ch *channel) abandonTransaction() {
	c := ch.conn
	c.mu.Lock()
	ch.unacked.restore(slices.Concat(ch.tx.settled[:]...))
	ch.checkTimeoutsSoon()
	c.mu.Unlock()
	ch.resetTransaction()
}

func (ch *channel) resetTransaction() {
	c, tx := ch.conn, ch.tx
	tx.batch.Abandon()
	c.server.transactionMemory.give(tx.reserved)
	c.server.Store.UnpinChunks(tx.chunks)
	c.unpin(tx.spilledReturns)
	c.unpin(tx.blobs)
	*tx = transaction{}
	ch.countDisk()
	c.locked(func() { ch.uncommittedPublishes, ch.uncommittedAcks = 0, 0 })
}
