package vhost

// slowReach is the number of queues, exchanges and bindings that a command can change in a few milliseconds.
const slowReach = 1000

// IsSlow reports whether a command may reach so much that no other vhost should wait for it.
func (v *VHost) IsSlow(c Command) bool {
	v.mu.RLock()
	defer v.mu.RUnlock()
	resources := len(v.queues) + len(v.exchanges)
	if resources+v.bindingCount <= slowReach {
		return false
	}
	var r reach
	switch c := c.(type) {
	case SetPolicy, DeletePolicy:
		return resources > slowReach
	case DropQueue:
		r.remove(v.destination(c.Name, false))
	case DeleteExchange:
		r.remove(v.destination(cleanName(c.Name), true))
	case DropExchange:
		r.remove(v.destination(c.Name, true))
	case Unbind:
		r.unbind(v.exchanges[cleanName(c.Source)])
	case ReleaseOwner:
		for q := range v.owned[c.Owner] {
			r.remove(&q.destination)
		}
	}
	return r > slowReach
}

// reach counts what a deletion may remove. It stops soon after slowReach, which also ends a cycle.
type reach int

// remove takes nil for what is not there.
func (r *reach) remove(d *destination) {
	if d == nil || *r > slowReach {
		return
	}
	*r++
	if d.exchange != nil {
		*r += reach(d.exchange.outgoing.len())
	}
	r.removeIncoming(d)
}

func (r *reach) removeIncoming(d *destination) {
	*r += reach(len(d.incoming))
	for _, b := range d.incoming {
		if *r > slowReach {
			return
		}
		r.unbind(b.from)
	}
}

// unbind takes it that an auto-delete exchange loses its last binding. x may be nil.
func (r *reach) unbind(x *exchangeNode) {
	if x != nil && x.declared.AutoDelete {
		r.removeIncoming(&x.destination)
	}
}
