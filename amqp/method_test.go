package amqp

import (
	"bytes"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
)

var oneField = Table{{"k", true}}

const (
	oneFieldWire = " 00000004 01'k' 't'01"
	tag          = 0x0102030405060708
	tagWire      = " 0102030405060708 "
)

// methodExamples has every method, with its payload written out from the
// specification's list of fields.
var methodExamples = []struct {
	name    string
	method  Method
	payload string
}{
	{"connection.start", &ConnectionStart{0, 9, oneField, "PLAIN", "en_US"}, "000a 000a 00 09" + oneFieldWire + "00000005'PLAIN' 00000005'en_US'"},
	{"connection.start-ok", &ConnectionStartOk{oneField, "PLAIN", "\x00u\x00\xff", "en"}, "000a 000b" + oneFieldWire + "05'PLAIN' 00000004 00'u'00ff 02'en'"},
	{"connection.secure", &ConnectionSecure{"c"}, "000a 0014 00000001'c'"},
	{"connection.secure-ok", &ConnectionSecureOk{"r"}, "000a 0015 00000001'r'"},
	{"connection.tune", &ConnectionTune{2047, 131072, 60}, "000a 001e 07ff 00020000 003c"},
	{"connection.tune-ok", &ConnectionTuneOk{1, 4096, 2}, "000a 001f 0001 00001000 0002"},
	{"connection.open", &ConnectionOpen{"/"}, "000a 0028 01'/' 00 00"},
	{"connection.open-ok", &ConnectionOpenOk{}, "000a 0029 00"},
	{"connection.close", &ConnectionClose{NotImplemented, "no", BasicPublishID}, "000a 0032 021c 02'no' 003c 0028"},
	{"connection.close-ok", &ConnectionCloseOk{}, "000a 0033"},
	{"connection.blocked", &ConnectionBlocked{"disk"}, "000a 003c 04'disk'"},
	{"connection.unblocked", &ConnectionUnblocked{}, "000a 003d"},
	{"connection.update-secret", &ConnectionUpdateSecret{"s", "r"}, "000a 0046 00000001's' 01'r'"},
	{"connection.update-secret-ok", &ConnectionUpdateSecretOk{}, "000a 0047"},

	{"channel.open", &ChannelOpen{}, "0014 000a 00"},
	{"channel.open-ok", &ChannelOpenOk{}, "0014 000b 00000000"},
	{"channel.flow", &ChannelFlow{true}, "0014 0014 01"},
	{"channel.flow-ok", &ChannelFlowOk{true}, "0014 0015 01"},
	{"channel.close", &ChannelClose{NotFound, "no", BasicAckID}, "0014 0028 0194 02'no' 003c 0050"},
	{"channel.close-ok", &ChannelCloseOk{}, "0014 0029"},

	{"access.request", &AccessRequest{}, "001e 000a 00 00"},
	{"access.request-ok", &AccessRequestOk{1}, "001e 000b 0001"},

	{"exchange.declare", &ExchangeDeclare{Exchange: "x", Type: "topic", Durable: true, Internal: true, Arguments: oneField}, "0028 000a 0000 01'x' 05'topic' 0a" + oneFieldWire},
	{"exchange.declare-ok", &ExchangeDeclareOk{}, "0028 000b"},
	{"exchange.delete", &ExchangeDelete{Exchange: "x", IfUnused: true}, "0028 0014 0000 01'x' 01"},
	{"exchange.delete-ok", &ExchangeDeleteOk{}, "0028 0015"},
	{"exchange.bind", &ExchangeBind{Destination: "d", Source: "s", RoutingKey: "k", NoWait: true, Arguments: oneField}, "0028 001e 0000 01'd' 01's' 01'k' 01" + oneFieldWire},
	{"exchange.bind-ok", &ExchangeBindOk{}, "0028 001f"},
	{"exchange.unbind", &ExchangeUnbind{Destination: "d", Source: "s", RoutingKey: "k", NoWait: true}, "0028 0028 0000 01'd' 01's' 01'k' 01 00000000"},
	{"exchange.unbind-ok", &ExchangeUnbindOk{}, "0028 0033"},

	{"queue.declare", &QueueDeclare{Queue: "é", Passive: true, AutoDelete: true, Arguments: oneField}, "0032 000a 0000 02c3a9 09" + oneFieldWire},
	{"queue.declare-ok", &QueueDeclareOk{Queue: "q", MessageCount: 1, ConsumerCount: 2}, "0032 000b 01'q' 00000001 00000002"},
	{"queue.bind", &QueueBind{Queue: "q", Exchange: "x", RoutingKey: "k", NoWait: true, Arguments: oneField}, "0032 0014 0000 01'q' 01'x' 01'k' 01" + oneFieldWire},
	{"queue.bind-ok", &QueueBindOk{}, "0032 0015"},
	{"queue.purge", &QueuePurge{"q", true}, "0032 001e 0000 01'q' 01"},
	{"queue.purge-ok", &QueuePurgeOk{3}, "0032 001f 00000003"},
	{"queue.delete", &QueueDelete{Queue: "q", IfEmpty: true}, "0032 0028 0000 01'q' 02"},
	{"queue.delete-ok", &QueueDeleteOk{3}, "0032 0029 00000003"},
	{"queue.unbind", &QueueUnbind{Queue: "q", Exchange: "x", RoutingKey: "k", Arguments: oneField}, "0032 0032 0000 01'q' 01'x' 01'k'" + oneFieldWire},
	{"queue.unbind-ok", &QueueUnbindOk{}, "0032 0033"},

	{"basic.qos", &BasicQos{1, 2, true}, "003c 000a 00000001 0002 01"},
	{"basic.qos-ok", &BasicQosOk{}, "003c 000b"},
	{"basic.consume", &BasicConsume{Queue: "q", ConsumerTag: "c", NoAck: true, Arguments: oneField}, "003c 0014 0000 01'q' 01'c' 02" + oneFieldWire},
	{"basic.consume-ok", &BasicConsumeOk{"c"}, "003c 0015 01'c'"},
	{"basic.cancel", &BasicCancel{"c", true}, "003c 001e 01'c' 01"},
	{"basic.cancel-ok", &BasicCancelOk{"c"}, "003c 001f 01'c'"},
	{"basic.publish", &BasicPublish{Exchange: "x", RoutingKey: "k", Mandatory: true}, "003c 0028 0000 01'x' 01'k' 01"},
	{"basic.return", &BasicReturn{Code: NoRoute, Text: "no", Exchange: "x", RoutingKey: "k"}, "003c 0032 0138 02'no' 01'x' 01'k'"},
	{"basic.deliver", &BasicDeliver{ConsumerTag: "c", DeliveryTag: tag, Redelivered: true, Exchange: "x", RoutingKey: "k"}, "003c 003c 01'c'" + tagWire + "01 01'x' 01'k'"},
	{"basic.get", &BasicGet{"q", true}, "003c 0046 0000 01'q' 01"},
	{"basic.get-ok", &BasicGetOk{DeliveryTag: tag, Redelivered: true, Exchange: "x", RoutingKey: "k", MessageCount: 3}, "003c 0047" + tagWire + "01 01'x' 01'k' 00000003"},
	{"basic.get-empty", &BasicGetEmpty{}, "003c 0048 00"},
	{"basic.ack", &BasicAck{tag, true}, "003c 0050" + tagWire + "01"},
	{"basic.reject", &BasicReject{tag, true}, "003c 005a" + tagWire + "01"},
	{"basic.recover-async", &BasicRecoverAsync{true}, "003c 0064 01"},
	{"basic.recover", &BasicRecover{true}, "003c 006e 01"},
	{"basic.recover-ok", &BasicRecoverOk{}, "003c 006f"},
	{"basic.nack", &BasicNack{DeliveryTag: tag, Requeue: true}, "003c 0078" + tagWire + "02"},

	{"confirm.select", &ConfirmSelect{true}, "0055 000a 01"},
	{"confirm.select-ok", &ConfirmSelectOk{}, "0055 000b"},

	{"tx.select", &TxSelect{}, "005a 000a"},
	{"tx.select-ok", &TxSelectOk{}, "005a 000b"},
	{"tx.commit", &TxCommit{}, "005a 0014"},
	{"tx.commit-ok", &TxCommitOk{}, "005a 0015"},
	{"tx.rollback", &TxRollback{}, "005a 001e"},
	{"tx.rollback-ok", &TxRollbackOk{}, "005a 001f"},
}

