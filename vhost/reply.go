package vhost

import (
	"bytes"

	"github.com/leveret/leveret/persist/record"
)

// ReplyQueue is the pseudo-queue of direct reply-to. Each requester's address
// is this name, a dot and something that cannot be guessed.
const ReplyQueue = "amq.rabbitmq.reply-to"

// Replier takes replies straight from their publishers, with no queue between.
type Replier interface {
	// Reply must not block. To use a blob later, it must pin it.
	Reply(m record.Message)
}

// ReplyPrefix starts the addresses of this node's direct replies.
func (v *VHost) ReplyPrefix() string { return v.env.Node.ReplyPrefix() }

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

// Replier returns a requester on this node, or nil.
func (v *VHost) Replier(address string) Replier {
	v.mu.RLock()
	defer v.mu.RUnlock()
	return v.repliers[address]
}

// FindReplier returns what reaches an address on any node, or nil.
func (v *VHost) FindReplier(address []byte) Replier {
	v.mu.RLock()
	defer v.mu.RUnlock()
	return v.findReplier(address)
}

func (v *VHost) findReplier(address []byte) Replier {
	if r := v.repliers[string(address)]; r != nil {
		return r
	}
	if !bytes.HasPrefix(address, []byte(ReplyQueue)) {
		return nil
	}
	return v.env.Node.Replier(v.name, string(address))
}

// CheckReplier answers the declaration of a name that starts with ReplyQueue.
func (v *VHost) CheckReplier(address string) error {
	if address == ReplyQueue || v.Replier(address) != nil || v.env.Node.HasReplier(v.name, address) {
		return nil
	}
	return v.NotFound("queue", address)
}
