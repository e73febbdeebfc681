package crashtest

import (
	"errors"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

var streams = Row{
	Name: "a stream",
	queues: []queue{{name: "log", keepsAll: true, arguments: amqp.Table{
		"x-queue-type": "stream", "x-initial-cluster-size": 3, "x-stream-max-segment-size-bytes": 1 << 20, "x-stream-filter-size-bytes": 16, "x-max-age": "1Y",
	}}},
	clients: []session{read("log")},
}

var streamRetention = Row{
	Name:    "a stream with retention",
	queues:  []queue{{name: "window", alsoLeaves: []string{"maxlen"}, keepsAll: true, arguments: amqp.Table{"x-queue-type": "stream", "x-max-length-bytes": 1000}}},
	clients: []session{read("window")},
}

// log is what the readers of a stream have seen and been promised.
type log struct {
	trims bool
	ids   map[int64]string // by offset
	// The named reader goes on at an offset between these: the one after the last
	// ack that a close-ok has vouched for, and the one after the last that was sent.
	vouched, acked int64
}

func offsetOf(d *amqp.Delivery) int64 {
	offset, _ := d.Headers["x-stream-offset"].(int64)
	return offset
}

func subscribeToStream(ch *amqp.Channel, name string, prefetch int, tracked bool) (<-chan amqp.Delivery, error) {
	if err := ch.Qos(prefetch, 0, false); err != nil {
		return nil, err
	}
	return ch.Consume(name, "reader", false, false, false, false, amqp.Table{"x-stream-offset": "first", "x-stream-automatic-offset-tracking": tracked})
}

// checkOffset wants an offset from low to high, or beyond if retention may have
// come between, and one that no other message has had.
func (l *Ledger) checkOffset(q *queue, d *amqp.Delivery, low, high int64) {
	offset := offsetOf(d)
	if offset < low || offset > high && !q.log.trims {
		l.fault("%s delivers offset %d, want one from %d to %d", q.name, offset, low, high)
	}
	if id, known := q.log.ids[offset]; known && id != d.MessageId {
		l.fault("offset %d of %s was message %s, and is now %s", offset, q.name, id, d.MessageId)
	}
	if d.MessageId != endMarker {
		q.log.ids[offset] = d.MessageId
	}
}

// read goes on where the last session ended, and acknowledges most of what it gets.
func read(name string) session {
	return func(w *worker) error { return w.read(w.queues[name]) }
}

func (w *worker) read(q *queue) error {
	deliveries, err := subscribeToStream(w.ch, q.name, 30, true)
	if err != nil {
		return err
	}
	low, high, acked := q.log.vouched, q.log.acked, q.log.vouched
	for range 1 + w.rand.IntN(8) {
		d, err := w.next(deliveries)
		if err != nil {
			return err
		}
		if d == nil {
			break
		}
		acks := !w.oneIn(3)
		if err := w.note(func() {
			w.identify(q, d, w.life)
			w.checkOffset(q, d, low, high)
			if low, high = offsetOf(d)+1, offsetOf(d)+1; acks {
				acked, q.log.acked = low, max(q.log.acked, low)
			}
		}); err != nil {
			return err
		}
		if acks {
			if err := d.Ack(true); err != nil {
				return err
			}
		}
	}
	if w.oneIn(3) {
		return errHangUp
	}
	return w.request(func() {}, w.close, func() {
		if w.vouches() {
			q.log.vouched = acked
		}
	})
}

func (a *audit) checkStream(q *queue) error {
	declared, err := a.ch.QueueDeclare(q.name, true, false, false, false, q.arguments)
	if err != nil {
		return err
	}
	if err := a.ch.Publish("", q.name, false, false, amqp.Publishing{MessageId: endMarker}); err != nil {
		return err
	}
	var entries []*entry
	var next int64
	err = a.readToMarker(q, false, func(d *amqp.Delivery) bool {
		if a.checkOffset(q, d, next, next); offsetOf(d) > next {
			entries = nil // retention has overtaken them
		}
		if next = offsetOf(d) + 1; d.MessageId != endMarker {
			if e := a.identify(q, d, a.life+1); e != nil {
				entries = append(entries, a.find(e))
			}
		}
		return true
	})
	if err != nil {
		return err
	}
	if a.checkOrder(entries); next-1 > int64(len(entries)) && q.log.trims {
		excuseHead(q, entries)
	} else if declared.Messages != len(entries) {
		a.fault("%s counts %d messages and holds %d", q.name, declared.Messages, len(entries))
	}
	a.checkLosses(q)
	return a.readToMarker(q, true, func(d *amqp.Delivery) bool {
		if a.checkOffset(q, d, q.log.vouched, q.log.acked); !q.log.trims {
			q.log.vouched, q.log.acked = offsetOf(d), offsetOf(d)
		}
		return false
	})
}

// readToMarker shows use each delivery, the marker's too, while it returns true.
func (a *audit) readToMarker(q *queue, tracked bool, use func(*amqp.Delivery) bool) error {
	ch, err := a.Channel()
	if err != nil {
		return err
	}
	deliveries, err := subscribeToStream(ch, q.name, 20, tracked)
	timeout := time.NewTimer(Patience)
	defer timeout.Stop()
	for err == nil {
		select {
		case d, ok := <-deliveries:
			if !ok {
				return amqp.ErrClosed
			}
			if !use(&d) || d.MessageId == endMarker {
				return ch.Close()
			}
			err = d.Ack(false)
		case <-timeout.C:
			err = errors.New("the marker does not come")
		}
	}
	return fmt.Errorf("reading with tracking %t: %w", tracked, err)
}
