package persist

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/leveret/leveret/persist/internal/layout"
	"github.com/leveret/leveret/persist/record"
)

// loss is the keys of a blanked block, both ends included.
type loss struct {
	First, Last []byte
	Problem     string
}

func (l loss) touches(prefix []byte) bool {
	return bytes.Compare(l.First, layout.PrefixEnd(prefix)) < 0 && bytes.Compare(l.Last, prefix) >= 0
}

func (l loss) touchesIdentity() bool {
	return bytes.Compare(l.First, identityKey()) <= 0 && bytes.Compare(l.Last, identityKey()) >= 0
}

// touchesReferrers reports whether the keys that say who names a large body may be among those lost.
func (l loss) touchesReferrers() bool {
	const sectionSize = layout.IDPrefixSize + 1
	if !l.touches([]byte{layout.BlobSpace}) {
		return false
	}
	if len(l.First) < sectionSize || layout.Section(l.First) != layout.PieceSection {
		return true
	}
	// It starts among a body's pieces, and may end there too.
	return !bytes.HasPrefix(l.Last, l.First[:sectionSize])
}

func anyTouches(losses []loss, prefix []byte) bool {
	return slices.ContainsFunc(losses, func(l loss) bool { return l.touches(prefix) })
}

// blame has the damage of each group that some losses may have cost a record.
type blame map[uint64]*DamageError

// add blames a group if a loss touches one of the prefixes.
func (b blame) add(losses []loss, group uint64, prefixes ...[]byte) {
	for _, l := range losses {
		if slices.ContainsFunc(prefixes, l.touches) {
			b[group] = &DamageError{Group: group, Problem: l.Problem}
		}
	}
}

// groupsTouched traces losses to their groups. It reports those that no queue will.
func (s *Store) groupsTouched(losses []loss) blame {
	groups := blame{}
	// A group whose data is all lost still has its log, and the other way round.
	for _, space := range []byte{layout.PersistentSpace, layout.TransientSpace, layout.ReplicaSpace} {
		s.eachID(space, func(id uint64) {
			groups.add(losses, id, dataPrefix(id), layout.QueuePrefix(nil, id, true), layout.LogPrefix(nil, id))
		})
	}
	s.eachID(layout.BlobSpace, func(id uint64) { s.blameReferrers(groups, losses, id) })
	for _, l := range losses {
		if l.touches(dataPrefix(TopologyGroup)) {
			groups[TopologyGroup] = &DamageError{Problem: l.Problem}
			s.Report(record.Notice{Problem: l.Problem + "; definitions may be among them, and be missing or out of date after a restart"})
		}
		if l.touches([]byte{layout.ChunkSpace}) {
			s.Report(record.Notice{Problem: l.Problem + "; parts of committed transactions may be among them"})
		}
	}
	return groups
}

// blameReferrers blames the groups that name a blob, if a loss touches it.
func (s *Store) blameReferrers(groups blame, losses []loss, id uint64) {
	blob := layout.BlobPrefix(nil, id)
	if !anyTouches(losses, blob) {
		return
	}
	referrers := layout.ReferrerPrefix(nil, id)
	s.scanPrefix(referrers, func(it *cursor) {
		for ok := it.First(); ok; ok = it.Next() {
			referrer := it.Key()[len(referrers):]
			// A chunk is of no group. Its loss is told when it is read.
			if layout.IsBlobKey(it.Key()) && !layout.IsChunkKey(referrer) {
				groups.add(losses, layout.ID(referrer), blob)
			}
		}
	})
}

func damagedAt(key []byte, err error) error {
	return &DamageError{Group: layout.ID(key), Problem: fmt.Sprintf("the record at key %x is damaged: %v", key, err)}
}
