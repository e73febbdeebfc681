package pipe

import (
	"cmp"
	"errors"
	"fmt"
	"hash/crc32"
	"time"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/amqp/client"
)

// unconfirmed is a line that has been sent.
type unconfirmed struct {
	line int
	tag  uint64
	// sum tells whose a return is, as that has no tag.
	sum uint32
	// reached, if set, makes this a barrier and no line. It is closed if all lines before it are published.
	reached chan struct{}
}

func sumOf(m *client.Message) (sum uint32) {
	for _, part := range [][]byte{[]byte(m.Exchange), []byte(m.RoutingKey), m.Properties, m.Body} {
		sum = crc32.Update(sum+1, crc32.IEEETable, part)
	}
	return sum
}

// tally matches the broker's answers to the lines, in the order of the lines.
type tally struct {
	*session
	patience time.Duration

	// acked and returns are the answers that are not counted yet. A tag that was nacked maps to false.
	acked   map[uint64]bool
	returns []client.Message

	published int
	// err is the first failure.
	err error
	// returned is the message that err is about, until its line is known.
	returned *client.Message
}

// count waits for one line's confirm.
func (t *tally) count(u unconfirmed) {
	if err := t.await(u); err != nil {
		t.err = cmp.Or(t.err, err)
	} else {
		t.published++
	}
	for _, r := range t.returns { // each comes before its confirm
		t.published--
		if t.err == nil {
			t.returned = &r
			t.err = fmt.Errorf("no queue takes a message to exchange %q with key %q", r.Exchange, r.RoutingKey)
		}
	}
	t.returns = nil
	if t.returned != nil && u.sum == sumOf(t.returned) {
		t.returned = nil
		t.err = fmt.Errorf("line %d: %w", u.line, t.err)
	}
}

func (t *tally) await(u unconfirmed) error {
	for {
		acked, answered := t.acked[u.tag]
		delete(t.acked, u.tag)
		if acked {
			return nil
		}
		if answered {
			return fmt.Errorf("line %d is not confirmed: the broker refused it", u.line)
		}
		e, err := t.Receive(t.patience)
		if errors.Is(err, client.ErrTimeout) {
			t.conn.Cut()
			return fmt.Errorf("line %d: no confirm came in %v: %s", u.line, t.patience, cmp.Or(t.conn.Blocked(), "the broker does not answer"))
		}
		if err != nil { // perhaps for a later line's fault
			return fmt.Errorf("line %d and later ones are not confirmed, though some may have arrived: %w", u.line, err)
		}
		switch m := e.Method.(type) {
		case *amqp.BasicAck:
			t.note(u.tag, m.DeliveryTag, m.Multiple, true)
		case *amqp.BasicNack:
			t.note(u.tag, m.DeliveryTag, m.Multiple, false)
		default:
			t.returns = append(t.returns, e.Message)
		}
	}
}

// note records an ack or a nack. The tags below oldest are counted already.
func (t *tally) note(oldest, last uint64, multiple, acked bool) {
	first := last
	if multiple {
		first = oldest
	}
	last = min(last, oldest+2*window) // no more can have been sent
	for tag := first; tag <= last; tag++ {
		if _, answered := t.acked[tag]; !answered {
			t.acked[tag] = acked
		}
	}
}
