package amqp

import (
	"bytes"
	"errors"
	"reflect"
	"testing"
)

// refused reports whether there is an error, which must end the connection.
func refused(t *testing.T, err error) bool {
	t.Helper()
	if e, ok := errors.AsType[*Error](err); err != nil && (!ok || !e.Code.ClosesConnection()) {
		t.Fatalf("error %v is not a connection error", err)
	}
	return err != nil
}

func FuzzFrame(f *testing.F) {
	f.Add(AppendHeartbeat(nil))
	f.Add([]byte(ProtocolHeader))
	f.Add(AppendMethod(nil, 1, &BasicAck{}))
	f.Add(AppendContentHeader(nil, 1, 3, wire(allPropertiesWire)))
	f.Add(AppendBody(nil, 1, []byte("abc"), 10))
	f.Fuzz(func(t *testing.T, b []byte) {
		frame, size, err := ParseFrame(b, FrameMinSize-FrameOverhead)
		if size > FrameMinSize {
			t.Fatalf("size %d is over the limit", size)
		}
		if refused(t, err) || size > len(b) {
			return
		}
		again, start := beginFrame(nil, frame.Type, frame.Channel)
		if again = endFrame(append(again, frame.Payload...), start); !bytes.Equal(again, b[:size]) {
			t.Fatalf("frame came back as % x", again)
		}
		if bodySize, properties, err := ParseContentHeader(frame.Payload); !refused(t, err) {
			if again := payloadOf(t, AppendContentHeader(nil, 1, bodySize, properties)); !bytes.Equal(again, frame.Payload) {
				t.Fatalf("content header came back as % x", again)
			}
		}
	})
}

func FuzzMethod(f *testing.F) {
	for _, tc := range methodExamples {
		f.Add(wire(tc.payload))
	}
	f.Fuzz(func(t *testing.T, payload []byte) {
		m, err := DecodeMethod(payload)
		wantFastParsersToAgree(t, payload, m, err)
		if refused(t, err) {
			return
		}
		// Reserved fields are lost on the first pass; nothing may be on the second.
		first := AppendMethod(nil, 1, m)
		again, err := DecodeMethod(payloadOf(t, first))
		if err != nil || !bytes.Equal(AppendMethod(nil, 1, again), first) {
			t.Fatalf("%+v came back as %+v, %v", m, again, err)
		}
	})
}

func wantFastParsersToAgree(t *testing.T, payload []byte, want Method, wantErr error) {
	t.Helper()
	var got Method
	var err error
	switch PeekMethodID(payload) {
	case BasicPublishID:
		var p Publish
		p, err = ParsePublish(payload)
		got = &BasicPublish{string(p.Exchange), string(p.RoutingKey), p.Mandatory, p.Immediate}
	case BasicAckID:
		ack := &BasicAck{}
		ack.DeliveryTag, ack.Multiple, err = ParseAck(payload)
		got = ack
	default:
		return
	}
	if !reflect.DeepEqual(err, wantErr) || err == nil && !reflect.DeepEqual(got, want) {
		t.Fatalf("fast parser gave %+v, %v, but DecodeMethod %+v, %v", got, err, want, wantErr)
	}
}

func FuzzTable(f *testing.F) {
	for _, tc := range valueExamples {
		f.Add(wire("01'k'" + tc.encoded))
	}
	for _, tc := range malformedTables {
		f.Add(wire(tc.fields))
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		// The raw view goes first, as it must also survive what ParseTable refuses.
		var viewed Table
		for name, v := range RawTable(b).All() {
			viewed = append(viewed, Field{string(name), v.Decode()})
		}
		copied := RawTable(b).AppendWithout(nil)
		if len(b) > 0 {
			v := RawValue{b[0], b[1:]}
			raw, _ := v.Integer()
			if decoded, _ := Integer(v.Decode()); raw != decoded {
				t.Fatalf("%v is %d raw and %d decoded", v, raw, decoded)
			}
		}
		table, err := ParseTable(b)
		if refused(t, err) {
			return
		}
		if !Equal(viewed, table) || !bytes.Equal(copied, b) {
			t.Fatalf("the view has %v and copies as % x, but ParseTable gave %v", viewed, copied, table)
		}
		if again, err := ParseTable(table.Append(nil)); err != nil || !Equal(again, table) {
			t.Fatalf("%v came back as %v, %v", table, again, err)
		}
	})
}

func FuzzProperties(f *testing.F) {
	for _, tc := range propertiesExamples {
		f.Add(wire(tc.raw))
	}
	f.Fuzz(func(t *testing.T, raw []byte) {
		var p Properties
		if refused(t, p.Parse(raw)) {
			return
		}
		if again := p.Append(nil); !bytes.Equal(again, raw) {
			t.Fatalf("came back as % x", again)
		}
		if _, err := ParseTable(p.Headers); err != nil {
			t.Fatalf("accepted headers that do not decode: %v", err)
		}
	})
}
