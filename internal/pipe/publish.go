package pipe

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"maps"
	"reflect"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/leveret/leveret/internal/link/pump"
)

const (
	window = 1000
	// maxLineBytes holds the largest usual body in base64.
	maxLineBytes = 256 << 20
)

// Publisher sends each line as a message, and waits for its confirm.
type Publisher struct {
	Place
	// These beat what a JSON line says.
	ContentType string
	Headers     amqp091.Table
	Transient   bool
	// Patience bounds the wait for a confirm.
	Patience time.Duration
}

type numbered struct {
	line int
	pump.Message
	err error
}

type unconfirmed struct {
	line    int
	confirm *amqp091.DeferredConfirmation
	// A return has no number, so these tell whose it is.
	exchange, key string
	headers       amqp091.Table
	bodySum       uint32
}

func (u unconfirmed) cameBackAs(r *amqp091.Return) bool {
	return u.exchange == r.Exchange && u.key == r.RoutingKey && u.bodySum == crc32.ChecksumIEEE(r.Body) &&
		maps.EqualFunc(u.headers, r.Headers, reflect.DeepEqual)
}

// Run stops at the first line that fails, or when ctx ends, and returns how many messages a queue has taken.
func (p Publisher) Run(ctx context.Context, in io.Reader) (published int, err error) {
	if p.Queue == "" && p.Exchange == nil && !p.JSON {
		return 0, errors.New("give --queue or --exchange")
	}
	s, err := p.open(ctx, "leveret publish")
	if err != nil {
		return 0, err
	}
	defer func() { _ = s.conn.Close() }() // the confirms have said all
	if err := s.Confirm(false); err != nil {
		return 0, err
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	messages, sent, failed := make(chan numbered), make(chan unconfirmed, window), make(chan error, 1)
	go p.read(ctx, in, messages) // a read cannot be interrupted, so nothing waits for this
	returns := s.NotifyReturn(make(chan amqp091.Return, window+2))
	go func() {
		defer close(sent)
		failed <- s.send(ctx, messages, sent)
	}()
	var unplaced *amqp091.Return // the cause of err, until its line is known
	for u := range sent {
		if refusal := s.await(u, p.Patience); refusal == nil {
			published++
		} else {
			err = cmp.Or(err, refusal)
		}
		for drained := false; !drained; {
			select {
			case r, open := <-returns: // each comes before its confirm
				if drained = !open; open {
					if published--; err == nil {
						unplaced, err = &r, fmt.Errorf("no queue takes a message to exchange %q with key %q", r.Exchange, r.RoutingKey)
					}
				}
			default:
				drained = true
			}
		}
		if unplaced != nil && u.cameBackAs(unplaced) {
			unplaced, err = nil, fmt.Errorf("line %d: %w", u.line, err)
		}
		if err != nil {
			stop()
		}
	}
	return max(published, 0), cmp.Or(err, <-failed)
}

func (s *session) send(ctx context.Context, messages <-chan numbered, sent chan<- unconfirmed) error {
	for {
		select {
		case m, more := <-messages:
			var confirm *amqp091.DeferredConfirmation
			if !more {
				return nil
			} else if m.err == nil {
				confirm, m.err = s.PublishWithDeferredConfirm(m.Exchange, m.Key, true, false, m.Publishing)
			}
			if m.err != nil {
				return fmt.Errorf("line %d: %w", m.line, m.err)
			}
			sent <- unconfirmed{m.line, confirm, m.Exchange, m.Key, m.Headers, crc32.ChecksumIEEE(m.Body)}
		case <-ctx.Done():
			return errors.New("interrupted")
		}
	}
}

func (s *session) await(u unconfirmed, patience time.Duration) error {
	limit := time.NewTimer(patience)
	defer limit.Stop()
	select {
	case <-u.confirm.Done():
	case <-limit.C:
		defer s.conn.Cut()
		return fmt.Errorf("line %d: no confirm came in %v: %s", u.line, patience, cmp.Or(s.conn.Blocked(), "the broker does not answer"))
	}
	if u.confirm.Acked() {
		return nil
	}
	if s.IsClosed() { // perhaps for a later line's fault
		return fmt.Errorf("line %d and later ones are not confirmed, though some may have arrived: %w", u.line, s.explain(amqp091.ErrClosed))
	}
	return fmt.Errorf("line %d is not confirmed: the broker refused it", u.line)
}

func (p Publisher) read(ctx context.Context, in io.Reader, messages chan<- numbered) {
	defer close(messages)
	lines := bufio.NewScanner(in)
	lines.Buffer(nil, maxLineBytes)
	for m := (numbered{line: 1}); m.err == nil; m.line++ {
		if !lines.Scan() {
			if m.err = lines.Err(); m.err == nil {
				return
			}
		} else if text := lines.Bytes(); m.line == 1 && (bytes.HasPrefix(text, []byte{0xFF, 0xFE}) || bytes.HasPrefix(text, []byte{0xFE, 0xFF})) {
			m.err = errors.New("the input is UTF-16: save it as UTF-8")
		} else {
			if m.line == 1 {
				text = bytes.TrimPrefix(text, []byte("\uFEFF"))
			}
			if p.JSON && len(bytes.TrimSpace(text)) == 0 {
				continue
			}
			m.Message, m.err = p.message(text)
		}
		select {
		case messages <- m:
		case <-ctx.Done():
			return
		}
	}
}

func (p Publisher) message(text []byte) (m pump.Message, err error) {
	if !p.JSON {
		m.Body, m.Headers = bytes.Clone(text), amqp091.Table{}
	} else if m, err = parseLine(text); err != nil {
		return m, err
	}
	if p.Queue != "" {
		m.Exchange, m.Key = "", p.Queue
	}
	m.Exchange, m.Key = *cmp.Or(p.Exchange, &m.Exchange), *cmp.Or(p.RoutingKey, &m.Key)
	m.ContentType, m.DeliveryMode = cmp.Or(p.ContentType, m.ContentType), cmp.Or(m.DeliveryMode, amqp091.Persistent)
	if maps.Copy(m.Headers, p.Headers); p.Transient {
		m.DeliveryMode = amqp091.Transient
	}
	return m, nil
}
