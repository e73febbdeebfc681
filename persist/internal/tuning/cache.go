package tuning

import (
	"sync"
	"time"

	"github.com/cockroachdb/pebble/v2"
)

const (
	// scatteredCacheSize holds the indexes of about a gigabyte of small runs.
	scatteredCacheSize = 12 << 20
	scatteredLinger    = 10 * time.Second
)

// UsualCacheSize goes by the size of a memtable, as Pebble charges those to the block
// cache. What is left holds index blocks; runs that are read in order gain nothing from more.
func UsualCacheSize(memTableSize int64) int64 { return 2*memTableSize + 2<<20 }

// BlockCache is larger only while reads are scattered. Pebble fills whatever
// it has, so a plain drain would otherwise pay the memory for nothing.
type BlockCache struct {
	*pebble.Cache

	mu     sync.Mutex
	widen  func() // ends the reservation that keeps it narrow; nil while it is wide
	narrow *time.Timer
	closed bool
}

// NewBlockCache starts at the usual size.
func NewBlockCache(memTableSize int64) *BlockCache {
	c := &BlockCache{Cache: pebble.NewCache(UsualCacheSize(memTableSize) + scatteredCacheSize)}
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
	c.narrow = time.AfterFunc(scatteredLinger, c.narrowAgain)
}

func (c *BlockCache) narrowAgain() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.widen == nil && !c.closed {
		c.widen = c.Reserve(scatteredCacheSize)
	}
}

// Close gives up the store's reference to the cache.
func (c *BlockCache) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed = true
	if c.narrow != nil {
		c.narrow.Stop()
	}
	c.Unref()
}
