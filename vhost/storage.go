package vhost

import (
	"maps"
	"slices"
	"sync/atomic"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost/backend"
	"github.com/leveret/leveret/vhost/setting"
)

// storage is what an exchange has on disk: a nameless queue, with the messages that
// wait and the deduplication keys. An exchange gets one when it first delays or
// deduplicates, and keeps it until it is deleted.
type storage struct {
	exchange string
	id       int64
	queue    *Queue
	// abandoned says that the exchange is to go once nothing waits. The vhost's lock guards it.
	abandoned bool
	round     atomic.Int64 // see Queue.Round
}

func (s *storage) settings() queue.Settings {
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

func storageRules(keys *backend.KeyRule) *rules {
	replicas := setting.ReplicaCount{Wanted: setting.DefaultReplicas, AtFirstLevel: setting.DefaultReplicas}
	return &rules{replicas: replicas, keys: keys}
}

func (s *storage) setKeyRule(keys *backend.KeyRule) {
	s.queue.rules.Store(storageRules(keys))
	s.queue.messages.Deduplicate(keys)
}

func (v *VHost) createStorage(x *exchangeNode, out *Result) {
	s := &storage{exchange: x.declared.Name, id: int64(v.env.NextQueueID())}
	v.addStorage(s, v.stores(x.durable, out), false)
	s.queue.messages.Start()
	s.save(out)
}

func (v *VHost) addStorage(s *storage, durable, restored bool) {
	q := &Queue{vhost: v, kind: setting.Quorum, storage: s, stored: storedQueue{id: s.id}}
	q.destination = destination{queue: q, durable: durable}
	q.rules.Store(storageRules(nil))
	s.queue = q
	q.messages = v.env.Node.Open(q, s.settings(), restored)
	v.storages[s.exchange] = s
}

func (v *VHost) removeStorage(x *exchangeNode, out *Result) {
	v.setDeduplicating(x, false)
	s := v.storages[x.declared.Name]
	if s == nil {
		return
	}
	delete(v.storages, s.exchange)
	// This fails only if deleteIf has come first, as a vhost that is closed gets no command.
	_, _ = s.queue.messages.Delete(0)
	if s.queue.durable {
		out.store(storageKind+s.exchange, nil)
	}
}

// storageQueues returns them in order of their exchanges' names.
func (v *VHost) storageQueues() (all []*Queue) {
	for _, name := range slices.Sorted(maps.Keys(v.storages)) {
		all = append(all, v.storages[name].queue)
	}
	return all
}

// Delayed returns the queue in which an exchange's messages wait, or nil if it has
// never had one. It takes no consumer, and stands for all that the exchange stores.
func (v *VHost) Delayed(exchange string) *Queue {
	v.mu.RLock()
	defer v.mu.RUnlock()
	if s := v.storages[exchange]; s != nil {
		return s.queue
	}
	return nil
}

// AllDelayed returns that queue of each exchange that has one, in order of name.
func (v *VHost) AllDelayed() []*Queue {
	v.mu.RLock()
	defer v.mu.RUnlock()
	return v.storageQueues()
}

// ReadableDelayed is Delayed for one who means to look at, take or purge an exchange's messages.
func (v *VHost) ReadableDelayed(who Actor, exchange string) (*Queue, error) {
	if err := v.checkRight(who, Read, "exchange", exchange); err != nil {
		return nil, err
	}
	if _, found := v.Exchange(exchange); !found {
		return nil, v.NotFound("exchange", exchange)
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

// Deduplication returns an exchange's counts, and whether it deduplicates.
func (v *VHost) Deduplication(exchange string) (backend.Deduplication, bool) {
	if q := v.Delayed(exchange); q != nil {
		return q.Deduplication()
	}
	return backend.Deduplication{}, false
}
