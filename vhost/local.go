package vhost

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/leveret/leveret/message"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/queue/dedup"
	"github.com/leveret/leveret/queue/stream"
	"github.com/leveret/leveret/vhost/setting"
)

// messages is what a Local and a StandIn both do.
type messages interface {
	Start()
	Configure(queue.Settings)
	Subscribe(queue.Receiver, Consume) error
	Get(noAck bool) (d queue.Delivery, left int64, err error)
	Settle([]queue.Handle, queue.Outcome)
	Purge() (int64, error)
	// Declared counts as a use.
	Declared() queue.Status
	Peek() (queue.Status, queue.Activity)
	Placement() queue.Placement
	Oldest() int64
	AwaitDemand(ctx context.Context, was bool, patience time.Duration) (bool, error)
	FlushDeadLetters() (heldBack bool, _ error)
	Deletable(queue.Condition) (int64, error)
	Delete(queue.Condition) (int64, error)
	Close()
}

// backlog is what a queue and a stream both do.
type backlog interface {
	Start()
	Configure(queue.Settings)
	Append([]record.Message, queue.Receipt) (queue.Appended, error)
	BookDuplicates(count int64)
	Claim([]queue.Place) []queue.Handle
	Settle([]queue.Handle, queue.Outcome)
	Peek() (queue.Status, queue.Activity)
	Placement() queue.Placement
	Oldest() int64
	Span() (first, end record.Seq, count int64)
	Browse(from, to record.Seq, budget int) ([]queue.Browsed, record.Seq)
	Deletable(queue.Condition) (int64, error)
	Delete(queue.Condition) (int64, error)
	Stop()
	Close()
}

// Local is a queue's messages on the node that leads it. It implements queue.Owner.
type Local struct {
	backlog // one of the next two
	fifo    *queue.Queue
	stream  *stream.Stream
	queue   *Queue
	led     *tenure // nil on a single node
}

// tenure is what a Local has in a cluster, where it deduplicates by itself.
type tenure struct {
	env     *queue.Env
	stirred func()
	filter  *dedup.Filter
	rule    atomic.Pointer[keyRule] // nil while it takes every message
	ended   atomic.Bool
}

// open needs the vhost's lock.
func (q *Queue) open(env *queue.Env, lanes []record.LaneState, settings queue.Settings, led *tenure) *Local {
	l := &Local{queue: q, led: led}
	if q.kind == setting.Stream {
		l.stream = stream.Open(env, l, q.ID(), settings, lanes)
		l.backlog = l.stream
	} else {
		l.fifo = queue.Open(env, l, q.ID(), q.durable, settings, lanes)
		l.backlog = l.fifo
	}
	q.local.Store(l)
	return l
}

// Lead opens the queue on this node, with a journal of its own. stirred is queue.Owner.Changed.
func (q *Queue) Lead(env *queue.Env, lanes []record.LaneState, stirred func()) *Local {
	q.vhost.mu.RLock()
	defer q.vhost.mu.RUnlock()
	led := &tenure{env: env, stirred: stirred}
	var l *Local
	led.filter = dedup.Open(env, q.ID(), q.durable, func(count int64) { l.BookDuplicates(count) })
	l = q.open(env, lanes, *q.settings, led)
	l.deduplicate(q.keyRule)
	return l
}

func (l *Local) deduplicate(rule *keyRule) {
	var size int64
	if l.led.rule.Store(rule); rule != nil {
		size = rule.size
	}
	l.led.filter.Resize(size)
}

// Resign stops a Local that Lead returned, and does not wait. Close it afterwards.
func (l *Local) Resign() {
	l.led.ended.Store(true)
	l.queue.local.CompareAndSwap(l, nil)
	l.Stop()
}

// Close returns when the queue will read no more.
func (l *Local) Close() {
	if l.backlog.Close(); l.led != nil {
		l.led.filter.Close()
	}
}

// Filter returns the keys of a Local that Lead returned.
func (l *Local) Filter() *dedup.Filter { return l.led.filter }

// Deduplication returns the counts of a Local that Lead returned.
func (l *Local) Deduplication() (counts Deduplication) {
	switch {
	case l.led.ended.Load():
	case l.queue.queuedRule.Load() != nil:
		counts = l.queuedKeys()
	case l.led.rule.Load() != nil:
		counts = Deduplication{Keys: l.led.filter.Keys(), Dropped: l.duplicates()}
	}
	return counts
}

// queuedKeys takes each message to have a key.
func (l *Local) queuedKeys() Deduplication {
	status, _ := l.Peek()
	return Deduplication{Keys: status.Ready + status.Unacked + status.Delayed, Dropped: l.duplicates()}
}

// IsStream reports whether deliveries are by offset, and cannot be given back.
func (l *Local) IsStream() bool { return l.stream != nil }

