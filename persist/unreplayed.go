package persist

import (
	"bytes"
	"errors"

	"github.com/cockroachdb/pebble/v2"

	"github.com/leveret/leveret/persist/internal/layout"
)

// LogReader reads a member's logs for Check and Salvage, to which they are just bytes.
type LogReader interface {
	// Unreplayed takes what SetLog and SetApplied stored, and returns the entries
	// in [from, to) that the group's data does not reflect.
	Unreplayed(state, applied []byte) (from, to uint64)
	// Records returns those of an entry, given as ReadLog returns it.
	Records(entry []byte) []byte
}

// overlayLogs returns a stopped store as it would be with its queues' logs
// replayed. After a crash, only those have the last confirmed messages. Nothing is written.
func overlayLogs(db *pebble.DB, logs LogReader, fail func(error)) (*pebble.Batch, error) {
	// A writer tells these of what it has written. Here they never act on that.
	idle := &Store{db: db, onFailure: fail, janitor: &janitor{garbage: garbage{}}}
	idle.blobs = &blobs{store: idle, pins: map[uint64]pin{}}
	w := &writer{store: idle, batch: db.NewIndexedBatch()}

	it, err := db.NewIter(&pebble.IterOptions{LowerBound: layout.LogPrefix(nil, TopologyGroup+1), UpperBound: []byte{layout.ReplicaSpace + 1}})
	if err != nil {
		return nil, err
	}
	var group, from, to uint64
	for ok := it.First(); ok && err == nil; ok = it.Next() {
		key := it.Key()
		if len(key) == layout.IDPrefixSize { // a group's state comes before its entries
			var applied []byte
			group = layout.ID(key)
			applied, err = lookUp(db, appliedKey(group))
			from, to = logs.Unreplayed(it.Value(), applied)
			continue
		}
		index, isEntry := layout.LogIndex(key)
		if isEntry && layout.ID(key) == group && from <= index && index < to {
			_ = w.Replay(group, logs.Records(it.Value())) // the audit finds what is missing
		}
	}
	return w.batch, errors.Join(err, it.Close())
}

// lookUp returns nil for a key that is not there.
func lookUp(db *pebble.DB, key []byte) ([]byte, error) {
	value, closer, err := db.Get(key)
	if errors.Is(err, pebble.ErrNotFound) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return bytes.Clone(value), closer.Close()
}
