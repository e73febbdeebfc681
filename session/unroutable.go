package session

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/leveret/leveret/vhost/publish"
)

const (
	maxUnroutableKeys = 8 // of one session
	// maxNotesPerBatch bounds the work for a batch in which no two keys are alike.
	maxNotesPerBatch = 16
)

// Unroutable is a routing key that reached no queue.
type Unroutable struct {
	Incident
	Exchange, Key string
	Returned      bool
}

func (u *Unroutable) incident() *Incident { return &u.Incident }

func (u Unroutable) repeats(old Unroutable) bool {
	return old.sameUser(u.Incident) && old.Exchange == u.Exchange && old.Key == u.Key
}

// Unroutable returns the latest, newest first.
func (h *Hub) Unroutable() []Unroutable {
	h.incidents.mu.Lock()
	all := slices.Clone(h.incidents.unroutable)
	h.incidents.mu.Unlock()
	for _, c := range h.Connections() {
		all = append(all, c.session.unroutable()...)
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

// noteUnroutable needs Session.mu held. mandatory has ascending indexes into publishes.
func (s *Session) noteUnroutable(publishes []publish.Message, mandatory []int) {
	now := s.hub.Clock.Now().UnixMilli()
	var last *lostKey
	notes := 0
	for i := range publishes {
		p := &publishes[i]
		if p.Targets > 0 {
			continue
		}
		if last == nil || !last.is(p) {
			notes++
			if notes > maxNotesPerBatch {
				return
			}
			last = s.lostKeyFor(p)
			_, last.returned = slices.BinarySearch(mandatory, i)
			last.lastAt = now
		}
		last.count++
	}
}

func (k *lostKey) is(p *publish.Message) bool {
	return bytes.Equal(k.key, p.RoutingKey) && bytes.Equal(k.exchange, p.Exchange)
}

// lostKeyFor moves p's to the end of the list, where it may take the place of the oldest.
func (s *Session) lostKeyFor(p *publish.Message) *lostKey {
	i := slices.IndexFunc(s.lostKeys, func(k lostKey) bool { return k.is(p) })
	if i < 0 {
		i = 0
		if len(s.lostKeys) < maxUnroutableKeys {
			i = len(s.lostKeys)
			s.lostKeys = append(s.lostKeys, lostKey{})
		}
		k := &s.lostKeys[i]
		*k = lostKey{exchange: append(k.exchange[:0], p.Exchange...), key: append(k.key[:0], p.RoutingKey...)}
	}
	k := s.lostKeys[i]
	s.lostKeys = append(slices.Delete(s.lostKeys, i, i+1), k)
	return &s.lostKeys[len(s.lostKeys)-1]
}

func (s *Session) unroutable() (all []Unroutable) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, k := range s.lostKeys {
		all = append(all, Unroutable{s.incident(k.count, k.lastAt), string(k.exchange), string(k.key), k.returned})
	}
	return all
}
