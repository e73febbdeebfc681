// Package dbfiles looks at a Pebble database as files: it finds the ones that
// are damaged or missing, and reads around the damage. It knows nothing of keys.
//
// Pebble takes damage in its manifest, and often in its newest log, for the
// torn end that a crash leaves. It drops all that follows and deletes the
// tables that it no longer knows. So this package reads those two itself.
package dbfiles

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
)

const (
	manifestMarker = "marker.manifest."
	versionMarker  = "marker.format-version."
	manifestPrefix = "MANIFEST-"
	optionsPrefix  = "OPTIONS-"
	logSuffix      = ".log"
	tableSuffix    = ".sst"

	firstSeq = 10 // Pebble reserves those below
	// seqSlack allows for excises, which take a number without a log record.
	seqSlack = 8
)

// Fault is a file that is damaged or missing.
type Fault struct {
	File    string // its name within the database's folder
	Problem string
	// Lost lists the keys that it may have held, both ends included. A nil End
	// is above every key.
	Lost []pebble.KeyRange
	// doubtful says that a crash at one rare moment leaves the same traces.
	doubtful bool
}

// anyKey is the loss of a file that may have held anything.
var anyKey = []pebble.KeyRange{{}}

// survey is what a database's folder holds, short of the tables' contents.
type survey struct {
	fs     vfs.FS
	dir    string
	names  []string
	faults []Fault

	manifest     string // "" if it cannot be trusted
	firstLiveLog uint64
	lastSeq      uint64
	logs         []uint64 // those not yet flushed, oldest first
	brokenLogs   []uint64
}

// Verify returns an error that names the file if opening the database would
// lose synced writes. It reads no table: Pebble checks those as it uses them.
func Verify(fs vfs.FS, dir string) error {
	s, err := newSurvey(fs, dir)
	if err != nil {
		return err
	}
	for _, f := range s.faults {
		if !f.doubtful {
			return fmt.Errorf("%s %s", fs.PathJoin(dir, f.File), f.Problem)
		}
	}
	return nil
}

func newSurvey(fs vfs.FS, dir string) (*survey, error) {
	names, err := fs.List(dir)
	if err != nil {
		return nil, err
	}
	slices.Sort(names)
	s := &survey{fs: fs, dir: dir, names: names}
	s.readManifest()
	s.readLogs()
	return s, nil
}

func (s *survey) path(name string) string { return s.fs.PathJoin(s.dir, name) }

func (s *survey) fault(file string, doubtful bool, format string, args ...any) {
	s.faults = append(s.faults, Fault{File: file, Problem: fmt.Sprintf(format, args...), Lost: anyKey, doubtful: doubtful})
}

// numbers returns, in order, those of the files named prefix, a number, suffix.
func (s *survey) numbers(prefix, suffix string) (numbers []uint64) {
	for _, name := range s.names {
		name, starts := strings.CutPrefix(name, prefix)
		name, ends := strings.CutSuffix(name, suffix)
		if n, err := strconv.ParseUint(name, 10, 64); starts && ends && err == nil {
			numbers = append(numbers, n)
		}
	}
	slices.Sort(numbers)
	return numbers
}

// marker returns the value of the newest marker of a kind, which is the end of its name.
func (s *survey) marker(kind string) (value string) {
	var newest uint64
	for _, name := range s.names {
		name, found := strings.CutPrefix(name, kind)
		count, rest, _ := strings.Cut(name, ".")
		if n, err := strconv.ParseUint(count, 10, 64); found && err == nil && n >= newest {
			newest = n
			value = rest
		}
	}
	return value
}

func logName(n uint64) string   { return fmt.Sprintf("%06d%s", n, logSuffix) }
func tableName(n uint64) string { return fmt.Sprintf("%06d%s", n, tableSuffix) }

func last(numbers []uint64) uint64 {
	if len(numbers) == 0 {
		return 0
	}
	return numbers[len(numbers)-1]
}

// readLogs checks those that are not flushed yet.
func (s *survey) readLogs() {
	all := s.numbers("", logSuffix)
	first, _ := slices.BinarySearch(all, s.firstLiveLog)
	s.logs = all[first:]
	options := last(s.numbers(optionsPrefix, ""))
	if len(s.logs) == 0 && options > 0 {
		// A start flushes, then makes a log, then writes its options.
		startWasCutOff := len(all) > 0 && options < s.firstLiveLog
		s.fault(logName(max(s.firstLiveLog, options-1)), startWasCutOff, "is missing")
	}
	nextSeq := max(s.lastSeq+1, firstSeq)
	for i, n := range s.logs {
		name := logName(n)
		// A log's first record must follow on from the last before it, if that is known.
		atStart := s.manifest != "" && len(s.brokenLogs) == 0
		scan, err := scanFile(s.fs, s.path(name), n, func(batch []byte, pastBreak bool) error {
			seq, count := batchNumbers(batch)
			if atStart && !pastBreak && seq > nextSeq+seqSlack {
				s.fault(name, false, "does not follow on from %s: a log before it is missing, or the manifest is cut short", s.manifest)
			}
			atStart = false
			nextSeq = max(nextSeq, seq+count)
			return nil
		})
		// Only the newest log can have been cut off by a crash.
		proven := scan.syncedPastBreak || i < len(s.logs)-1
		switch {
		case err != nil:
			s.fault(name, false, "cannot be read: %v", err)
		case scan.broken && (proven || scan.closed):
			s.fault(name, !proven, "is damaged at byte %d", scan.breakAt)
		default:
			continue
		}
		s.brokenLogs = append(s.brokenLogs, n)
	}
}

// readManifest also finds where the logs start.
func (s *survey) readManifest() {
	// Without a log or a table there is nothing to lose: the first start was cut off.
	isNew := len(s.numbers("", logSuffix))+len(s.numbers("", tableSuffix)) == 0
	name := s.marker(manifestMarker)
	if name == "" {
		s.fault(manifestMarker+"*", isNew, "is missing")
	}
	name = cmp.Or(name, fmt.Sprintf("%s%06d", manifestPrefix, last(s.numbers(manifestPrefix, ""))))
	if !slices.Contains(s.names, name) {
		if len(s.faults) == 0 {
			s.fault(name, false, "is missing")
		}
		return
	}
	edits := 0
	scan, err := scanFile(s.fs, s.path(name), 0, func(edit []byte, _ bool) error {
		edits++
		firstLiveLog, lastSeq := editNumbers(edit)
		s.firstLiveLog = max(s.firstLiveLog, firstLiveLog)
		s.lastSeq = max(s.lastSeq, lastSeq)
		return nil
	})
	switch {
	case err != nil:
		s.fault(name, false, "cannot be read: %v", err)
	// Each edit is synced before the next is written.
	case edits == 0 || scan.broken && (scan.recordsPastBreak > 0 || !scan.torn):
		s.fault(name, isNew, "is damaged at byte %d", scan.breakAt)
	case len(s.faults) == 0:
		s.manifest = name
	}
}

// SyncDir makes the names in a folder last.
func SyncDir(files vfs.FS, dir string) error {
	d, err := files.OpenDir(dir)
	if err != nil {
		return err
	}
	return errors.Join(d.Sync(), d.Close())
}
