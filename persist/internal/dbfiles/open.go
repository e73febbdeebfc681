package dbfiles

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
)

// Open checks every file of the database in dir and opens it to be read,
// changing nothing there. The caller keeps nodes out of it.
//
// If it finds faults, it writes substitutes that hold what is readable into the
// folder scratch. With no such folder it returns the faults and no database.
func Open(dir, scratch string, log pebble.Logger) (*pebble.DB, []Fault, error) {
	s, err := newSurvey(vfs.Default, dir)
	if err != nil {
		return nil, nil, err
	}
	o := opener{survey: s, scratch: scratch, log: log, view: view{s.fs, map[string]string{}}}
	for _, name := range s.names {
		if !strings.HasSuffix(name, logSuffix) && !strings.HasPrefix(name, optionsPrefix) {
			o.view.paths[name] = s.path(name)
		}
	}
	o.checkSettings()
	tables := o.liveTables()
	for _, number := range slices.Sorted(maps.Keys(tables)) {
		if err := o.checkTable(number, tables[number]); err != nil {
			return nil, nil, err
		}
	}
	if len(s.faults) > 0 && scratch == "" {
		return nil, s.faults, nil
	}
	if err := errors.Join(o.addLogs(), o.replaceManifest()); err != nil {
		return nil, nil, err
	}
	db, err := o.open(o.view, false)
	return db, s.faults, err
}

type opener struct {
	*survey
	scratch string
	log     pebble.Logger
	view    view
}

// liveTable is what the manifest expects of a file.
type liveTable struct {
	keys      []pebble.KeyRange
	wrongSize bool
}

func (o *opener) open(v view, wantSizes bool) (*pebble.DB, error) {
	return pebble.Open(o.dir, &pebble.Options{
		FS: v, ReadOnly: true, Logger: o.log, DisableConsistencyCheck: !wantSizes, CacheSize: 24 << 20, MaxOpenFiles: 512,
	})
}

// substitute returns the path of a new file that the view shows under name.
func (o *opener) substitute(name string) string {
	o.view.paths[name] = filepath.Join(o.scratch, name)
	return o.view.paths[name]
}

// checkSettings looks at the two files that a start needs and that hold no data.
func (o *opener) checkSettings() {
	if o.marker(versionMarker) == "" {
		o.faults = append(o.faults, Fault{File: versionMarker + "*", Problem: "is missing"})
		o.view.paths[versionMarker+"000001."+pebble.FormatNewest.String()] = ""
	}
	number := last(o.numbers(optionsPrefix, ""))
	if number == 0 {
		return
	}
	name := fmt.Sprintf("%s%06d", optionsPrefix, number)
	f, err := o.fs.Open(o.path(name))
	if err == nil {
		text, readErr := io.ReadAll(io.LimitReader(f, 1<<20))
		err = errors.Join(readErr, f.Close(), defaultOptions().CheckCompatibility(o.dir, string(text)))
	}
	if err != nil {
		o.faults = append(o.faults, Fault{File: name, Problem: "is damaged: " + brief(err)})
	}
}

// Pebble tells which tables are missing or of the wrong size only in an error's text.
var inconsistentTable = regexp.MustCompile(`(?m)^L\d: (\d+): `)

// Explain gives the files' names if Pebble failed to open dir for its tables.
func Explain(err error, dir string) error {
	var paths []string
	for _, number := range inconsistentTables(err) {
		paths = append(paths, filepath.Join(dir, tableName(number)))
	}
	if paths == nil {
		return err
	}
	return fmt.Errorf("%s is missing or not of the size that was written", strings.Join(paths, ", "))
}

func inconsistentTables(err error) (numbers []uint64) {
	for _, match := range inconsistentTable.FindAllStringSubmatch(err.Error(), -1) {
		number, _ := strconv.ParseUint(match[1], 10, 64)
		numbers = append(numbers, number)
	}
	return numbers
}

