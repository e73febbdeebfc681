package persist

import (
	"sync"
	"time"

	"github.com/cockroachdb/pebble/v2"
)

const (
	// Pebble charges its memtables to the block cache. What is left holds
	// index blocks; runs that are read in order gain nothing from more.
	usualCacheSize = 2*memTableSize + 2<<20
	// scatteredCacheSize holds the indexes of about a gigabyte of small runs.
	scatteredCacheSize = 12 << 20
	scatteredLinger    = 10 * time.Second
)

// blockCache is larger only while reads are scattered. Pebble fills whatever
// it has, so a plain drain would otherwise pay the memory for nothing.
type blockCache struct {
	*pebble.Cache

	mu     sync.Mutex
	widen  func() // nil while it is wide, and once it is closed
	narrow *time.Timer
	closed bool
}

func newBlockCache() *blockCache {
	c := &blockCache{Cache: pebble.NewCache(usualCacheSize + scatteredCacheSize)}
	c.widen = c.Reserve(scatteredCacheSize)
	return c
}

func (c *blockCache) noteScatteredReads() {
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

func (c *blockCache) close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed = true; c.narrow != nil {
		c.narrow.Stop()
	}
	c.Unref()
}
