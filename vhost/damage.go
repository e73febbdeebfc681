package vhost

// String implements queue.Owner.
func (l *Local) String() string { return l.queue.String() }
