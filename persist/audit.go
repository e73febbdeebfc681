package persist

import (
	"bytes"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/cockroachdb/pebble/v2"

	"github.com/leveret/leveret/persist/record"
)

// maxKnownBlobs bounds the memory that saves reading a shared blob again.
const maxKnownBlobs = 1 << 14

// audit reads every record of a stopped store and compares it with the others.
// It holds the queues' names and one run at a time.
type audit struct {
	db      *pebble.DB
	catalog Catalog
	report  *Report
	// keep, unless nil, is given the records of a store that agrees with itself.
	keep func(key, value []byte)
	lost []pebble.KeyRange // what damaged files may have held

	names map[uint64]string
	blobs map[record.Blob]bool // whether each is whole
	err   error
}

func (a *audit) run() (err error) {
	a.blobs = map[record.Blob]bool{}
	if a.names, err = a.catalog.Restore(a.definitions, func(p string) { a.report.problem("%s", p) }); err != nil {
		return err
	}
	a.report.DefinitionsAtRisk = a.atRisk([]byte{definitionSpace})
	a.report.Queues = len(a.names)
	a.checkOtherKeys()

	// Queues with nothing stored are visited too, as all they had may be lost.
	defined := slices.Sorted(maps.Keys(a.names))
	a.scan([]byte{persistentSpace}, func(it *cursor) {
		for it.First(); a.seekLaneKey(it); {
			id := be.Uint64(it.Key()[1:])
			for ; len(defined) > 0 && defined[0] <= id; defined = defined[1:] {
				if defined[0] < id {
					a.noteLoss(defined[0], Loss{Queue: a.names[defined[0]]}, false)
				}
			}
			a.auditQueue(it, id)
		}
	})
	for _, id := range defined {
		a.noteLoss(id, Loss{Queue: a.names[id]}, false)
	}
	if a.keep != nil {
		a.keepDefinitions()
	}
	return a.err
}

// cursor gives each key once. Without a manifest, both a compaction's input and
// its output may be read, and Pebble then repeats the oldest keys.
type cursor struct {
	*pebble.Iterator
	left []byte
}

func (c *cursor) Next() bool {
	c.left = append(c.left[:0], c.Key()...)
	for c.Iterator.Next() && bytes.Equal(c.Key(), c.left) {
	}
	return c.Valid()
}

// scan lends use the keys that start with prefix.
func (a *audit) scan(prefix []byte, use func(*cursor)) {
	it, err := a.db.NewIter(&pebble.IterOptions{LowerBound: prefix, UpperBound: prefixEnd(prefix)})
	if err == nil {
		use(&cursor{Iterator: it})
		err = it.Close()
	}
	a.fail(err)
}

func (a *audit) fail(err error) {
	if a.err == nil {
		a.err = err
	}
}

func (a *audit) value(it *cursor) []byte {
	value, err := it.ValueAndErr()
	a.fail(err)
	return value
}

func (a *audit) has(key []byte) bool {
	_, closer, err := a.db.Get(key)
	if err == nil {
		a.fail(closer.Close())
	} else if !errors.Is(err, pebble.ErrNotFound) {
		a.fail(err)
	}
	return err == nil
}

// prefixEnd returns the first key above all that start with prefix, or nil.
func prefixEnd(prefix []byte) []byte {
	for i := len(prefix) - 1; i >= 0; i-- {
		if prefix[i] != 0xFF {
			return append(prefix[:i:i], prefix[i]+1)
		}
	}
	return nil
}

// atRisk reports whether damage may have taken a key that starts with prefix.
func (a *audit) atRisk(prefix []byte) bool {
	end := prefixEnd(prefix)
	return slices.ContainsFunc(a.lost, func(r pebble.KeyRange) bool {
		return bytes.Compare(r.Start, end) < 0 && (r.End == nil || bytes.Compare(r.End, prefix) >= 0)
	})
}

