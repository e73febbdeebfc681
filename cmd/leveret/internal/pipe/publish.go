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
	"time"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/amqp/client"

	"github.com/leveret/leveret/amqp/tablejson"
)

const (
	window = 1000
	// maxLineBytes holds the largest usual body in base64.
	maxLineBytes = 256 << 20

	transient, persistent = 1, 2
)

// Publisher sends each line as a message, and waits for its confirm.
type Publisher struct {
	Place
	// These beat what a JSON line says.
	ContentType string
	Headers     amqp.Table
	Transient   bool
	// Patience bounds the wait for a confirm.
	Patience time.Duration
}

type message struct {
	exchange, key string
	properties    properties
	body          []byte
}

type numbered struct {
	line int
	message
	err error
}

type unconfirmed struct {
	line int
	tag  uint64
	// sum tells whose a return is, as that has no tag.
	sum uint32
}

func sumOf(m *client.Message) (sum uint32) {
	for _, part := range [][]byte{[]byte(m.Exchange), []byte(m.RoutingKey), m.Properties, m.Body} {
		sum = crc32.Update(sum+1, crc32.IEEETable, part)
	}
	return sum
}

// answers are what the broker has said of the messages that are not counted yet.
type answers struct {
	taken   map[uint64]bool // by tag
	returns []client.Message
}

// note leaves alone the tags below oldest, which are counted.
func (a *answers) note(e client.Event, oldest uint64) {
	var last uint64
	var multiple, taken bool
	switch m := e.Method.(type) {
	case *amqp.BasicAck:
		last, multiple, taken = m.DeliveryTag, m.Multiple, true
	case *amqp.BasicNack:
		last, multiple = m.DeliveryTag, m.Multiple
	default:
		a.returns = append(a.returns, e.Message)
		return
	}
	first := last
	if multiple {
		first = oldest
	}
	for tag := first; tag <= min(last, oldest+2*window); tag++ {
		if _, known := a.taken[tag]; !known {
			a.taken[tag] = taken
		}
	}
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
	if _, err := s.Call(&amqp.ConfirmSelect{}); err != nil {
		return 0, err
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	messages, sent, failed := make(chan numbered), make(chan unconfirmed, window), make(chan error, 1)
	go p.read(ctx, in, messages) // a read cannot be interrupted, so nothing waits for this
	said := answers{taken: map[uint64]bool{}}
	go func() {
		defer close(sent)
		failed <- s.send(ctx, messages, sent)
	}()
	var unplaced *client.Message // the cause of err, until its line is known
	for u := range sent {
		if refusal := s.await(u, &said, p.Patience); refusal == nil {
			published++
		} else {
			err = cmp.Or(err, refusal)
		}
		for _, r := range said.returns { // each comes before its confirm
			published--
			if err == nil {
				unplaced = &r
				err = fmt.Errorf("no queue takes a message to exchange %q with key %q", r.Exchange, r.RoutingKey)
			}
		}
		said.returns = nil
		if unplaced != nil && u.sum == sumOf(unplaced) {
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
			if !more {
				return nil
			}
			var tag uint64
			out := client.Message{Exchange: m.exchange, RoutingKey: m.key, Properties: m.properties.encode(), Body: m.body}
			if m.err == nil {
				tag, m.err = s.Publish(&out, true)
			}
			if m.err != nil {
				return fmt.Errorf("line %d: %w", m.line, m.err)
			}
			sent <- unconfirmed{m.line, tag, sumOf(&out)}
		case <-ctx.Done():
			return errors.New("interrupted")
		}
	}
}

func (s *session) await(u unconfirmed, said *answers, patience time.Duration) error {
	for {
		taken, known := said.taken[u.tag]
		delete(said.taken, u.tag)
		if taken {
			return nil
		} else if known {
			return fmt.Errorf("line %d is not confirmed: the broker refused it", u.line)
		}
		e, err := s.Receive(patience)
		if errors.Is(err, client.ErrTimeout) {
			s.conn.Cut()
			return fmt.Errorf("line %d: no confirm came in %v: %s", u.line, patience, cmp.Or(s.conn.Blocked(), "the broker does not answer"))
		} else if err != nil { // perhaps for a later line's fault
			return fmt.Errorf("line %d and later ones are not confirmed, though some may have arrived: %w", u.line, err)
		}
		said.note(e, u.tag)
	}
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
			m.message, m.err = p.message(text)
		}
		select {
		case messages <- m:
		case <-ctx.Done():
			return
		}
	}
}

func (p Publisher) message(text []byte) (m message, err error) {
	if !p.JSON {
		m.body = bytes.Clone(text)
	} else if m, err = parseLine(text); err != nil {
		return m, err
	}
	if p.Queue != "" {
		m.exchange, m.key = "", p.Queue
	}
	m.exchange = *cmp.Or(p.Exchange, &m.exchange)
	m.key = *cmp.Or(p.RoutingKey, &m.key)
	given := &m.properties
	given.ContentType = cmp.Or(p.ContentType, given.ContentType)
	given.DeliveryMode = cmp.Or(given.DeliveryMode, persistent)
	if p.Transient {
		given.DeliveryMode = transient
	}
	for _, header := range p.Headers {
		given.Headers = tablejson.Table(amqp.Table(given.Headers).With(header.Name, header.Value))
	}
	return m, nil
}
