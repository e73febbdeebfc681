// Package tuning has the parts that a store puts in the place of Pebble's own,
// or between Pebble and its files. They know nothing of keys.
package tuning

// MemTableSize is small, as a backlog is to cost no memory.
const MemTableSize = 8 << 20

// WideMemTableSize is for a cluster's member. Its log entries live for tens of
// milliseconds, and those that are deleted before a flush never reach a table.
const WideMemTableSize = 4 * MemTableSize