func TestEveryMethodHasAnExample(t *testing.T) {
	seen := map[MethodID]bool{}
	for _, tc := range methodExamples {
		seen[tc.method.ID()] = true
	}
	for id := range methodKinds {
		if !seen[id] {
			t.Errorf("%v has no example", id)
		}
	}
}

func TestAppendMethod(t *testing.T) {
	for _, tc := range methodExamples {
		want := wire(fmt.Sprintf("ff 01 0102 %08x %s ce", len(wire(tc.payload)), tc.payload))
		if got := AppendMethod(wire("ff"), 0x0102, tc.method); !bytes.Equal(got, want) {
			t.Errorf("%s:\n got % x\nwant % x", tc.name, got, want)
		}
	}
}

func TestDecodeMethod(t *testing.T) {
	for _, tc := range methodExamples {
		payload := wire(tc.payload)
		if id := PeekMethodID(payload); id != tc.method.ID() || id.String() != tc.name {
			t.Errorf("%s: peeked %v, and ID is %v", tc.name, id, tc.method.ID())
		}
		got, err := DecodeMethod(payload)
		clear(payload) // the result must not be a view
		if err != nil || !reflect.DeepEqual(got, tc.method) {
			t.Errorf("%s: got %+v, %v, want %+v", tc.name, got, err, tc.method)
		}
	}
}

