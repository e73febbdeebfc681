package dbfiles

import (
	"encoding/binary"

	"github.com/cockroachdb/pebble/v2"
)

// A manifest's records are edits: varints, each field after its tag. Pebble
// keeps their codec to itself, but has to read these for good.
const (
	tagComparer       = 1
	tagFirstLiveLog   = 2
	tagNextFile       = 3
	tagLastSeq        = 4
	tagNewTable       = 100
	tagCreatedBacking = 105
	tagRemovedBacking = 106
)

// editNumbers reads the fields that come before an edit's tables. An absent one is 0.
func editNumbers(edit []byte) (firstLiveLog, lastSeq uint64) {
	next := func() uint64 {
		v, n := binary.Uvarint(edit)
		edit = edit[max(n, 0):]
		return v
	}
	for {
		tag := next()
		value := next()
		switch tag {
		case tagComparer:
			edit = edit[min(value, uint64(len(edit))):]
		case tagFirstLiveLog:
			firstLiveLog = value
		case tagNextFile, tagRemovedBacking:
		case tagCreatedBacking:
			next()
		case tagLastSeq:
			return firstLiveLog, value
		default:
			return firstLiveLog, 0
		}
	}
}

// writeManifest lists the tables in level 0, the only one in which they may
// overlap. Their keys' own numbers then decide which is the newest.
func writeManifest(path string, tables []tableSummary, firstLiveLog uint64) error {
	var edit []byte
	put := func(values ...uint64) {
		for _, v := range values {
			edit = binary.AppendUvarint(edit, v)
		}
	}
	putKey := func(k pebble.InternalKey) {
		put(uint64(len(k.UserKey) + 8))
		edit = le.AppendUint64(append(edit, k.UserKey...), uint64(k.Trailer))
	}
	put(tagComparer, uint64(len(pebble.DefaultComparer.Name)))
	edit = append(edit, pebble.DefaultComparer.Name...)
	nextFile := firstLiveLog + 2
	var lastSeq uint64
	for _, t := range tables {
		put(tagNewTable, 0, t.number, t.size)
		putKey(t.smallest)
		putKey(t.largest)
		put(t.firstSeq, t.lastSeq)
		nextFile = max(nextFile, t.number+1)
		lastSeq = max(lastSeq, t.lastSeq)
	}
	put(tagFirstLiveLog, firstLiveLog, tagNextFile, nextFile, tagLastSeq, lastSeq)
	return writeRecords(path, func(add func([]byte) error) error { return add(edit) })
}
