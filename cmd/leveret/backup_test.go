package main

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
)

func TestBackupHoldsAllConfirmedUnderLoad(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	n := start(t, dir)
	c := n.client()
	c.declare("orders", nil)
	var confirmed atomic.Int64
	done := make(chan struct{})
	go func() {
		defer close(done)
		for c.send("", "orders", amqp.Publishing{Body: []byte(order(int(confirmed.Load())))}) == nil {
			confirmed.Add(1)
		}
	}()
	before := map[string]int{}
	for i := range int64(3) {
		await(t, "more is confirmed", func() bool { return confirmed.Load() > 250*i })
		to := filepath.Join(t.TempDir(), "nested", "backup")
		before[to] = int(confirmed.Load())
		command(t, 0, backupArgs(dir, to), "hard links")
	}
	n.kill()
	<-done
	must(t, os.RemoveAll(dir))

	for to, least := range before {
		if info, err := os.Stat(to); err != nil || info.Mode().Perm() != 0o700 {
			t.Errorf("the backup is not private: %v, %v", info, err)
		}
		command(t, 0, checkArgs(to))
		got, err := start(t, to).client().drain("orders")
		if must(t, err); len(got) < least || !slices.Equal(got, orders(0, len(got))) {
			t.Errorf("the backup holds %d messages, and should hold the first %d or more in order", len(got), least)
		}
	}
}

func TestBackupOfAStoppedNode(t *testing.T) {
	t.Parallel()
	dir, to := writeOrders(t), t.TempDir()
	defer untouched(t, dir)()
	command(t, 0, backupArgs(dir, to))
	start(t, to).client().want("orders", orders(0, orderCount)...)
}

func TestBackupAfterAKillAndFromALongPath(t *testing.T) {
	t.Parallel()
	dir := filepath.Join(t.TempDir(), strings.Repeat("long", 40))
	start(t, dir).kill()
	start(t, dir)
	command(t, 0, backupArgs(dir, t.TempDir()))
}

func TestBackupRefuses(t *testing.T) {
	t.Parallel()
	dir, full := t.TempDir(), t.TempDir()
	file := filepath.Join(full, "precious")
	must(t, os.WriteFile(file, []byte("keep"), 0o600))
	defer untouched(t, full)()
	refusals := func() {
		command(t, 1, backupArgs(dir, full), "not empty")
		command(t, 1, backupArgs(dir, file), "not a directory")
		command(t, 1, backupArgs(dir, filepath.Join(dir, "store", "x")), "inside the data folder")
		command(t, 1, backupArgs(dir, ""), "needs --to")
	}
	n := start(t, dir)
	refusals()
	n.stop()
	refusals()
}

func TestUnfinishedCopyIsNoStore(t *testing.T) {
	t.Parallel()
	dir := copyStore(t, fixture)
	must(t, os.WriteFile(filepath.Join(dir, "FORMAT"), []byte("unfinished copy\n"), 0o600))
	launch(t, dir).wantFailure("unfinished copy")
	command(t, 1, checkArgs(dir), "did not finish")
}
