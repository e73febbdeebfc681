package message

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/persist/record"
)

func withHeaders(t *testing.T, headers amqp.Table) *record.Content {
	p := amqp.Properties{Present: amqp.HasHeaders, Headers: headers.Append(nil)}
	c := &record.Content{Exchange: []byte("dlx"), RoutingKey: []byte("dead"), Properties: p.Append(nil), Body: []byte("body")}
	if err := Make(c, Imported(&p, c.BodySize())); err != nil {
		t.Fatal(err)
	}
	return c
}

func TestReplayKeepsAnAddressThatFits(t *testing.T) {
	fits, long := strings.Repeat("k", 255), strings.Repeat("k", 300)
	for _, tc := range []struct{ exchange, key, want string }{
		{"orders", fits, "orders " + fits}, {"orders", long, "dlx dead"}, {long, "key", "dlx dead"},
	} {
		death := amqp.Table{{Name: "exchange", Value: tc.exchange}, {Name: "routing-keys", Value: []any{tc.key}}}
		c := withHeaders(t, amqp.Table{{Name: "x-death", Value: []any{death}}})
		RestoreAddress(c)
		var got record.Content
		record.Message(c.Append(nil)).Open(&got)
		if address := fmt.Sprintf("%s %s", got.Exchange, got.RoutingKey); address != tc.want || string(got.Body) != "body" {
			t.Errorf("got the address %.20q and the body %.20q, want %.20q", address, got.Body, tc.want)
		}
	}
}

func TestHistoryDoesNotMultiplyLongKeys(t *testing.T) {
	c := withHeaders(t, amqp.Table{{Name: "CC", Value: []any{strings.Repeat("k", 50_000)}}})
	var history History
	for i := range 100 {
		history = RecordDeath(c, fmt.Sprint("queue-", i), record.Expired, 0)
	}
	if len(c.Properties) > 128<<10 || !history.WouldCycle("queue-0") {
		t.Errorf("the properties take %d bytes, for %d deaths", len(c.Properties), len(history))
	}
}

func TestFitFrameLeavesOutOnlyWhatTheBrokerAdded(t *testing.T) {
	own := strings.Repeat("x", 3000)
	dead := withHeaders(t, amqp.Table{{Name: "own", Value: own}})
	published := len(dead.Properties)
	for i := range 40 {
		RecordDeath(dead, fmt.Sprint("queue-", i), record.Expired, 0)
	}
	for _, room := range []int{4076, published} {
		c := *dead
		fits := FitFrame(&c, room)
		value, _ := Properties(&c).Headers.Get("own")
		diedIn, _ := DiedIn(&c)
		if !fits || len(c.Properties) > room || string(value.Data) != own || room > published && diedIn != "queue-39" {
			t.Errorf("in %d bytes: fits is %t with %d, and it died in %q", room, fits, len(c.Properties), diedIn)
		}
	}
	if c := *dead; FitFrame(&c, published-1) || !bytes.Equal(c.Properties, dead.Properties) {
		t.Error("the publisher's own headers are changed")
	}
	trace := withHeaders(t, amqp.Table{{Name: "properties", Value: own}, {Name: "user", Value: "ann"}})
	trace.Exchange = []byte("amq.rabbitmq.trace")
	FitFrame(trace, 1000)
	if _, kept := Properties(trace).Headers.Get("user"); !kept || len(trace.Properties) > 1000 {
		t.Errorf("a trace has the properties %.60q", trace.Properties)
	}
}
