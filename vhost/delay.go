package vhost

import (
	"math"
	"slices"
	"strconv"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/internal/definition"
	"github.com/leveret/leveret/internal/senders"
	"github.com/leveret/leveret/internal/stats"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
)

const (
	delayingType        = "x-delayed-message"
	delayedTypeArgument = "x-delayed-type"
	delayHeader         = "x-delay"
)

// exchangeStorage is what an exchange has on disk, under a queue's id. It gets
// one when it first delays or deduplicates, and keeps it until it is deleted.
type exchangeStorage struct {
	vhost    *VHost
	exchange string
	id       int64
	delayed  *Queue
}

func (s *exchangeStorage) fields() definition.Fields {
	return definition.Fields{"exchange": &s.exchange, "id": &s.id}
}

func (v *VHost) addStorage(s *exchangeStorage, durable bool, lanes []record.LaneState) {
	settings := queue.Defaults()
	settings.KeepsAll, settings.DeadLetters = true, true // every message lasts, as the queues that it will reach are not known yet
	s.vhost, s.delayed = v, &Queue{vhost: v, kind: Quorum, storage: s, stored: storedQueue{id: s.id}}
	q := s.delayed
	q.destination = destination{queue: q, durable: durable}
	q.replicas.Store(defaultReplicas)
	q.setUp(settings, lanes)
	v.storages[s.exchange] = s
}

func (v *VHost) removeStorage(x *exchangeNode, out *Result) {
	x.configureScreen(v, 0, nil)
	if s := v.storages[x.declared.Name]; s != nil {
		delete(v.storages, s.exchange)
		if _, err := s.delayed.messages.Delete(0); err == nil && s.delayed.durable {
			out.store(storageKind+s.exchange, nil)
		}
	}
}

// delayOf returns the milliseconds that a message asks to wait, or 0 or less.
func delayOf(headers amqp.RawTable) int64 {
	value, _ := headers.Get(delayHeader)
	if millis, ok := value.Integer(); ok {
		return millis
	}
	var millis float64
	if text, ok := textOf(value); ok {
		millis, _ = strconv.ParseFloat(string(text), 64)
	} else if value.Tag == 'f' || value.Tag == 'd' || value.Tag == 'D' {
		millis, _ = number(value.Decode())
	}
	if millis > 0 {
		return int64(min(math.Ceil(millis), 1<<62))
	}
	return 0
}

// release routes the messages whose delay has
// ended. Their publishers have long been told that they are safe, so one that
// all its queues refuse is kept, and offered again.
func (s *exchangeStorage) release(letters []queue.Letter) []<-chan struct{} {
	b := Batch{From: s.delayed.sender(senders.Delayed, s.exchange)}
	b.checkLease(s.vhost)
	takers := s.route(&b, letters)
	out := b.DeliverInUnit(nil)
	out.countTakers(takers)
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
	for i, letter := range letters {
		letter.Message.Open(&p.Content)
		// A negative delay tells consumers how long it was, and delays no further.
		scratch = setHeader(&p.Content, delayHeader, -delayOf(checkedProperties(&p.Content).Headers), scratch)
		if b.router.route(v, x, &p.Content); b.router.screened && !p.DeadLetter {
			b.screen(v, &p.Content, i, &x.destination)
		}
		b.addAlone(&p, append(b.stretchTargets[:0], b.router.queues.members...))
		if targets[i] = p.Targets; p.Targets == 0 {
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