func TestDecodeMethodRefusesEveryWrongLength(t *testing.T) {
	for _, tc := range methodExamples {
		payload := wire(tc.payload)
		for n := range len(payload) {
			_, err := DecodeMethod(payload[:n])
			wantError(t, fmt.Sprintf("%s cut to %d bytes", tc.name, n), err, FrameError, "truncated")
		}
		_, err := DecodeMethod(append(payload, 0))
		wantError(t, tc.name+" with a byte too many", err, FrameError, tc.name+": trailing bytes (1)")
	}
}

func TestDecodeMethodRefuses(t *testing.T) {
	for _, tc := range []struct {
		rule, payload string
		code          Code
		cause         string
	}{
		{"unknown class", "0063 000a", NotImplemented, "method 10 of class 99"},
		{"unknown method", "003c 0063", NotImplemented, "method 99 of class 60"},
		{"unknown field type", "0032 000a 0000 01'q' 00 00000003 01'k' 'U'", FrameError, "queue.declare: unknown field type 'U'"},
		{"string of 4 GiB", "000a 0015 ffffffff", FrameError, "truncated"},
		{"table of 4 GiB", "000a 000b ffffffff", FrameError, "truncated"},
		{"the first fault is the one named", "0032 000a 0000 01ff", FrameError, "UTF-8"},
	} {
		_, err := DecodeMethod(wire(tc.payload))
		wantError(t, tc.rule, err, tc.code, tc.cause)
	}
}

func TestReservedFieldsAreIgnored(t *testing.T) {
	for payload, want := range map[string]Method{
		"000a 0028 01'/' 03'cap' 01": &ConnectionOpen{"/"},
		"001e 000a 05'/data' 1e":     &AccessRequest{},
		"0014 000b 00000002'id'":     &ChannelOpenOk{},
		"003c 0046 0001 01'q' fe":    &BasicGet{Queue: "q"},
	} {
		if got, err := DecodeMethod(wire(payload)); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v, %v, want %+v", payload, got, err, want)
		}
	}
}

