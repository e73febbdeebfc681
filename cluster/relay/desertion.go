package relay

import "time"

// The node on which an auto-delete queue's last consumer leaves asks for the
// deletion. It may stop, or lose the answer, so the leader sees to it as well. It
// keeps that node stored as consuming, which tells the next leader the same.

// Call these functions only from a host's tasks, and without its lock.

// desertionGrace lets a consumer whose node has stopped come back through another.
const desertionGrace = 5 * time.Second

// noteDesertion is for when the consumers of the given nodes may have been the last.
func (h *host) noteDesertion(left ...*origin) {
	if len(left) == 0 || !h.queue.AutoDelete() {
		return
	}
	if status, _ := h.local.Peek(); status.Consumers > 0 {
		return
	}
	h.mu.Lock()
	for _, o := range left {
		o.deserted = true
	}
	h.mu.Unlock()
	if h.desertion == nil {
		h.retireLater()
	}
}

// retireLater asks again and again, until the queue is gone or has a consumer.
func (h *host) retireLater() {
	var timer *time.Timer
	timer = time.AfterFunc(desertionGrace, func() {
		h.post(func() {
			if h.desertion == timer {
				h.relay.spawn(h.local.Abandoned)
				h.retireLater()
			}
		})
	})
	h.desertion = timer
}

// endDesertion is for when the queue has a consumer again.
func (h *host) endDesertion() {
	if h.desertion == nil {
		return
	}
	h.desertion.Stop()
	h.desertion = nil
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, o := range h.origins {
		if o.deserted {
			o.deserted = false
			h.noteEngagement(o, false)
		}
	}
}
