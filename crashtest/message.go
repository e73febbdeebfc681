package crashtest

import (
	"bytes"
	"fmt"
	"maps"
	"math/rand/v2"
	"strconv"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

const (
	blobSize    = 1<<20 + 1 // the smallest body that is stored apart from its message
	maxBodySize = 5 << 20   // it takes several frames between nodes
	offsets     = 1 << 16
)

// noise is what every body is cut from, each at an offset of its own.
var noise = sync.OnceValue(func() []byte {
	b := make([]byte, maxBodySize+offsets)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b) // it never fails
	return b
})

type message struct {
	id, life   int
	stream     int // the channel that published it
	size       int
	priority   uint8
	transient  bool
	fleeting   bool // it goes at a restart
	headers    amqp.Table
	expiration string
	keyed      bool // its id is its deduplication key
	delay      time.Duration
	sent       time.Time
}

func (m *message) String() string {
	return fmt.Sprintf("message %d of life %d (%d bytes, priority %d, transient: %t)", m.id, m.life, m.size, m.priority, m.transient)
}

func (m *message) body() []byte { return noise()[m.id%offsets:][:m.size] }

func (m *message) deliveryMode() uint8 {
	if m.transient {
		return amqp.Transient
	}
	return amqp.Persistent
}

// isIn reports whether a delivery is the message, whole.
func (m *message) isIn(d *amqp.Delivery) bool {
	return bytes.Equal(d.Body, m.body()) && d.Priority == m.priority && d.DeliveryMode == m.deliveryMode() && d.Headers["stream"] == int64(m.stream)
}

func (m *message) publishing() amqp.Publishing {
	headers := amqp.Table{"stream": int64(m.stream)}
	maps.Copy(headers, m.headers)
	if m.keyed {
		headers[keyHeader] = m.id
	}
	if m.delay > 0 {
		headers["x-delay"] = m.delay.Milliseconds()
	}
	return amqp.Publishing{
		MessageId: strconv.Itoa(m.id), Headers: headers,
		DeliveryMode: m.deliveryMode(), Priority: m.priority, Expiration: m.expiration, Body: m.body(),
	}
}

// identify returns the entry of a delivery, having checked that it is whole
// and has a right to exist. It returns nil for one that the ledger lacks.
func (l *Ledger) identify(q *queue, d *amqp.Delivery, life int) *entry {
	id, err := strconv.Atoi(d.MessageId)
	e := q.entries[id]
	switch {
	case err != nil || e == nil:
		l.fault("%s has message %q, which was never sent there, is not due or was gone in an earlier life", q.name, d.MessageId)
	case !e.isIn(d):
		l.fault("%v is damaged: %d bytes, priority %d, mode %d, headers %v", e, len(d.Body), d.Priority, d.DeliveryMode, d.Headers)
	case e.stored == absent:
		l.fault("%v is back, though it was removed or never committed", e)
	case e.fleeting && e.life < life:
		l.fault("%v has survived a crash", e)
	case time.Since(e.sent) < e.delay:
		l.fault("%v has come before its delay of %v", e, e.delay)
	}
	return e
}

// delivered is identify for a message that has not been dead-lettered.
func (l *Ledger) delivered(q *queue, d *amqp.Delivery, life int) *entry {
	e := l.identify(q, d, life)
	if e == nil {
		return nil
	}
	if e.mustBeDead {
		l.fault("%v is back, though it was rejected", e)
	}
	if !d.Redelivered && !q.repeats && !q.roams && (e.firstTime || e.deliveredIn != 0 && e.deliveredIn < life) {
		l.fault("%v is repeated and does not say redelivered", e)
	}
	return e
}
