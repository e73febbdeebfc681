package persist

import (
	"errors"
	"io/fs"
	"runtime"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/leveret/leveret/persist/record"
)

func TestFailingSyncOfATableStopsTheNode(t *testing.T) {
	// Linux gives Pebble's fdatasync a bare errno.
	for _, fault := range []error{syscall.EIO, &fs.PathError{Op: "sync", Err: syscall.EIO}} {
		failed := make(chan error, 1)
		files := errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
			if op.Kind != errorfs.OpFileSyncData || vfs.Default.PathBase(op.Path)[len("000000"):] != ".sst" {
				return nil
			}
			time.Sleep(50 * time.Millisecond) // Pebble tries again without pause
			return fault
		}))
		s, err := Open(Options{Dir: "data", FS: files, OnFailure: func(err error) { failed <- err }})
		ok(t, err)
		s.space.unflushedSince = time.Now().Add(-flushPatience) // spares the test the wait, which another one checks
		s.Write(func(w ReplicaWriter) { w.Define("a", []byte{1}) })
		_, err = s.db.AsyncFlush()
		ok(t, err)
		select {
		case err := <-failed:
			if !errors.Is(err, syscall.EIO) {
				t.Errorf("it stops with %v", err)
			}
		case <-time.After(10 * flushPatience):
			t.Errorf("after a %T, the node hangs", fault)
		}
	}
}

func TestFlushesWithNoOutputStopNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := openStore(t, vfs.NewMem(), "data")
		for range 3 {
			ok(t, s.db.LogData([]byte{1}, nil))
			ok(t, s.db.Flush())
			if !s.space.unflushedSince.IsZero() {
				t.Error("it counts as a failure")
			}
			time.Sleep(flushPatience)
		}
		record.Sync(s)
	})
}

func TestOnlyAFailureToWriteCountsAgainstFlushes(t *testing.T) {
	cancelled := pebble.ErrCancelledCompaction
	for _, c := range []struct {
		flushes []error
		want    error
	}{
		{[]error{cancelled, cancelled, cancelled}, nil},
		{[]error{cancelled, syscall.ENOSPC}, nil},
		{[]error{syscall.ENOSPC, cancelled}, nil},
		{[]error{syscall.ENOSPC, nil, syscall.ENOSPC}, nil},
		{[]error{syscall.EIO, cancelled, syscall.EIO}, syscall.EIO},
	} {
		synctest.Test(t, func(t *testing.T) {
			var got error
			s := &Store{onFailure: func(err error) {
				got = err
				runtime.Goexit()
			}}
			done := make(chan struct{})
			go func() {
				defer close(done)
				for _, err := range c.flushes {
					s.checkFlush(err)
					time.Sleep(2 * flushPatience)
				}
			}()
			<-done
			if !errors.Is(got, c.want) {
				t.Errorf("after %v it stops with %v, want %v", c.flushes, got, c.want)
			}
		})
	}
}
