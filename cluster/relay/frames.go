package relay

import (
	"errors"
	"time"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/cluster/mesh"
	"github.com/leveret/leveret/cluster/replica"
	"github.com/leveret/leveret/internal/wire"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/queue/dedup"
	"github.com/leveret/leveret/vhost/backend"
)

// This file has every frame that the package sends. A node of the first release
// reads them all, except where the second level is named. So no tag, number or
// order of fields may change, and a struct that is sent as an array may not grow.

// requestsFrame is requests on the wire.
type requestsFrame struct {
	_               struct{} `cbor:",toarray"`
	Queue           uint64
	Attachment      uint64
	FirstUnanswered uint64
	Inventory       *inventory
	Ops             []packedOp
}

// packedOp is any op on the wire, where the kinds share their slots. Only pack and unpack look inside.
type packedOp struct {
	Kind       opKind           `cbor:"1,keyasint"`
	Number     uint64           `cbor:"2,keyasint"`
	ID         uint64           `cbor:"3,keyasint,omitempty"`
	Integer    uint64           `cbor:"4,keyasint,omitempty"`
	Messages   []record.Message `cbor:"5,keyasint,omitempty"`
	Deliveries []deliveryID     `cbor:"6,keyasint,omitempty"`
	Consume    *backend.Consume `cbor:"7,keyasint,omitempty"`
	Piece      []byte           `cbor:"8,keyasint,omitempty"`
	Keys       *dedup.Outcome   `cbor:"9,keyasint,omitempty"`
	Flag       bool             `cbor:"10,keyasint,omitempty"`
}

type opKind uint8

const (
	publishKind     opKind = 0
	pieceKind       opKind = 1
	settleKind      opKind = 2
	purgeKind       opKind = 3
	recordKeysKind  opKind = 4
	syncKind        opKind = 5
	subscribeKind   opKind = 6
	cancelKind      opKind = 7
	getKind         opKind = 8
	declareKind     opKind = 9
	oldestKind      opKind = 10
	isActiveKind    opKind = 11
	flushKind       opKind = 12
	deletableKind   opKind = 13
	lookUpKeysKind  opKind = 14
	awaitDemandKind opKind = 15
	takenKind       opKind = 16
	pauseKind       opKind = 17
	resumeKind      opKind = 18
	condemnKind     opKind = 19 // from the second level on
	grantKind       opKind = 20 // likewise
)

func (f *requests) encode() []byte {
	frame := &requestsFrame{Queue: f.queue, Attachment: f.attachment, FirstUnanswered: f.firstUnanswered, Inventory: f.inventory}
	if len(f.ops) > 0 {
		frame.Ops = make([]packedOp, len(f.ops))
	}
	for i, o := range f.ops {
		frame.Ops[i] = pack(o)
		frame.Ops[i].Number = o.head().number
	}
	return wire.Encode(frame)
}

func decodeRequests(payload []byte) (*requests, error) {
	var frame requestsFrame
	if err := wire.Decode(payload, &frame); err != nil {
		return nil, err
	}
	f := &requests{queue: frame.Queue, attachment: frame.Attachment, firstUnanswered: frame.FirstUnanswered, inventory: frame.Inventory}
	f.ops = make([]op, 0, len(frame.Ops))
	for _, packed := range frame.Ops {
		if o := packed.unpack(); o != nil {
			o.head().number = packed.Number
			f.ops = append(f.ops, o)
		}
	}
	return f, nil
}

// pack leaves the number to its caller.
func pack(o op) packedOp {
	switch o := o.(type) {
	case *publishOp:
		return packedOp{Kind: publishKind, Messages: o.messages, Integer: uint64(o.admission)}
	case *pieceOp:
		return packedOp{Kind: pieceKind, ID: o.blob.ID, Integer: o.index, Piece: o.data}
	case *settleOp:
		return packedOp{Kind: settleKind, Deliveries: o.deliveries, Integer: uint64(o.outcome)}
	case *purgeOp:
		return packedOp{Kind: purgeKind}
	case *recordKeysOp:
		return packedOp{Kind: recordKeysKind, ID: o.lookUp, Keys: &o.outcome}
	case *syncOp:
		return packedOp{Kind: syncKind}
	case *subscribeOp:
		return packedOp{Kind: subscribeKind, ID: o.consumer, Consume: &o.consume}
	case *cancelOp:
		return packedOp{Kind: cancelKind, ID: o.consumer, Flag: o.mayAutoDelete}
	case *getOp:
		if o.noAck {
			return packedOp{Kind: getKind, Integer: 1}
		}
		return packedOp{Kind: getKind}
	case *declareOp:
		return packedOp{Kind: declareKind}
	case *oldestOp:
		return packedOp{Kind: oldestKind}
	case *isActiveOp:
		return packedOp{Kind: isActiveKind, ID: o.consumer}
	case *flushOp:
		return packedOp{Kind: flushKind}
	case *deletableOp:
		return packedOp{Kind: deletableKind, Integer: uint64(o.condition)}
	case *lookUpKeysOp:
		return packedOp{Kind: lookUpKeysKind, Keys: &dedup.Outcome{Keys: o.keys}}
	case *awaitDemandOp:
		return packedOp{Kind: awaitDemandKind, Integer: uint64(o.patience), Flag: o.hadDemand}
	case *takenOp:
		return packedOp{Kind: takenKind, ID: o.consumer, Integer: uint64(o.count)}
	case *grantOp:
		return packedOp{Kind: grantKind, ID: o.consumer, Integer: uint64(o.count)}
	case *pauseOp:
		return packedOp{Kind: pauseKind, ID: o.consumer}
	case *resumeOp:
		return packedOp{Kind: resumeKind, ID: o.consumer, Integer: o.epoch}
	case *condemnOp:
		return packedOp{Kind: condemnKind, ID: uint64(o.round), Integer: uint64(o.condition)}
	}
	panic("relay: an op has no form on the wire")
}

