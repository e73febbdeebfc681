package persist

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/persist/internal/layout"
	"github.com/leveret/leveret/persist/record"
)

var errMisplacedRun = errors.New("it holds messages that do not belong there")

// readRun reads the run that the cursor stands on, with its marks, and moves past it.
func (s *Store) readRun(it *cursor) (run record.Run, size int) {
	last := layout.RunOf(it.Key())
	var entries, marks []byte
	if it.Key()[len(it.Key())-1] == layout.EntriesPart {
		entries = bytes.Clone(s.value(it))
		it.Next()
	}
	marked := it.Valid() && layout.IsMarksKey(it.Key()) && layout.RunOf(it.Key()) == last
	if marked {
		marks = s.value(it)
	}
	run, err := parseRun(last, entries, marks, marked)
	if err != nil {
		run.Damage = &record.Damage{Cause: fmt.Errorf("run %d: %w", last, err), Stored: slices.Concat(entries, marks)}
	}
	if marked || entries == nil {
		it.Next()
	}
	s.must(it.Error())
	return run, max(len(entries), 1)
}

// parseRun returns what is usable of the run even with an error.
func parseRun(last record.Seq, entries, marks []byte, marked bool) (record.Run, error) {
	run, err := record.ParseRun(entries)
	if err != nil {
		return unreadableRun(last, record.Never), err
	}
	if run.Last() != last {
		return unreadableRun(last, record.Never), errMisplacedRun
	}
	if marked {
		err = run.ApplyMarks(marks)
	}
	if err != nil {
		// Which were settled is lost, so all come again, and say that they are repeats.
		run, _ = record.ParseRun(entries)
		for i := range run.Slots {
			run.Slots[i].Returns = 1
		}
	}
	return run, errors.Join(err, settleUnreadable(run))
}

// readWaitingRun reads the run that the cursor stands on, and does not move.
func (s *Store) readWaitingRun(it *cursor) (run record.Run, size int) {
	place := layout.ParseDueKey(it.Key())
	value := bytes.Clone(s.value(it))
	run, err := record.ParseWholeRun(value)
	if err == nil && place != (record.Due{At: run.Due, Run: run.Last()}) {
		err = errMisplacedRun
	}
	if err != nil {
		run = unreadableRun(place.Run, place.At)
	} else {
		err = settleUnreadable(run)
	}
	if err != nil {
		run.Damage = &record.Damage{Cause: fmt.Errorf("delayed run %d: %w", place.Run, err), Stored: value}
	}
	return run, len(value)
}

// unreadableRun stands for a run that does not parse. See record.Damage.
func unreadableRun(last record.Seq, due int64) record.Run {
	return record.Run{Entries: []record.Entry{{Seq: last}}, Slots: []record.Slot{{State: record.Settled}}, Due: due}
}

// settleUnreadable takes out the messages whose properties do not parse.
func settleUnreadable(run record.Run) (first error) {
	var c record.Content
	var p amqp.Properties
	var readable []byte // neighbours often have the same
	for i, e := range run.Entries {
		if run.Slots[i].State == record.Settled {
			continue
		}
		e.Message.Open(&c)
		if len(c.Properties) == 0 || bytes.Equal(c.Properties, readable) {
			continue
		}
		err := p.Parse(c.Properties)
		if err == nil {
			readable = c.Properties
			continue
		}
		run.Entries[i].Message = nil
		run.Slots[i].State = record.Settled
		if first == nil {
			first = fmt.Errorf("message %d: %w", e.Seq, err)
		}
	}
	return first
}

// blobNamed returns the large body that a queue's record names, or the zero Blob. It relies
// on a run with a large body having no other message. A body that is still arriving has no size.
func blobNamed(key, value []byte) record.Blob {
	isOfQueue := key[0] == layout.PersistentSpace || key[0] == layout.TransientSpace
	if !isOfQueue || !layout.IsLaneKey(key) {
		return record.Blob{}
	}
	// A run that is unreadable names none. It is for its queue to set aside.
	var run record.Run
	var err error
	switch section := layout.Section(key); {
	case section == layout.TableSection:
		if name, entry := layout.TableOf(key); name == record.ArrivingBlobs {
			return record.Blob{ID: binary.BigEndian.Uint64(entry)}
		}
	case section == layout.DueSection && layout.LaneOf(key).Kind == record.Waiting:
		run, err = record.ParseWholeRun(value)
	case section == layout.RunSection && !layout.IsMarksKey(key):
		run, err = record.ParseRun(value)
	}
	if err != nil || len(run.Entries) == 0 || run.Entries[0].Message == nil {
		return record.Blob{}
	}
	return run.Entries[0].Message.Blob()
}
