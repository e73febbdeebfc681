package record

import "slices"

// Merger gathers one queue's batches, and leaves out the records that later ones
// undo. So a run that is settled soon after it came is never stored, and a lane's
// state is stored once. Replaying what is left has the effect of replaying them all.
type Merger struct {
	records [][]byte // in order; nil where one is left out
	// latest has the index of the record that stands for each subject.
	latest map[subject]int
	size   int // of the records that stand
}

// subject is the stored value that a record sets.
type subject struct {
	kind  byte    // of the record that sets it
	place [2]byte // the lane or the table
	run   Seq
	key   string
}

// Size returns the bytes of the records that are left.
func (m *Merger) Size() int { return m.size }

// Add keeps data, which is that of a Batch.
func (m *Merger) Add(data []byte) error {
	for len(data) > 0 {
		size, err := recordSize(data)
		if err != nil {
			return err
		}
		m.add(data[:size])
		data = data[size:]
	}
	return nil
}

// recordSize returns that of the first record.
func recordSize(data []byte) (int, error) {
	in := reader{rest: data}
	head := in.bytes(recordHeadSize)
	var err error
	switch {
	case in.failed:
	case head[0] == appendKind: // its messages are checked if it is replayed
		in.counted()
		in.counted()
	default:
		_, err = in.record(head[0], Lane{}, nil)
	}
	if err != nil || in.failed {
		return 0, errDamagedBatch
	}
	return len(data) - len(in.rest), nil
}

func (m *Merger) add(record []byte) {
	s := subject{kind: record[0], place: [2]byte(record[1:recordHeadSize])}
	in := reader{rest: record[recordHeadSize:]}
	switch s.kind {
	case appendKind:
		in.counted() // the marks
		s.run = lastOfRun(in.counted())
		m.replace(s, record)
	case markKind:
		s.run = in.seq()
		m.replace(s, record)
	case dropKind:
		run := in.seq()
		m.leaveOut(subject{kind: markKind, place: s.place, run: run})
		// A run is appended only once. So if that is left out, there is nothing to drop.
		if wasNew := m.leaveOut(subject{kind: appendKind, place: s.place, run: run}); !wasNew {
			m.keep(record)
		}
	case putKind, removeKind:
		s.kind = putKind
		s.key = string(in.counted())
		m.replace(s, record)
	case setLaneKind, dropLaneKind:
		s.kind = setLaneKind
		m.replace(s, record)
	default:
		m.keep(record)
	}
}

func (m *Merger) replace(s subject, record []byte) {
	m.leaveOut(s)
	if m.latest == nil {
		m.latest = map[subject]int{}
	}
	m.latest[s] = len(m.records)
	m.keep(record)
}

func (m *Merger) keep(record []byte) {
	m.records = append(m.records, record)
	m.size += len(record)
}

// leaveOut reports whether a record stood for the subject.
func (m *Merger) leaveOut(s subject) bool {
	i, found := m.latest[s]
	if found {
		m.size -= len(m.records[i])
		m.records[i] = nil
		delete(m.latest, s)
	}
	return found
}

// Batches returns the records that are left, each as a batch of its own, and ends the merger's use.
func (m *Merger) Batches() [][]byte {
	return slices.DeleteFunc(m.records, func(record []byte) bool { return record == nil })
}

// lastOfRun is Run.Last for what AppendEntries wrote.
func lastOfRun(stored []byte) (last Seq) {
	in := reader{rest: stored}
	in.uvarint() // the version
	in.due()
	for count := in.uvarint(); count > 0 && !in.failed; count-- {
		last += in.seq()
		in.uvarint() // the time
		in.counted()
	}
	return last
}
