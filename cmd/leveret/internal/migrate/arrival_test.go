package migrate

import (
	"math"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/cmd/leveret/internal/ctl/remote"
	"github.com/leveret/leveret/message/verbatim"
)

const hour = 3600000

// aged returns a message that says it has waited for all but a second of an hour.
func aged(expiration string) amqp091.Publishing {
	return amqp091.Publishing{Body: []byte("00000"), Expiration: expiration, Timestamp: time.Now().Add(time.Second - time.Hour).Truncate(time.Second)}
}

// shortenAtTarget has the TTL run out only there, so that it does not matter how long a run takes.
func (p *pair) shortenAtTarget(queues ...string) {
	p.prepareTarget()
	p.AllowShorterTTL = true
	for _, queue := range queues {
		p.to.edit(queue, object{"x-message-ttl": hour})
	}
}

func keepsDeadline(t *testing.T, p *pair) {
	p.from.declare("dead", nil)
	p.from.declare("by-queue", amqp091.Table{"x-message-ttl": 2 * hour, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"})
	p.from.declare("by-message", amqp091.Table{"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"})
	p.shortenAtTarget("by-queue", "by-message")
	old := aged("")
	fresh := amqp091.Publishing{Body: []byte("00001"), Timestamp: time.Now()}
	undated := amqp091.Publishing{Body: []byte("00002")}
	p.from.publish("", "by-queue", old, fresh, undated)
	p.from.publish("", "by-message", aged("7200000"))

	p.run(nil, "Moved 4 messages", "1 with no time of arrival began their TTL again")
	p.to.awaitReady("dead", 2)
	if age := time.Since(old.Timestamp); age < time.Hour {
		t.Errorf("a message expired at the age of %v", age)
	}
	p.to.wantNumbers("by-queue", 1, 3)
}

func TestImportCountsTTLFromTheArrivalThatItIsGiven(t *testing.T) {
	p := twoLeverets(t)
	n := p.from
	n.declare("q", nil)
	send := func(body, expiration string, arrived int64) (receipt verbatim.Receipt) {
		properties := amqp.Properties{Expiration: []byte(expiration)}
		if expiration != "" {
			properties.Present = amqp.HasExpiration
		}
		head := verbatim.Head{Properties: properties.Append(nil), BodySize: uint64(len(body)), Arrived: arrived}
		must(t, n.api.Do(http.MethodPost, remote.API("queues", n.vhost, "q", "import"), append(head.Append(nil), body...), &receipt))
		return receipt
	}
	now := time.Now().UnixMilli()
	send("9", "3600000", now-hour+100)
	send("9", "3600000", 1)
	send("0", "3600000", now-hour/2)
	send("1", "", 1)
	send("2", "3600000", math.MaxInt64)
	if receipt := send("9", "", -1); receipt.Taken != 0 || !strings.Contains(receipt.Refusal, "before 1970") {
		t.Errorf("a negative time gave %+v", receipt)
	}
	n.awaitReady("q", 3)
	n.wantNumbers("q", 0, 3)
}

func TestArrivalIsReadFromTheMessage(t *testing.T) {
	const now, ttl = 1_000_000_000, 60_000 // milliseconds
	death := func(count, second int64) amqp.Field {
		return amqp.Field{Name: "x-death", Value: []any{amqp.Table{{Name: "count", Value: count}, {Name: "time", Value: amqp.Timestamp(second)}}}}
	}
	message := func(second uint64, headers ...amqp.Field) amqp.Properties {
		p := amqp.Properties{Present: amqp.HasHeaders, Headers: amqp.Table(headers).Append(nil), Timestamp: second}
		if second != 0 {
			p.Present |= amqp.HasTimestamp
		}
		return p
	}
	for _, tc := range []struct {
		rule     string
		messages []amqp.Properties
		want     []int64
	}{
		{"no time is none", []amqp.Properties{message(0)}, []int64{0}},
		{"a second is rounded up", []amqp.Properties{message(999_970)}, []int64{999_970_999}},
		{"but not past now", []amqp.Properties{message(1_000_000)}, []int64{now}},
		{"the future is no arrival", []amqp.Properties{message(now)}, []int64{0}},
		{"the broker's stamp", []amqp.Properties{message(5, amqp.Field{Name: "timestamp_in_ms", Value: int64(999_980_123)})}, []int64{999_980_123}},
		{"a dead letter arrives as it dies", []amqp.Properties{message(5, death(1, 999_990))}, []int64{999_990_999}},
		{"a second death has no time", []amqp.Properties{message(999_970, death(2, 999_990))}, []int64{0}},
		{"a delay comes first", []amqp.Properties{message(999_900, amqp.Field{Name: "x-delay", Value: int64(-80_000)})}, []int64{999_980_999}},
		{"none arrived before the one ahead", []amqp.Properties{message(999_990), message(999_970)}, []int64{999_990_999, 999_990_999}},
		{"one that is just due is", []amqp.Properties{message(999_938)}, []int64{999_938_999}},
		{"one that is too old refutes the queue's", []amqp.Properties{message(999_000), message(999_970)}, []int64{0, 0}},
	} {
		var a arrivals
		var got []int64
		for _, p := range tc.messages {
			got = append(got, a.of(&p, ttl, time.UnixMilli(now)))
		}
		if !slices.Equal(got, tc.want) {
			t.Errorf("%s: got %v, want %v", tc.rule, got, tc.want)
		}
	}
}

func TestTTLRestartsIfThatIsAsked(t *testing.T) {
	p := twoLeverets(t)
	// The one that keeps its deadline shows when the other would have gone.
	for _, queue := range []string{"restarted", "kept"} {
		p.from.declare(queue, amqp091.Table{"x-message-ttl": 2 * hour})
		p.shortenAtTarget(queue)
		p.from.publish("", queue, aged(""))
		p.RestartTTL = queue == "restarted"
		p.run(nil, "Moved 1 message.")
	}
	p.to.awaitReady("kept", 0)
	p.to.wantNumbers("restarted", 0, 1)
}
