package replica

import "github.com/leveret/leveret/internal/wire"

// LogReader implements persist.LogReader. Like Flatten, it takes all that a log holds for committed.
type LogReader struct{}

// Unreplayed returns no entries if a state is unreadable, or a snapshot has replaced the log.
func (LogReader) Unreplayed(state, applied []byte) (from, to uint64) {
	var l log
	if wire.Decode(state, &l.logState) != nil || applied != nil && wire.Decode(applied, &l.applied) != nil {
		return 0, 0
	}
	if l.applied.Index < l.Truncated { // damage has taken its last value
		return l.Truncated + 1, l.Last + 1
	}
	if term, err := l.Term(l.applied.Index); err != nil || term != l.applied.Term {
		return 0, 0
	}
	return l.applied.Index + 1, l.Last + 1
}

// Records returns none for an entry that has none, or is empty through damage.
func (LogReader) Records(stored []byte) []byte {
	if len(stored) == 0 {
		return nil
	}
	_, records := splitEntry(decodeEntry(0, 0, stored))
	return records
}