// unpack leaves the number to its caller. It returns nil for a kind that it does not know.
func (p packedOp) unpack() op {
	switch p.Kind {
	case publishKind:
		return newPublishOp(p.Messages, backend.Admission(p.Integer))
	case pieceKind:
		return &pieceOp{blob: record.Blob{ID: p.ID}, index: p.Integer, data: p.Piece}
	case settleKind:
		return &settleOp{deliveries: p.Deliveries, outcome: queue.Outcome(p.Integer)}
	case purgeKind:
		return &purgeOp{}
	case recordKeysKind:
		return &recordKeysOp{lookUp: p.ID, outcome: orZero(p.Keys)}
	case syncKind:
		return &syncOp{}
	case subscribeKind:
		return &subscribeOp{consumer: p.ID, consume: orZero(p.Consume)}
	case cancelKind:
		return &cancelOp{consumer: p.ID, mayAutoDelete: p.Flag}
	case getKind:
		return &getOp{noAck: p.Integer != 0}
	case declareKind:
		return &declareOp{}
	case oldestKind:
		return &oldestOp{}
	case isActiveKind:
		return &isActiveOp{consumer: p.ID}
	case flushKind:
		return &flushOp{}
	case deletableKind:
		return &deletableOp{condition: queue.Condition(p.Integer)}
	case lookUpKeysKind:
		return &lookUpKeysOp{keys: orZero(p.Keys).Keys}
	case awaitDemandKind:
		return &awaitDemandOp{patience: time.Duration(p.Integer), hadDemand: p.Flag}
	case takenKind:
		return &takenOp{consumer: p.ID, count: int(p.Integer)}
	case grantKind:
		return &grantOp{consumer: p.ID, count: int(p.Integer)}
	case pauseKind:
		return &pauseOp{consumer: p.ID}
	case resumeKind:
		return &resumeOp{consumer: p.ID, epoch: p.Integer}
	case condemnKind:
		return &condemnOp{condition: queue.Condition(p.Integer), round: int64(p.ID)}
	}
	return nil
}

func orZero[T any](p *T) (value T) {
	if p != nil {
		value = *p
	}
	return value
}

// deliveryID names a message in the hands of one consumer.
type deliveryID struct {
	_        struct{} `cbor:",toarray"`
	Consumer uint64   // 0 after a get
	Seq      record.Seq
}

// inventory is all that a proxy's clients have of the queue.
type inventory struct {
	// Boot rises at each start of the node, when the numbers of its ops start again.
	Boot      uint64          `cbor:"Boot"`
	Consumers []consumerState `cbor:"Consumers"`
	Holds     []heldMessage   `cbor:"Holds"`
}

// consumerState is what a leader needs to subscribe a consumer again.
type consumerState struct {
	ID uint64 `cbor:"ID"`
	// Epoch counts its pauses. A delivery of an earlier epoch has been given back.
	Epoch uint64 `cbor:"Epoch"`
	// Stamp orders the consumers of all nodes by age.
	Stamp   int64           `cbor:"Stamp"`
	Paused  bool            `cbor:"Paused"`
	Consume backend.Consume `cbor:"Consume"`
	// Granted is what is left of its last grant, from the second level on.
	Granted int `cbor:"Granted,omitempty"`
}

// heldMessage is a delivery that is not known to be settled.
type heldMessage struct {
	_         struct{} `cbor:",toarray"`
	Consumer  uint64
	Place     place
	SettledBy uint64 // the number of the unanswered op that settles it, or 0
}

func (h heldMessage) id() deliveryID { return deliveryID{Consumer: h.Consumer, Seq: h.Place.Seq} }

