package topology

import "github.com/leveret/leveret/vhost"

// outcome is what commands did. Unlike a vhost's, the keys of its changes are whole.
type outcome struct {
	vhost.Result
	revoked []Revocation
	// locked has the vhosts whose locks are held until all the commands are applied. It is nil outside applyAll.
	locked map[*vhost.VHost]vhost.Locked
	// held has those whose journals are held until the commit. It is nil unless the commands are slow.
	held map[*vhost.VHost]bool
}

// adopt has a new vhost locked and held as the others are.
func (o *outcome) adopt(v *vhost.VHost) {
	if o.locked != nil {
		o.locked[v] = v.Lock()
	}
	if o.held != nil {
		o.hold(v)
	}
}

func (o *outcome) unlockAll() {
	for _, l := range o.locked {
		l.Unlock()
	}
	o.locked = nil
}

// within calls change under a vhost's lock.
func (o *outcome) within(v *vhost.VHost, change func(vhost.Locked)) {
	l, isLocked := o.locked[v]
	if !isLocked {
		l = v.Lock()
		defer l.Unlock()
	}
	change(l)
}

// store takes a nil value to remove the key.
func (o *outcome) store(key string, value []byte) {
	o.Changes = append(o.Changes, vhost.Change{Key: key, Value: value})
}

// note adds an event. Its headers are names and values in turn.
func (o *outcome) note(key string, headers ...any) {
	o.Events = append(o.Events, vhost.NewEvent(key, headers...))
}

// applyIn adds a command's changes and events to those before it. The rest of its result replaces theirs.
func (o *outcome) applyIn(v *vhost.VHost, c vhost.Command) (err error) {
	var result vhost.Result
	o.within(v, func(l vhost.Locked) { result, err = l.Apply(c) })
	for i := range result.Changes {
		result.Changes[i].Key = contentKey(v.Name(), result.Changes[i].Key)
	}
	if len(o.Changes) > 0 {
		result.Changes = append(o.Changes, result.Changes...)
	}
	result.Events = append(o.Events, result.Events...)
	result.Lasting = result.Lasting || o.Lasting
	o.Result = result
	return err
}
