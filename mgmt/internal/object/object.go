// Package object builds JSON objects whose fields can be picked and looked up
// by name, and encodes them without reflection.
package object

import "strings"

// Object holds names and values in turn. A value is anything that
// encoding/json takes, an Object or a slice of Objects.
type Object []any

// Lookup returns the value at a path of names, or nil.
func Lookup(value any, path []string) any {
	if len(path) == 0 {
		return value
	}
	switch v := value.(type) {
	case Object:
		for i := 0; i < len(v); i += 2 {
			if v[i] == path[0] {
				return Lookup(v[i+1], path[1:])
			}
		}
	case map[string]any:
		return Lookup(v[path[0]], path[1:])
	}
	return nil
}

// Columns is a tree of the names to keep. The nil Columns keeps all.
type Columns map[string]Columns

// ParseColumns reads a list such as "name,message_stats.publish".
func ParseColumns(list string) Columns {
	if list == "" {
		return nil
	}
	all := Columns{}
	for column := range strings.SplitSeq(list, ",") {
		all.add(strings.Split(column, "."))
	}
	return all
}

// add lets a whole field win over any of its parts.
func (c Columns) add(path []string) {
	name := path[0]
	inner, named := c[name]
	if len(path) == 1 || named && inner == nil {
		c[name] = nil
		return
	}
	if !named {
		c[name] = Columns{}
	}
	c[name].add(path[1:])
}
