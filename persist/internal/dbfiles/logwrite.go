package dbfiles

import (
	"errors"
	"fmt"
	"os"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/record"
	"github.com/cockroachdb/pebble/v2/vfs"
)

// writeRecords makes a file that Pebble reads as a log or as a manifest.
func writeRecords(path string, produce func(add func([]byte) error) error) error {
	f, err := os.Create(path)
	if err != nil {
		return err
	}
	w := record.NewWriter(f)
	err = produce(func(b []byte) error {
		_, err := w.WriteRecord(b)
		return err
	})
	return errors.Join(err, w.Close(), f.Close())
}

// mendLog writes the whole records of a log to path.
func (s *survey) mendLog(number uint64, path string) error {
	return writeRecords(path, func(add func([]byte) error) (failed error) {
		// What cannot be read is a fault already.
		_, _ = scanFile(s.fs, s.path(logName(number)), number, func(batch []byte, _ bool) error {
			failed = add(batch)
			return failed
		})
		return failed
	})
}

// A seal is empty batches, each synced before the next is written. So the
// second proves a sync of all before the first.
const sealRecords = 2

// Seal makes the log show that it was synced, so that damage in what it holds
// cannot pass for a torn end. All of that has numbers below the one returned.
// Calls must not overlap.
func Seal(db *pebble.DB) (seq uint64, err error) {
	for range sealRecords {
		seq, err = syncEmptyBatch(db)
		if err != nil {
			return 0, err
		}
	}
	return seq, nil
}

func syncEmptyBatch(db *pebble.DB) (seq uint64, _ error) {
	b := db.NewBatch()
	err := errors.Join(b.LogData(nil, nil), b.Commit(pebble.Sync))
	if err == nil {
		seq = uint64(b.SeqNum())
	}
	return seq, errors.Join(err, b.Close())
}

// TrimCheckpoint cuts a checkpoint's newest log where it stops making sense.
// That log was copied while it was written, so its old contents may be followed
// by new ones, which reads as damage. sealed is what Seal returned before.
func TrimCheckpoint(dir string, sealed uint64) error {
	names, err := vfs.Default.List(dir)
	if err != nil {
		return err
	}
	s := survey{fs: vfs.Default, dir: dir, names: names}
	number := last(s.numbers("", logSuffix))
	path := s.path(logName(number))
	scan, err := scanFile(s.fs, path, number, func(batch []byte, pastBreak bool) error {
		if seq, _ := batchNumbers(batch); pastBreak && seq <= sealed {
			return fmt.Errorf("the node's log %s is damaged", logName(number))
		}
		return nil
	})
	if err != nil || !scan.broken {
		return err
	}
	f, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	return errors.Join(f.Truncate(scan.breakAt), f.Sync(), f.Close())
}
