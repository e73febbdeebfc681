package amqp091

import "github.com/leveret/leveret/queue"

// Held returns the deliveries that TakeBack would requeue.
func (i ConsumerInfo) Held() (handles []queue.Handle) {
	ch := i.consumer.channel
	ch.conn.mu.Lock()
	defer ch.conn.mu.Unlock()
	for _, u := range ch.unacked.all {
		if u.consumer == i.consumer {
			handles = append(handles, u.handle)
		}
	}
	return handles
}
