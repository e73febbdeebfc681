package definition

import (
	"bytes"
	"reflect"
	"testing"

	"github.com/leveret/leveret/amqp"
)

type thing struct {
	name      string
	on        bool
	id        int64
	arguments amqp.Table
}

func (t *thing) fields() Fields {
	return Fields{"name": &t.name, "on": &t.on, "id": &t.id, "args": &t.arguments}
}

var sample = thing{"q\xff", true, 7, amqp.Table{{Name: "n", Value: int16(3)}}}

// golden is in stores on disk: to change it is to change the format.
const golden = "\x01" + "\x04argsx\x00\x00\x00\x05\x01ns\x00\x03" + "\x02idl\x00\x00\x00\x00\x00\x00\x00\x07" +
	"\x04nameS\x00\x00\x00\x02q\xff" + "\x02ont\x01"

func TestGoldenBytesRoundTrip(t *testing.T) {
	if got := sample.fields().Encode(); string(got) != golden {
		t.Errorf("got %q, want %q", got, golden)
	}
	var got thing
	if err := got.fields().Decode([]byte(golden)); err != nil || !reflect.DeepEqual(got, sample) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestAbsentFieldKeepsItsValue(t *testing.T) {
	got, name := thing{id: 9}, "older"
	if err := got.fields().Decode(Fields{"name": &name}.Encode()); err != nil || got.name != name || got.id != 9 {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestDecodeRefuses(t *testing.T) {
	text := "text"
	for rule, b := range map[string][]byte{
		"nothing":          nil,
		"a newer version":  []byte("\x02" + golden[1:]),
		"a cut":            []byte(golden[:len(golden)-1]),
		"an unknown field": Fields{"newer": &text}.Encode(),
		"the wrong type":   Fields{"id": &text}.Encode(),
		"text for a table": Fields{"args": &text}.Encode(),
	} {
		if new(thing).fields().Decode(b) == nil {
			t.Errorf("%s was accepted", rule)
		}
	}
}

func FuzzDecode(f *testing.F) {
	f.Add([]byte(golden))
	f.Add([]byte("\x01\x04argsx\xff\xff\xff\xff"))
	f.Fuzz(func(t *testing.T, b []byte) {
		var first, second thing
		if first.fields().Decode(b) != nil {
			return
		}
		stored := first.fields().Encode()
		if err := second.fields().Decode(stored); err != nil || !bytes.Equal(second.fields().Encode(), stored) {
			t.Fatalf("%+v became %+v: %v", first, second, err)
		}
	})
}