// place is a queue.Place on the wire.
type place struct {
	_        struct{} `cbor:",toarray"`
	Seq      record.Seq
	Priority uint8
	Kind     record.LaneKind
}

func packPlace(p queue.Place) place { return place{Seq: p.Seq, Priority: p.Priority, Kind: p.Kind} }

func (p place) unpack() queue.Place {
	return queue.Place{Seq: p.Seq, Priority: p.Priority, Kind: p.Kind}
}

// events go from a leader to a proxy. A frame either tells of a commit, or has Events.
type events struct {
	_          struct{} `cbor:",toarray"`
	Queue      uint64
	Attachment uint64
	// Committed is the number through which the proxy's writes are, or 0.
	Committed uint64
	// Answers are to those of the writes whose answer is not empty.
	Answers []answer
	Events  []event
}

// event is a delivery, the reply to a call, or both for a get. With neither, it cancels the consumer.
type event struct {
	_           struct{} `cbor:",toarray"`
	Consumer    uint64
	Epoch       uint64
	Place       place
	Message     record.Message
	Redelivered bool
	Returns     uint32 // how often the message has come back, on a queue that shows it
	Reply       *answer
}

func (e *event) deliveryID() deliveryID { return deliveryID{Consumer: e.Consumer, Seq: e.Place.Seq} }

// blob returns the large body of the event's message. Without one, its id is 0.
func (e *event) blob() record.Blob {
	if e.Message == nil {
		return record.Blob{}
	}
	return e.Message.Blob()
}

// answer is to any op. It is also stored, with an origin. The kinds of op share
// the slots Integer and Flag, which only the functions below use.
type answer struct {
	Number   uint64          `cbor:"1,keyasint"` // of the op
	Refused  []int           `cbor:"2,keyasint,omitempty"`
	Integer  int64           `cbor:"3,keyasint,omitempty"`
	Flag     bool            `cbor:"4,keyasint,omitempty"`
	Start    record.Seq      `cbor:"5,keyasint,omitempty"`
	Status   *queue.Status   `cbor:"6,keyasint,omitempty"`
	Standing *dedup.Standing `cbor:"7,keyasint,omitempty"`
	Error    *amqp.Error     `cbor:"8,keyasint,omitempty"`
}

func countAnswer(count int64) answer { return answer{Integer: count} }
func (a answer) count() int64        { return a.Integer }

func yesOrNoAnswer(yes bool) answer { return answer{Flag: yes} }
func (a answer) isYes() bool        { return a.Flag }

func timeAnswer(unixMilli int64) answer { return answer{Integer: unixMilli} }
func (a answer) unixMilli() int64       { return a.Integer }

func publishAnswer(appended queue.Appended) answer {
	return answer{Refused: appended.Refused, Flag: appended.Diverted}
}

func (a answer) appended() queue.Appended {
	return queue.Appended{Refused: a.Refused, Diverted: a.Flag}
}

// subscribeAnswer has a start only for a stream: where the consumer's reading begins.
func subscribeAnswer(stamp int64, start record.Seq) answer {
	return answer{Integer: stamp, Start: start}
}

func (a answer) subscribed() (stamp int64, start record.Seq) { return a.Integer, a.Start }

// condemnedAnswer is for a declareOp, from the second level on.
func condemnedAnswer(met queue.Condition) answer { return answer{Flag: true, Integer: int64(met)} }

func (a answer) condemned() (met queue.Condition, is bool) {
	return queue.Condition(a.Integer), a.Flag
}

// isEmpty reports whether the answer to a write says no more than its commit does.
func (a answer) isEmpty() bool { return a.Refused == nil && a.Integer == 0 && a.Error == nil }

// withReplyCode returns an error as an answer carries it, or nil.
func withReplyCode(err error) *amqp.Error {
	if err == nil {
		return nil
	}
	if coded, ok := errors.AsType[*amqp.Error](err); ok {
		return coded
	}
	return &amqp.Error{Code: amqp.InternalError, Detail: err.Error()}
}

// report is what a leader tells every node of a queue. A frame has a list of them.
type report struct {
	_     struct{} `cbor:",toarray"`
	Queue uint64
	Term  uint64
	// LeaderID is random. It tells two leaders apart that follow each other in one Raft term.
	LeaderID uint64
	Leads    bool          // false in a leader's last report
	Awaited  []mesh.NodeID // these are to attach, even with nothing to say
	Members  []replica.Member
	Status   queue.Status
	Activity queue.Activity // since this leader began
	Storage  queue.DiskTallies
	Keys     backend.Deduplication
}

// pieceFrame carries part of a large body at the first level. Its receiver
// keeps the body until a frame comes for it that has no Data.
type pieceFrame struct {
	_     struct{} `cbor:",toarray"`
	Blob  record.Blob
	Index uint32
	Data  []byte
}
