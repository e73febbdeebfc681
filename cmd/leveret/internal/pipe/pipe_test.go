package pipe

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/leveret/leveret/amqp"

	"github.com/leveret/leveret/broker/brokertest"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func publish(t *testing.T, p Publisher, input string) (int, error) {
	p.Patience = time.Minute
	return p.Run(t.Context(), strings.NewReader(input))
}

func fill(t *testing.T, to Place, input string) {
	t.Helper()
	_, err := publish(t, Publisher{Place: to}, input)
	must(t, err)
}

func take(t *testing.T, c Consumer) string {
	t.Helper()
	var out bytes.Buffer
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	must(t, c.Run(ctx, &out))
	return out.String()
}

func declare(t *testing.T, at Place, arguments amqp.Table) {
	t.Helper()
	s, err := Place{URL: at.URL}.open(t.Context(), "test")
	must(t, err)
	_, err = s.DeclareQueue(&amqp.QueueDeclare{Queue: at.Queue, Durable: true, Arguments: arguments})
	must(t, cmp.Or(err, s.conn.Close()))
}

func equal(t *testing.T, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("got %.400q, want %.400q", got, want)
	}
}

func TestLinesComeBackAsTheyWent(t *testing.T) {
	q := Place{URL: brokertest.Start(t).URL(), Queue: "q"}
	var many strings.Builder
	for i := range 3 * window {
		fmt.Fprintln(&many, i)
	}
	fill(t, q, many.String())
	equal(t, take(t, Consumer{Place: q, Count: 3 * window}), many.String())

	fill(t, q, "\uFEFFone\r\n\n\xff\x1b[2J\nno newline")
	equal(t, take(t, Consumer{Place: q, Count: 2}), "one\n\n")
	equal(t, take(t, Consumer{Place: q, Count: 2, Escape: true}), `\xff\x1b[2J`+"\nno newline\n")
	equal(t, take(t, Consumer{Place: q, Idle: time.Millisecond}), "")
}

func TestACountDisturbsNoFurtherMessage(t *testing.T) {
	q := Place{URL: brokertest.Start(t).URL(), Queue: "q"}
	fill(t, q, strings.Repeat("taken\n", prefetch+50)+"next\n")
	take(t, Consumer{Place: q, Count: prefetch + 50})
	q.JSON = true
	equal(t, take(t, Consumer{Place: q, Count: 1}),
		`{"exchange":"","routing_key":"q","redelivered":false,"properties":{"delivery_mode":2},"payload_encoding":"string","payload":"next"}`+"\n")
}

func TestJSONKeepsPropertiesAndBinaryBodies(t *testing.T) {
	q := Place{URL: brokertest.Start(t).URL(), Queue: "q", JSON: true}
	declare(t, q, nil)
	message := `{"exchange":"","routing_key":"q","redelivered":false,"properties":{"content_type":"a","content_encoding":"b",` +
		`"headers":{"list":[1,1.5,null],"table":{"yes":true}},"delivery_mode":1,"priority":3,"correlation_id":"c","reply_to":"d","expiration":"600000",` +
		`"message_id":"e","timestamp":1700000000,"type":"f","user_id":"guest","app_id":"g"},"payload_encoding":"base64","payload":"/wAK"}` + "\n"
	fill(t, Place{URL: q.URL, JSON: true}, "\n"+message)
	equal(t, take(t, Consumer{Place: q, Count: 1}), message)
}

func TestPublishSaysWhatFailed(t *testing.T) {
	url := brokertest.Start(t).URL()
	full, asJSON := Place{URL: url, Queue: "full"}, Place{URL: url, Queue: "q", JSON: true}
	declare(t, full, amqp.Table{{Name: "x-max-length", Value: int64(1)}, {Name: "x-overflow", Value: "reject-publish"}})
	for _, c := range []struct {
		to          Place
		input, says string
		published   int
	}{
		{full, "a\nb\n", "line 2 is not confirmed: the broker refused it", 1},
		{Place{URL: url, Exchange: new("amq.direct"), RoutingKey: new("k")}, "a\nb\n", `no queue takes a message to exchange "amq.direct" with key "k"`, 0},
		{Place{URL: url, Exchange: new("missing")}, "a\n", "no exchange 'missing'", 0},
		{Place{URL: url}, "a\n", "give --queue or --exchange", 0},
		{Place{URL: url, Queue: "q", Exchange: new("x")}, "a\n", "cannot go with", 0},
		{Place{URL: strings.Replace(url, ":guest", ":hunter2", 1), Queue: "q"}, "a\n", "cannot connect", 0},
		{Place{URL: url, Queue: "q"}, "\xff\xfea\x00\n\x00", "line 1: the input is UTF-16", 0},
		{asJSON, `{"payload":"a","properties":[]}` + "\n{", "line 2: it is not a message in JSON", 1},
		{Place{URL: url, JSON: true}, `{"payload":"a","routing_key":"q"}` + "\n\n" + `{"payload":"a","routing_key":"lost","properties":{"headers":{"n":[1]}}}`, "line 3: no queue takes", 1},
		{Place{URL: url, Exchange: new("amq.direct")}, "a\na\n", "line 1: no queue takes", 0},
		{Place{URL: url, Exchange: new("missing")}, "a\n", "line 1 and later ones are not confirmed, though some may have arrived", 0},
		{asJSON, `{"payload":"a","headers":{"a":1}}`, `unknown field "headers"`, 0},
		{asJSON, `{"payload":"YQ==","encoding":"base64"}`, `unknown field "encoding"`, 0},
		{asJSON, `{"payload":"a"}{"payload":"b"}`, "more follows", 0},
		{asJSON, `{"payload":"a","payload_unpacked":true}`, "unpacked", 0},
		{asJSON, `{"payload":{"order":1}}`, `"payload" must be a string (found: object)`, 0},
		{asJSON, `{"properties":{"priority":300},"payload":"a"}`, `"priority" must be an integer from 0 to 255 (found: number 300)`, 0},
		{asJSON, `[{"payload":"a"}]`, "the line must be an object (found: array)", 0},
		{asJSON, `{"order":1}`, `no "payload"`, 0},
		{asJSON, `{"payload":"a","properties":{"prio":1}}`, `"prio"`, 0},
		{asJSON, `{"payload":"a","payload_truncated":true}`, "truncated", 0},
		{asJSON, `{"payload":"!","payload_encoding":"base64"}`, "not base64", 0},
		{asJSON, "{\"payload\":\"caf\xe9\"}", "not UTF-8", 0},
		{asJSON, `{"payload":"","properties":{"type":"` + strings.Repeat("x", 256) + `"}}`, "longer than 255", 0},
	} {
		published, err := publish(t, Publisher{Place: c.to}, c.input)
		if err == nil || !strings.Contains(err.Error(), c.says) || strings.Contains(err.Error(), "hunter2") || published != c.published {
			t.Errorf("%.60q: %d published, %v; want %d and %q", c.input, published, err, c.published, c.says)
		}
	}
}

