package record

import (
	"bytes"
	"reflect"
	"testing"
)

const goldenNative = "48 00 01 01 02000000 02000000 0263 07 03000000 6e6174 78 6b 0000 626f6479"

func TestANativeFormIsStoredBetweenTheExtraKeysAndTheAddress(t *testing.T) {
	want := Content{
		Exchange: []byte("x"), RoutingKey: []byte("k"), Properties: []byte{0, 0}, Body: []byte("body"),
		ExtraKeys: []byte{2, 'c'}, Protocol: 7, Native: []byte("nat"), TTL: Never,
	}
	m := Message(want.Append(nil))
	if !bytes.Equal(m, unhex(goldenNative)) || len(m) != want.Size() || m.BodySize() != 4 || m.check() != nil {
		t.Fatalf("it is stored as %x", m)
	}
	var got Content
	m.WithTTL(5).AsRepeat().Open(&got)
	want.TTL, want.Repeat = 5, true
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}

	Message(unhex(goldenPlain)).Open(&got)
	if got.Protocol != AMQP091 || got.Native != nil {
		t.Errorf("the next message inherits the native form: %+v", got)
	}
	for size := range len(m) - len(want.Body) {
		if m[:size].check() == nil {
			t.Errorf("its first %d bytes pass for a message", size)
		}
	}
}
