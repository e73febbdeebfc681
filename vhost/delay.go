package vhost

import (
	"maps"
	"slices"
	"sync/atomic"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/internal/senders"
	"github.com/leveret/leveret/internal/stats"
	"github.com/leveret/leveret/message"
	"github.com/leveret/leveret/persist/definition"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost/setting"
)

const (
	delayingType        = "x-delayed-message"
	delayedTypeArgument = "x-delayed-type"
)

// exchangeStorage is what an exchange has on disk, under a queue's id. It gets
// one when it first delays or deduplicates, and keeps it until it is deleted.
type exchangeStorage struct {
	vhost    *VHost
	exchange string
	id       int64
	delayed  *Queue
	// abandoned says that the exchange is to go once nothing waits. The vhost's lock guards it.
	abandoned bool
	round     atomic.Int64 // see Queue.Round
}

func decodeStorage(value []byte) (*exchangeStorage, error) {
	s := new(exchangeStorage)
	var round int64
	err := definition.Fields{"exchange": &s.exchange, "id": &s.id, "abandoned": &s.abandoned, "round": &round}.Decode(value)
	s.round.Store(round)
	return s, err
}

// save leaves out what the first release would refuse, unless it is needed.
func (s *exchangeStorage) save(out *Result) {
	if !s.delayed.durable {
		return
	}
	fields := definition.Fields{"exchange": &s.exchange, "id": &s.id}
	if s.abandoned {
		fields["abandoned"] = &s.abandoned
	}
	if round := s.round.Load(); round > 0 {
		fields["round"] = &round
	}
	out.store(storageKind+s.exchange, fields.Encode())
}

func (s *exchangeStorage) settings() queue.Settings {
	settings := queue.Defaults()
	settings.KeepsAll = true // every message lasts, as the queues that it will reach are not known yet
	settings.DeadLetters = true
	settings.AtLeastOnce = true // a due message that its queues refuse still waits
	if s.abandoned {
		settings.Expires = 1
		settings.ExpiresOnlyEmpty = true
	}
	return settings
}

func (v *VHost) addStorage(s *exchangeStorage, durable bool, lanes []record.LaneState) {
	s.vhost, s.delayed = v, &Queue{vhost: v, kind: setting.Quorum, storage: s, stored: storedQueue{id: s.id}}
	q := s.delayed
	q.destination = destination{queue: q, durable: durable}
	q.replicas.Store(setting.DefaultReplicas)
	q.setUp(s.settings(), lanes)
	v.storages[s.exchange] = s
}

func (v *VHost) removeStorage(x *exchangeNode, out *Result) {
	x.configureScreen(v, nil, nil)
	if s := v.storages[x.declared.Name]; s != nil {
		delete(v.storages, s.exchange)
		// This fails only if deleteIf has come first, as a vhost that is closed gets no command.
		_, _ = s.delayed.messages.Delete(0)
		if s.delayed.durable {
			out.store(storageKind+s.exchange, nil)
		}
	}
}

// release routes the messages whose delay has ended. Their publishers have long
// been told that they are safe, and can get no return. So one that all its queues
// refuse is kept, and offered again. So is one that finds the exchange without any binding.
func (s *exchangeStorage) release(letters []queue.Letter) []<-chan struct{} {
	b := Batch{vhost: s.vhost, From: s.delayed.sender(senders.Delayed, s.exchange), letters: true}
	b.checkLease(s.vhost)
	takers := s.route(&b, letters)
	out := b.DeliverInUnit(nil)
	out.countTakers(takers)
	out.Owed.followLetters(letters)
	for i := range letters {
		letters[i].Taken = takers[i] > 0
	}
	for _, i := range slices.Concat(out.Refused, out.Missed) {
		letters[i].Kept = takers[i] <= 0
	}
	for _, i := range out.Failed {
		letters[i].Kept = true
	}
	return out.Congested
}

func (s *exchangeStorage) route(b *Batch, letters []queue.Letter) (targets []int) {
	v := s.vhost
	v.mu.RLock()
	defer v.mu.RUnlock()
	targets = make([]int, len(letters))
	x := v.exchanges[s.exchange]
	if x == nil || x.storage != s {
		for i := range letters {
			letters[i].Kept = true // for a salvage that lost the exchange
		}
		return targets
	}
	var p Publish
	var scratch []byte
	for i := range letters {
		letter := &letters[i]
		letter.Message.Open(&p.Content)
		scratch = message.EndDelay(&p.Content, scratch)
		b.router.route(v, x, &p.Content)
		if !b.takesLetter(v, letter, b.router.queues.members) {
			letter.Later = true
			break
		}
		if b.router.screened && !p.DeadLetter {
			b.screen(v, &p.Content, i, &x.destination)
		}
		b.addLetter(letter, &p, append(b.stretchTargets[:0], b.router.queues.members...))
		targets[i] = p.Targets
		letter.Kept = p.Targets == 0 && len(x.outgoing) == 0
		if p.Targets == 0 && !letter.Kept {
			x.tally.Add(stats.DropUnroutable, 1)
		}
	}
	return targets
}

// Delayed returns the queue in which an exchange's messages wait, or nil if it has
// never had one. It is only for counting, browsing, extracting and purging them,
// and in a cluster it stands for all that the exchange stores.
func (v *VHost) Delayed(exchange string) *Queue {
	v.mu.RLock()
	defer v.mu.RUnlock()
	if s := v.storages[exchange]; s != nil {
		return s.delayed
	}
	return nil
}

// AllDelayed returns that queue of each exchange that has one, in order of name.
func (v *VHost) AllDelayed() (all []*Queue) {
	v.mu.RLock()
	defer v.mu.RUnlock()
	for _, name := range slices.Sorted(maps.Keys(v.storages)) {
		all = append(all, v.storages[name].delayed)
	}
	return all
}

// ReadableDelayed is Delayed for one who means to look at, take or purge an exchange's messages.
func (v *VHost) ReadableDelayed(who Actor, exchange string) (*Queue, error) {
	g := guard{v: v, who: who}
	if g.need(Read, "exchange", exchange); g.err != nil {
		return nil, g.err
	}
	if _, found := v.Exchange(exchange); !found {
		return nil, v.notFound("exchange", exchange)
	}
	if q := v.Delayed(exchange); q != nil {
		return q, nil
	}
	return nil, amqp.Errorf(amqp.PreconditionFailed, "%s delays nothing, so it holds no messages", v.describe("exchange", exchange))
}

// Waiting returns how many messages an exchange has yet to route, and whether it delays or still has any.
func (v *VHost) Waiting(exchange string) (count int64, delays bool) {
	v.mu.RLock()
	x := v.exchanges[exchange]
	delays = x != nil && x.delays
	v.mu.RUnlock()
	if q := v.Delayed(exchange); q != nil {
		status := q.Status()
		count = status.Delayed + status.Dead
	}
	return count, delays || count > 0
}
