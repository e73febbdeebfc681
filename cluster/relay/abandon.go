package relay

import (
	"time"

	"github.com/leveret/leveret/queue"
)

// The node on which an auto-delete queue's last consumer leaves asks for the
// deletion. It may stop, or lose the answer, so the leader sees to it as well. It
// keeps that node stored as consuming, which tells the next leader the same. All
// of this file runs in tasks.

// abandonGrace lets a consumer whose node has stopped come back through another.
const abandonGrace = 5 * time.Second

// checkAbandonment is for when the consumers of the given nodes may have been the last.
func (l *leader) checkAbandonment(left ...*origin) {
	if len(left) == 0 || !l.queue.AutoDelete() {
		return
	}
	if status, _ := l.local.Peek(); status.Consumers > 0 {
		return
	}
	l.mu.Lock()
	for _, o := range left {
		o.hadLastConsumer = true
	}
	l.mu.Unlock()
	if l.abandonTimer == nil {
		l.autoDeleteLater()
	}
}

// autoDeleteLater asks again and again, until the queue is gone or has a consumer.
func (l *leader) autoDeleteLater() {
	var timer *time.Timer
	timer = l.postAfter(abandonGrace, func() {
		if l.abandonTimer == timer { // otherwise it was stopped too late
			l.relay.spawn(func() { l.queue.Retire(queue.IfUnused) })
			l.autoDeleteLater()
		}
	})
	l.abandonTimer = timer
}

// endAbandonment is for when the queue has a consumer again.
func (l *leader) endAbandonment() {
	if l.abandonTimer == nil {
		return
	}
	l.abandonTimer.Stop()
	l.abandonTimer = nil
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, o := range l.origins {
		if o.hadLastConsumer {
			o.hadLastConsumer = false
			l.updateEngaged(o)
		}
	}
}
