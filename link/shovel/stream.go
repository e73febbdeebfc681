package shovel

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/amqp/client"
	"github.com/leveret/leveret/link"
	"github.com/leveret/leveret/link/dial"
	"github.com/leveret/leveret/link/pump"
	"github.com/leveret/leveret/message"
	"github.com/leveret/leveret/topology/linkspec"
	"github.com/leveret/leveret/vhost/setting"
)

// A stream does not remember its readers, and AMQP tells an offset only by
// delivering a message. So a shovel looks where it starts before it runs, and
// from then on stores the offset of the first message that it has not moved.

const (
	positionInterval = time.Second
	// A stream that says it has messages has firstWait to send one. RabbitMQ's
	// says for some seconds that it has none, so that one has emptyWait.
	firstWait, emptyWait = 5 * time.Second, 500 * time.Millisecond
	// chunkWait is for the rest of the last chunk, with which RabbitMQ starts.
	chunkWait = 200 * time.Millisecond
	// clockDoubt is how far the source's clock may be behind.
	clockDoubt = 10 * time.Minute

	lookPrefetch = 1 << 14
)

// position is where a shovel goes on.
type position struct {
	// These say what it is about. Start is the x-stream-offset of the shovel's settings.
	Queue   string   `json:"queue"`
	VHost   string   `json:"vhost"`
	Start   string   `json:"start"`
	Broker  string   `json:"broker"`
	Address []string `json:"address"`

	// Next is an offset. While none is known, Since is a time at which the stream had nothing to move.
	Next  int64 `json:"next"`
	Since int64 `json:"since,omitempty"`
}

// stream is what a task knows of a source that may be one.
type stream struct {
	// isNone saves asking again.
	isNone bool

	mu sync.Mutex
	// position is nil until one is needed. stored is the link's note, as last read or written.
	position *position
	stored   string
	// unsettled are the offsets on their way, and seen is the one after the highest.
	unsettled map[int64]struct{}
	seen      int64
}

// findPosition leaves no position if the source is no stream, or the shovel's own start cannot skip anything.
func (t *task) findPosition(r *link.Run, c *dial.Conn, q *amqp.QueueDeclareOk) error {
	s := &t.stream
	if t.Source.HasExchange || s.isNone || t.isOwnQueue(c.URI) {
		s.position = nil
		return nil
	}
	start, _ := t.ConsumerArguments.Get(message.StreamOffset)
	about := position{Queue: q.Queue, VHost: c.URI.VHost, Start: fmt.Sprint(start), Broker: c.Broker()}
	for _, u := range t.Source.URIs {
		about.Address = append(about.Address, u.Host)
	}
	if s.position == nil && r.Stores() {
		s.stored = r.Position()
		var noted position
		if json.Unmarshal([]byte(s.stored), &noted) == nil && noted.isAbout(about) {
			s.position = &noted
		}
	}
	look := looker{c, q}
	var err error
	if s.position == nil {
		about.Next, about.Since, err = look.start(start)
	} else {
		about.Next, about.Since, err = look.resume(s.position)
	}
	if errors.Is(err, errNoStream) {
		s.isNone = true
		s.position = nil
		return nil
	} else if err != nil {
		return err
	}
	s.position = &about
	return s.store(r)
}

// isOwnQueue reports whether the source is on this broker and no stream, which spares the log a refusal.
func (t *task) isOwnQueue(u linkspec.URI) bool {
	v := t.topology.VHost(u.VHost)
	if !u.InProcess() || v == nil {
		return false
	}
	q := v.FindQueue(t.Source.Queue)
	return q != nil && q.Info().Type != setting.Stream
}

// isAbout lets a broker change its name or its address, but not both at once.
func (p *position) isAbout(other position) bool {
	sameAddress := slices.ContainsFunc(p.Address, func(host string) bool { return slices.Contains(other.Address, host) })
	return p.Queue == other.Queue && p.VHost == other.VHost && p.Start == other.Start && (p.Broker == other.Broker || sameAddress)
}

// arguments returns the consumer's.
func (s *stream) arguments(given amqp.Table) amqp.Table {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.position == nil:
		return given
	case s.position.Since != 0:
		return given.With(message.StreamOffset, amqp.Timestamp(s.position.Since))
	}
	return given.With(message.StreamOffset, s.position.Next)
}

// follow has the position follow a pump, until stop is called.
func (s *stream) follow(r *link.Run, p *pump.Pump) (stop func()) {
	s.unsettled = map[int64]struct{}{}
	s.seen = 0
	route, settled := p.Route, p.Settled
	p.Route = func(d *client.Event, m *client.Message) bool {
		s.note(d, true)
		return route(d, m)
	}
	p.Settled = func(d *client.Event) {
		s.note(d, false)
		if settled != nil {
			settled(d)
		}
	}
	stopping := make(chan struct{})
	var storing sync.WaitGroup
	storing.Go(func() {
		for last := false; !last; {
			select {
			case <-time.After(positionInterval):
			case <-stopping:
				last = true
			}
			s.advance()
			if err := s.store(r); err != nil { // an older one only repeats messages
				r.Log.Debug().Err(err).Msg("a shovel's offset is not stored")
			}
		}
	})
	return func() {
		close(stopping)
		storing.Wait()
	}
}

