package export

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"

	"github.com/xrash/smetrics"

	"github.com/leveret/leveret/internal/textfile"
)

// reader fills a Document. Unlike encoding/json it drops nothing silently, and
// says in which entry a fault lies.
type reader struct {
	unknown []string // the notices, without repeats
	noticed map[string]bool
}

// key is a field of an entry, as its tags describe it.
type key struct {
	name           string
	index          []int
	needed, secret bool
}

// knownKeys caches keysOf, which is asked for each entry.
var knownKeys sync.Map

func keysOf(t reflect.Type) (all []key) {
	if cached, ok := knownKeys.Load(t); ok {
		return cached.([]key)
	}
	for _, f := range reflect.VisibleFields(t) {
		if name, _, _ := strings.Cut(f.Tag.Get("json"), ","); name != "" {
			is := strings.Fields(f.Tag.Get("is"))
			all = append(all, key{name, f.Index, slices.Contains(is, "needed"), slices.Contains(is, "secret")})
		}
	}
	knownKeys.Store(t, all)
	return all
}

func (r *reader) document(raw []byte) (*Document, error) {
	text, err := textfile.Decode(raw)
	if err != nil {
		return nil, err
	}
	if len(bytes.TrimSpace(text)) == 0 {
		return nil, errors.New("the definitions are empty")
	}
	if !json.Valid(text) {
		return nil, syntaxError(text)
	}
	var d Document
	return &d, r.object("the top level", bytes.TrimSpace(text), &d)
}

// object reads valid JSON into a struct. It reads on after a fault, so that
// the caller can name the entry. A null counts as not given.
func (r *reader) object(where string, text []byte, into any) (err error) {
	if d, has := into.(interface{ setDefaults() }); has {
		d.setDefaults()
	}
	members, err := appendMembers(make([]member, 0, usualMembers), text)
	value := reflect.ValueOf(into).Elem()
	keys := keysOf(value.Type())
	absent := make([]string, 0, usualMembers)
	var missing error
	for _, k := range keys {
		i := slices.IndexFunc(members, func(m member) bool { return m.is(k.name) })
		if i >= 0 && string(members[i].value) != "null" {
			err = cmp.Or(err, r.field(k.name, members[i].value, value.FieldByIndex(k.index)))
			continue
		}
		absent = append(absent, k.name)
		if k.needed {
			missing = cmp.Or(missing, fmt.Errorf("%q is missing", k.name))
		}
	}
	for _, m := range members {
		if !slices.ContainsFunc(keys, func(k key) bool { return m.is(k.name) }) {
			err = cmp.Or(err, r.unknownKey(where, string(m.name), absent))
		}
	}
	return cmp.Or(err, missing)
}

type member struct{ name, value []byte }

func (m member) is(name string) bool { return string(m.name) == name }

// usualMembers is as many keys as most entries have.
const usualMembers = 8

// maxMembers is far more keys than any entry has.
const maxMembers = 200

// appendMembers keeps their order, and refuses a key that is given twice.
func appendMembers(all []member, text []byte) (_ []member, err error) {
	if text[0] != '{' {
		return nil, fmt.Errorf("an object is needed, not %s", kindOf(text))
	}
	var quotedName []byte
	for part := range partsOf(text) {
		if quotedName == nil {
			quotedName = part
			continue
		}
		if len(all) == maxMembers {
			return all, cmp.Or(err, fmt.Errorf("an object may have %d keys at most", maxMembers))
		}
		name := unquote(quotedName)
		if slices.ContainsFunc(all, func(other member) bool { return bytes.Equal(other.name, name) }) {
			err = cmp.Or(err, fmt.Errorf("%.60q is given twice", name))
		}
		all = append(all, member{name, part})
		quotedName = nil
	}
	return all, err
}

func kindOf(text []byte) string {
	if kind, ok := map[byte]string{'{': "an object", '[': "a list", '"': "a string", 't': "true", 'f': "false", 'n': "null"}[text[0]]; ok {
		return kind
	}
	return "a number"
}

// unknownKey refuses what looks like a slip for an absent key, as going on
// would import something other than was meant.
func (r *reader) unknownKey(where, name string, absent []string) error {
	plain := strings.NewReplacer("-", "", "_", "", " ", "")
	typed := plain.Replace(strings.ToLower(name[:min(len(name), 60)]))
	for _, known := range absent {
		slips := min(2, len(known)/3)
		if smetrics.WagnerFischer(typed, plain.Replace(known), 1, 1, 1) <= slips {
			return fmt.Errorf("there is no key %q; did you mean %q?", name, known)
		}
	}
	notice := fmt.Sprintf("the key %.60q in %s means nothing here, and is ignored", name, where)
	if !r.noticed[notice] {
		r.noticed[notice] = true
		r.unknown = append(r.unknown, notice)
	}
	return nil
}

func (r *reader) field(name string, text []byte, into reflect.Value) (err error) {
	kind := into.Type()
	switch {
	case kind.Kind() == reflect.Slice && kind.Elem().Implements(reflect.TypeFor[entry]()):
		return r.section(name, text, into)
	case kind == reflect.TypeFor[string]() && text[0] == '"':
		into.SetString(string(unquote(text)))
	case kind.Kind() != reflect.Struct:
		err = json.Unmarshal(text, into.Addr().Interface())
	case string(text) != "[]": // which is how RabbitMQ writes an empty object
		err = r.object(name, text, into.Addr().Interface())
	}
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		wanted := map[reflect.Kind]string{reflect.Bool: "true or false", reflect.Int64: "an integer", reflect.Slice: "a list"}[wrong.Type.Kind()]
		if wanted == "" {
			wanted = "a string"
		}
		return fmt.Errorf("%q must be %s, not %s", name, wanted, kindOf(text))
	}
	if err != nil {
		return fmt.Errorf("%q: %w", name, err)
	}
	return nil
}

func (r *reader) section(name string, text []byte, into reflect.Value) error {
	if text[0] != '[' {
		return fmt.Errorf("%q must be a list, not %s", name, kindOf(text))
	}
	for part := range partsOf(text) {
		i := into.Len()
		if i == into.Cap() {
			into.Grow(max(i, 1)) // by less, a long list would be copied many times
		}
		into.SetLen(i + 1)
		e := into.Index(i).Addr().Interface()
		if err := r.object(name, part, e); err != nil {
			return place{name, i, e.(entry).String()}.fault(err)
		}
	}
	return nil
}