// liveTables returns the tables that the manifest lists or, without one, all.
func (o *opener) liveTables() map[uint64]liveTable {
	tables := map[uint64]liveTable{}
	if o.manifest != "" {
		err := o.listTables(tables)
		if err == nil {
			return tables
		}
		o.fault(o.manifest, false, "is damaged: %s", brief(err))
		o.manifest = ""
		clear(tables)
	}
	for _, number := range o.numbers("", tableSuffix) {
		tables[number] = liveTable{keys: anyKey}
	}
	return tables
}

func (o *opener) listTables(tables map[uint64]liveTable) error {
	db, err := o.open(o.view, true)
	if err != nil {
		// Pebble opens without its check of sizes, if at least each name is listed.
		complete := o.view.clone()
		for _, number := range inconsistentTables(err) {
			tables[number] = liveTable{wrongSize: true}
			complete.paths[tableName(number)] = ""
		}
		db, err = o.open(complete, false)
		if err != nil {
			return err
		}
	}
	levels, err := db.SSTables()
	for _, info := range slices.Concat(levels...) {
		t := tables[uint64(info.BackingSSTNum)]
		t.keys = append(t.keys, pebble.KeyRange{Start: info.Smallest.UserKey, End: info.Largest.UserKey})
		tables[uint64(info.BackingSSTNum)] = t
	}
	return errors.Join(err, db.Close())
}

// checkTable notes a fault, and in a salvage substitutes what is readable.
func (o *opener) checkTable(number uint64, t liveTable) error {
	name := tableName(number)
	fault := Fault{File: name, Problem: o.problemOf(name, t), Lost: t.keys}
	if fault.Problem == "" {
		return nil
	}
	if o.scratch != "" {
		lost, err := mendTable(o.fs, o.path(name), o.substitute(name))
		if err != nil {
			return err
		}
		fault.Lost = intersect(lost, t.keys)
	}
	o.faults = append(o.faults, fault)
	return nil
}

// problemOf returns "" for a table that is whole.
func (o *opener) problemOf(name string, t liveTable) string {
	if _, found := slices.BinarySearch(o.names, name); !found {
		return "is missing"
	}
	if t.wrongSize {
		return "is damaged: it is not of the size that was written"
	}
	if err := checkTable(o.fs, o.path(name)); err != nil {
		return "is damaged: " + brief(err)
	}
	return ""
}

func (o *opener) addLogs() error {
	for _, number := range o.logs {
		name := logName(number)
		o.view.paths[name] = o.path(name)
		// A salvage takes even what lies beyond a break that a crash could explain.
		if o.scratch != "" {
			if err := o.mendLog(number, o.substitute(name)); err != nil {
				return err
			}
		}
	}
	return nil
}

// replaceManifest makes up a manifest of all tables, if there is none to trust.
func (o *opener) replaceManifest() error {
	if o.manifest != "" {
		return nil
	}
	var tables []tableSummary
	for _, number := range o.numbers("", tableSuffix) {
		t, err := summarize(o.view, o.path(tableName(number)), number)
		if err != nil {
			return err
		}
		if !t.empty() {
			tables = append(tables, t)
		}
	}
	maps.DeleteFunc(o.view.paths, func(name, _ string) bool { return strings.HasPrefix(name, manifestMarker) })
	const name = manifestPrefix + "000001"
	o.view.paths[manifestMarker+"000001."+name] = ""
	return writeManifest(o.substitute(name), tables, o.firstLiveLog)
}

func intersect(some, others []pebble.KeyRange) (both []pebble.KeyRange) {
	for _, a := range some {
		for _, b := range others {
			if bytes.Compare(a.Start, b.Start) > 0 {
				b.Start = a.Start
			}
			if b.End == nil || a.End != nil && bytes.Compare(a.End, b.End) < 0 {
				b.End = a.End
			}
			if b.End == nil || bytes.Compare(b.Start, b.End) <= 0 {
				both = append(both, b)
			}
		}
	}
	return both
}

// brief drops the stack traces and further lines that Pebble's errors may have.
func brief(err error) string {
	line, _, _ := strings.Cut(err.Error(), "\n")
	return line
}
