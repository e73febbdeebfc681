package persist

import (
	"errors"
	"os"
	"path/filepath"

	"github.com/cockroachdb/pebble/v2"

	"github.com/leveret/leveret/persist/internal/tuning"
)

// Salvage checks the store in dir as Check does, and copies all that is
// readable into the new folder to, with its counts and due index made anew.
// That is all that any suspects were waiting for, so the copy has none.
func Salvage(dir, to string, catalog Catalog, logs LogReader) (report Report, err error) {
	scratch := filepath.Join(to, "scratch")
	copyRecords := func(set func(key, value []byte)) (err error) {
		report, err = inspect(dir, catalog, logs, scratch, set)
		return err
	}
	err = makeCopy(dir, to, func(database string) error {
		if err := os.Mkdir(scratch, 0o700); err != nil {
			return err
		}
		err := fillDatabase(database, copyRecords)
		return errors.Join(err, os.RemoveAll(scratch))
	})
	return report, err
}

// fillDatabase makes a database of the records that fill sets.
func fillDatabase(dir string, fill func(set func(key, value []byte)) error) error {
	return untilFatal(func(log pebble.Logger) error {
		db, err := createDatabase(dir, log)
		if err != nil {
			return err
		}
		var setErr error
		err = fill(func(key, value []byte) {
			if setErr == nil {
				setErr = db.Set(key, value, pebble.NoSync)
			}
		})
		return errors.Join(err, setErr, db.Flush(), db.Close())
	})
}

func createDatabase(dir string, log pebble.Logger) (*pebble.DB, error) {
	options := &pebble.Options{
		Logger:             log,
		FormatMajorVersion: pebble.FormatValueSeparation,
		MemTableSize:       tuning.MemTableSize,
		CacheSize:          tuning.UsualCacheSize(tuning.MemTableSize),
		// Pebble would try a flush to a full disk again for ever.
		EventListener: &pebble.EventListener{BackgroundError: func(err error) { log.Fatalf("%v", err) }},
	}
	if err := compress(options, DefaultCompression); err != nil {
		return nil, err
	}
	return pebble.Open(dir, options)
}
