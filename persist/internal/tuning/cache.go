package tuning

import (
	"sync"
	"time"

	"github.com/cockroachdb/pebble/v2"
)

const (
	// Pebble charges its memtables to the block cache. What is left holds
	// index blocks; runs that are read in order gain nothing from more.
	UsualCacheSize = 2*MemTableSize + 2<<20
	// scatteredCacheSize holds the indexes of about a gigabyte of small runs.
	scatteredCacheSize = 12 << 20
	scatteredLinger    = 10 * time.Second
)

// BlockCache is larger only while reads are scattered. Pebble fills whatever
// it has, so a plain drain would otherwise pay the memory for nothing.
type BlockCache struct {
	*pebble.Cache

	mu     sync.Mutex
	widen  func() // nil while it is wide, and once it is closed
	narrow *time.Timer
	closed bool
}

// NewBlockCache starts at the usual size.
func NewBlockCache() *BlockCache {
	c := &BlockCache{Cache: pebble.NewCache(UsualCacheSize + scatteredCacheSize)}
	c.widen = c.Reserve(scatteredCacheSize)
	return c
}

// NoteScatteredReads widens the cache for a while.
func (c *BlockCache) NoteScatteredReads() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.widen != nil {
		c.widen()
		c.widen = nil
	}
	if c.narrow != nil {
		c.narrow.Reset(scatteredLinger)
		return
	}
	c.narrow = time.AfterFunc(scatteredLinger, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.widen == nil && !c.closed {
			c.widen = c.Reserve(scatteredCacheSize)
		}
	})
}

func (c *BlockCache) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed = true; c.narrow != nil {
		c.narrow.Stop()
	}
	c.Unref()
}
