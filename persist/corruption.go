package persist

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"runtime/debug"
	"slices"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/leveret/leveret/persist/internal/dbfiles"
	"github.com/leveret/leveret/persist/record"
)

// onCorruption is called by the read or the compaction that has met a bad
// checksum, before it fails. It turns the damage into a loss of the records in
// that block, which those who own them then make good.
//
// Pebble may hold its own lock, so nothing here uses the database's keys.
func (s *Store) onCorruption(info pebble.DataCorruptionInfo) {
	s.readAround(info.Path, pebble.KeyRange{Start: info.Bounds.Start, End: info.Bounds.End.Key})
	// An excise takes a failed read for the end of the table, and would drop the rest of it.
	if calledByExcise() {
		s.Fail(fmt.Errorf("%s was found damaged where it was being cut; the node can be started again", info.Path))
	}
}

// calledByExcise reports whether this goroutine is cutting a table. Pebble tells
// of damage on the goroutine of each read that fails, but not what the read was for.
func calledByExcise() bool {
	return bytes.Contains(debug.Stack(), []byte(".(*DB).exciseTable("))
}

// readAround blanks the bad blocks of the file at path, which has a table of these keys.
func (s *Store) readAround(path string, keys pebble.KeyRange) {
	err := s.blankBadBlocks(path, keys)
	if err != nil {
		s.Fail(fmt.Errorf("%s is damaged, and cannot be read around (see leveret check --help): %w", path, err))
	}
}

func (s *Store) blankBadBlocks(path string, keys pebble.KeyRange) error {
	s.blankMu.Lock()
	defer s.blankMu.Unlock()
	files := s.space.files
	bad, err := dbfiles.FindBadBlocks(files, path, s.extentOf(path, keys))
	if err != nil || len(bad) == 0 { // another reader has met the same block
		return err
	}
	name := files.PathBase(path)
	kept := s.keepFile(name, func(aside string) error { return vfs.LinkOrCopy(files, path, aside) })
	problem := fmt.Sprintf("the table %s had damaged blocks (%d), whose records are lost", name, len(bad))
	s.RaiseFormat() // the first release would not look for the loss
	s.Report(record.Notice{Problem: problem, File: kept})
	var losses []loss
	for _, b := range bad {
		losses = append(losses, loss{First: b.Lost.Start, Last: b.Lost.End, Problem: problem})
	}
	s.suspects.add(losses)
	s.bodies.forget()
	return s.tables.Blank(path, bad)
}

// extentOf describes a file, which excises may have cut into several tables.
// One that is no longer listed is only read to the end by iterators that are open.
func (s *Store) extentOf(path string, keys pebble.KeyRange) dbfiles.Extent {
	extent := dbfiles.Extent{Keys: keys, Oldest: unusedSeq}
	if !s.opened.Load() {
		return extent
	}
	levels, err := s.db.SSTables()
	s.must(err)
	for _, t := range slices.Concat(levels...) {
		if fileOf(t) != s.space.files.PathBase(path) {
			continue
		}
		extent.Oldest = t.SmallestSeqNum
		if bytes.Compare(t.Smallest.UserKey, extent.Keys.Start) < 0 {
			extent.Keys.Start = t.Smallest.UserKey
		}
		if bytes.Compare(t.Largest.UserKey, extent.Keys.End) > 0 {
			extent.Keys.End = t.Largest.UserKey
		}
	}
	return extent
}

func fileOf(t pebble.SSTableInfo) string { return t.BackingSSTNum.String() + ".sst" }

// unusedSeq is among the numbers that Pebble gives to no write.
const unusedSeq = 1

// prepareExcise reads what an excise of keys will, so that damage there is out
// of the way: see onCorruption. It reads each table by itself, as a cursor would
// skip what a deleted range covers.
func (s *Store) prepareExcise(keys pebble.KeyRange) {
	s.eachTable(func(path string, table pebble.KeyRange) {
		if !isCutAt(table, keys.Start) && !isCutAt(table, keys.End) {
			return
		}
		err := dbfiles.ReadEdges(s.space.files, path, keys)
		if pebble.IsCorruptionError(err) {
			s.readAround(path, table)
		} else if !errors.Is(err, fs.ErrNotExist) {
			s.must(err)
		}
	})
}

// eachTable calls use with each table's file, and the first and the last of its keys.
func (s *Store) eachTable(use func(path string, keys pebble.KeyRange)) {
	// The cursor keeps the files from being removed, but for those made after it.
	s.scan(nil, nil, func(*cursor) {
		levels, err := s.db.SSTables()
		s.must(err)
		for _, t := range slices.Concat(levels...) {
			path := s.space.files.PathJoin(s.space.dir, databaseDir, fileOf(t))
			use(path, pebble.KeyRange{Start: t.Smallest.UserKey, End: t.Largest.UserKey})
		}
	})
}

// isCutAt reports whether a table has keys both below key and from it on.
func isCutAt(table pebble.KeyRange, key []byte) bool {
	return bytes.Compare(table.Start, key) < 0 && bytes.Compare(key, table.End) <= 0
}
