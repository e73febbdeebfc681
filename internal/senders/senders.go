// Package senders remembers who publishes to a queue, in bounded memory and
// without a lock.
package senders

import (
	"cmp"
	"slices"
	"sync/atomic"
)

// Kind is a way in which messages come.
type Kind string

// The name of DeadLetters is a queue's, and that of Delayed an exchange's.
const (
	Connection  Kind = "connection"
	DeadLetters Kind = "dead_letters"
	Delayed     Kind = "delayed"
	HTTP        Kind = "http"
)

// Sender is where messages come from. It is never changed.
type Sender struct {
	Kind                   Kind
	Name, User, ClientName string
}

const (
	maxPlaces = 8
	// halfLife is the seconds after which a message counts half towards a place.
	halfLife = 30
)

// Top keeps the busiest senders by the space-saving method: a newcomer takes
// over the lightest place and its weight, so a crowd of small senders cannot
// keep a large one out. The zero Top is ready, and places are made as needed.
//
// Senders that race for one place may get each other's last batch.
type Top struct{ first atomic.Pointer[place] }

type place struct {
	next     atomic.Pointer[place]
	sender   atomic.Pointer[Sender]
	messages atomic.Int64
	// The weight is messages plus offset, so that a usual batch changes only one number.
	offset      atomic.Int64
	since, last atomic.Int64 // Unix seconds
}

// weight is halved for each halfLife that has ended since the place was last used.
func (p *place) weight(now int64) int64 {
	halvings := max(now/halfLife-p.last.Load()/halfLife, 0)
	return max(p.messages.Load()+p.offset.Load(), 0) >> halvings
}

// Note counts a batch, at a time in Unix seconds.
func (t *Top) Note(from *Sender, messages int, now int64) {
	next := &t.first
	places := 0
	for p := next.Load(); p != nil; p = next.Load() {
		if p.sender.Load() == from {
			if p.last.Load() != now {
				p.offset.Store(p.weight(now) - p.messages.Load())
				p.last.Store(now)
			}
			p.messages.Add(int64(messages))
			return
		}
		next = &p.next
		places++
	}
	if places == maxPlaces {
		t.lightest(now).take(from, messages, now)
		return
	}
	p := new(place)
	p.take(from, messages, now)
	if !next.CompareAndSwap(nil, p) {
		t.Note(from, messages, now) // the list has grown, which it does maxPlaces times
	}
}

func (t *Top) lightest(now int64) *place {
	lightest := t.first.Load()
	least := lightest.weight(now)
	for p := lightest.next.Load(); p != nil; p = p.next.Load() {
		if weight := p.weight(now); weight < least {
			lightest = p
			least = weight
		}
	}
	return lightest
}

func (p *place) take(from *Sender, messages int, now int64) {
	p.offset.Store(p.weight(now))
	p.messages.Store(int64(messages))
	p.since.Store(now)
	p.last.Store(now)
	p.sender.Store(from)
}

// Share is what a sender has sent since it got its place. Times are Unix seconds.
type Share struct {
	Sender
	Messages, Since, Last int64
	recent                int64
}

func (s *Share) add(more Share) {
	s.Messages += more.Messages
	s.Since = min(s.Since, more.Since)
	s.Last = max(s.Last, more.Last)
	s.recent += more.recent
}

// Shares returns the senders, the busiest of late first.
func (t *Top) Shares(now int64) (all []Share) {
	for p := t.first.Load(); p != nil; p = p.next.Load() {
		s := Share{Sender: *p.sender.Load(), Messages: p.messages.Load(), Since: p.since.Load(), Last: p.last.Load()}
		s.recent = min(p.weight(now), s.Messages)
		// A sender can have several places, as Note tells them apart by address.
		if i := slices.IndexFunc(all, func(other Share) bool { return other.Sender == s.Sender }); i >= 0 {
			all[i].add(s)
		} else {
			all = append(all, s)
		}
	}
	slices.SortStableFunc(all, func(a, b Share) int { return cmp.Or(cmp.Compare(b.recent, a.recent), cmp.Compare(b.Last, a.Last)) })
	return all
}
