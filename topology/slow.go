package topology

import (
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/vhost"
)

// An import, a vhost's deletion, or a command that reaches very much of a vhost may
// take seconds. Such a slow command holds neither t.order nor the node's journal. It claims
// the vhosts that it reaches, and holds only their journals. Other vhosts go on
// committing, and taking commands. Commands about the node wait, as do other slow ones.

// awaitNoSlow needs t.order, which it lets go of while it waits.
func (t *Topology) awaitNoSlow() {
	for t.slow != nil {
		t.slowEnded.Wait()
	}
}

// beginSlow gives commands their turn, and returns the vhosts that they reach. endSlow must follow, unless it fails.
func (t *Topology) beginSlow(commands []Command) ([]*vhost.VHost, error) {
	t.order.Lock()
	defer t.order.Unlock()
	t.awaitNoSlow()
	if t.isClosed() {
		return nil, errShuttingDown
	}
	t.slow = t.reachedBy(commands)
	return t.existing(t.slow), nil
}

func (t *Topology) endSlow() {
	t.order.Lock()
	defer t.order.Unlock()
	t.slow = nil
	t.slowEnded.Broadcast()
}

// journalSlowly is journal for a change that applies these commands. check, which may be nil, can refuse it first.
func (t *Topology) journalSlowly(by string, commands []Command, check func() error, change func(*outcome) error) (vhost.Result, error) {
	reached, err := t.beginSlow(commands)
	if err != nil {
		return vhost.Result{}, err
	}
	if check != nil {
		err = check()
	}
	var out outcome
	if err == nil {
		err = t.applyApart(&out, reached, change)
	}
	t.endSlow()
	return t.conclude(&out, by, nil, err)
}

// applyApart commits a change together with all that the vhosts' queues have to write by its end.
func (t *Topology) applyApart(out *outcome, reached []*vhost.VHost, change func(*outcome) error) error {
	out.held = map[*vhost.VHost]bool{}
	for _, v := range reached {
		out.hold(v)
	}
	// A queue that the node's journal still had would be written with a part of the change.
	record.Sync(t.options.Queues.Journal)

	err := change(out)
	t.storeCounterFirst(out)
	sources := []record.Source{newWrite(out.Changes)}
	out.Changes = nil // so that each is freed once it is in the batch
	for v := range out.held {
		sources = append(sources, v.Journal().TakeKept()...)
	}
	t.options.Queues.Store.CommitApart(sources)

	for v := range out.held {
		v.Journal().Release()
	}
	return err
}

func (o *outcome) hold(v *vhost.VHost) {
	v.Journal().Hold()
	o.held[v] = true
}

// storeCounterFirst has the node's journal store the queue counter. In a commit apart,
// it could overwrite a higher one that another vhost's command has stored meanwhile.
func (t *Topology) storeCounterFirst(out *outcome) {
	if len(out.Changes) == 0 {
		return
	}
	var counter outcome
	t.order.Lock()
	isFirstWrite := t.isNew && t.storedQueueID < 0
	if isFirstWrite {
		t.storeCounter(out) // there is no other vhost, and with only a counter the node would not be new after a crash
	} else {
		t.storeCounter(&counter)
	}
	t.schedule(counter.Changes) // even if empty, as an earlier write may have the counter
	last := t.lastWrite
	t.order.Unlock()
	<-last.done
}
