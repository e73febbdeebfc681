package message

import (
	"bytes"
	"math"
	"reflect"
	"strings"
	"testing"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/persist/record"
)

func TestMakeChecksEveryLengthWhateverTheSource(t *testing.T) {
	longest, tooLong := make([]byte, 255), make([]byte, 256)
	body := func(size uint64) record.Blob { return record.Blob{ID: 1, Size: size} }
	for _, tc := range []struct {
		rule    string
		content record.Content
		refusal string
	}{
		{"the longest names", record.Content{Exchange: longest, RoutingKey: longest}, ""},
		{"the largest body", record.Content{Blob: body(math.MaxUint32)}, ""},
		{"an exchange", record.Content{Exchange: tooLong}, "exchange's name is longer than 255"},
		{"a routing key", record.Content{RoutingKey: tooLong}, "routing key is longer than 255"},
		{"a body", record.Content{Blob: body(math.MaxUint32 + 1)}, "larger than 4 GiB"},
		{"a sum that wraps", record.Content{Blob: body(math.MaxUint64), Properties: []byte{0, 0}}, "larger than 4 GiB"},
		{"properties", record.Content{Blob: body(math.MaxUint32), Properties: []byte{0, 0}}, "larger than 4 GiB"},
		{"a native form", record.Content{Blob: body(math.MaxUint32), Protocol: 1, Native: []byte{1}}, "larger than 4 GiB"},
	} {
		size := tc.content.BodySize()
		for _, source := range []Source{Published(new(amqp.Properties), size), Imported(new(amqp.Properties), size), Forwarded()} {
			c := tc.content
			err := Make(&c, source)
			if (err == nil) != (tc.refusal == "") || err != nil && !strings.Contains(err.Error(), tc.refusal) {
				t.Errorf("%s: got %v, want %q", tc.rule, err, tc.refusal)
			}
		}
	}
	if Make(&record.Content{Native: []byte{1}}, Published(new(amqp.Properties), 0)) == nil {
		t.Error("a native form of no protocol is accepted, and would be dropped")
	}
}

func TestTheSourceSaysWhatThePropertiesDecide(t *testing.T) {
	headers := amqp.Table{{Name: "BCC", Value: []any{"hidden"}}, {Name: "x-death", Value: []any{}}}
	made := func(source func(*amqp.Properties, uint64) Source) record.Content {
		p := amqp.Properties{
			Present: amqp.HasHeaders | amqp.HasExpiration | amqp.HasPriority,
			Headers: headers.Append(nil), Expiration: []byte("50"), Priority: 3,
		}
		c := record.Content{RoutingKey: []byte("key"), Properties: p.Append(nil)}
		if err := Make(&c, source(&p, 0)); err != nil {
			t.Fatal(err)
		}
		return c
	}
	published := made(Published)
	if published.TTL != 50 || published.Priority != 3 || published.Persistent || published.DeadLetter {
		t.Errorf("published, it is %+v", published)
	}
	if keys := AppendKeys(nil, &published); len(keys) != 2 || bytes.Contains(published.Properties, []byte("hidden")) {
		t.Errorf("it has the keys %q and the properties %q", keys, published.Properties)
	}
	imported := made(Imported)
	if !imported.Persistent || !imported.DeadLetter {
		t.Errorf("imported, it is %+v", imported)
	}
	forwarded := imported
	if err := Make(&forwarded, Forwarded()); err != nil || !reflect.DeepEqual(forwarded, imported) {
		t.Errorf("forwarded, it is %+v (%v)", forwarded, err)
	}
}

func TestMakeAllocatesNothing(t *testing.T) {
	headers := amqp.Table{{Name: "trace", Value: "abc"}}.Append(nil)
	c := new(record.Content)
	allocations := testing.AllocsPerRun(10, func() {
		p := amqp.Properties{Present: amqp.HasHeaders, Headers: headers}
		if err := Make(c, Published(&p, 100)); err != nil {
			t.Fatal(err)
		}
	})
	if allocations != 0 {
		t.Errorf("it allocates %v times", allocations)
	}
}