// withOnly returns a method of the same type as m with one field set.
func withOnly(m Method, field string, value any) Method {
	v := reflect.New(reflect.TypeOf(m).Elem())
	v.Elem().FieldByName(field).Set(reflect.ValueOf(value))
	return v.Interface().(Method)
}

func TestEachFlagHasItsOwnBit(t *testing.T) {
	for _, tc := range []struct {
		method Method
		at     int // where the flags are when every string is empty
		flags  string
	}{
		{&ExchangeDeclare{}, 8, "Passive Durable AutoDelete Internal NoWait"},
		{&ExchangeDelete{}, 7, "IfUnused NoWait"},
		{&QueueDeclare{}, 7, "Passive Durable Exclusive AutoDelete NoWait"},
		{&QueueDelete{}, 7, "IfUnused IfEmpty NoWait"},
		{&BasicConsume{}, 8, "NoLocal NoAck Exclusive NoWait"},
		{&BasicPublish{}, 8, "Mandatory Immediate"},
		{&BasicNack{}, 12, "Multiple Requeue"},
	} {
		for bit, flag := range strings.Fields(tc.flags) {
			m := withOnly(tc.method, flag, true)
			payload := payloadOf(t, AppendMethod(nil, 1, m))
			if got, err := DecodeMethod(payload); payload[tc.at] != 1<<bit || !reflect.DeepEqual(got, m) {
				t.Errorf("%v %s: wrote %08b, want bit %d; read back %+v, %v", m.ID(), flag, payload[tc.at], bit, got, err)
			}
		}
	}
}

func TestWhichStringsMustBeUTF8(t *testing.T) {
	carryMessages := []string{"basic.publish", "basic.return", "basic.deliver", "basic.get-ok"}
	longStrings := []string{"Mechanisms", "Locales", "Response", "Challenge", "Secret"}
	for _, tc := range methodExamples {
		for field := range reflect.TypeOf(tc.method).Elem().Fields() {
			if field.Type.Kind() != reflect.String {
				continue
			}
			m := withOnly(tc.method, field.Name, "\xff")
			got, err := DecodeMethod(payloadOf(t, AppendMethod(nil, 1, m)))
			if !slices.Contains(carryMessages, tc.name) && !slices.Contains(longStrings, field.Name) {
				wantError(t, tc.name+" "+field.Name, err, FrameError, "UTF-8")
			} else if !reflect.DeepEqual(got, m) {
				t.Errorf("%s %s: got %+v, %v, want any bytes accepted", tc.name, field.Name, got, err)
			}
		}
	}
}

func TestOverlongShortStringIsCut(t *testing.T) {
	for _, tc := range []struct {
		rule, in string
		kept     int
	}{
		{"255 bytes fit", strings.Repeat("a", 255), 255},
		{"256 do not", strings.Repeat("a", 256), 255},
		{"a rune is not split", strings.Repeat("🐇", 64), 252},
		{"bytes that are not UTF-8 are cut at the limit", strings.Repeat("\x80", 300), 255},
	} {
		got, err := DecodeMethod(payloadOf(t, AppendMethod(nil, 1, &BasicPublish{Exchange: tc.in, RoutingKey: "k"})))
		if want := (&BasicPublish{Exchange: tc.in[:tc.kept], RoutingKey: "k"}); !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v, %v, want the first %d bytes", tc.rule, got, err, tc.kept)
		}
	}
}

func TestMethodID(t *testing.T) {
	if id := PeekMethodID(wire("0102 0304")); id.Class() != 0x0102 || id.Method() != 0x0304 || id.String() != "258.772" {
		t.Errorf("got class %d, method %d, name %q, want 258.772", id.Class(), id.Method(), id)
	}
	if id := PeekMethodID(wire("003c 00")); id != 0 {
		t.Errorf("three bytes gave id %v, want 0", id)
	}
}
