// Package linktest gives tests of links their brokers: Leverets in the test's
// process, and the RabbitMQ that "make interop" starts.
package linktest

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/http"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/leveret/leveret/amqp/client"
	"github.com/leveret/leveret/broker"
	"github.com/leveret/leveret/broker/rig"
)

// Patience bounds every wait.
const Patience = 60 * time.Second

// Object is a JSON object.
type Object = map[string]any

// Broker is a vhost of the test's own, in which guest may do anything.
type Broker struct {
	// AMQP and HTTP are HOST:PORT.
	AMQP, HTTP, VHost string
	// Node is nil for RabbitMQ.
	Node *broker.Broker

	t testing.TB
}

// Main is a package's TestMain. It lets more tests run at once than there are cores, as they mostly wait.
func Main(m *testing.M) {
	_ = flag.Set("test.parallel", "8") // the flag exists, and the command line still overrides it
	m.Run()
}

// Start returns a Leveret on free ports of loopback.
func Start(t testing.TB, adjust ...func(*broker.Config)) *Broker {
	t.Helper()
	return StartWith(t, rig.Parts{}, adjust...)
}

// StartWith is Start with some parts replaced.
func StartWith(t testing.TB, parts rig.Parts, adjust ...func(*broker.Config)) *Broker {
	t.Helper()
	config := broker.Config{DataDir: t.TempDir(), AMQPListen: "127.0.0.1:0", HTTPListen: "127.0.0.1:0", MetricsListen: broker.None, DiskFreeLimit: 1}
	for _, change := range adjust {
		change(&config)
	}
	node, err := broker.StartContext(rig.With(context.Background(), parts), config)
	Must(t, err)
	t.Cleanup(func() { Must(t, node.Close()) })
	return at(t, node.AMQPAddr().String(), node.HTTPAddr().String(), node)
}

// Reference returns RabbitMQ, or skips the test.
func Reference(t testing.TB) *Broker {
	t.Helper()
	amqp, api := os.Getenv("LEVERET_REFERENCE_AMQP"), os.Getenv("LEVERET_REFERENCE_HTTP")
	if amqp == "" || api == "" {
		t.Skip("needs RabbitMQ: run make interop")
	}
	b := at(t, amqp, api, nil)
	t.Cleanup(func() { b.API("DELETE", "vhosts/$V", nil) })
	return b
}

// at makes a vhost in a broker that runs.
func at(t testing.TB, amqp, api string, node *broker.Broker) *Broker {
	t.Helper()
	b := &Broker{AMQP: amqp, HTTP: api, VHost: "v" + strings.ToLower(rand.Text()[:8]), Node: node, t: t}
	b.API("PUT", "vhosts/$V", Object{})
	b.API("PUT", "permissions/$V/guest", Object{"configure": ".*", "write": ".*", "read": ".*"})
	return b
}

// Must ends the test on an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Await waits until check returns nil.
func Await(t testing.TB, check func() error) {
	t.Helper()
	deadline := time.Now().Add(Patience)
	for err := check(); err != nil; err = check() {
		if time.Now().After(deadline) {
			t.Fatal(err)
		}
		time.Sleep(10 * time.Millisecond)
	}
}

// URI reaches the vhost over TCP.
func (b *Broker) URI() string { return "amqp://guest:guest@" + b.AMQP + "/" + b.VHost }

// LocalURI reaches the vhost from a link of the broker's own.
func (b *Broker) LocalURI() string { return "amqp:///" + b.VHost }

// Request sends JSON to a path under /api, in which $V is the vhost.
func (b *Broker) Request(method, path string, body any) (status int, answer []byte) {
	b.t.Helper()
	var text []byte
	if body != nil {
		text, _ = json.Marshal(body) // the broker refuses what does not encode
	}
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	r, err := http.NewRequestWithContext(ctx, method, "http://guest:guest@"+b.HTTP+"/api/"+strings.ReplaceAll(path, "$V", b.VHost), strings.NewReader(string(text)))
	Must(b.t, err)
	r.Header.Set("Content-Type", "application/json")
	r.Close = true
	response, err := http.DefaultClient.Do(r)
	Must(b.t, err)
	answer, err = io.ReadAll(response.Body)
	Must(b.t, errors.Join(err, response.Body.Close()))
	return response.StatusCode, answer
}

// API is a Request that must succeed. It returns the answer decoded, or nil.
func (b *Broker) API(method, path string, body any) (answer any) {
	b.t.Helper()
	status, text := b.Request(method, path, body)
	if status >= http.StatusMultipleChoices || len(text) > 0 && json.Unmarshal(text, &answer) != nil {
		b.t.Fatalf("%s %s: %d %s", method, path, status, text)
	}
	return answer
}

