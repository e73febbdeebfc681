package relay

import (
	"testing"

	"github.com/leveret/leveret/vhost"
)

// An open that waits for a repair gives up when the leader ends, and leaves it
// without a queue. A frame that has come meanwhile must not be carried out then.
func TestNoTaskFollowsAnOpenThatHasGivenUp(t *testing.T) {
	r := new(Relay)
	l := &leader{relay: r, queue: new(vhost.Queue), store: new(termStore), ended: make(chan struct{}), closed: make(chan struct{})}
	idle := make(chan struct{}, 2)
	l.tasks.spawn = func(run func()) {
		go func() {
			run()
			idle <- struct{}{}
		}()
	}
	opening := make(chan struct{})
	l.tasks.post(func() {
		close(opening)
		<-l.ended
	})
	l.tasks.post(func() { t.Error("a task has run without a queue") })
	<-opening

	r.mu.Lock() // which holds resign up halfway
	go l.resign()
	<-idle
	r.mu.Unlock()
	<-l.closed
}
