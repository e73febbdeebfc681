package messages

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"os"
	"time"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/amqp/tablejson"
	"github.com/leveret/leveret/mgmt/internal/form"
	"github.com/leveret/leveret/mgmt/internal/object"
	"github.com/leveret/leveret/persist"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/session"
	"github.com/leveret/leveret/vhost"
)

// One request holds at most this many messages, for this long, and takes no
// more once their bodies and properties come to this many bytes.
const (
	maxCount   = 10_000
	maxBytes   = 64 << 20
	getTimeout = 5 * time.Minute
)

// Order is the body of a request to get messages.
type Order struct {
	AckMode  string    `json:"ackmode"`
	Count    *form.Int `json:"count"`
	Encoding string    `json:"encoding"`
	Truncate *form.Int `json:"truncate"`
}

// A get that requeues only looks, so it uses up no delivery limit and starts no retry delay.
var ackModes = map[string]queue.Outcome{
	"ack_requeue_false": queue.Ack, "ack_requeue_true": queue.Restore, "reject_requeue_false": queue.Discard, "reject_requeue_true": queue.Restore,
}

// IsComplete reports whether o has the fields that Get needs.
func (o Order) IsComplete() bool { return o.AckMode != "" && o.Count != nil && o.Encoding != "" }

func (o Order) check() error {
	switch _, known := ackModes[o.AckMode]; {
	case !known:
		return fmt.Errorf("ackmode must be ack_requeue_true, ack_requeue_false, reject_requeue_true or reject_requeue_false, not %.40q", o.AckMode)
	case o.Encoding != "auto" && o.Encoding != "base64":
		return fmt.Errorf("encoding must be auto or base64, not %.40q", o.Encoding)
	case *o.Count < 0 || o.Truncate != nil && *o.Truncate < 0:
		return errors.New("count and truncate cannot be negative")
	}
	return nil
}

// getting is one request's messages, which its visit holds until all are sent.
type getting struct {
	Order
	visit *session.Visit
	store *persist.Store
	queue *vhost.Queue
	first *session.Got // nil if there is none, or none is wanted
	count int
	bytes uint64
}

// Get returns what writes the messages, settles them and ends the visit. It holds
// the first already, so it must be served. After an error, the caller ends the visit.
func (o Order) Get(visit *session.Visit, store *persist.Store, name string) (http.Handler, error) {
	if err := o.check(); err != nil {
		return nil, err
	}
	q, err := visit.ReadableQueue(name)
	if err != nil {
		return nil, err
	}
	if q.Messages().CheckGet() != nil { // AMQP's reason would name a method that this client never sent
		return nil, fmt.Errorf("queue '%s' is a stream, which has no get", name)
	}
	g := &getting{Order: o, visit: visit, store: store, queue: q}
	if *o.Count > 0 { // while a failure can still have its status
		g.first, err = visit.Get(q)
	}
	return g, err
}

// ServeHTTP settles only after the socket has taken the whole array, and before
// the response ends, so a client that reads to the end sees the effect.
func (g *getting) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	outcome := queue.Restore
	defer func() { g.visit.End(outcome) }()
	control := http.NewResponseController(w)
	w.Header().Set("Content-Type", "application/json")
	if ackModes[g.AckMode] != queue.Restore {
		// The answer ends when the connection does. A chunked one would lack its last chunk if the
		// node died once the messages were gone, and its client would throw it away.
		w.Header().Set("Transfer-Encoding", "identity")
	}

	out := bufio.NewWriter(timedWriter{w, time.Now().Add(getTimeout)}) // it keeps its first error for Flush
	_ = out.WriteByte('[')
	for got := g.first; got != nil; got = g.next() {
		if g.write(out, got) != nil || r.Context().Err() != nil {
			break
		}
	}
	if out.Flush() != nil || control.Flush() != nil || r.Context().Err() != nil {
		panic(http.ErrAbortHandler)
	}
	if _, err := w.Write([]byte{']'}); err == nil && control.Flush() == nil {
		outcome = ackModes[g.AckMode]
	}
}

// next returns nil once the answer is complete.
func (g *getting) next() *session.Got {
	if g.count >= int(min(*g.Count, maxCount)) || g.bytes >= maxBytes {
		return nil
	}
	got, _ := g.visit.Get(g.queue) // a queue that has gone or lost its leader gives no more
	return got
}

// timedWriter bounds a whole response. The listener bounds only each stall.
type timedWriter struct {
	io.Writer
	deadline time.Time
}

func (w timedWriter) Write(p []byte) (int, error) {
	if time.Now().After(w.deadline) {
		return 0, os.ErrDeadlineExceeded
	}
	return w.Writer.Write(p)
}

func (g *getting) write(out *bufio.Writer, got *session.Got) error {
	if g.count > 0 {
		_ = out.WriteByte(',')
	}
	c := &got.Content
	g.count++
	g.bytes += c.BodySize() + uint64(len(c.Properties))
	body := payload{store: g.store, content: c, limit: math.MaxInt64}
	if g.Truncate != nil {
		body.limit = uint64(*g.Truncate)
	}
	encoding, write := "base64", body.writeBase64
	if g.Encoding == "auto" && body.isText() {
		encoding, write = "string", body.writeText
	}
	head := object.Append(nil, object.Object{
		"payload_bytes", int64(c.BodySize()), "redelivered", got.Redelivered, "exchange", string(c.Exchange), "routing_key", string(c.RoutingKey),
		"message_count", got.Left, "properties", properties(c.Properties), "payload_encoding", encoding,
	}, nil)
	_, _ = out.Write(append(head[:len(head)-1], `,"payload":"`...))
	write(out)
	_, err := out.WriteString(`"}`)
	return err
}

func properties(raw []byte) any {
	var p amqp.Properties
	if p.Parse(raw) != nil || p.Present == 0 {
		return []any{} // RabbitMQ's way to say none
	}
	return tablejson.Plain(p.Table())
}
