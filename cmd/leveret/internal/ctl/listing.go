package ctl

import (
	"slices"
	"strings"

	"github.com/leveret/leveret/cmd/leveret/internal/ctl/remote"
	"github.com/leveret/leveret/cmd/leveret/internal/ctl/render"
)

// column is one of rabbitmqctl's info items.
type column struct {
	name string
	// from lists the API's fields that it is made of.
	from []string
	// value makes it of those fields. Nil takes the first as it is.
	value     func(remote.Object) any
	needsPIDs bool
}

func (col column) of(o remote.Object) any {
	if col.value != nil {
		return col.value(o)
	}
	return o.Value(col.from[0])
}

// plain returns a column for each name, or for each "name=field".
func plain(names string) (columns []column) {
	for spec := range strings.FieldsSeq(names) {
		name, field, renamed := strings.Cut(spec, "=")
		if !renamed {
			field = name
		}
		columns = append(columns, column{name: name, from: []string{field}})
	}
	return columns
}

// derived returns a column that shows one field in its own way.
func derived[T any](name, field string, show func(any) T) column {
	return column{name: name, from: []string{field}, value: func(o remote.Object) any { return show(o[field]) }}
}

// shown is derived, for a column that has its field's name.
func shown[T any](name string, show func(any) T) column { return derived(name, name, show) }

// listing is a list in the API, and how to print it.
type listing struct {
	path    remote.Path
	columns []column
	// usual names the columns to print if no argument does. Empty is all of them.
	usual string
	// pids is loaded first if one of the columns to print needs it.
	pids     *pids
	keep     func(remote.Object) bool
	noHeader bool
}

func columnNames(columns []column) (names []string) {
	for _, col := range columns {
		names = append(names, col.name)
	}
	return names
}

// choose returns the columns that a verb's arguments name, apart or with commas between.
func (l listing) choose(args []string) (chosen []column, err error) {
	names := strings.FieldsFunc(strings.Join(args, " "), func(r rune) bool { return r == ',' || r == ' ' })
	if len(names) == 0 {
		names = strings.Fields(l.usual)
	}
	if len(names) == 0 {
		return l.columns, nil
	}
	all := columnNames(l.columns)
	for i, name := range names {
		at := slices.Index(all, name)
		if at < 0 {
			return nil, failf(exitUsage, "Info key(s) %s are not supported", name).advise("Choose from: " + strings.Join(all, ", "))
		}
		if !slices.Contains(names[:i], name) {
			chosen = append(chosen, l.columns[at])
		}
	}
	return chosen, nil
}

// list prints a banner and then the list. It asks only for the fields that it prints.
func (c *call) list(l listing, banner string, bannerArgs ...any) error {
	var args []string
	if c.verb.args == columnArgs {
		args = c.args
	}
	columns, err := l.choose(args)
	if err != nil {
		return err
	}
	c.banner(banner, bannerArgs...)
	var wanted []string
	for _, col := range columns {
		wanted = append(wanted, col.from...)
	}
	if slices.ContainsFunc(columns, func(col column) bool { return col.needsPIDs }) {
		if err := l.pids.load(c); err != nil {
			return err
		}
	}
	if l.keep == nil && len(wanted) > 0 {
		slices.Sort(wanted)
		l.path = l.path.With("columns", strings.Join(slices.Compact(wanted), ","))
	}
	out := c.newList(columnNames(columns), !l.noHeader)
	row := make([]any, len(columns))
	err = c.node.Each(l.path, func(o remote.Object) {
		if l.keep != nil && !l.keep(o) {
			return
		}
		for i, col := range columns {
			row[i] = col.of(o)
		}
		out.Add(row)
	})
	if err != nil {
		return err
	}
	return out.Print(c.Stdout)
}

// listInVHost is list for a path that names the call's vhost, as the banner does.
func (c *call) listInVHost(l listing, banner string) error {
	return orMissing(c.list(l, banner, c.vhost()), noVHost(exitData, c.vhost()))
}

const columnArgs = "[COLUMN...]"

// listVerb makes a verb whose arguments choose among columns.
func listVerb(name, about string, columns []column, run func(*call) error, options ...option) verb {
	return verb{name: name, args: columnArgs, about: about, words: columnNames(columns), run: run, options: options, readOnly: true}
}

var argumentsColumn = shown("arguments", render.Table)
