package queue

import (
	"context"
	"slices"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/leveret/leveret/persist/record"
)

// rot flips a bit in a random data block of a random table, if there is one.
func (r *rig) rot(d *dice) {
	r.tampered = true
	names, err := r.fs.List("data/store")
	equal(r.t, "list", err, nil)
	names = slices.DeleteFunc(names, func(name string) bool { return !strings.HasSuffix(name, ".sst") })
	if len(names) == 0 {
		return
	}
	slices.Sort(names)
	f, err := r.fs.OpenReadWrite("data/store/"+pick(d, names...), vfs.WriteCategoryUnspecified)
	equal(r.t, "open", err, nil)
	readable, err := sstable.NewSimpleReadable(f)
	equal(r.t, "open", err, nil)
	var options pebble.Options
	options.EnsureDefaults()
	table, err := sstable.NewReader(context.Background(), readable, options.MakeReaderOptions())
	equal(r.t, "read", err, nil)
	defer func() { equal(r.t, "close", table.Close(), nil) }()
	layout, err := table.Layout()
	equal(r.t, "layout", err, nil)
	if len(layout.Data) == 0 { // it has only deletions of ranges
		return
	}
	block := pick(d, layout.Data...)
	at, b := int64(block.Offset), make([]byte, 1) // Pebble searches for the bit from the start, which is slow
	_, err = f.ReadAt(b, at)
	equal(r.t, "read", err, nil)
	_, err = f.WriteAt([]byte{b[0] ^ 1}, at)
	equal(r.t, "write", err, nil)
}

// A lost block can hold any record, and lets older values of its keys show.
func TestQueueGoesOnAfterAnyBlockIsLost(t *testing.T) {
	forSeeds(t, func(r *rig, d *dice) {
		r.durable = true
		seen := map[int]bool{}
		var held []Handle
		r.onLetter = func(letter death, _ bool) { seen[letter.id] = true }
		see := func(id int) {
			r.ownerMu.Lock()
			defer r.ownerMu.Unlock()
			seen[id] = true
		}
		publish := func() {
			m := draft{size: pick(d, 20, 3000, 20_000), ttl: pick(d, record.Never, record.Never, 5000), priority: pick[uint8](d, 0, 0, 3), persistent: true}
			if d.oneIn(8) {
				m.blob = true
			} else if d.oneIn(5) {
				m.delay = 3000
			}
			r.publish(m.times(1 + d.IntN(4))...)
			r.rest()
		}
		get := func() {
			if id, delivery, _ := r.get(false); id != 0 {
				see(id)
				held = append(held, delivery.Handle)
			}
		}
		settle := func() {
			r.Settle(held, pick(d, Ack, Ack, Requeue, Discard))
			held = nil
		}
		restart := func(between func()) {
			r.rest()
			r.shut()
			held = nil
			between()
			r.open(settings(deadLettering))
		}
		r.open(settings(deadLettering))
		actions := []action{
			{10, publish}, {12, get}, {4, settle}, {1, func() { r.pass(2000) }},
			{1, func() { restart(func() {}) }}, {1, func() { restart(func() { r.rot(d) }) }},
		}
		for step := 0; step < 150 && !r.t.Failed(); step++ {
			d.act(actions)
		}
		exposed := r.lastID
		for range 5 {
			publish()
		}
		r.Settle(held, Requeue)
		for range 2 { // what a mend brings back may be due only afterwards
			r.pass(10_000)
			for _, id := range r.drain() {
				see(id)
			}
			r.rest()
		}
		isNamed := slices.ContainsFunc(r.store.Trouble().Notices, func(n record.Notice) bool { return n.Queue == queueID })
		for id := 1; id <= r.lastID; id++ {
			if !seen[id] && (id > exposed || !isNamed) {
				r.t.Errorf("message %d is lost, after the damage or with no notice of its queue", id)
			}
		}
		status := r.Status()
		equal(r.t, "ready, delayed and dead", [3]int64{status.Ready, status.Delayed, status.Dead}, [3]int64{})

		// Damage that no read had met is found now, and mended at the next start.
		_ = r.store.Verify(queueID)
		restart(func() {})
		r.pass(10_000)
		r.drain()
		r.rest()
		equal(r.t, "Verify", r.store.Verify(queueID), nil)
		r.checkNothingLeft()
	})
}
