package dedup

import (
	"bytes"
	"encoding/binary"

	"github.com/leveret/leveret/persist/record"
)

// A filter has three tables, and all their numbers are varints:
//
//   - KeyCounts has one record, with the numbers swept, floor and next.
//   - Keys has, for each key, its number, its expiry and whether it is lasting.
//   - KeyOrder has pages, by which a sweep finds the oldest keys. A page has the
//     time when the last of its keys expires, and then each key after its length.
//
// The methods in this file need no lock.

// pageKeys is the most keys that one page lists.
const pageKeys = 512

func (f *Filter) table(name record.TableName) record.Table {
	return record.Table{Queue: f.id, Name: name, Transient: f.transient}
}

type storedNumbers struct{ swept, floor, next uint64 }

// readNumbers returns those of an empty filter if the store has none, or they are not readable.
func (f *Filter) readNumbers() (_ storedNumbers, readable bool) {
	fields := [...]uint64{1, 1, 1}
	readable = true
	f.env.Store.Find(f.table(record.KeyCounts), [][]byte{nil}, func(_ int, value []byte) {
		_, readable = parseVarints(value, fields[:])
	})
	if !readable {
		f.foundDamage("the counts of its deduplication keys were unreadable, so all keys are forgotten")
		return storedNumbers{1, 1, 1}, false
	}
	return storedNumbers{swept: fields[0], floor: fields[1], next: fields[2]}, true
}

// find returns the zero entry for a key that is not stored.
func (f *Filter) find(keys [][]byte) []entry {
	found := make([]entry, len(keys))
	damaged := false
	f.env.Store.Find(f.table(record.Keys), keys, func(i int, value []byte) {
		e, readable := parseEntry(value)
		found[i] = e
		damaged = damaged || !readable
	})
	if damaged {
		f.foundDamage("a deduplication key was unreadable, and is forgotten")
	}
	return found
}

// foundDamage is called with no lock held. Going on without a key can only let
// a repeat through. If a good replica takes over, what follows here is never committed.
func (f *Filter) foundDamage(problem string) {
	if !f.env.Replaced() {
		f.env.Store.Report(record.Notice{Queue: f.id, Problem: problem})
	}
}

// encode adds 1 to the expiry, so that record.Never wraps round to 0 and takes one byte.
func (e entry) encode(dst []byte) []byte {
	var lasting uint64
	if e.lasting {
		lasting = 1
	}
	return appendVarints(dst, e.number, uint64((e.expires+1)&record.Never), lasting)
}

func parseEntry(value []byte) (_ entry, readable bool) {
	var fields [3]uint64
	if _, ok := parseVarints(value, fields[:]); !ok {
		return entry{}, false
	}
	return entry{number: fields[0], expires: int64(fields[1]-1) & record.Never, lasting: fields[2] != 0}, true
}

// pageKey names a page by the number after its last.
func pageKey(end uint64) []byte { return binary.BigEndian.AppendUint64(nil, end) }

// parsePage takes an unreadable page never to expire, so that none of its keys is forgotten early.
func parsePage(value []byte) (expires int64, keys [][]byte, readable bool) {
	var field [1]uint64
	list, ok := parseVarints(bytes.Clone(value), field[:])
	if !ok {
		return record.Never, nil, false
	}
	expires = int64(field[0])
	for len(list) > 0 {
		list, ok = parseVarints(list, field[:])
		size := field[0]
		if !ok || size > uint64(len(list)) {
			return record.Never, nil, false
		}
		keys = append(keys, list[:size])
		list = list[size:]
	}
	return expires, keys, true
}

func appendVarints(dst []byte, numbers ...uint64) []byte {
	for _, n := range numbers {
		dst = binary.AppendUvarint(dst, n)
	}
	return dst
}

// parseVarints fills numbers, and returns what follows them.
func parseVarints(value []byte, numbers []uint64) (rest []byte, ok bool) {
	for i := range numbers {
		number, size := binary.Uvarint(value)
		if size <= 0 {
			return nil, false
		}
		numbers[i] = number
		value = value[size:]
	}
	return value, true
}
