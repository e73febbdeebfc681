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
func Salvage(dir, to string, catalog Catalog) (report Report, err error) {
	err = makeCopy(dir, to, func(database string) error {
		scratch := filepath.Join(to, "scratch")
		if err := os.Mkdir(scratch, 0o700); err != nil {
			return err
		}
		err := fillDatabase(database, func(set func(key, value []byte)) (err error) {
			report, err = inspect(dir, catalog, scratch, set)
			return err
		})
		return errors.Join(err, os.RemoveAll(scratch))
	})
	return report, err
}

// fillDatabase makes a database of the records that fill sets.
func fillDatabase(dir string, fill func(set func(key, value []byte)) error) error {
	return untilFatal(func(log pebble.Logger) error {
		options := &pebble.Options{
			Logger: log, FormatMajorVersion: pebble.FormatValueSeparation, MemTableSize: tuning.MemTableSize, CacheSize: tuning.UsualCacheSize,
			// Pebble would try a flush to a full disk again for ever.
			EventListener: &pebble.EventListener{BackgroundError: func(err error) { log.Fatalf("%v", err) }},
		}
		if err := compress(options, DefaultCompression); err != nil {
			return err
		}
		db, err := pebble.Open(dir, options)
		if err != nil {
			return err
		}
		fillErr := fill(func(key, value []byte) {
			if err == nil {
				err = db.Set(key, value, pebble.NoSync)
			}
		})
		return errors.Join(fillErr, err, db.Flush(), db.Close())
	})
}
