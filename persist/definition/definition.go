// Package definition encodes a piece of topology for storage: a version byte,
// then an AMQP field table. Names need not be UTF-8, arguments keep their
// types, and a later release can add a field without a migration.
package definition

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/leveret/leveret/amqp"
)

const (
	version = 1
	// usualFields is as many as fit on the stack.
	usualFields = 8
)

// scratchPool lets Encode allocate once, and no more than it needs. An import holds very many of its results.
var scratchPool = sync.Pool{New: func() any { return new([]byte) }}

// Fields maps stored names to a *string, *bool, *int64, *amqp.Table, *[]string
// or *map[string]int64.
type Fields map[string]any

// Encode returns the stored form of the fields' present values.
func (f Fields) Encode() []byte {
	names := make([]string, 0, usualFields)
	for name := range f {
		names = append(names, name)
	}
	slices.Sort(names)
	scratch := scratchPool.Get().(*[]byte)
	defer scratchPool.Put(scratch)
	encoded := append((*scratch)[:0], version)
	for _, name := range names {
		field := amqp.Field{Name: name}
		switch p := f[name].(type) {
		case *string:
			field.Value = *p
		case *bool:
			field.Value = *p
		case *int64:
			field.Value = *p
		case *amqp.Table:
			// As bytes, so that a table nested to the limit still reads back.
			field.Value = p.Append(nil)
		case *[]string:
			array := []any{}
			for _, text := range *p {
				array = append(array, text)
			}
			field.Value = array
		case *map[string]int64:
			var numbers amqp.Table
			for _, name := range slices.Sorted(maps.Keys(*p)) {
				numbers = append(numbers, amqp.Field{Name: name, Value: (*p)[name]})
			}
			field.Value = numbers
		default:
			panic(fmt.Sprintf("definition: field %s is a %T", name, p))
		}
		encoded = amqp.AppendField(encoded, name, field.Value)
	}
	*scratch = encoded
	return slices.Clone(encoded)
}

// Decode sets the fields that b holds, and leaves the others.
func (f Fields) Decode(b []byte) error {
	if len(b) == 0 || b[0] != version {
		return errors.New("its version is unknown")
	}
	table, err := amqp.ParseTable(b[1:])
	if err != nil {
		return err
	}
	for _, field := range table {
		ok := false
		switch p := f[field.Name].(type) {
		case *string:
			*p, ok = field.Value.(string)
		case *bool:
			*p, ok = field.Value.(bool)
		case *int64:
			*p, ok = field.Value.(int64)
		case *amqp.Table:
			var raw []byte
			raw, ok = field.Value.([]byte)
			*p, err = amqp.ParseTable(raw)
			if err != nil {
				return err
			}
		case *[]string:
			*p, ok = texts(field.Value)
		case *map[string]int64:
			*p, ok = numbers(field.Value)
		}
		if !ok {
			return fmt.Errorf("its field %q is unknown or of the wrong type", field.Name)
		}
	}
	return nil
}

func texts(value any) (all []string, ok bool) {
	array, ok := value.([]any)
	for _, element := range array {
		text, isText := element.(string)
		if !isText {
			return nil, false
		}
		all = append(all, text)
	}
	return all, ok
}

func numbers(value any) (map[string]int64, bool) {
	table, ok := value.(amqp.Table)
	all := map[string]int64{}
	for _, field := range table {
		n, isNumber := field.Value.(int64)
		if !isNumber {
			return nil, false
		}
		all[field.Name] = n
	}
	return all, ok
}
