package relay

import (
	"errors"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/cluster/mesh"
	"github.com/leveret/leveret/cluster/replica"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/queue/dedup"
	"github.com/leveret/leveret/vhost"
)

// requests go from a stand-in to a host. A session's first is an attachment.
type requests struct {
	_              struct{} `cbor:",toarray"`
	Queue, Session uint64
	Floor          uint64 // the stand-in has the answers of all lower numbers
	Attachment     *attachment
	Ops            []*op
}

type opKind uint8

const (
	// A lasting op is carried out once, whoever leads, and answered when it is committed.
	publishOp opKind = iota
	pieceOp
	settleOp
	purgeOp
	tellOp
	syncOp

	// A call is answered in line with the deliveries, and carried out again by a new leader.
	subscribeOp
	cancelOp
	getOp
	declareOp
	oldestOp
	activeOp
	flushOp
	deletableOp
	askOp
	demandOp

	// A notice holds only for its session.
	takenOp
	pauseOp
	resumeOp

	// This call is sent only at the second level.
	condemnOp
)

func (k opKind) lasting() bool  { return k <= syncOp }
func (k opKind) isNotice() bool { return k >= takenOp && k <= resumeOp }

type op struct {
	Kind     opKind           `cbor:"1,keyasint"`
	Number   uint64           `cbor:"2,keyasint"`
	Subject  uint64           `cbor:"3,keyasint,omitempty"` // a consumer, a blob, or the ask that a tell ends
	Value    uint64           `cbor:"4,keyasint,omitempty"` // an admission, outcome, condition, index, count, epoch or patience
	Messages []record.Message `cbor:"5,keyasint,omitempty"`
	Refs     []ref            `cbor:"6,keyasint,omitempty"`
	Consume  *vhost.Consume   `cbor:"7,keyasint,omitempty"`
	Piece    []byte           `cbor:"8,keyasint,omitempty"`
	Keys     *dedup.Outcome   `cbor:"9,keyasint,omitempty"`
	Yes      bool             `cbor:"10,keyasint,omitempty"` // there was demand; a cancel counts for auto-delete

	// The stand-in's own.
	size   int
	blob   record.Blob   // a piece's is read when it is sent; a publish keeps it pinned
	lends  bool          // the blob is lent to the host, instead of going ahead in pieces
	places []queue.Place // of Refs
	// arrived is called under the stand-in's lock, and answer afterwards. Either may be nil.
	arrived func(*event)
	answer  func(result, error)
}

// ref names a delivery. Consumer is 0 after a get.
type ref struct {
	_        struct{} `cbor:",toarray"`
	Consumer uint64
	Seq      record.Seq
}

// attachment is all that a stand-in's clients have of the queue.
type attachment struct {
	Boot      uint64
	Consumers []subscription
	Holds     []holding
}

type subscription struct {
	ID, Epoch uint64
	Stamp     int64 // orders the consumers of all nodes by age
	Paused    bool
	Consume   vhost.Consume
}

type holding struct {
	_        struct{} `cbor:",toarray"`
	Consumer uint64
	Place    place
	Until    uint64 // the op that settles it, or 0
}

type place struct {
	_        struct{} `cbor:",toarray"`
	Seq      record.Seq
	Priority uint8
	Kind     record.LaneKind
}

func placeOf(p queue.Place) place { return place{Seq: p.Seq, Priority: p.Priority, Kind: p.Kind} }
func (p place) plain() queue.Place {
	return queue.Place{Seq: p.Seq, Priority: p.Priority, Kind: p.Kind}
}

// events go from a host to a stand-in.
type events struct {
	_              struct{} `cbor:",toarray"`
	Queue, Session uint64
	// The lasting ops through this number are committed, with these results unless they had none.
	Through uint64
	Results []result
	Events  []event
}

// event is a delivery, a call's reply, both, or with neither the end of a consumer.
type event struct {
	_               struct{} `cbor:",toarray"`
	Consumer, Epoch uint64
	Place           place
	Message         record.Message
	Redelivered     bool
	Count           uint32
	Reply           *result
}

type result struct {
	Number   uint64          `cbor:"1,keyasint"`
	Refused  []int           `cbor:"2,keyasint,omitempty"`
	Value    int64           `cbor:"3,keyasint,omitempty"` // a count, time or stamp
	Yes      bool            `cbor:"4,keyasint,omitempty"`
	Start    record.Seq      `cbor:"5,keyasint,omitempty"`
	Status   *queue.Status   `cbor:"6,keyasint,omitempty"`
	Standing *dedup.Standing `cbor:"7,keyasint,omitempty"`
	Refusal  *amqp.Error     `cbor:"8,keyasint,omitempty"`
}

func refusal(err error) (reason *amqp.Error) {
	if err != nil && !errors.As(err, &reason) {
		reason = &amqp.Error{Code: amqp.InternalError, Detail: err.Error()}
	}
	return reason
}

// report is what a leader tells every node of a queue.
type report struct {
	_           struct{} `cbor:",toarray"`
	Queue, Term uint64
	Tenure      uint64 // tells one spell of leading from another
	Led         bool
	Awaited     []mesh.NodeID // these are to attach, even with nothing to say
	Members     []replica.Member
	Status      queue.Status
	Activity    queue.Activity
	Placement   queue.Placement
	Keys        vhost.Deduplication
}
