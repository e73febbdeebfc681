// Package tablejson converts between AMQP field tables and JSON objects, as
// RabbitMQ's HTTP API and definitions files do.
package tablejson

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/leveret/leveret/amqp"
)

const maxDepth = 64

// Table is an amqp.Table that is an object in JSON. There, all integers are
// alike, as are timestamps, and bytes are text.
type Table amqp.Table

// MarshalJSON gives {} for the nil Table, and null for a void value, which reads back as one.
func (t Table) MarshalJSON() ([]byte, error) { return json.Marshal(plainWith(amqp.Table(t), nil)) }

// UnmarshalJSON also takes [] for the empty table, which old versions of RabbitMQ wrote.
func (t *Table) UnmarshalJSON(text []byte) error {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	var plain any
	if err := decoder.Decode(&plain); err != nil {
		return err
	}
	value, err := fieldValue(plain, 1)
	if err != nil {
		return err
	}
	table, isTable := value.(amqp.Table)
	array, isArray := value.([]any)
	isEmpty := value == nil || isArray && len(array) == 0
	if !isTable && !isEmpty {
		return fmt.Errorf("an object is needed, not %.40s", text)
	}
	*t = Table(table)
	return nil
}

// Plain returns a field value as maps, slices and scalars that encode as JSON.
// A void value is the text "undefined", as RabbitMQ shows it.
func Plain(value any) any { return plainWith(value, "undefined") }

// plainWith is Plain that gives void for a void value.
func plainWith(value, void any) any {
	switch v := value.(type) {
	case nil:
		return void
	case amqp.Table:
		object := make(map[string]any, len(v))
		for _, f := range slices.Backward(v) { // the first of a repeated name counts
			object[f.Name] = plainWith(f.Value, void)
		}
		return object
	case []any:
		array := make([]any, len(v))
		for i := range v {
			array[i] = plainWith(v[i], void)
		}
		return array
	case []byte:
		return Plain(string(v))
	case string:
		if !utf8.ValidString(v) {
			return "Not UTF-8, base64 is: " + base64.StdEncoding.EncodeToString([]byte(v))
		}
	case float32:
		return Plain(float64(v))
	case float64:
		if math.IsNaN(v) || math.IsInf(v, 0) {
			return fmt.Sprint(v)
		}
	case amqp.Decimal:
		return float64(v.Value) / math.Pow10(int(v.Scale))
	}
	return value
}

// fieldValue turns decoded JSON into a field value.
func fieldValue(plain any, depth int) (_ any, err error) {
	if depth > maxDepth {
		return nil, fmt.Errorf("objects and arrays may be nested at most %d deep", maxDepth)
	}
	switch v := plain.(type) {
	case map[string]any:
		table := make(amqp.Table, 0, len(v))
		for _, name := range slices.Sorted(maps.Keys(v)) {
			if len(name) > amqp.MaxShortString {
				return nil, fmt.Errorf("the name %.40q… is longer than %d bytes", name, amqp.MaxShortString)
			}
			value, err := fieldValue(v[name], depth+1)
			if err != nil {
				return nil, err
			}
			table = append(table, amqp.Field{Name: name, Value: value})
		}
		return table, nil
	case []any:
		for i := 0; i < len(v) && err == nil; i++ {
			v[i], err = fieldValue(v[i], depth+1)
		}
		return v, err
	case json.Number:
		if strings.ContainsAny(string(v), ".eE") {
			plain, err = v.Float64()
		} else {
			plain, err = v.Int64()
		}
		if err != nil {
			return nil, errors.New("the number " + string(v) + " does not fit in 64 bits")
		}
	}
	return plain, nil
}