// Channel has a connection of its own, and is in confirm mode.
func (b *Broker) Channel() *amqp091.Channel {
	b.t.Helper()
	conn, err := amqp091.Dial(b.URI())
	Must(b.t, err)
	b.t.Cleanup(func() { _ = conn.Close() }) // the test may have stopped the broker
	ch, err := conn.Channel()
	Must(b.t, err)
	Must(b.t, ch.Confirm(false))
	return ch
}

// RawChannel is one of the client that leaves properties as bytes.
func (b *Broker) RawChannel() *client.Channel {
	b.t.Helper()
	conn, err := client.Dial(b.t.Context(), b.AMQP, nil, client.Config{VHost: b.VHost, User: "guest", Password: "guest"})
	Must(b.t, err)
	b.t.Cleanup(conn.Cut)
	ch, err := conn.Channel()
	Must(b.t, err)
	return ch
}

// Declare makes a durable queue.
func (b *Broker) Declare(queue string, arguments Object) {
	b.t.Helper()
	body := Object{"durable": true}
	if arguments != nil {
		body["arguments"] = arguments
	}
	b.API("PUT", "queues/$V/"+queue, body)
}

// Publish returns when the messages are confirmed.
func (b *Broker) Publish(exchange, key string, messages ...amqp091.Publishing) {
	b.t.Helper()
	ch := b.Channel()
	confirms := make([]*amqp091.DeferredConfirmation, len(messages))
	for i, m := range messages {
		var err error
		confirms[i], err = ch.PublishWithDeferredConfirm(exchange, key, false, false, m)
		Must(b.t, err)
	}
	for i, c := range confirms {
		if !c.Wait() {
			b.t.Fatalf("message %d is not confirmed", i)
		}
	}
}

// Numbered returns persistent messages whose bodies count from first.
func Numbered(first, count int) (all []amqp091.Publishing) {
	for i := range count {
		all = append(all, amqp091.Publishing{DeliveryMode: amqp091.Persistent, Body: []byte(strconv.Itoa(first + i))})
	}
	return all
}

// Take waits for a queue's next messages, and removes them.
func (b *Broker) Take(queue string, count int) (all []amqp091.Delivery) {
	b.t.Helper()
	ch := b.Channel()
	for len(all) < count {
		Await(b.t, func() error {
			d, found, err := ch.Get(queue, true)
			Must(b.t, err)
			if !found {
				return fmt.Errorf("queue %s gave %d messages, want %d", queue, len(all), count)
			}
			all = append(all, d)
			return nil
		})
	}
	return all
}

// WantNumbered takes what Numbered made, in order.
func (b *Broker) WantNumbered(queue string, first, count int) {
	b.t.Helper()
	for i, d := range b.Take(queue, count) {
		if string(d.Body) != strconv.Itoa(first+i) {
			b.t.Fatalf("queue %s gave %q, want %d", queue, d.Body, first+i)
		}
	}
}

// SetDiskAlarm raises or ends a Leveret's.
func (b *Broker) SetDiskAlarm(stands bool) {
	b.t.Helper()
	limit := 1
	if stands {
		limit = 1 << 60
	}
	node := b.API("GET", "overview", nil).(Object)["node"].(string)
	b.API("PUT", "nodes/"+node+"/limits", Object{"disk_free_limit": limit})
	b.AwaitOne("nodes", Object{"disk_free_alarm": stands})
}

// AwaitReady waits until a queue has just so many messages ready.
func (b *Broker) AwaitReady(queue string, count int) {
	b.t.Helper()
	ch := b.Channel()
	Await(b.t, func() error {
		q, err := ch.QueueDeclarePassive(queue, false, false, false, false, nil)
		Must(b.t, err)
		if q.Messages != count {
			return fmt.Errorf("queue %s has %d messages, want %d", queue, q.Messages, count)
		}
		return nil
	})
}

// AwaitOne waits until a list in the API has an object with these fields, and returns it.
func (b *Broker) AwaitOne(path string, fields Object) (found Object) {
	b.t.Helper()
	Await(b.t, func() error {
		list, _ := b.API("GET", path, nil).([]any)
	next:
		for _, item := range list {
			found, _ = item.(Object)
			for name, want := range fields {
				if fmt.Sprint(found[name]) != fmt.Sprint(want) {
					continue next
				}
			}
			return nil
		}
		return fmt.Errorf("%s has nothing with %v: %v", path, fields, list)
	})
	return found
}