func (s *stream) note(d *client.Event, unsettled bool) {
	offset, found := pump.IntegerHeader(&d.Message, message.StreamOffset)
	if !found {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if unsettled {
		s.unsettled[offset] = struct{}{}
		s.seen = offset + 1
	} else {
		delete(s.unsettled, offset)
	}
}

// advance stops at a message that the target has refused, though later ones have passed it.
func (s *stream) advance() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.seen == 0 {
		return
	}
	s.position.Since = 0
	s.position.Next = s.seen
	for offset := range s.unsettled {
		s.position.Next = min(s.position.Next, offset)
	}
}

func (s *stream) store(r *link.Run) error {
	s.mu.Lock()
	value, _ := json.Marshal(s.position) // it has only strings and numbers
	s.mu.Unlock()
	if !r.Stores() || string(value) == s.stored {
		return nil
	}
	if err := r.KeepPosition(s.stored, string(value)); err != nil {
		// A cluster may have stored it all the same. One that is gone went with the shovel, and must stay so.
		if now := r.Position(); now != "" {
			s.stored = now
		}
		return fmt.Errorf("cannot store the stream's offset: %w", err)
	}
	s.stored = string(value)
	return nil
}

var errNoStream = errors.New("the queue is no stream")

// looker reads a stream to learn offsets, and acknowledges nothing.
type looker struct {
	conn  *dial.Conn
	queue *amqp.QueueDeclareOk
}

// start turns a shovel's x-stream-offset into a position.
func (l looker) start(given any) (next, since int64, err error) {
	began := time.Now()
	if offset, isNumber := amqp.Integer(given); isNumber && offset >= 0 {
		return offset, 0, nil
	}
	if given == "first" {
		return 0, 0, nil
	}
	if given != nil && given != "next" {
		first, found, err := l.read(given, func(int64) time.Duration { return 0 })
		if found || err != nil {
			return first, 0, err
		}
	}
	// The lull never comes while the stream is published to, and any message from now on will do.
	last, found, err := l.read("last", func(int64) time.Duration {
		if l.conn.IsLeveret() {
			return 0
		}
		return min(chunkWait, firstWait-time.Since(began))
	})
	if found || err != nil {
		return last + 1, 0, err
	}
	return 0, began.Add(-clockDoubt).Unix(), nil
}

// resume starts over if the stream ends before the position, as one that was declared anew does.
func (l looker) resume(p *position) (next, since int64, err error) {
	if p.Next == 0 || fmt.Sprint(p.Next) == p.Start { // nothing is moved yet
		return p.Next, p.Since, nil
	}
	last, found, err := l.read("last", func(offset int64) time.Duration {
		if offset+1 >= p.Next || l.conn.IsLeveret() {
			return 0
		}
		return firstWait
	})
	switch {
	case err != nil:
		return 0, 0, err
	case found && last+1 < p.Next:
		return 0, 0, nil
	case !found && l.queue.MessageCount == 0:
		return 0, time.Now().Add(-clockDoubt).Unix(), nil
	}
	return p.Next, 0, nil
}

// read returns the last offset that it gets. After each, patience says how long to wait for another.
func (l looker) read(from any, patience func(offset int64) time.Duration) (last int64, found bool, err error) {
	prefetch := lookPrefetch
	if l.conn.IsLeveret() {
		prefetch = 1
	}
	in, err := l.conn.Consume(&amqp.BasicConsume{Queue: l.queue.Queue, Arguments: amqp.Table{{Name: message.StreamOffset, Value: from}}}, prefetch)
	if client.RefusedWith(err, amqp.PreconditionFailed) {
		return 0, false, errNoStream
	} else if err != nil {
		return 0, false, err
	}
	defer in.Close() //nolint:errcheck // the next request meets a broken connection too
	wait := firstWait
	if l.queue.MessageCount == 0 {
		wait = emptyWait
	}
	for wait > 0 {
		d, err := in.Receive(wait)
		if errors.Is(err, client.ErrTimeout) {
			break
		} else if err != nil {
			return 0, false, err
		}
		if d.Tag == 0 {
			return 0, false, pump.ErrSourceEnded
		}
		last, found = pump.IntegerHeader(&d.Message, message.StreamOffset)
		if !found { // a broker that knows no streams has ignored the argument
			return 0, false, errNoStream
		}
		wait = patience(last)
	}
	return last, found, nil
}
