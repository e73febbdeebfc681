package object

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"
	"strings"
)

// Decoded turns what encoding/json gives, with json.Number, into Objects and numbers.
func Decoded(value any) any {
	switch v := value.(type) {
	case json.Number:
		if whole, err := v.Int64(); err == nil {
			return whole
		}
		if f, err := v.Float64(); err == nil && strings.Contains(string(v), ".") {
			return f
		}
	case map[string]any:
		o := make(Object, 0, 2*len(v))
		for _, name := range slices.Sorted(maps.Keys(v)) {
			o = append(o, name, Decoded(v[name]))
		}
		return o
	case []any:
		objects := make([]Object, 0, len(v))
		for _, element := range v {
			o, isObject := Decoded(element).(Object)
			if !isObject {
				return v
			}
			objects = append(objects, o)
		}
		return objects
	}
	return value
}

// UnmarshalJSON implements json.Unmarshaler.
func (o *Object) UnmarshalJSON(text []byte) error {
	var fields map[string]any
	d := json.NewDecoder(bytes.NewReader(text))
	d.UseNumber()
	err := d.Decode(&fields)
	*o = Decoded(fields).(Object)
	return err
}

// Decode fills a struct, as encoding/json would.
func (o Object) Decode(into any) error { return json.Unmarshal(Append(nil, o, nil), into) }

// Get returns the value under a name, or nil.
func (o Object) Get(name string) any { return Lookup(o, []string{name}) }

// Text returns the string at a path such as "queue.name", or "".
func (o Object) Text(path string) string {
	text, _ := Lookup(o, strings.Split(path, ".")).(string)
	return text
}

// Update replaces the value under a name, if there is one.
func (o Object) Update(name string, change func(any) any) {
	for i := 0; i < len(o); i += 2 {
		if o[i] == name {
			o[i+1] = change(o[i+1])
		}
	}
}

// Sum adds decoded counts, rates and samples to those of the same shape in own,
// which it may change. It leaves out the fields that skip names.
func Sum(own, decoded any, skip func(name string) bool) any {
	whole, _ := decoded.(int64)
	switch v := own.(type) {
	case int:
		return v + int(whole)
	case int64:
		return v + whole
	case float64:
		f, _ := decoded.(float64)
		return v + f + float64(whole)
	case Object:
		for i := 0; i < len(v); i += 2 {
			if name := v[i].(string); name != "timestamp" && !skip(name) {
				v[i+1] = Sum(v[i+1], Lookup(decoded, []string{name}), skip)
			}
		}
	case []Object:
		others, _ := decoded.([]Object)
		for i := range min(len(v), len(others)) {
			Sum(v[i], others[i], skip)
		}
	}
	return own
}
