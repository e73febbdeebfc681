package amqp

import (
	"encoding/hex"
	"errors"
	"strings"
	"testing"
)

// wire builds bytes from hex and 'quoted text', separated by spaces. It adds no
// lengths, so expected bytes owe nothing to the code under test.
func wire(s string) []byte {
	b := []byte{}
	for i, part := range strings.Split(s, "'") {
		if i%2 == 1 {
			b = append(b, part...)
			continue
		}
		decoded, err := hex.DecodeString(strings.Join(strings.Fields(part), ""))
		if err != nil {
			panic(err)
		}
		b = append(b, decoded...)
	}
	return b
}

// wantError fails unless err is an *Error with the code that mentions cause.
func wantError(t *testing.T, rule string, err error, code Code, cause string) {
	t.Helper()
	e, ok := errors.AsType[*Error](err)
	if !ok || e.Code != code || !strings.Contains(e.Detail, cause) {
		t.Errorf("%s: got error %v, want %v mentioning %q", rule, err, code, cause)
	}
}

// payloadOf returns the payload of b, which must be exactly one frame.
func payloadOf(t testing.TB, b []byte) []byte {
	t.Helper()
	f, size, err := ParseFrame(b, len(b))
	if err != nil || size != len(b) {
		t.Fatalf("ParseFrame(% x) = size %d, error %v, want one whole frame", b, size, err)
	}
	return f.Payload
}

func panics(f func()) (did bool) {
	defer func() { did = recover() != nil }()
	f()
	return false
}
