package pipe

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/amqp/client"
	"github.com/leveret/leveret/amqp/tablejson"
)

const (
	// window bounds the lines that wait for their confirms.
	window = 1000
	// maxLineBytes holds the largest usual body in base64.
	maxLineBytes = 256 << 20
	// readBytes is what a pipe usually holds.
	readBytes = 64 << 10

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

// input is a line's message, or why there is none.
type input struct {
	line int
	message
	err error
	// reached, if set, makes this a barrier, as in unconfirmed.
	reached chan struct{}
}

// Run stops at the first line that fails, or when ctx ends, and returns how many messages a queue has taken.
// One goroutine reads, one sends, and this one counts the confirms.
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
	inputs := make(chan input)
	sent := make(chan unconfirmed, window)
	sendErr := make(chan error, 1)
	go p.read(ctx, in, inputs) // a read cannot be interrupted, so nothing waits for this
	go func() {
		defer close(sent)
		sendErr <- s.send(ctx, inputs, sent)
	}()
	t := tally{session: s, patience: p.Patience, acked: map[uint64]bool{}}
	for u := range sent {
		if u.reached == nil {
			t.count(u)
		} else if t.err == nil {
			close(u.reached)
		}
		if t.err != nil {
			stop()
		}
	}
	return max(t.published, 0), cmp.Or(t.err, <-sendErr)
}

func (s *session) send(ctx context.Context, inputs <-chan input, sent chan<- unconfirmed) error {
	for {
		var in input
		var more bool
		select {
		case in, more = <-inputs:
		case <-ctx.Done():
		}
		switch {
		case ctx.Err() != nil:
			return errors.New("interrupted")
		case !more:
			return nil
		case in.err != nil:
			return fmt.Errorf("line %d: %w", in.line, in.err)
		case in.reached != nil:
			sent <- unconfirmed{reached: in.reached}
			continue
		}
		out := client.Message{Exchange: in.exchange, RoutingKey: in.key, Properties: in.properties.encode(), Body: in.body}
		tag, err := s.Publish(&out, true)
		if err != nil {
			return fmt.Errorf("line %d: %w", in.line, err)
		}
		sent <- unconfirmed{line: in.line, tag: tag, sum: sumOf(&out)}
	}
}

// read ends after the first line that has an error.
func (p Publisher) read(ctx context.Context, source io.Reader, inputs chan<- input) {
	defer close(inputs)
	// A scanner reads on only once it has given out each whole line that it has.
	source = readWithoutTaking(ctx, source, func() error { return awaitConfirms(ctx, inputs) })
	lines := bufio.NewScanner(source)
	lines.Buffer(make([]byte, readBytes), maxLineBytes)
	for number := 1; ; number++ {
		found := lines.Scan()
		// At an error the scanner still gives out the part of a line that came before it.
		in := input{line: number, err: lines.Err()}
		if !found && in.err == nil {
			return
		}
		text := lines.Bytes()
		if number == 1 && in.err == nil {
			text, in.err = cutByteOrderMark(text)
		}
		if in.err == nil && p.JSON && len(bytes.TrimSpace(text)) == 0 {
			continue
		}
		if in.err == nil {
			in.message, in.err = p.message(text)
		}
		if !pass(ctx, inputs, in) || in.err != nil {
			return
		}
	}
}

// cutByteOrderMark decodes nothing, as a body need not be text.
func cutByteOrderMark(line []byte) ([]byte, error) {
	if bytes.HasPrefix(line, []byte{0xFF, 0xFE}) || bytes.HasPrefix(line, []byte{0xFE, 0xFF}) {
		return nil, errors.New("the input is UTF-16: save it as UTF-8")
	}
	return bytes.TrimPrefix(line, []byte("\uFEFF")), nil
}

// pass reports whether the sender has taken in.
func pass(ctx context.Context, inputs chan<- input, in input) bool {
	select {
	case inputs <- in:
		return true
	case <-ctx.Done():
		return false
	}
}

// awaitConfirms returns nil once each line so far is published.
func awaitConfirms(ctx context.Context, inputs chan<- input) error {
	reached := make(chan struct{})
	pass(ctx, inputs, input{reached: reached})
	select {
	case <-reached:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (p Publisher) message(text []byte) (m message, err error) {
	if p.JSON {
		m, err = parseLine(text)
		if err != nil {
			return m, err
		}
	} else {
		m.body = bytes.Clone(text)
	}
	if p.Queue != "" {
		m.exchange = ""
		m.key = p.Queue
	}
	if p.Exchange != nil {
		m.exchange = *p.Exchange
	}
	if p.RoutingKey != nil {
		m.key = *p.RoutingKey
	}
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
