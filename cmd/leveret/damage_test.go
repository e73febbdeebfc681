package main

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const orderCount = 60

func order(i int) string { return fmt.Sprintf("order-%03d-", i) + strings.Repeat("x", 5000) }

func orders(from, to int) (bodies []string) {
	for i := from; i < to; i++ {
		bodies = append(bodies, order(i))
	}
	return bodies
}

// writeOrders makes a store with the definitions in one table, a large message
// and the first 20 orders in a second, 20 in a third, and 20 in the log.
func writeOrders(t *testing.T) string {
	dir := t.TempDir()
	for _, step := range []func(client){
		func(c client) { c.declare("orders", nil); c.declare("large", nil); c.declare("quiet", nil) },
		func(c client) { c.publish("large", largeBody, "small"); c.publish("orders", orders(0, 20)...) },
		func(c client) { c.publish("orders", orders(20, 40)...) },
		func(c client) { c.publish("orders", orders(40, orderCount)...) },
	} {
		n := start(t, dir)
		step(n.client())
		n.stop()
	}
	return dir
}

// A damage changes one file of a store, and returns its name.
type damage func(t *testing.T, dir string) string

// edit changes the newest file that matches pattern and holds text. A nil result removes it.
func edit(pattern, text string, change func(b []byte, at int) []byte) damage {
	return func(t *testing.T, dir string) string {
		paths, err := filepath.Glob(filepath.Join(dir, pattern))
		must(t, err)
		for _, path := range slices.Backward(paths) {
			b, err := os.ReadFile(path)
			must(t, err)
			if at := bytes.Index(b, []byte(text)); at >= 0 {
				if b = change(b, at); b == nil {
					must(t, os.Remove(path))
				} else {
					overwrite(t, path, b)
				}
				return filepath.Base(path)
			}
		}
		t.Fatalf("no %s holds %q", pattern, text)
		return ""
	}
}

// overwrite does not empty the file first, as a running node may be reading it.
func overwrite(t *testing.T, path string, content []byte) {
	t.Helper()
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	must(t, err)
	_, err = file.Write(content)
	must(t, err)
	must(t, file.Truncate(int64(len(content))))
	must(t, file.Close())
}

func flip(b []byte, at int) []byte   { b[at] ^= 0x10; return b }
func flipEnd(b []byte, _ int) []byte { return flip(b, len(b)-3) }
func cut(b []byte, at int) []byte    { return b[:at] }
func remove([]byte, int) []byte      { return nil }

