package relay

import (
	"time"

	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/queue/dedup"
	"github.com/leveret/leveret/vhost/backend"
)

// op is one thing that a proxy asks of a leader. On the leader's own node the
// two share it, so it does not change once it is enqueued.
type op interface {
	head() *opHead
	class() opClass
}

// opHead is what every op has. Only the number is sent.
type opHead struct {
	number uint64 // rises with each op of one proxy
	size   int    // the bytes that it counts for in the proxy's window
	// onReply is called under the proxy's lock, in line with the deliveries, for
	// a call that has succeeded. It may be nil.
	onReply func(*event)
	// onAnswer is called once, with no lock held, however the op ends. It may be nil.
	onAnswer func(answer, error)
}

func (h *opHead) head() *opHead { return h }

type opClass uint8

const (
	writeClass opClass = iota
	callClass
	noticeClass
)

// A write is carried out once, whoever leads, and answered when it is committed.
// Besides those below, the first level has pieceOp.
type write struct{ opHead }

func (*write) class() opClass { return writeClass }

// publishOp appends messages. Its answer is a publishAnswer.
type publishOp struct {
	write
	messages  []record.Message
	admission backend.Admission
	// blob is the large body of the only message, or has the id 0.
	blob record.Blob
	// lendsBlob says that the blob is lent to the leader, rather than sent ahead in pieces.
	lendsBlob bool
}

// settleOp acknowledges, requeues or rejects deliveries.
type settleOp struct {
	write
	deliveries []deliveryID
	outcome    queue.Outcome
	// places says where each of those is in the queue. Only an inventory tells a leader.
	places []queue.Place
}

// purgeOp is queue.purge. Its answer counts the messages that went.
type purgeOp struct{ write }

// syncOp does nothing. Its answer shows that all earlier writes are committed.
type syncOp struct{ write }

// recordKeysOp stores an exchange's deduplication keys, and ends the turn that a lookUpKeysOp got.
type recordKeysOp struct {
	write
	lookUp  uint64 // the number of that op
	outcome dedup.Outcome
}

// A call is answered in line with the deliveries. A new leader carries it out again.
type call struct{ opHead }

func (*call) class() opClass { return callClass }

// subscribeOp is basic.consume. Its answer is a subscribeAnswer.
type subscribeOp struct {
	call
	consumer uint64
	consume  backend.Consume
}

// cancelOp is basic.cancel. Its answer says whether that was the last consumer.
type cancelOp struct {
	call
	consumer      uint64
	mayAutoDelete bool
}

// isActiveOp asks whether a consumer is served, rather than standing by for a single active one.
type isActiveOp struct {
	call
	consumer uint64
}

// getOp is basic.get. Its answer comes with the delivery, and counts the messages that are left.
type getOp struct {
	call
	noAck bool
}

// declareOp is a queue.declare of a queue that exists. Its answer has the
// queue's status, or is a condemnedAnswer.
type declareOp struct{ call }

// oldestOp asks when the oldest ready message arrived.
type oldestOp struct{ call }

// awaitDemandOp is answered, with whether consumers want messages, when that has changed or after patience.
type awaitDemandOp struct {
	call
	hadDemand bool
	patience  time.Duration
}

// lookUpKeysOp waits for the turn at an exchange's deduplication keys. Its answer has their standing.
type lookUpKeysOp struct {
	call
	keys [][]byte
}

// flushOp has the queue send its dead letters. Its answer says whether any are held back.
type flushOp struct{ call }

// deletableOp is refused unless the queue meets the condition. Its answer counts the messages.
type deletableOp struct {
	call
	condition queue.Condition
}

// condemnOp is a deletableOp that also commits the queue to its deletion. The first level lacks it.
type condemnOp struct {
	call
	condition queue.Condition
	round     int64 // of an exchange's storage: see vhost.Queue.Round
}

// A notice gets no answer, and is never sent again: the next inventory makes up for it.
type notice struct{ opHead }

func (*notice) class() opClass { return noticeClass }

// takenOp says that a consumer's client has taken its next deliveries, which opens the window for more.
type takenOp struct {
	notice
	consumer uint64
	count    int
}

// grantOp says how many deliveries a consumer's client takes after those of the last takenOp. The first level lacks it.
type grantOp struct {
	notice
	consumer uint64
	count    int
}

// pauseOp stops a consumer, and gives back all that it was sent and its client has not taken.
type pauseOp struct {
	notice
	consumer uint64
}

// resumeOp ends a pause. From then on the consumer's deliveries carry the new epoch.
type resumeOp struct {
	notice
	consumer uint64
	epoch    uint64
}

// requests are the ops that a proxy sends together.
type requests struct {
	queue      uint64
	attachment uint64
	// firstUnanswered lets the leader forget its answers to all lower numbers.
	firstUnanswered uint64
	inventory       *inventory // nil except in an attachment's first frame
	ops             []op
}
