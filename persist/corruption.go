package persist

import (
	"bytes"
	"fmt"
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
	s.blanking.Lock()
	defer s.blanking.Unlock()
	if err := s.blankBadBlocks(info); err != nil {
		s.Fail(fmt.Errorf("%s is damaged, and cannot be read around (see leveret check --help): %w", info.Path, err))
	}
	// An excise takes a failed read for the end of the table, and would drop the rest of it.
	if s.excising.Load() > 0 {
		s.Fail(fmt.Errorf("%s was found damaged while tables were being cut; the node can be started again", info.Path))
	}
}

func (s *Store) blankBadBlocks(info pebble.DataCorruptionInfo) error {
	files := s.space.files
	bad, err := dbfiles.FindBadBlocks(files, info.Path, s.extentOf(info))
	if err != nil || len(bad) == 0 { // another reader has met the same block
		return err
	}
	name := files.PathBase(info.Path)
	kept := s.keepFile(name, func(path string) error { return vfs.Copy(files, info.Path, path) })
	problem := fmt.Sprintf("the table %s had damaged blocks (%d), whose records are lost", name, len(bad))
	s.RaiseFormat() // the first release would not look for the loss
	s.Report(record.Notice{Problem: problem, File: kept})
	var losses []loss
	for _, b := range bad {
		losses = append(losses, loss{First: b.Lost.Start, Last: b.Lost.End, Problem: problem})
	}
	s.suspects.add(losses)
	s.bodies.forget()
	return dbfiles.Blank(files, info.Path, bad)
}

// extentOf describes a file, which excises may have cut into several tables.
// One that is no longer listed is only read to the end by iterators that are open.
func (s *Store) extentOf(info pebble.DataCorruptionInfo) dbfiles.Extent {
	extent := dbfiles.Extent{Keys: pebble.KeyRange{Start: info.Bounds.Start, End: info.Bounds.End.Key}, Oldest: unusedSeq}
	if !s.opened.Load() {
		return extent
	}
	levels, err := s.db.SSTables()
	s.must(err)
	for _, t := range slices.Concat(levels...) {
		if t.BackingSSTNum.String()+".sst" != s.space.files.PathBase(info.Path) {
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

// unusedSeq is among the numbers that Pebble gives to no write.
const unusedSeq = 1

// whileExcising runs an excise of keys. It first reads what the excise will, at
// both ends, so that damage there is out of the way. See onCorruption.
func (s *Store) whileExcising(keys pebble.KeyRange, excise func() error) error {
	s.scan(nil, nil, func(it *cursor) {
		it.SeekLT(keys.Start)
		s.must(it.Error())
		it.SeekGE(keys.End)
	})
	s.excising.Add(1)
	defer s.excising.Add(-1)
	return excise()
}