func TestDamage(t *testing.T) {
	t.Parallel()
	whole, all := writeOrders(t), orders(0, orderCount)
	without := func(from, to int) []string { return slices.Delete(slices.Clone(all), from, to) }
	const named = `queue "orders" in vhost "/": `
	for _, tc := range []struct {
		name     string
		damage   damage
		says     string
		queue    string // where the orders are afterwards, if they have moved
		salvaged []string
		harmless bool // a node need not stop
		isolated bool // a node goes on without the damaged block
	}{
		{name: "a block of a table", damage: edit("store/*.sst", "order-030", flip), says: named + "kept 59, lost at least 1", salvaged: without(30, 31), isolated: true},
		{name: "a table's footer", damage: edit("store/*.sst", "order-030", flipEnd), says: named + "kept 40, lost at least 20", salvaged: without(20, 40)},
		{name: "a table cut short", damage: edit("store/*.sst", "order-030", cut), says: named + "kept 40, lost at least 20", salvaged: without(20, 40)},
		{name: "a missing table", damage: edit("store/*.sst", "order-030", remove), says: named + "kept 40, lost at least 20", salvaged: without(20, 40)},
		{name: "a large body", damage: edit("store/*.sst", "a large body", flip), says: `queue "large" in vhost "/": kept 1, lost at least 1`, salvaged: all, isolated: true},
		{name: "the definitions", damage: edit("store/*.sst", "password-hash", remove), says: "its own name and settings are lost", queue: "salvaged-1", salvaged: all},
		{name: "the start of the log", damage: edit("store/*.log", "order-041", flip), says: named + "kept 59, lost at least 1", salvaged: without(41, 42)},
		{name: "the end of the log", damage: edit("store/*.log", "order-059", flip), says: named + "kept 59, may have lost some", salvaged: without(59, 60)},
		{name: "a missing log", damage: edit("store/*.log", "order-059", remove), says: named + "kept 40, may have lost some", salvaged: without(40, 60)},
		{name: "the start of the manifest", damage: edit("store/MANIFEST-*", "leveldb", flip), says: named + "kept 60", salvaged: all},
		{name: "the end of the manifest", damage: edit("store/MANIFEST-*", "", flipEnd), says: named + "kept 60", salvaged: all},
		{name: "a missing manifest", damage: edit("store/MANIFEST-*", "", remove), says: named + "kept 60", salvaged: all},
		{name: "the manifest's marker", damage: removeMarker("manifest"), says: named + "kept 60", salvaged: all},
		{name: "the version's marker", damage: removeMarker("format-version"), salvaged: all, harmless: true},
		{name: "the options", damage: edit("store/OPTIONS-*", "leveldb", flip), salvaged: all, harmless: true},
		{name: "the format", damage: edit("FORMAT", "store", flip), salvaged: all},
	} {
		t.Run(tc.name, func(t *testing.T) {
			t.Parallel()
			dir, to := copyStore(t, whole), filepath.Join(t.TempDir(), "salvaged")
			file := tc.damage(t, dir)
			verify := untouched(t, dir)
			command(t, statusDamagedFile, checkArgs(dir), file+" is ")
			t.Log(command(t, statusDamagedFile, checkArgs(dir, "--salvage", to), file+" is ", tc.says))
			verify()

			t.Run("is salvaged", func(t *testing.T) {
				command(t, 0, checkArgs(to))
				n, queue := start(t, to), "orders"
				if tc.queue != "" {
					queue = tc.queue
				}
				c := n.client()
				c.declare("new", nil)
				c.publish(queue, "after")
				c.want(queue, append(slices.Clone(tc.salvaged), "after")...)
				c.want("new")
				n.stop()
				command(t, 0, checkArgs(to))
			})
			if tc.isolated {
				t.Run("is set aside", func(t *testing.T) {
					n := start(t, dir)
					n.client().want("orders", tc.salvaged...)
					if len(tc.salvaged) == orderCount {
						n.client().want("large", "small")
					} else {
						n.client().want("large", largeBody, "small")
					}
					n.wantDamage(file, 1)
					n.stop()
					command(t, 0, checkArgs(dir))
				})
			} else if !tc.harmless {
				t.Run("stops a node", func(t *testing.T) { wantStop(t, launch(t, dir), file) })
			}
		})
	}
}

func removeMarker(kind string) damage {
	return func(t *testing.T, dir string) string {
		edit("store/marker."+kind+".*", "", remove)(t, dir)
		return "marker." + kind + ".*"
	}
}

// wantStop reads all it can, which must be right as far as it goes.
func wantStop(t *testing.T, n *node, file string) {
	t.Helper()
	if c, err := n.dial(); n.ready && err == nil {
		for queue, want := range map[string][]string{"orders": orders(0, orderCount), "large": {largeBody, "small"}} {
			if got, _ := c.drain(queue); len(got) > len(want) || !slices.Equal(got, want[:len(got)]) {
				t.Errorf("%s delivered damaged data, or left some out", queue)
			}
		}
	}
	n.wantFailure(file)
}

func TestCheckTakesATornLogForACrash(t *testing.T) {
	t.Parallel()
	dir := writeOrders(t)
	edit("store/*.log", "order-059", cut)(t, dir)
	command(t, 0, checkArgs(dir), "is whole: 3 queues, 61 messages")
	start(t, dir).client().want("orders", orders(0, 59)...)
}

func TestCheckRefuses(t *testing.T) {
	t.Parallel()
	dir, to := t.TempDir(), filepath.Join(t.TempDir(), "salvaged")
	command(t, 1, checkArgs(dir), "holds no store")
	command(t, 1, []string{"check", dir}, "unknown argument")
	n := start(t, dir)
	command(t, 1, checkArgs(dir), "in use by a running node")
	command(t, 1, checkArgs(dir, "--salvage", to), "in use by a running node")
	n.kill()
	command(t, 1, checkArgs(dir, "--salvage", dir), "not empty")
	command(t, 1, checkArgs(dir, "--salvage", filepath.Join(dir, "new")), "inside the data folder")
	command(t, 0, []string{"--data-dir", dir, "check", "--salvage", to}, "is whole")
}