func (a *audit) definitions(use func(key string, value []byte) error) (err error) {
	a.scan([]byte{definitionSpace}, func(it *cursor) {
		for ok := it.First(); ok && err == nil; ok = it.Next() {
			// A salvage belongs to no cluster: it could not vote as the node did.
			if key := string(it.Key()[1:]); !strings.HasPrefix(key, ClusterKind) {
				err = use(key, a.value(it))
			}
		}
	})
	return errors.Join(err, a.err)
}

func (a *audit) keepDefinitions() {
	repairs := a.catalog.Repairs()
	a.fail(a.definitions(func(key string, value []byte) error {
		if _, repaired := repairs[key]; !repaired {
			a.keep(definitionKey(nil, key), value)
		}
		return nil
	}))
	for key, value := range repairs {
		if value != nil {
			a.keep(definitionKey(nil, key), value)
		}
	}
}

// checkOtherKeys looks for keys outside the layout, and passes over the spaces
// that are read elsewhere or dropped at start.
func (a *audit) checkOtherKeys() {
	a.scan(nil, func(it *cursor) {
		for ok := it.First(); ok; {
			key := it.Key()
			if len(key) > 0 && (bytes.IndexByte([]byte{definitionSpace, persistentSpace, replicaSpace, transientSpace}, key[0]) >= 0) {
				ok = it.SeekGE([]byte{key[0] + 1})
				continue
			}
			if !isBlobKey(key) {
				a.report.problem("the key %x is of no known kind", key)
			}
			ok = it.Next()
		}
	})
}

func isBlobKey(key []byte) bool {
	if len(key) <= blobPrefixSize || key[0] != blobSpace {
		return false
	}
	section, rest := key[blobPrefixSize], key[blobPrefixSize+1:]
	return section == pieceSection && len(rest) == 4 || section == ownerSection && isLaneKey(rest)
}

func isLaneKey(key []byte) bool {
	if len(key) >= tablePrefixSize && key[sectionAt] == tableSection {
		return record.TableName(key[sectionAt+1]) <= record.ArrivingBlobs
	}
	if len(key) == sectionAt+1 {
		return key[sectionAt] == appliedSection
	}
	if len(key) < lanePrefixSize || laneOf(key).Kind > record.Waiting {
		return false
	}
	switch rest := key[lanePrefixSize:]; key[sectionAt] {
	case laneSection:
		return len(rest) == 0
	case runSection:
		return len(rest) == 8+1 && rest[8] <= marksPart && laneOf(key).Kind != record.Waiting
	case dueSection:
		return len(rest) == 8+8
	}
	return false
}

// seekLaneKey moves on to a key that fits the layout, and reports whether there is one.
func (a *audit) seekLaneKey(it *cursor) bool {
	for it.Valid() && !isLaneKey(it.Key()) {
		a.report.problem("the key %x is of no known kind", it.Key())
		it.Next()
	}
	return it.Valid() && a.err == nil
}

// blobIsWhole also keeps the blob, if it is.
func (a *audit) blobIsWhole(blob record.Blob) bool {
	whole, known := a.blobs[blob]
	if known {
		return whole
	}
	a.scan(append(blobPrefix(nil, blob.ID), pieceSection), func(it *cursor) {
		left, piece := blob.Size, uint32(0)
		for it.First(); it.Valid(); it.Next() {
			size := uint64(len(a.value(it)))
			if !bytes.Equal(it.Key(), pieceKey(blob.ID, piece)) || size != min(left, pieceSize) {
				return
			}
			left, piece = left-size, piece+1
		}
		if whole = left == 0; whole && a.keep != nil {
			for it.First(); it.Valid(); it.Next() {
				a.keep(it.Key(), a.value(it))
			}
		}
	})
	if len(a.blobs) == maxKnownBlobs {
		clear(a.blobs)
	}
	a.blobs[blob] = whole
	return whole
}
