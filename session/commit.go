package session

import (
	"slices"

	"github.com/leveret/leveret/internal/wire"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost/publish"
)

// sendReturns keeps pace with the client, as there may be many.
func (ch *Channel) sendReturns() error {
	s := ch.session
	tx := ch.tx
	send := func(returns []record.Message) {
		for _, m := range returns {
			var content record.Content
			m.Open(&content)
			ch.returnUnroutable(&content)
		}
	}
	for _, blob := range tx.spilledReturns {
		var returns []record.Message
		data, whole := s.hub.Store.WholeBlob(blob)
		if !whole || wire.Decode(data, &returns) != nil {
			return errCommitDamaged
		}
		send(returns)
		s.wire.AwaitOutput()
	}
	send(tx.returns)
	tx.dropReturns()
	return nil
}

// Commit carries out the transaction. SendCommitted follows when it is safe, which may be after Commit returns.
func (ch *Channel) Commit() error {
	s := ch.session
	tx := ch.tx
	if tx == nil {
		return errNotTransactional
	}
	if err := ch.sendReturns(); err != nil {
		return err
	}
	if len(tx.chunks) == 0 {
		return ch.commitAtOnce()
	}
	tx.spill(s)
	step := s.vhost.Budget().FullStep()
	if len(tx.chunks) > 1 && max(tx.chunksCost, tx.spilledBytes) > step {
		return ch.commitInSteps()
	}
	// It was spilled only for want of memory, and fits into one commit.
	for _, chunk := range tx.chunks {
		if err := s.hub.loadChunk(&tx.batch, s.vhost, chunk, false); err != nil {
			return err
		}
	}
	tx.batch.From = s.asSender()
	return ch.commitAtOnce()
}

// commit is a transaction on its way to the disk. It implements publish.Receipt
// and record.Source.
type commit struct {
	channel *Channel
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
		k.channel.sendCommitted()
	}
	close(k.done)
}

func (ch *Channel) sendCommitted() {
	ch.session.mu.Lock()
	defer ch.session.mu.Unlock()
	ch.wire.SendCommitted()
}

// commitAtOnce answers from the committer, so that the connection's other
// channels go on meanwhile and their commits can share a sync.
func (ch *Channel) commitAtOnce() error {
	s := ch.session
	tx := ch.tx
	k := &commit{channel: ch, done: make(chan struct{})}
	var unknown bool
	var owed *publish.Owed
	tx.batch.AsStep(s.vhost, func() {
		out := tx.batch.DeliverInUnit(k)
		unknown = len(out.Failed) > 0
		if unknown {
			return // its acknowledgements must not outlast its publishes
		}
		s.congested = append(s.congested, out.Congested...)
		k.refused = len(out.Refused) > 0
		owed = out.Owed
		if ch.settleTransaction() || owed != nil {
			k.lasting = true
		}
		unknown = ch.syncForwarded() != nil
		if k.lasting && !unknown && owed == nil {
			s.hub.Store.Schedule(k)
		}
	})
	if owed != nil {
		// The answer comes last, or what its client publishes elsewhere could overtake these copies.
		owed.Deliver()
		s.vhost.Journal().Atomically(func() { s.hub.Store.Schedule(k) })
	}
	if unknown {
		return errCommitUnknown
	}
	ch.resetTransaction()
	ch.committing = k
	if k.lasting {
		s.hub.Store.Hurry()
	} else {
		k.Committed()
	}
	if k.refused {
		return errCommitRefused
	}
	return nil
}

// settleTransaction carries out the acknowledgements, and reports whether any is of a durable queue.
func (ch *Channel) settleTransaction() (durable bool) {
	s := ch.session
	settler := &s.startWork().settler
	for outcome, settled := range ch.tx.settled {
		durable = durable || slices.ContainsFunc(settled, unacked.durable)
		settler.settle(s, settled, queue.Outcome(outcome))
		ch.tx.settled[outcome] = nil
	}
	return durable
}

// AwaitCommit comes before any request on the channel, to keep its answers in order.
func (ch *Channel) AwaitCommit() {
	if ch.committing != nil {
		<-ch.committing.done
		ch.committing = nil
	}
}
