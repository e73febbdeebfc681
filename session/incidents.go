package session

import (
	"errors"
	"slices"
	"strings"
	"sync"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/internal/senders"
	"github.com/leveret/leveret/vhost"
	"github.com/leveret/leveret/vhost/setting"
)

const (
	maxIncidents  = 200
	maxClientName = 255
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

// Sender describes the connection as a source of messages.
func (c Connection) Sender() *senders.Sender { return c.session.asSender() }

// asSender makes the description when it is first needed. Any goroutine may call it.
func (s *Session) asSender() *senders.Sender {
	if s.sender.Load() == nil {
		value, _ := s.client.Properties.Get("connection_name")
		name, _ := value.Text()
		name = name[:min(len(name), maxClientName)]
		s.sender.CompareAndSwap(nil, &senders.Sender{
			Kind: senders.Connection, Name: s.name(), User: s.principal.Name, ClientName: strings.ToValidUTF8(string(name), ""),
		})
	}
	return s.sender.Load()
}

func (s *Session) incident(count, lastAt int64) Incident {
	return Incident{VHost: s.vhost.Name(), Sender: s.asSender(), Count: count, LastAt: lastAt}
}

func (s *Session) noteError(channel uint16, reason *amqp.Error, cause amqp.MethodID) {
	e := ChannelError{
		Incident: s.incident(1, s.hub.Clock.Now().UnixMilli()),
		Channel:  channel, Code: reason.Code, Reason: reason.ReplyText(), Cause: cause,
	}
	log := &s.hub.incidents
	log.mu.Lock()
	defer log.mu.Unlock()
	log.errors = remember(log.errors, e, (*ChannelError).incident, e.repeats)
}

func (e *ChannelError) incident() *Incident { return &e.Incident }

func (e ChannelError) repeats(old ChannelError) bool {
	return old.sameUser(e.Incident) && old.Reason == e.Reason
}

// isLinksQuestion reports whether a refusal only answers what a healthy link asks: whether
// something exists, whether a lock is held, or whether a queue is a stream. AMQP has no
// other way to ask. If the answer keeps the link from running, its own status says so.
func (s *Session) isLinksQuestion(reason *amqp.Error, cause amqp.MethodID) bool {
	if !s.client.IsBlameless {
		return false
	}
	switch cause {
	case (&amqp.QueueDeclare{}).ID(), (&amqp.ExchangeDeclare{}).ID():
		return reason.Code == amqp.NotFound || reason.Code == amqp.ResourceLocked
	case (&amqp.BasicConsume{}).ID():
		return setting.IsOnlyForStreams(reason)
	}
	return false
}

// probe is a passive declaration that found nothing.
type probe struct {
	of     vhost.End
	reason string
}

// noteDeclaration withdraws the error of a client that only looked before it declared.
func (s *Session) noteDeclaration(of vhost.End, passive bool, err error) {
	if reason, coded := errors.AsType[*amqp.Error](err); passive && coded && reason.Code == amqp.NotFound {
		s.lastProbe = &probe{of, reason.ReplyText()}
	}
	if passive || err != nil || s.lastProbe == nil || s.lastProbe.of != of {
		return
	}
	withdrawn := ChannelError{Incident: s.incident(1, 0), Reason: s.lastProbe.reason}
	s.lastProbe = nil

	log := &s.hub.incidents
	log.mu.Lock()
	defer log.mu.Unlock()
	i := slices.IndexFunc(log.errors, withdrawn.repeats)
	if i < 0 {
		return
	}
	log.errors[i].Count--
	if log.errors[i].Count == 0 {
		log.errors = slices.Delete(log.errors, i, i+1)
	}
}

// noteEnd keeps what a session that has ended in err leaves to be seen.
func (s *Session) noteEnd(err error) {
	if refused, ok := errors.AsType[*Refusal](err); ok && refused.Reason.Code != amqp.ConnectionForced {
		s.noteError(0, refused.Reason, refused.Cause)
	}
	log := &s.hub.incidents
	for _, u := range s.unroutable() {
		log.mu.Lock()
		log.unroutable = remember(log.unroutable, u, (*Unroutable).incident, u.repeats)
		log.mu.Unlock()
	}
}

// ChannelErrors returns the latest, newest first.
func (h *Hub) ChannelErrors() []ChannelError {
	h.incidents.mu.Lock()
	defer h.incidents.mu.Unlock()
	all := slices.Clone(h.incidents.errors)
	slices.Reverse(all)
	return all
}
