package tuning

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
)

func TestCompactionsWaitForTheirRelease(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		options := &pebble.Options{FS: vfs.NewMem(), L0CompactionThreshold: 2}
		release := HoldCompactions(options)
		db, err := pebble.Open("db", options)
		if err != nil {
			t.Fatal(err)
		}
		compactions := func() int64 {
			time.Sleep(time.Second) // simulated
			return db.Metrics().Compact.Count
		}
		for range 4 {
			err = errors.Join(err, db.Set([]byte("key"), nil, pebble.NoSync), db.Flush())
		}
		if n := compactions(); n != 0 {
			t.Errorf("%d compactions ran while they were held", n)
		}
		if release(); compactions() == 0 {
			t.Error("no compaction follows the release")
		}
		if err = errors.Join(err, db.Close()); err != nil {
			t.Error(err)
		}
	})
}
