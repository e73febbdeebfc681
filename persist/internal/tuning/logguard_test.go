package tuning

import (
	"errors"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
)

func TestAnOldLogStaysUntilTheDatabaseIsOpen(t *testing.T) {
	const name = "store/000002.log"
	files, arm := GuardLog(vfs.NewMem(), "store", func(err error) { t.Error(err) })
	if err := files.MkdirAll("store", 0o700); err != nil {
		t.Fatal(err)
	}
	_, createErr := files.Create(name, "pebble-wal")
	removeErr := files.Remove(name)
	_, statErr := files.Stat(name)
	if err := errors.Join(createErr, removeErr, statErr); err != nil {
		t.Fatal(err)
	}
	arm()
	if _, err := files.Stat(name); err == nil {
		t.Error("it stays for good")
	}
}
