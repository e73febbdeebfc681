package stats

// Kind names one of a meter's counts.
type Kind uint8

// What channels, exchanges and queues count.
const (
	Publish           Kind = iota // came in
	Routed                        // went on: one for each queue reached
	PublishConfirming             // came in on a channel in confirm mode
	Confirm
	ReturnUnroutable
	DropUnroutable
	// Those from Deliver to Ack must stay together, as sessions count them by type of queue.
	Deliver
	DeliverNoAck
	Get
	GetNoAck
	GetEmpty
	Redeliver
	Ack
	DiskWrite
	// These three are a queue's present length, and also fall.
	Ready
	Unacked
	Delayed
	kinds
)

// What connections count.
const (
	BytesIn Kind = iota
	BytesOut
)

// What a node counts of the things that come and go.
const (
	ConnectionOpened Kind = iota
	ConnectionClosed
	ChannelOpened
	ChannelClosed
	QueueDeclared
	QueueCreated
	QueueDeleted
)

// Counts has a number for each Kind.
type Counts [kinds]int64

func (c *Counts) addDifference(now, before *Counts) {
	for i := range c {
		c[i] += now[i] - before[i]
	}
}
