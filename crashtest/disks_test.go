package crashtest_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/sstable/block"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/leveret/leveret/broker/rig"
	"github.com/leveret/leveret/internal/sim"
	"github.com/leveret/leveret/persist"
)

// These faults cost a member what it has stored. A cluster bears one such at a
// time, so each begins in health, and lasts until the member is whole again.

// leastBlock is the smallest that a node can read around.
const leastBlock = 130

// damageBlock flips a byte in a data block of one member's tables.
func (w *world) damageBlock() {
	h := w.anyHost()
	if !w.canSpare(h) {
		return
	}
	// A start turns Pebble's log into a table.
	w.cutPowerOf(h)
	w.start(h)
	w.eventually("the node starts", time.Minute, func() error { return w.checkServing(h) })
	w.cutPowerOf(h)
	h.damaged.Store(true)
	w.flipInTable(h.disk)
	w.start(h)

	// It may come upon the damage by itself, as it starts or as it works.
	w.sleepUpTo(w.pace())
	w.eventuallyInside(h, "the damaged node starts", func(node *rig.Insides) error {
		node.Store.CheckTables()
		return nil
	})
	if w.random.IntN(2) == 0 {
		w.sleepUpTo(time.Second)
		w.cutPowerOf(h)
		w.start(h)
	}
	w.eventuallyInside(h, "the damage is made good", func(node *rig.Insides) error {
		damage := node.Store.Damaged(persist.TopologyGroup)
		for _, q := range replicated(node) {
			damage = errors.Join(damage, node.Store.Damaged(q.ID()))
		}
		return damage
	})
	w.awaitHealth()
}

// eventuallyInside is for a node that may start again by itself.
func (w *world) eventuallyInside(h *host, what string, check func(*rig.Insides) error) {
	w.eventually(what, 2*time.Minute, func() error {
		synctest.Wait() // so it does not close its store during the check
		insides := h.process.insides.Load()
		if insides == nil {
			return fmt.Errorf("%s does not serve", h.name)
		}
		return check(insides)
	})
}

func (w *world) flipInTable(disk *sim.Disk) {
	const dir = "/data/store/"
	names, err := disk.List(dir)
	w.must(err)
	for _, i := range w.random.Perm(len(names)) {
		if !strings.HasSuffix(names[i], ".sst") {
			continue
		}
		f, err := disk.OpenReadWrite(dir+names[i], vfs.WriteCategoryUnspecified)
		w.must(err)
		blocks := dataBlocks(f)
		if len(blocks) == 0 {
			continue
		}
		// The last has the node's identity and the end of its logs, and would seldom be chosen.
		chosen := oneOf(w.random, blocks[len(blocks)-1], oneOf(w.random, blocks...), oneOf(w.random, blocks...), oneOf(w.random, blocks...))
		at := int64(chosen.Offset + w.random.Uint64N(chosen.Length))
		var stored [1]byte
		_, err = f.ReadAt(stored[:], at)
		w.must(err)
		_, err = f.WriteAt([]byte{^stored[0]}, at)
		w.must(errors.Join(err, f.Sync()))
		w.tell("  flips byte %d of %s", at, names[i])
		return
	}
	w.failf("no table has a block to damage")
}

// dataBlocks returns none of a table that a power cut has left unfinished.
func dataBlocks(f vfs.File) (blocks []block.Handle) {
	readable, err := sstable.NewSimpleReadable(f)
	if err != nil {
		return nil
	}
	options := new(pebble.Options)
	options.EnsureDefaults()
	table, err := sstable.NewReader(context.Background(), readable, options.MakeReaderOptions())
	if err != nil {
		return nil
	}
	defer func() { _ = table.Close() }()
	layout, err := table.Layout()
	if err != nil {
		return nil
	}
	for _, b := range layout.Data {
		if b.Length >= leastBlock {
			blocks = append(blocks, b.Handle)
		}
	}
	return blocks
}

// startOnOldCopy wants a member refused on a snapshot of its disk. It then gets its true disk back, or an empty one.
func (w *world) startOnOldCopy() {
	h := w.anyHost()
	if !w.canSpare(h) {
		return
	}
	old := h.disk.Copy()
	// Clients may rest, so this is the later write. The others have heard of it within a second.
	w.must(w.operateOn(h.node(), http.MethodPut, "global-parameters/later", map[string]any{"value": fmt.Sprint(time.Now())}))
	time.Sleep(time.Second)
	w.cutPowerOf(h)
	current := h.disk

	w.hasHadOldCopy.Store(true)
	h.outdated.Store(true)
	h.disk = old
	w.start(h)
	w.eventually("the old copy is refused", time.Minute, func() error {
		if h.process.insides.Load() != nil {
			w.failf("%s serves on an old copy of its disk", h.name)
		}
		select {
		case <-h.process.ended:
			return nil
		default:
			return errors.New("it is still starting")
		}
	})
	h.process.kill()
	h.outdated.Store(false)

	h.disk = oneOf(w.random, current, w.newDisk())
	w.start(h)
	w.awaitHealth()
}
