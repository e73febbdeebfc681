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
	"github.com/leveret/leveret/vhost/setting"
)

// A stream does not remember its readers, and AMQP tells an offset only by
// delivering a message. So a shovel looks where it starts before it runs, and
// from then on stores the offset of the first message that it has not moved.

const positionInterval = time.Second

// position is where a shovel goes on.
type position struct {
	// These say what it is about. Start is the x-stream-offset of the shovel's settings.
	Queue   string   `json:"queue"`
	VHost   string   `json:"vhost"`
	Start   string   `json:"start"`
	Broker  string   `json:"broker"`
	Address []string `json:"address"`

	place
}

// isAtBrokerOf allows for a broker that has changed its name or its address.
func (p position) isAtBrokerOf(other position) bool {
	sameAddress := slices.ContainsFunc(p.Address, func(host string) bool { return slices.Contains(other.Address, host) })
	return sameAddress || p.Broker == other.Broker
}

// place is a point in a stream.
type place struct {
	// Next is an offset. While none is known, Since is a time at which the stream had nothing to move.
	Next  int64 `json:"next"`
	Since int64 `json:"since,omitempty"`
	// Mark tells the stream from one that is declared anew. It is nil until a message has been seen.
	Mark *mark `json:"mark,omitempty"`

	// removed counts the offsets before Next that the stream's retention took while the shovel was away.
	removed int64
}

// mark is a message that was seen in a stream.
type mark struct {
	Offset int64  `json:"offset"`
	Digest uint64 `json:"digest"`
	// SeenAt is in seconds, by this node's clock.
	SeenAt int64 `json:"seen_at"`
}

func newMark(offset int64, m *client.Message) *mark {
	return &mark{Offset: offset, Digest: digest(m), SeenAt: time.Now().Unix()}
}

// stream is what a task knows of a source that may be one.
type stream struct {
	// stored is the link's note, as last read or written.
	stored string
	// isGapless says that each offset is sent, unless retention has removed it. RabbitMQ uses some for itself.
	isGapless bool
	skipped   int64

	// mu guards the fields below while a pump is followed.
	mu sync.Mutex
	// position is nil unless the source is a stream.
	position *position
	// unsettled are the offsets on their way.
	unsettled map[int64]struct{}
	// seen is the offset after the highest that has come, or 0.
	seen int64
	// latest is the message before seen, until the position has its mark.
	latest *client.Message
}

// namedSource waits for a stream that is gone, unless the shovel's settings would declare a stream.
// Another type of queue would keep the stream's owner from declaring it again.
func (t *task) namedSource(r *link.Run, c *dial.Conn) (*amqp.QueueDeclareOk, error) {
	if setting.TypeOf(t.Source.QueueArguments) == setting.Stream || !t.hasPositionAt(r, c) {
		return ensureQueue(c, t.Source)
	}
	q, err := c.Inspect(t.Source.Queue)
	if dial.IsMissing(err) {
		return nil, fmt.Errorf("the shovel waits for its stream to be declared again: %w", err)
	}
	return q, err
}

// hasPositionAt reports whether the shovel has read a stream of its source's name at that broker.
func (t *task) hasPositionAt(r *link.Run, c *dial.Conn) bool {
	var stored position
	if json.Unmarshal([]byte(r.Position()), &stored) != nil {
		return false
	}
	now := t.positionAt(c, t.Source.Queue)
	return stored.Queue == now.Queue && stored.VHost == now.VHost && stored.isAtBrokerOf(now)
}

// positionAt returns one that has no place yet.
func (t *task) positionAt(c *dial.Conn, queue string) position {
	start, _ := t.ConsumerArguments.Get(message.StreamOffset)
	p := position{Queue: queue, VHost: c.URI.VHost, Start: fmt.Sprint(start), Broker: c.Broker()}
	for _, u := range t.Source.URIs {
		p.Address = append(p.Address, u.Host)
	}
	return p
}

// findPosition leaves no position if the source is no stream.
func (t *task) findPosition(r *link.Run, c *dial.Conn, q *amqp.QueueDeclareOk, kind setting.QueueType) (err error) {
	s := &t.stream
	if kind != setting.Stream {
		s.position = nil
		return nil
	}

	start, _ := t.ConsumerArguments.Get(message.StreamOffset)
	now := t.positionAt(c, q.Queue)
	before := s.position
	if before == nil {
		s.stored = r.Position()
		_ = json.Unmarshal([]byte(s.stored), &before) // with no note it stays nil
	}
	now.place, err = looker{c, q}.find(before, now, start)
	if errors.Is(err, errNoStream) {
		s.position = nil
		return nil
	}
	if err != nil {
		return err
	}
	s.position = &now
	_, filters := t.ConsumerArguments.Get("x-stream-filter")
	s.isGapless = c.IsLeveret() && !filters
	if now.removed > 0 {
		s.noteSkipped(r, now.removed)
	}
	return s.store(r)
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
	route := p.Route
	p.Route = func(d *client.Event, m *client.Message) bool {
		s.noteTaken(r, d)
		return route(d, m)
	}
	settled := p.Settled
	p.Settled = func(d *client.Event) {
		s.noteSettled(d)
		if settled != nil {
			settled(d)
		}
	}
	stopping := make(chan struct{})
	var storing sync.WaitGroup
	storing.Go(func() { s.keepStoring(r, stopping) })
	return func() {
		close(stopping)
		storing.Wait()
	}
}

// keepStoring stores the position at intervals, and a last time when it is stopped.
func (s *stream) keepStoring(r *link.Run, stopping <-chan struct{}) {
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
}

func (s *stream) noteTaken(r *link.Run, d *client.Event) {
	offset, found := pump.IntegerHeader(&d.Message, message.StreamOffset)
	if !found {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.isGapless && s.seen > 0 && offset > s.seen {
		s.noteSkipped(r, offset-s.seen)
	}
	s.unsettled[offset] = struct{}{}
	s.seen = offset + 1
	s.latest = &d.Message
}

func (s *stream) noteSkipped(r *link.Run, messages int64) {
	s.skipped += messages
	r.SetDetail(link.DetailSkipped, fmt.Sprintf("has missed messages (%d), which the stream's retention removed first", s.skipped))
	r.Log.Warn().Int64("messages", messages).Msg("a stream has removed messages before its shovel moved them")
}

func (s *stream) noteSettled(d *client.Event) {
	offset, found := pump.IntegerHeader(&d.Message, message.StreamOffset)
	if !found {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.unsettled, offset)
}

// advance stops at a message that the target has refused, though later ones have passed it.
func (s *stream) advance() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.seen == 0 {
		return
	}
	if s.latest != nil {
		s.position.Mark = newMark(s.seen-1, s.latest)
		s.latest = nil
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
