package persist

import (
	"bytes"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"

	"github.com/leveret/leveret/persist/internal/layout"
	"github.com/leveret/leveret/persist/internal/tuning"
	"github.com/leveret/leveret/persist/record"
)

const (
	// A lane is busy if it takes an eighth of a memtable's worth of runs.
	busyLaneBytes = tuning.MemTableSize / 8
	maxBusyLanes  = 16
)

// boundaries gives the runs of busy lanes tables of their own. A table that
// also held the lane's state, which every commit rewrites, would overlap all
// the lane's earlier tables, and a backlog would be copied again and again.
// Tables of runs alone overlap nothing, and Pebble only moves them.
type boundaries struct {
	keys atomic.Pointer[[][]byte] // ascending

	mu       sync.Mutex          // guards the rest
	busy     []record.Lane       // the latest last
	appended map[record.Lane]int // bytes, in the present memtable's worth
	total    int                 // their sum
}

func (b *boundaries) noteAppend(lane record.Lane, size int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.total += size
	if b.appended == nil || b.total > tuning.MemTableSize {
		b.appended = map[record.Lane]int{}
		b.total = size
	}
	b.appended[lane] += size
	if b.appended[lane] >= busyLaneBytes && !slices.Contains(b.busy, lane) {
		b.addBusy(lane)
	}
}

// addBusy needs b.mu.
func (b *boundaries) addBusy(lane record.Lane) {
	if len(b.busy) == maxBusyLanes {
		b.busy = b.busy[1:]
	}
	b.busy = append(b.busy, lane)
	var keys [][]byte
	for _, busy := range b.busy {
		section := layout.MessageSection(busy)
		keys = append(keys, layout.LanePrefix(nil, busy, section), layout.SectionEnd(busy, section))
	}
	slices.SortFunc(keys, bytes.Compare)
	b.keys.Store(&keys)
}

// next is a pebble.SpanPolicyFunc: a table that starts at key ends before end.
func (b *boundaries) next(key []byte) (_ pebble.SpanPolicy, end []byte, _ error) {
	if len(key) > 0 && key[0] == layout.BlobSpace {
		return pebble.SpanPolicy{}, []byte{layout.BlobSpace + 1}, nil
	}
	if keys := b.keys.Load(); keys != nil {
		if i := slices.IndexFunc(*keys, func(k []byte) bool { return bytes.Compare(k, key) > 0 }); i >= 0 {
			end = (*keys)[i]
		}
	}
	return pebble.SpanPolicy{}, end, nil
}
