package link

import (
	"slices"

	"github.com/leveret/leveret/internal/clock"
)

// The first release noted no buffers, and a cluster at level 1 notes them only in
// memory. A link that is paused or cannot connect would not get to note its own,
// and changing or deleting it would strand that. So it is presumed to be there.

// finishUpgrade waits for the cluster's level to rise, or for the store to take the notes.
func (s *Supervisor) finishUpgrade() {
	for clock.Sleep(s.ctx, tick) {
		if s.notes.stores() && s.upgradeNotes() {
			return
		}
	}
}

// upgradeNotes runs at the start, and again when the cluster's level has risen.
// It reports whether that is done with. It must not hold s.mu.
func (s *Supervisor) upgradeNotes() (done bool) {
	done = s.notes.stores()
	var failure error
	if done {
		for _, n := range s.notes.inMemory() {
			if err := s.notes.storeBuffers(decodeBuffers(n.Value)); err != nil {
				failure = err
			}
		}
	}
	for _, link := range s.specs(func(link Spec) bool { return link.HasBuffer }) {
		err := s.notes.changeBuffers(link.ID, func(n *bufferNote) {
			if len(n.Buffers) == 0 {
				presumed := link.FirstBuffer()
				presumed.Presumed = true
				n.Buffers = []Buffer{presumed}
			}
		})
		if err != nil {
			failure = err
		}
	}
	if failure != nil {
		s.options.Log.Debug().Err(failure).Msg("cannot note the links' queues just now")
	}
	return done && failure == nil
}

// storeBuffers moves a note from memory into the topology. If another node has stored one, it adds to its former buffers.
func (b *notebook) storeBuffers(own bufferNote) error {
	id := own.Link
	return b.changeBuffers(id, func(n *bufferNote) {
		for _, buffer := range slices.Backward(own.Buffers) {
			if !slices.ContainsFunc(n.Buffers, func(other Buffer) bool { return id.atOneAddress(buffer, other) }) {
				n.Buffers = slices.Insert(n.Buffers, 0, buffer)
			}
		}
	})
}
