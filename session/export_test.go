package session

import "github.com/leveret/leveret/amqp"

const (
	OwnHolds     = ownHolds
	HoldsPerLoan = holdsPerLoan
	ModestHolds  = modestHolds
	ReserveShare = reserveShare
	DiskPatience = diskPatience
)

func (h *Hub) Lent() int64 { return h.holds.lent.Load() }

func (h *Hub) TransactionMemoryLeft() int64 { return h.transactionMemory.left.Load() }

// Unfinished returns what the connection's open transactions and half-sent publishes hold.
func (c Connection) Unfinished() (memory int, disk int64) {
	s := c.session
	done := make(chan struct{})
	s.Post(func() error {
		for _, ch := range s.channels {
			memory += cap(ch.incoming.content.Body) + ch.incoming.headerSize()
			if ch.incoming.blob != nil {
				memory += ch.incoming.reserved
			}
			if ch.tx != nil {
				memory += ch.tx.memory()
			}
		}
		disk = s.unfinishedOnDisk.Load()
		close(done)
		return nil
	})
	<-done
	return memory, disk
}

// FailChannel closes a channel as a consumer timeout would.
func (c Connection) FailChannel(id uint16) {
	c.session.Post(func() error {
		return c.session.channels[id].Fail(amqp.Errorf(amqp.PreconditionFailed, "as at a consumer timeout"), 0)
	})
}