func (l *Local) take(messages []record.Message, as Admission, receipt queue.Receipt) (queue.Appended, error) {
	switch {
	case l.queue.storage != nil:
		return l.fifo.Delay(messages, func(m record.Message) int64 { return message.Delay(message.Headers(m)) }, receipt)
	case (as == moved || as == replayed) && l.fifo != nil:
		return l.fifo.Offer(messages, as == replayed)
	case as == moved:
		return l.stream.Offer(messages)
	case as == granted && l.fifo != nil:
		return l.fifo.AppendGranted(messages, receipt)
	case as == published && l.queue.queuedRule.Load() != nil:
		return l.fifo.AppendUnique(messages, receipt)
	case as == imported && l.fifo != nil:
		return l.fifo.Fill(messages, receipt)
	}
	return l.Append(messages, receipt)
}

// grant is queue.Queue.Grant. A stream refuses nothing, and nor does an exchange's queue.
func (l *Local) grant(messages []record.Message) (queue.Appended, error) {
	if l.fifo == nil {
		return queue.Appended{}, nil
	}
	return l.fifo.Grant(messages)
}

// Admit takes what a StandIn forwards, less the repeats. Its caller keeps all that it does in one commit.
func (l *Local) Admit(messages []record.Message, as Admission) (queue.Appended, error) {
	rule := l.led.rule.Load()
	if rule == nil || as != published || l.queue.storage != nil {
		return l.take(messages, as, nil)
	}
	check, probes := l.led.filter.NewCheck(), make([]probe, len(messages))
	for i, m := range messages {
		probes[i] = probe{original: -1}
		if !m.DeadLetter() { // which comes as a publish at the end of a delay
			probes[i] = rule.probe(check, message.Headers(m))
		}
	}
	_ = check.Read() // only a far one fails
	dedup.Begin([]*dedup.Check{check})
	var fresh []record.Message
	var indexes, refused []int
	for i := range probes {
		if p := &probes[i]; p.check == nil || p.claim(i, l.queue.durable) {
			fresh, indexes = append(fresh, messages[i]), append(indexes, i)
		}
	}
	result, err := l.take(fresh, as, nil)
	for _, i := range result.Refused {
		refused = append(refused, indexes[i])
	}
	result.Refused = refused
	for i, p := range probes {
		if _, wasRefused := slices.BinarySearch(refused, i); p.claimed && !wasRefused && err == nil {
			check.Keep(p.key, p.ttl, l.queue.durable)
		} else if _, sharesRefusal := slices.BinarySearch(refused, p.original); sharesRefusal {
			result.Refused = append(result.Refused, i)
		}
	}
	if congested := check.End(nil); result.Congested == nil {
		result.Congested = congested
	}
	return result, err
}

// Purge is queue.Queue.Purge.
func (l *Local) Purge() (int64, error) { return l.fifo.Purge() }

// Declared returns the counts for a declaration's answer. It counts as a use.
func (l *Local) Declared() queue.Status {
	if l.fifo == nil {
		status, _ := l.Peek()
		return status
	}
	l.fifo.Touch()
	return l.fifo.Status()
}

// FlushDeadLetters is queue.Queue.FlushDeadLetters.
func (l *Local) FlushDeadLetters() (heldBack bool, _ error) {
	return l.fifo != nil && l.fifo.FlushDeadLetters(), nil
}

// Explain gives one of package queue's errors its reply code.
func (l *Local) Explain(err error) error { return l.queue.explain(err) }

// Abandoned deletes an auto-delete queue whose last consumer has gone, unless another has come.
func (l *Local) Abandoned() { l.queue.retire(queue.IfUnused) }

// Expired implements queue.Owner.
func (l *Local) Expired() {
	l.insist(func() bool { return l.queue.retire(queue.IfExpired) })
}

// Drop deletes a queue that is condemned, as it has met a condition. See Queue.Round.
func (l *Local) Drop(met queue.Condition, round int64) {
	l.insist(func() bool {
		_, err := l.queue.vhost.env.Submit(l.queue.vhost, l.queue.dropInRound(met, round), "")
		return !isUndecided(err)
	})
}

// insist asks again for as long as the cluster gives no answer, and this node leads the queue.
func (l *Local) insist(ask func() (answered bool)) {
	const pause = 100 * time.Millisecond
	for !ask() && l.led != nil && !l.led.ended.Load() {
		time.Sleep(pause)
	}
}

// String implements queue.Owner.
func (l *Local) String() string { return l.queue.String() }

// Changed implements queue.Owner.
func (l *Local) Changed() {
	if l.led != nil {
		l.led.stirred()
	} else if l.queue.meter != nil {
		l.queue.meter.Changed()
	}
}

// DeadLetter implements queue.Owner. In a cluster it sends only what is
// committed, and returns when the targets have it safe.
func (l *Local) DeadLetter(letters []queue.Letter) []<-chan struct{} {
	if l.led != nil {
		if record.Sync(l.led.env.Journal); l.led.ended.Load() {
			for i := range letters {
				letters[i].Kept = true // for the next leader
			}
			return nil
		}
	}
	if s := l.queue.storage; s != nil {
		return s.release(letters)
	}
	return l.queue.deadLetter(letters)
}
