package server

import (
	"slices"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost"
)

// transaction is what a channel has published and settled since its last
// commit or rollback. As in RabbitMQ, a publish is routed when it arrives.
type transaction struct {
	batch       vhost.Batch
	returns     []record.Message
	returnBytes int
	blobs       []record.Blob // pinned
	settled     [queue.Discard + 1][]unacked
}

var errNotTransactional = amqp.Errorf(amqp.PreconditionFailed, "channel is not transactional: send tx.select first")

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
	tx.blobs, w.blobs = append(tx.blobs, w.blobs...), w.blobs[:0]
	_, err := ch.route(&tx.batch, w, func(m *record.Content) {
		tx.returns = append(tx.returns, m.Append(nil))
		tx.returnBytes += m.Size()
	})
	if limit := c.server.Limits.TransactionBytes; err == nil && tx.batch.Bytes()+tx.returnBytes > limit {
		return amqp.Errorf(amqp.PreconditionFailed, "the transaction holds more than the configured max of %d bytes: commit more often", limit)
	}
	return err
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

// commit answers from the committer, so that the connection's other channels
// go on meanwhile and their commits can share a sync.
func (ch *channel) commit() error {
	c, tx := ch.conn, ch.tx
	if tx == nil {
		return errNotTransactional
	}
	for _, m := range tx.returns {
		var content record.Content
		m.Open(&content)
		ch.returnUnroutable(&content)
	}
	k := &commit{channel: ch, done: make(chan struct{})}
	settler := &c.startWork().settler
	var unknown bool
	c.vhost.Atomically(func() {
		out := tx.batch.DeliverInUnit(k)
		if unknown = len(out.Failed) > 0; unknown {
			return // its acknowledgements must not outlast its publishes
		}
		c.congested, k.refused = append(c.congested, out.Congested...), len(out.Refused) > 0
		for outcome, settled := range tx.settled {
			k.lasting = k.lasting || slices.ContainsFunc(settled, unacked.durable)
			settler.settle(settled, queue.Outcome(outcome))
		}
		tx.settled = [len(tx.settled)][]unacked{}
		if unknown = ch.syncStandIns() != nil; k.lasting && !unknown {
			c.server.Store.Schedule(k)
		}
	})
	if unknown {
		return amqp.Errorf(amqp.PreconditionFailed, "partial tx completion: a queue or this node is out of the cluster's reach")
	}
	ch.resetTransaction()
	if ch.committing = k; k.lasting {
		c.server.Store.Hurry()
	} else {
		k.Committed()
	}
	if k.refused {
		return amqp.Errorf(amqp.PreconditionFailed, "partial tx completion: a full queue refused a message")
	}
	return nil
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
	ch.conn.unpin(ch.tx.blobs)
	*ch.tx = transaction{}
	ch.conn.locked(func() { ch.uncommittedPublishes, ch.uncommittedAcks = 0, 0 })
}
