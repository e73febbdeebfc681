package vhost

import (
	"slices"
)

// BindingWatch follows the bindings that lead out of an exchange.
type BindingWatch struct {
	// Changed has a value when there may be something to Take.
	Changed <-chan struct{}

	vhost    *VHost
	exchange *exchangeNode
	notify   chan<- struct{}
	// pending, under the vhost's lock, has what differs from the last Take, by
	// id. A change that is undone leaves nothing, which bounds it.
	pending map[bindingID]rebinding
}

type rebinding struct {
	Binding
	added bool
}

// WatchBindings returns a watch whose first Take has all that there are. Close it after use.
func (v *VHost) WatchBindings(exchange string) (*BindingWatch, error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	x := v.exchanges[exchange]
	if x == nil {
		return nil, v.NotFound("exchange", exchange)
	}
	changed := make(chan struct{}, 1)
	w := &BindingWatch{Changed: changed, vhost: v, exchange: x, notify: changed, pending: map[bindingID]rebinding{}}
	for b := range x.outgoing.all {
		w.pending[b.id()] = rebinding{b.describe(), true}
	}
	x.watches = append(x.watches, w)
	return w, nil
}

// Take returns what has changed since the last call. It fails once the exchange is deleted.
func (w *BindingWatch) Take() (added, removed []Binding, err error) {
	v := w.vhost
	name := w.exchange.declared.Name
	v.mu.Lock()
	gone := v.exchanges[name] != w.exchange
	pending := w.pending
	w.pending = map[bindingID]rebinding{}
	v.mu.Unlock()
	if gone {
		return nil, nil, v.NotFound("exchange", name)
	}
	for _, change := range pending {
		if change.added {
			added = append(added, change.Binding)
		} else {
			removed = append(removed, change.Binding)
		}
	}
	return added, removed, nil
}

// Close ends the watch.
func (w *BindingWatch) Close() {
	w.vhost.mu.Lock()
	defer w.vhost.mu.Unlock()
	w.exchange.watches = slices.DeleteFunc(w.exchange.watches, func(other *BindingWatch) bool { return other == w })
}

func (x *exchangeNode) noteRebinding(id bindingID, b *binding, added bool) {
	for _, w := range x.watches {
		if _, undoes := w.pending[id]; undoes {
			delete(w.pending, id)
		} else {
			w.pending[id] = rebinding{b.describe(), added}
		}
	}
	x.wakeWatches()
}

func (x *exchangeNode) wakeWatches() {
	for _, w := range x.watches {
		select {
		case w.notify <- struct{}{}:
		default:
		}
	}
}
