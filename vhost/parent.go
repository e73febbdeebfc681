package vhost

import (
	"sync"

	"github.com/leveret/leveret/internal/senders"
	"github.com/leveret/leveret/internal/stats"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost/meters"
)

// This file has what a queue's backend and its publishers tell of it. Nothing here needs the lock.

// queueParent is a Queue as its backend and its meter see it. It implements backend.Parent and stats.Source.
type queueParent Queue

func (p *queueParent) String() string { return (*Queue)(p).String() }

func (p *queueParent) Commands() sync.Locker { return p.vhost.mu.RLocker() }

func (p *queueParent) Expired() (answered bool) { return (*Queue)(p).Retire(queue.IfExpired) }

func (p *queueParent) DeadLetter(letters []queue.Letter) []<-chan struct{} {
	return p.vhost.env.Forward((*Queue)(p), letters)
}

func (p *queueParent) Changed() {
	if p.meter != nil {
		p.meter.Changed()
	}
}

func (p *queueParent) Left(exit queue.Exit, count int64) {
	p.vhost.env.Meters.Exits[(*Queue)(p).holder()][exit.Reason][exit.Fate].Add(count)
}

func (p *queueParent) Counts() stats.Counts { return meters.QueueCounts(p.messages.Peek()) }

func (q *Queue) holder() meters.Holder {
	if q.IsStorage() {
		return meters.Exchange
	}
	return meters.HolderOf(q.kind, q.DeadLetterRule().AtLeastOnce)
}

// Meter follows the queue's traffic and length.
func (q *Queue) Meter() *stats.Meter { return q.meter }

// Exits lists the ways by which messages have left the queue, since this node started.
func (q *Queue) Exits() []queue.ExitCount {
	_, activity := q.messages.Peek()
	return q.messages.Exits(activity)
}

// NotePublisher credits a sender with messages for the queue, at a Unix time.
func (q *Queue) NotePublisher(from *senders.Sender, count int, now int64) {
	q.publishers.Note(from, count, now)
}

// Publishers returns those who have lately sent the queue the most.
func (q *Queue) Publishers() []senders.Share {
	return q.publishers.Shares(q.vhost.env.Queues.Clock.Now().Unix())
}

// AsSender returns the queue as the source of what it passes on. That is made when first needed.
func (q *Queue) AsSender() *senders.Sender {
	if q.asSender.Load() == nil {
		sender := &senders.Sender{Kind: senders.DeadLetters, Name: q.Name()}
		if q.IsStorage() {
			sender = &senders.Sender{Kind: senders.Delayed, Name: q.storage.exchange}
		}
		q.asSender.CompareAndSwap(nil, sender)
	}
	return q.asSender.Load()
}

// WarnOnce logs why the queue cannot dead-letter, unless it has before, so that its letters do not flood the log.
func (q *Queue) WarnOnce(problem string) {
	if q.hasWarned.CompareAndSwap(false, true) {
		q.vhost.env.Log.Warn().Str("vhost", q.vhost.name).Str("queue", q.Name()).Msg("a queue cannot dead-letter: " + problem)
	}
}