func TestADownloadCanBePublished(t *testing.T) {
	b := brokertest.Start(t)
	log, q := Place{URL: b.URL(), Queue: "log"}, Place{URL: b.URL(), Queue: "q"}
	declare(t, log, amqp.Table{{Name: "x-queue-type", Value: "stream"}})
	fill(t, log, "a\n\xff\n")
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, strings.TrimSuffix(b.HTTPURL(), "/")+"/api/queues/%2F/log/messages/download", nil)
	must(t, err)
	response, err := http.DefaultClient.Do(request)
	must(t, err)
	lines, err := io.ReadAll(response.Body)
	must(t, cmp.Or(err, response.Body.Close()))
	fill(t, Place{URL: q.URL, Queue: q.Queue, JSON: true}, string(lines))
	equal(t, take(t, Consumer{Place: q, Count: 2}), "a\n\xff\n")
}

func TestAMessageThatCannotBeWrittenStays(t *testing.T) {
	q := Place{URL: brokertest.Start(t).URL(), Queue: "q"}
	fill(t, q, "kept\n")
	reader, writer := io.Pipe()
	must(t, reader.Close())
	if err := (Consumer{Place: q}).Run(t.Context(), writer); !errors.Is(err, io.ErrClosedPipe) {
		t.Errorf("got %v", err)
	}
	equal(t, take(t, Consumer{Place: q, Count: 1}), "kept\n")
}

func TestHalfALineIsNotPublished(t *testing.T) {
	q := Place{URL: brokertest.Start(t).URL(), Queue: "q"}
	broken := errors.New("broken input")
	in := io.MultiReader(strings.NewReader("whole\nha"), iotest.ErrReader(broken))
	published, err := Publisher{Place: q, Patience: time.Minute}.Run(t.Context(), in)
	if published != 1 || !errors.Is(err, broken) {
		t.Errorf("%d published, %v; want 1 and the input's error", published, err)
	}
}

func TestAFileGetsItsLines(t *testing.T) {
	q := Place{URL: brokertest.Start(t).URL(), Queue: "q"}
	fill(t, q, "one\ntwo\nthree\n")
	file, err := os.Create(filepath.Join(t.TempDir(), "lines"))
	must(t, err)
	must(t, Consumer{Place: q, Count: 2}.Run(t.Context(), file))
	must(t, file.Close())
	lines, err := os.ReadFile(file.Name())
	must(t, err)
	equal(t, string(lines), "one\ntwo\n")
	equal(t, take(t, Consumer{Place: q, Count: 1}), "three\n")
}

func TestAStreamIsReadFromAnOffset(t *testing.T) {
	log := Place{URL: brokertest.Start(t).URL(), Queue: "log"}
	if err := (Consumer{Place: log, Offset: "first"}).Run(t.Context(), io.Discard); err == nil || !strings.Contains(err.Error(), "no queue 'log'") {
		t.Errorf("before it is declared: %v", err)
	}
	declare(t, log, amqp.Table{{Name: "x-queue-type", Value: "stream"}})
	fill(t, log, "a\nb\n")
	equal(t, take(t, Consumer{Place: log, Count: 2, Offset: "first"}), "a\nb\n")
	equal(t, take(t, Consumer{Place: log, Count: 1, Offset: "1"}), "b\n")
}

func TestAnExchangeIsListenedTo(t *testing.T) {
	topic := Place{URL: brokertest.Start(t).URL(), Exchange: new("amq.topic")}
	var out bytes.Buffer
	done := make(chan error, 1)
	go func() { done <- Consumer{Place: topic, Count: 1}.Run(t.Context(), &out) }()
	to := Publisher{Place: Place{URL: topic.URL, Exchange: topic.Exchange, RoutingKey: new("a.b")}}
	for end := time.Now().Add(time.Minute); ; {
		if _, err := publish(t, to, "heard\n"); err == nil {
			break
		} else if time.Now().After(end) {
			t.Fatal(err)
		}
	}
	must(t, <-done)
	equal(t, out.String(), "heard\n")
}
