package audit

import (
	"bytes"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/cockroachdb/pebble/v2"

	"github.com/leveret/leveret/persist/internal/layout"
	"github.com/leveret/leveret/persist/record"
)

// maxKnownBlobs bounds the memory that saves reading a shared blob again.
const maxKnownBlobs = 1 << 14

// audit holds the queues' names and one run at a time.
type audit struct {
	db      pebble.Reader
	catalog Catalog
	report  *Report
	keep    func(key, value []byte) // nil unless it is for a salvage
	lost    []pebble.KeyRange

	names map[uint64]string
	blobs map[record.Blob]bool // whether each is whole
	err   error                // the first read that failed
}

// Hole is a loss in a table that a node has since made readable.
type Hole struct {
	Keys    pebble.KeyRange
	Queue   uint64 // 0 unless it has been traced to one
	Problem string
	// OfReferrers says that all that is left of it is referrers' keys, which the node will restore.
	OfReferrers bool
}

// Run adds what it finds to report. lost is what damaged files may have held.
// keep, unless nil, is given the records of a store that agrees with itself.
func Run(db pebble.Reader, catalog Catalog, lost []pebble.KeyRange, holes []Hole, keep func(key, value []byte), report *Report) (err error) {
	a := &audit{db: db, catalog: catalog, report: report, keep: keep, lost: lost, blobs: map[record.Blob]bool{}}
	a.names, err = a.catalog.Restore(a.definitions, func(p string) { a.report.problem("%s", p) })
	if err != nil {
		return err
	}
	isMember := a.checkIdentity()
	a.noteHoles(holes, isMember)
	a.report.DefinitionsAtRisk = a.atRisk([]byte{layout.DefinitionSpace})
	a.report.Queues = len(a.names)
	a.checkOtherKeys()
	a.auditChunks()
	a.scan([]byte{layout.PersistentSpace}, a.auditQueues)
	if a.keep != nil {
		a.keepDefinitions()
	}
	return a.err
}

// auditQueues goes in order of id. It also visits those with nothing stored, as all they had may be lost.
func (a *audit) auditQueues(it *cursor) {
	unvisited := slices.Sorted(maps.Keys(a.names))
	for it.First(); a.seekLaneKey(it); {
		id := layout.ID(it.Key())
		before, isDefined := slices.BinarySearch(unvisited, id)
		a.noteEmpty(unvisited[:before])
		unvisited = unvisited[before:]
		if isDefined {
			unvisited = unvisited[1:]
		}
		a.auditQueue(it, id)
	}
	a.noteEmpty(unvisited)
}

func (a *audit) noteEmpty(queues []uint64) {
	for _, id := range queues {
		a.noteLoss(id, Loss{Queue: a.names[id]}, false)
	}
}

// noteHoles tells of those that no other record gives away. A single node's queue
// has its counts for that, but a replica may have lost its log, or all that it had.
func (a *audit) noteHoles(holes []Hole, isMember bool) {
	for _, h := range holes {
		a.lost = append(a.lost, h.Keys)
		if h.OfReferrers {
			continue
		}
		name, exists := a.names[h.Queue]
		if h.Queue == 0 {
			a.report.problem("%s", h.Problem)
		} else if exists && isMember {
			a.report.problem("%s may lack records: %s", name, h.Problem)
		}
	}
}

// checkIdentity wants it of a store that has replicas. Its key comes before theirs.
func (a *audit) checkIdentity() (isMember bool) {
	identity := []byte{layout.ReplicaSpace}
	a.scan(identity, func(it *cursor) {
		isMember = it.First()
		if isMember && !bytes.Equal(it.Key(), identity) {
			a.report.problem("the record of which member of its cluster this is, is lost")
		}
	})
	return isMember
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
	it, err := a.db.NewIter(&pebble.IterOptions{LowerBound: prefix, UpperBound: layout.PrefixEnd(prefix)})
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

// atRisk reports whether damage may have taken a key that starts with prefix.
func (a *audit) atRisk(prefix []byte) bool {
	end := layout.PrefixEnd(prefix)
	return slices.ContainsFunc(a.lost, func(r pebble.KeyRange) bool {
		return bytes.Compare(r.Start, end) < 0 && (r.End == nil || bytes.Compare(r.End, prefix) >= 0)
	})
}

func (a *audit) definitions(use func(key string, value []byte) error) (err error) {
	a.scan([]byte{layout.DefinitionSpace}, func(it *cursor) {
		for ok := it.First(); ok && err == nil; ok = it.Next() {
			// A salvage belongs to no cluster: it could not vote as the node did.
			if key := string(it.Key()[1:]); !strings.HasPrefix(key, layout.ClusterKind) {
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
			a.keep(layout.DefinitionKey(nil, key), value)
		}
		return nil
	}))
	for key, value := range repairs {
		if value != nil {
			a.keep(layout.DefinitionKey(nil, key), value)
		}
	}
}

// checkOtherKeys looks for keys outside the layout, and passes over the spaces
// that are read elsewhere or dropped at start.
func (a *audit) checkOtherKeys() {
	passedOver := []byte{layout.DefinitionSpace, layout.PersistentSpace, layout.ReplicaSpace, layout.TransientSpace}
	a.scan(nil, func(it *cursor) {
		for ok := it.First(); ok; {
			key := it.Key()
			if len(key) > 0 && slices.Contains(passedOver, key[0]) {
				ok = it.SeekGE([]byte{key[0] + 1})
				continue
			}
			if !layout.IsBlobKey(key) && !layout.IsChunkKey(key) {
				a.report.problem("the key %x is of no known kind", key)
			}
			ok = it.Next()
		}
	})
}

// seekLaneKey moves on to a key that fits the layout, and reports whether there is one.
func (a *audit) seekLaneKey(it *cursor) bool {
	for it.Valid() && !layout.IsLaneKey(it.Key()) {
		a.report.problem("the key %x is of no known kind", it.Key())
		it.Next()
	}
	return it.Valid() && a.err == nil
}

// hasReferrer reports whether a blob has the given key of a referrer, or damage explains why not.
// Without one the blob would be swept, or is another that has got the same id since.
func (a *audit) hasReferrer(referrerKey []byte) bool {
	return a.has(referrerKey) || a.atRisk(referrerKey)
}

// blobIsWhole also keeps the blob, if it is.
func (a *audit) blobIsWhole(blob record.Blob) bool {
	whole, known := a.blobs[blob]
	if known {
		return whole
	}
	pieces := append(layout.BlobPrefix(nil, blob.ID), layout.PieceSection)
	a.scan(pieces, func(it *cursor) {
		whole = a.hasEveryPiece(it, blob)
		if !whole || a.keep == nil {
			return
		}
		for it.First(); it.Valid(); it.Next() {
			a.keep(it.Key(), a.value(it))
		}
	})
	if len(a.blobs) == maxKnownBlobs {
		clear(a.blobs)
	}
	a.blobs[blob] = whole
	return whole
}

func (a *audit) hasEveryPiece(it *cursor, blob record.Blob) bool {
	left := blob.Size
	var piece uint32
	for it.First(); it.Valid(); it.Next() {
		size := uint64(len(a.value(it)))
		if !bytes.Equal(it.Key(), layout.PieceKey(blob.ID, piece)) || size != min(left, layout.PieceSize) {
			return false
		}
		left -= size
		piece++
	}
	return left == 0
}
