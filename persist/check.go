package persist

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/leveret/leveret/persist/internal/audit"
	"github.com/leveret/leveret/persist/internal/dbfiles"
)

// ErrRunning is why a store cannot be checked or copied from outside its node.
var ErrRunning = errors.New("in use by a running node")

type (
	// Catalog reads definitions for Check and Salvage, to which they are just bytes.
	Catalog = audit.Catalog
	// Report is what Check or Salvage found.
	Report = audit.Report
	// Loss is what a salvage kept and lost of one queue.
	Loss = audit.Loss
)

// Check verifies the store of a stopped node, and changes nothing in it. The
// records are looked at only if all files are whole.
func Check(dir string, catalog Catalog, logs LogReader) (Report, error) {
	return inspect(dir, catalog, logs, "", nil)
}

// inspect checks a store and, given a scratch folder, hands what is whole to keep.
func inspect(dir string, catalog Catalog, logs LogReader, scratch string, keep func(key, value []byte)) (Report, error) {
	in := inspection{dir: dir, catalog: catalog, logs: logs, scratch: scratch, keep: keep}
	if err := in.run(); err != nil {
		return Report{}, fmt.Errorf("data folder %s: %w", dir, err)
	}
	return in.report, nil
}

type inspection struct {
	dir, scratch string
	catalog      Catalog
	logs         LogReader
	keep         func(key, value []byte)
	report       Report
}

func (in *inspection) run() error {
	if err := checkStoppedFormat(in.dir, &in.report); err != nil {
		return err
	}
	lock, err := lockStopped(in.dir)
	if err != nil {
		return err
	}
	err = untilFatal(in.readDatabase)
	return errors.Join(err, lock.Close())
}

func (in *inspection) readDatabase(log pebble.Logger) error {
	holes, err := readHoles(in.dir)
	if err != nil {
		return err
	}
	db, faults, err := dbfiles.Open(filepath.Join(in.dir, databaseDir), in.scratch, log)
	var lost []pebble.KeyRange
	for _, f := range faults {
		in.report.Files = append(in.report.Files, filepath.Join(databaseDir, f.File)+" "+f.Problem)
		lost = append(lost, f.Lost...)
	}
	if db == nil {
		return err
	}
	replayed, err := overlayLogs(db, in.logs, func(err error) { log.Fatalf("%v", err) })
	if err != nil {
		return errors.Join(err, db.Close())
	}
	err = audit.Run(replayed, in.catalog, lost, holes, in.keep, &in.report)
	return errors.Join(err, replayed.Close(), db.Close())
}

// readHoles returns the losses that a node has read around, and has not made good. No checksum shows those.
func readHoles(dir string) (holes []audit.Hole, _ error) {
	data, err := os.ReadFile(filepath.Join(dir, suspectsFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	list := parseSuspects(data)
	for _, l := range slices.Concat(list.Losses, list.Unclaimed) {
		holes = append(holes, audit.Hole{Keys: pebble.KeyRange{Start: l.First, End: l.Last}, Problem: l.Problem})
	}
	for _, l := range list.OfReferrers {
		holes = append(holes, audit.Hole{Keys: pebble.KeyRange{Start: l.First, End: l.Last}, OfReferrers: true})
	}
	for _, group := range slices.Sorted(maps.Keys(list.Groups)) {
		prefix := dataPrefix(group)
		hole := audit.Hole{Keys: pebble.KeyRange{Start: prefix, End: prefix}, Queue: group, Problem: list.Groups[group].Problem}
		if group == TopologyGroup {
			hole.Problem = "the topology may lack records: " + hole.Problem
		}
		holes = append(holes, hole)
	}
	return holes, nil
}

// checkStoppedFormat refuses another format, and reports a file that names none.
func checkStoppedFormat(dir string, report *Report) error {
	if _, err := os.Stat(filepath.Join(dir, databaseDir)); err != nil {
		if err := checkFormat(vfs.Default, dir); err != nil {
			return err
		}
		return fmt.Errorf("it holds no store: %w", err)
	}
	line, err := os.ReadFile(filepath.Join(dir, formatFile))
	if errors.Is(err, fs.ErrNotExist) {
		report.Files = append(report.Files, formatFile+" is missing")
		return nil
	}
	if err != nil {
		return err
	}
	if string(line) == unfinishedLine {
		return errors.New("it is a backup or a salvage that did not finish")
	}
	if _, err := fmt.Sscanf(string(line), formatLine, new(int)); err != nil {
		report.Files = append(report.Files, formatFile+" is damaged")
		return nil
	}
	return checkFormat(vfs.Default, dir)
}

// lockStopped keeps a node from starting. Where no node has ever run, or none
// can, it takes no lock, as that would mean writing.
func lockStopped(dir string) (io.Closer, error) {
	dir = filepath.Join(dir, databaseDir)
	if _, err := os.Stat(filepath.Join(dir, "LOCK")); errors.Is(err, fs.ErrNotExist) {
		return io.NopCloser(nil), nil
	}
	lock, err := pebble.LockDirectory(dir, vfs.Default)
	_, isOfFile := errors.AsType[*fs.PathError](err)
	switch {
	case err == nil:
		return lock, nil
	case errors.Is(err, syscall.EROFS):
		return io.NopCloser(nil), nil
	case isOfFile:
		return nil, err
	}
	return nil, ErrRunning
}

// untilFatal turns Pebble's fatal errors into a result. The goroutine that met
// one stays blocked, as Pebble cannot go on.
func untilFatal(work func(pebble.Logger) error) error {
	result := make(fatalLog, 1)
	go func() { result <- work(result) }()
	return <-result
}

type fatalLog chan error

func (fatalLog) Infof(string, ...any)  {}
func (fatalLog) Errorf(string, ...any) {}

func (l fatalLog) Fatalf(format string, args ...any) {
	l <- fmt.Errorf(format, args...)
	select {}
}
