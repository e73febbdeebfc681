package relay

import (
	"encoding/hex"
	"reflect"
	"testing"
	"time"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/internal/wire"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/queue/dedup"
	"github.com/leveret/leveret/vhost/backend"
)

// The bytes in this file are what a node of the first release sends and reads. Never edit them.

var one, two = record.Message("\x00one"), record.Message("\x00two")

func wantRequests(t *testing.T, f *requests, want string) {
	t.Helper()
	encoded := f.encode()
	if got := hex.EncodeToString(encoded); got != want {
		t.Errorf("%#v is sent as\n%s, want\n%s", f.ops, got, want)
	}
	got, err := decodeRequests(encoded)
	if err != nil || !reflect.DeepEqual(got, f) {
		t.Errorf("%#v is read as %#v: %v", f, got, err)
	}
}

func TestEachOpKeepsItsBytes(t *testing.T) {
	keys := [][]byte{[]byte("k")}
	for _, tc := range []struct {
		op   op
		want string
	}{
		{&publishOp{messages: []record.Message{one, two}, admission: 2}, "a4010002070402058244006f6e65440074776f"},
		{&pieceOp{blob: record.Blob{ID: 9}, index: 3, data: []byte("data")}, "a50101020703090403084464617461"},
		{&settleOp{deliveries: []deliveryID{{Consumer: 5, Seq: 6}}, outcome: queue.Requeue}, "a40102020704010681820506"},
		{&purgeOp{}, "a201030207"},
		{
			&recordKeysOp{lookUp: 4, outcome: dedup.Outcome{Keys: keys, TTLs: []int64{8}, Dropped: 1}},
			"a401040207030409a3644b65797381416b6454544c7381086744726f7070656401",
		},
		{&syncOp{}, "a201050207"},
		{
			&subscribeOp{consumer: 5, consume: backend.Consume{Tag: "t", Prefetch: 10}},
			"a401060207030507a7635461676174654e6f41636bf4694578636c7573697665f46850726566657463680a" +
				"6e53686172656450726566657463680069417267756d656e74734066526573756d6500",
		},
		{&cancelOp{consumer: 5}, "a3010702070305"},
		{&getOp{}, "a201080207"},
		{&getOp{noAck: true}, "a3010802070401"},
		{&declareOp{}, "a201090207"},
		{&oldestOp{}, "a2010a0207"},
		{&isActiveOp{consumer: 5}, "a3010b02070305"},
		{&flushOp{}, "a2010c0207"},
		{&deletableOp{condition: 2}, "a3010d02070402"},
		{&lookUpKeysOp{keys: keys}, "a3010e020709a3644b65797381416b6454544c73f66744726f7070656400"},
		{&awaitDemandOp{hadDemand: true, patience: time.Second}, "a4010f0207041a3b9aca000af5"},
		{&takenOp{consumer: 5, count: 3}, "a40110020703050403"},
		{&pauseOp{consumer: 5}, "a3011102070305"},
		{&resumeOp{consumer: 5, epoch: 2}, "a40112020703050402"},
		// These are of the second level.
		{&cancelOp{consumer: 5, mayAutoDelete: true}, "a40107020703050af5"},
		{&condemnOp{condition: 2}, "a3011302070402"},
		{&grantOp{consumer: 5, count: 3}, "a40114020703050403"},
	} {
		tc.op.head().number = 7
		wantRequests(t, &requests{queue: 1, attachment: 2, firstUnanswered: 3, ops: []op{tc.op}}, "85010203f681"+tc.want)
	}
}

func TestAnInventoryKeepsItsBytes(t *testing.T) {
	inv := &inventory{
		Boot:      4,
		Consumers: []consumerState{{ID: 5, Epoch: 6, Stamp: 7, Paused: true}},
		Holds:     []heldMessage{{Consumer: 5, Place: place{Seq: 8, Priority: 9, Kind: 1}, SettledBy: 10}},
	}
	wantRequests(t, &requests{queue: 1, attachment: 2, firstUnanswered: 3, inventory: inv, ops: []op{}},
		"85010203a364426f6f740469436f6e73756d65727381a5624944056545706f636806655374616d700766506175736564f5"+
			"67436f6e73756d65a76354616760654e6f41636bf4694578636c7573697665f4685072656665746368006e5368617265"+
			"6450726566657463680069417267756d656e74734066526573756d650065486f6c6473818305830809010af6")
}

func TestEventsKeepTheirBytes(t *testing.T) {
	numbered := func(number uint64, a answer) answer {
		a.Number = number
		return a
	}
	f := &events{
		Queue: 1, Attachment: 2, Committed: 3,
		Answers: []answer{
			numbered(3, publishAnswer(queue.Appended{Refused: []int{4}, Diverted: true})),
			numbered(2, countAnswer(5)),
			numbered(1, answer{Error: &amqp.Error{Code: amqp.NotFound, Detail: "no"}}),
		},
		Events: []event{
			{Consumer: 5, Epoch: 6, Place: place{Seq: 8, Priority: 9, Kind: 1}, Message: one, Redelivered: true, Returns: 2},
			caller{number: 4}.event(subscribeAnswer(11, 12)),
		},
	}
	want := "8501020383a3010302810404f5a201020305a2010108a264436f64651901946644657461696c626e6f" +
		"828705068308090144006f6e65f502f687000083000000f6f400a30104030b050c"
	if got := hex.EncodeToString(wire.Encode(f)); got != want {
		t.Errorf("they are sent as\n%s, want\n%s", got, want)
	}
}

func TestAnOpOfAnUnknownKindIsPassedOver(t *testing.T) {
	frame := requestsFrame{Ops: []packedOp{{Kind: 200, Number: 1}, {Kind: purgeKind, Number: 2}}}
	f, err := decodeRequests(wire.Encode(frame))
	if err != nil || len(f.ops) != 1 || f.ops[0].head().number != 2 {
		t.Errorf("it is read as %#v: %v", f, err)
	}
}
