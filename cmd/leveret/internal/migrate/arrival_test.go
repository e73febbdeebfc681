package migrate

import (
	"encoding/json"
	"math"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/broker"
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
	p.TrustTimestamps = true
	old := aged("")
	fresh := amqp091.Publishing{Body: []byte("00001"), Timestamp: time.Now()}
	undated := amqp091.Publishing{Body: []byte("00002")}
	p.from.publish("", "by-queue", old, fresh, undated)
	p.from.publish("", "by-message", aged("7200000"))

	p.run(nil, "Moved 4 messages", "1 with no time of arrival began their TTL again", "TTLs: 3 messages kept the deadline.")
	p.to.awaitReady("dead", 2)
	if age := time.Since(old.Timestamp); age < time.Hour {
		t.Errorf("a message expired at the age of %v", age)
	}
	p.to.wantNumbers("by-queue", 1, 3)
}

func distrustsPublishers(t *testing.T, p *pair) {
	p.from.declare("first", amqp091.Table{"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "elsewhere"})
	p.from.declare("events", amqp091.Table{"x-message-ttl": 2 * hour})
	p.shortenAtTarget("events")
	then := time.Now().Add(-hour * 3 / 2 * time.Millisecond)
	messages := numbered(0, 3)
	messages[0].Timestamp = then
	messages[1].Headers = amqp091.Table{"timestamp_in_ms": then.UnixMilli()}
	messages[2].Headers = amqp091.Table{"x-death": []any{amqp091.Table{"queue": "first", "reason": "rejected", "count": int64(1), "time": then}}}
	p.from.publish("", "events", messages...)
	p.run(nil, "Add --trust-timestamps", "events 3 0 3 3 with no time of arrival began their TTL again", "TTLs: 3 messages had no time")
	p.to.wantNumbers("events", 0, 3)
}

func datesDeadLetters(t *testing.T, p *pair) {
	p.from.declare("retry", amqp091.Table{"x-message-ttl": hour})
	p.from.fill("first", amqp091.Table{"x-message-ttl": 0, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "retry"}, 2)
	p.from.awaitReady("retry", 2)
	p.run(nil, "TTLs: 2 messages kept the deadline.")
}

// samplesOf takes values oldest first, one for each step.
func samplesOf(step int64, values ...int64) object {
	var samples []object
	for i, value := range slices.Backward(values) {
		samples = append(samples, object{"sample": value, "timestamp": int64(i) * step})
	}
	return object{"samples": samples}
}

func statisticsOf(step int64, lengths, publishes []int64) object {
	return object{"messages_details": samplesOf(step, lengths...), "message_stats": object{"publish_details": samplesOf(step, publishes...)}}
}

func TestStatisticsProveAnAge(t *testing.T) {
	// The last length is the present one, for which RabbitMQ has no count of publishes yet.
	for _, tc := range []struct {
		rule               string
		lengths, publishes []int64
		now                int64
		want               []time.Duration // seconds, by position
	}{
		{"each is as old as the first sample that has it", []int64{0, 0, 1, 1, 2, 3, 3}, []int64{0, 0, 1, 1, 2, 3}, 3, []time.Duration{3, 1, 0}},
		{"what left before does not matter", []int64{0, 0, 2, 2, 2, 2}, []int64{9, 9, 11, 11, 11}, 2, []time.Duration{2, 2}},
		{"of two series that are out of step the later counts", []int64{0, 0, 0, 2, 2, 2, 2}, []int64{0, 0, 2, 2, 2, 2}, 2, []time.Duration{2, 2}},
		{"nothing counts from before a message left", []int64{3, 3, 3, 2, 2, 2, 2}, []int64{3, 3, 3, 3, 3, 3}, 2, []time.Duration{2, 2}},
		{"a steady length hides no turnover", []int64{2, 2, 2, 2, 2, 2, 2}, []int64{2, 4, 6, 8, 10, 12}, 2, []time.Duration{0, 0}},
		{"what came by another way has no history", []int64{2, 2, 2, 2, 2}, []int64{0, 0, 0, 0}, 2, []time.Duration{0, 0}},
		{"statistics that lag prove nothing", []int64{3, 3, 3, 3, 3}, []int64{3, 3, 3, 3}, 2, []time.Duration{0, 0}},
		{"nor do none", nil, nil, 1, []time.Duration{0}},
	} {
		var samples queueSamples
		must(t, json.Unmarshal([]byte(canonical(statisticsOf(1000, tc.lengths, tc.publishes))), &samples))
		h := history{marks: samples.marks(tc.now)}
		var got []time.Duration
		for position := range tc.now {
			got = append(got, h.ageAt(position)/time.Second)
		}
		if !slices.Equal(got, tc.want) {
			t.Errorf("%s: the ages are %d, want %d", tc.rule, got, tc.want)
		}
	}
}

func TestUndatedMessagesKeepTheAgeThatStatisticsProve(t *testing.T) {
	t.Parallel()
	p := twoLeverets(t)
	p.from.declare("dead", nil)
	p.from.declare("waiting", amqp091.Table{"x-message-ttl": 2 * hour, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"})
	p.shortenAtTarget("waiting")
	p.from.publish("", "waiting", numbered(0, 20)...)
	// Five are an hour old, ten half of that, and five new.
	p.fromRabbit(&rabbit{version: "4.2.5", samples: statisticsOf(hour/2, []int64{0, 5, 15, 20, 20}, []int64{0, 5, 15, 20})})
	p.run(nil, "15 have the age that the source's statistics prove; 5 with no time of arrival")
	p.to.awaitReady("dead", 5)
	p.to.wantNumbers("dead", 0, 5)
	p.to.wantNumbers("waiting", 5, 20)
}

func TestInteropStatisticsProveAnAge(t *testing.T) {
	p := newPair(t, reference(t), broker.Config{})
	if strings.Contains(p.from.text("overview"), `"disable_stats":true`) {
		t.Skip("the reference keeps no statistics")
	}
	published := time.Now()
	queues := map[string]amqp091.Table{"classic": {"x-message-ttl": hour}, "quorum": {"x-message-ttl": hour, "x-queue-type": "quorum"}}
	for queue, arguments := range queues {
		p.from.fill(queue, arguments, 10)
	}
	for queue := range queues {
		await(t, "the statistics show an age", func() bool {
			h := history{length: 10}
			h.ask(p.From, place{p.VHost, queue})
			if h.ageAt(0) > time.Since(published) {
				t.Fatalf("they claim %v after %v", h.ageAt(0), time.Since(published))
			}
			return h.ageAt(9) > 0
		})
	}
	p.run(nil, "TTLs: 20 messages kept as much age")
}

func TestImportCountsTTLFromTheArrivalThatItIsGiven(t *testing.T) {
	t.Parallel()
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
	t.Parallel()
	p := twoLeverets(t)
	// The one that keeps its deadline shows when the other would have gone.
	for _, queue := range []string{"restarted", "kept"} {
		p.from.declare(queue, amqp091.Table{"x-message-ttl": 2 * hour})
		p.shortenAtTarget(queue)
		p.from.publish("", queue, aged(""))
		p.RestartTTL = queue == "restarted"
		p.TrustTimestamps = true
		p.run(nil, "Moved 1 message.")
	}
	p.to.awaitReady("kept", 0)
	p.to.wantNumbers("restarted", 0, 1)
}
