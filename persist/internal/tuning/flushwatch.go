package tuning

import "sync"

// FlushWatch keeps large bodies from filling one memtable while the other is
// being flushed, which would stall every commit until that ends.
type FlushWatch struct {
	mu       sync.Mutex
	ended    chan struct{} // nil between flushes
	admitted int           // bytes, since the flush began
}

// Begin is told when a flush starts.
func (f *FlushWatch) Begin() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.ended == nil {
		f.ended = make(chan struct{})
		f.admitted = 0
	}
}

// End is told when it has ended, well or not.
func (f *FlushWatch) End() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.ended != nil {
		close(f.ended)
		f.ended = nil
	}
}

// Admit waits for the flush under way, once half a memtable has come during it.
func (f *FlushWatch) Admit(size int) {
	f.mu.Lock()
	f.admitted += size
	ended := f.ended
	full := f.admitted > MemTableSize/2
	f.mu.Unlock()
	if ended != nil && full {
		<-ended
	}
}
