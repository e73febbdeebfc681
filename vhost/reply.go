package vhost

import "github.com/leveret/leveret/persist/record"

// ReplyQueue is the pseudo-queue of direct reply-to. Each requester's address
// is this name, a dot and something that cannot be guessed.
const ReplyQueue = "amq.rabbitmq.reply-to"

// Replier takes replies straight from their publishers, with no queue between.
type Replier interface {
	// Reply must not block. To use a blob later, it must pin it.
	Reply(m record.Message)
}

// AddReplier makes r reachable through the default exchange.
func (v *VHost) AddReplier(address string, r Replier) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.repliers[address] = r
}

// RemoveReplier undoes AddReplier. Replies already routed may still come.
func (v *VHost) RemoveReplier(address string) {
	v.mu.Lock()
	defer v.mu.Unlock()
	delete(v.repliers, address)
}

// CheckReplier answers the declaration of a name that starts with ReplyQueue.
func (v *VHost) CheckReplier(address string) error {
	v.mu.RLock()
	defer v.mu.RUnlock()
	if address != ReplyQueue && v.repliers[address] == nil {
		return v.notFound("queue", address)
	}
	return nil
}
