package amqp091

import (
	"bytes"
	"cmp"
	"errors"
	"slices"
	"strings"
	"sync"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/internal/senders"
	"github.com/leveret/leveret/vhost"
)

const (
	maxIncidents      = 200
	maxUnroutableKeys = 8 // of one connection
	// maxNotesPerBatch bounds the work for a batch in which no two keys are alike.
	maxNotesPerBatch = 16
	maxClientName    = 255
)

// Incident is something that went wrong for a client, Count times.
type Incident struct {
	VHost  string
	Sender *senders.Sender
	Count  int64
	LastAt int64 // Unix milliseconds
}

// ChannelError is why the node closed a channel, or with Channel 0 a connection.
type ChannelError struct {
	Incident
	Channel uint16
	Code    amqp.Code
	Reason  string
	Cause   amqp.MethodID
}

// Unroutable is a routing key that reached no queue.
type Unroutable struct {
	Incident
	Exchange, Key string
	Returned      bool
}

// incidents are the node's latest, oldest first. No publish takes their lock.
type incidents struct {
	mu         sync.Mutex
	errors     []ChannelError
	unroutable []Unroutable // of connections that have ended
}

// remember appends an entry, in place of an earlier one that it repeats or else of the oldest.
func remember[T any](list []T, entry T, incident func(*T) *Incident, repeats func(T) bool) []T {
	if i := slices.IndexFunc(list, repeats); i >= 0 {
		incident(&entry).Count += incident(&list[i]).Count
		list = slices.Delete(list, i, i+1)
	} else if len(list) == maxIncidents {
		list = slices.Delete(list, 0, 1)
	}
	return append(list, entry)
}

func (i Incident) sameUser(other Incident) bool {
	return i.VHost == other.VHost && i.Sender.User == other.Sender.User
}

// Sender describes the connection as a source of messages. It is made when first needed.
func (h Connection) Sender() *senders.Sender {
	c := h.conn
	if c.sender.Load() == nil {
		value, _ := amqp.RawTable(c.clientProperties).Get("connection_name")
		name, _ := value.Text()
		c.sender.CompareAndSwap(nil, &senders.Sender{
			Kind: senders.Connection, Name: c.name(), User: c.user, ClientName: strings.ToValidUTF8(string(name[:min(len(name), maxClientName)]), ""),
		})
	}
	return c.sender.Load()
}

func (c *conn) noteError(channel uint16, reason *amqp.Error, cause amqp.MethodID) {
	e := ChannelError{Incident{c.vhost.Name(), Connection{c}.Sender(), 1, c.server.Clock.Now().UnixMilli()}, channel, reason.Code, reason.ReplyText(), cause}
	log := &c.server.incidents
	log.mu.Lock()
	defer log.mu.Unlock()
	log.errors = remember(log.errors, e, func(e *ChannelError) *Incident { return &e.Incident },
		func(old ChannelError) bool { return old.sameUser(e.Incident) && old.Reason == e.Reason })
}

// probe is a passive declaration that found nothing.
type probe struct {
	of     vhost.End
	reason string
}

// noteDeclaration withdraws the error of a client that only looked before it declared.
func (c *conn) noteDeclaration(of vhost.End, passive bool, err error) {
	if reason := (*amqp.Error)(nil); passive && errors.As(err, &reason) && reason.Code == amqp.NotFound {
		c.lastProbe = &probe{of, reason.ReplyText()}
	}
	if passive || err != nil || c.lastProbe == nil || c.lastProbe.of != of {
		return
	}
	own, reason := Incident{VHost: c.vhost.Name(), Sender: Connection{c}.Sender()}, c.lastProbe.reason
	c.lastProbe = nil
	log := &c.server.incidents
	log.mu.Lock()
	defer log.mu.Unlock()
	if i := slices.IndexFunc(log.errors, func(e ChannelError) bool { return e.sameUser(own) && e.Reason == reason }); i >= 0 {
		if log.errors[i].Count--; log.errors[i].Count == 0 {
			log.errors = slices.Delete(log.errors, i, i+1)
		}
	}
}

// noteEnd keeps what a connection that has ended in err leaves to be seen.
func (c *conn) noteEnd(err error) {
	if refused := (*refusal)(nil); errors.As(err, &refused) && refused.reason.Code != amqp.ConnectionForced {
		c.noteError(0, refused.reason, refused.cause)
	}
	log := &c.server.incidents
	for _, u := range (Connection{c}).unroutable() {
		log.mu.Lock()
		log.unroutable = remember(log.unroutable, u, func(u *Unroutable) *Incident { return &u.Incident },
			func(old Unroutable) bool {
				return old.sameUser(u.Incident) && old.Exchange == u.Exchange && old.Key == u.Key
			})
		log.mu.Unlock()
	}
}

// ChannelErrors returns the latest, newest first.
func (s *Server) ChannelErrors() []ChannelError {
	s.incidents.mu.Lock()
	defer s.incidents.mu.Unlock()
	all := slices.Clone(s.incidents.errors)
	slices.Reverse(all)
	return all
}

// Unroutable returns the latest, newest first.
func (s *Server) Unroutable() []Unroutable {
	s.incidents.mu.Lock()
	all := slices.Clone(s.incidents.unroutable)
	s.incidents.mu.Unlock()
	for _, c := range s.Connections() {
		all = append(all, c.unroutable()...)
	}
	slices.Reverse(all)
	slices.SortStableFunc(all, func(a, b Unroutable) int { return cmp.Compare(b.LastAt, a.LastAt) })
	return all
}

// lostKey is a connection's own Unroutable, in buffers that the next one reuses.
type lostKey struct {
	exchange, key []byte
	count, lastAt int64
	returned      bool
}

// noteUnroutable needs c.mu held. mandatory has ascending indexes into publishes.
func (c *conn) noteUnroutable(publishes []vhost.Publish, mandatory []int) {
	now := c.server.Clock.Now().UnixMilli()
	var last *lostKey
	for i, notes := 0, 0; i < len(publishes); i++ {
		p := &publishes[i]
		if p.Targets > 0 {
			continue
		}
		if last == nil || !last.is(p) {
			if notes++; notes > maxNotesPerBatch {
				return
			}
			last = c.lostKeyFor(p)
			_, last.returned = slices.BinarySearch(mandatory, i)
			last.lastAt = now
		}
		last.count++
	}
}

func (k *lostKey) is(p *vhost.Publish) bool {
	return bytes.Equal(k.key, p.RoutingKey) && bytes.Equal(k.exchange, p.Exchange)
}

// lostKeyFor moves p's to the end of the list, where it may take the place of the oldest.
func (c *conn) lostKeyFor(p *vhost.Publish) *lostKey {
	i := slices.IndexFunc(c.lostKeys, func(k lostKey) bool { return k.is(p) })
	if i < 0 {
		if i = 0; len(c.lostKeys) < maxUnroutableKeys {
			i, c.lostKeys = len(c.lostKeys), append(c.lostKeys, lostKey{})
		}
		k := &c.lostKeys[i]
		*k = lostKey{exchange: append(k.exchange[:0], p.Exchange...), key: append(k.key[:0], p.RoutingKey...)}
	}
	k := c.lostKeys[i]
	c.lostKeys = append(slices.Delete(c.lostKeys, i, i+1), k)
	return &c.lostKeys[len(c.lostKeys)-1]
}

func (h Connection) unroutable() (all []Unroutable) {
	c := h.conn
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, k := range c.lostKeys {
		all = append(all, Unroutable{Incident{c.vhost.Name(), h.Sender(), k.count, k.lastAt}, string(k.exchange), string(k.key), k.returned})
	}
	return all
}
