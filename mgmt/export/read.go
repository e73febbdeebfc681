package export

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"sync"
	"unicode"
	"unicode/utf8"

	"github.com/xrash/smetrics"

	"github.com/leveret/leveret/internal/textfile"
)

// reader fills a Document. Unlike encoding/json it drops nothing silently, and
// says in which entry a fault lies.
type reader struct {
	unknown []string // the notices, without repeats
	noticed map[string]bool
}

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

// quotedCharacter may be one of a password.
var quotedCharacter = regexp.MustCompile(` '.+?'+`)

func syntaxError(text []byte) error {
	var syntax *json.SyntaxError
	if err := json.Unmarshal(text, new(json.RawMessage)); !errors.As(err, &syntax) {
		return err
	}
	before := text[:min(max(int(syntax.Offset)-1, 0), len(text)-1)]
	line, column := 1+bytes.Count(before, []byte("\n")), 1+utf8.RuneCount(before[bytes.LastIndexByte(before, '\n')+1:])
	cause := quotedCharacter.ReplaceAllString(syntax.Error(), "")
	if !strings.Contains(cause, "in string") && !strings.Contains(cause, "unexpected end") {
		cause = cmp.Or(explainStray(before, text[len(before):]), cause)
	}
	return fmt.Errorf("the definitions are not JSON: line %d, column %d: %s", line, column, cause)
}

// explainStray says what is wrong with the start of rest, which lies outside a string.
// It names no letter or digit, as a password may have lost its quotes.
func explainStray(before, rest []byte) string {
	stray, _ := utf8.DecodeRune(rest)
	switch {
	case stray == '/' || stray == '#':
		return "JSON has no comments"
	case (stray == '}' || stray == ']') && bytes.HasSuffix(bytes.TrimSpace(before), []byte(",")):
		return "a comma may not come before " + string(stray)
	case bytes.HasPrefix(rest, []byte("```")):
		return "``` is a code fence of Markdown: remove those lines"
	case bytes.HasPrefix(rest, []byte("NaN")):
		return "JSON has no NaN"
	case bytes.HasPrefix(rest, []byte("Infinity")):
		return "JSON has no Infinity"
	case unicode.IsLetter(stray) || unicode.IsDigit(stray):
		return ""
	}
	return fmt.Sprintf("the character %q (%U) cannot stand here", stray, stray)
}

// object reads valid JSON into a struct. It reads on after a fault, so that
// the caller can name the entry. A null counts as not given.
func (r *reader) object(where string, text []byte, into any) (err error) {
	if d, has := into.(interface{ setDefaults() }); has {
		d.setDefaults()
	}
	members, err := membersOf(text)
	value := reflect.ValueOf(into).Elem()
	keys := keysOf(value.Type())
	var absent []string
	var missing error
	for _, k := range keys {
		if i := slices.IndexFunc(members, func(m member) bool { return m.name == k.name }); i >= 0 && string(members[i].value) != "null" {
			err = cmp.Or(err, r.field(k.name, members[i].value, value.FieldByIndex(k.index)))
		} else if absent = append(absent, k.name); k.needed {
			missing = cmp.Or(missing, fmt.Errorf("%q is missing", k.name))
		}
	}
	for _, m := range members {
		if !slices.ContainsFunc(keys, func(k key) bool { return k.name == m.name }) {
			err = cmp.Or(err, r.unknownKey(where, m.name, absent))
		}
	}
	return cmp.Or(err, missing)
}

type member struct {
	name  string
	value json.RawMessage
}

// maxMembers is far more keys than any entry has.
const maxMembers = 200

func membersOf(text []byte) (all []member, err error) {
	decoder := json.NewDecoder(bytes.NewReader(text))
	if start, _ := decoder.Token(); start != json.Delim('{') {
		return nil, fmt.Errorf("an object is needed, not %s", kindOf(text))
	}
	for decoder.More() && len(all) < maxMembers {
		name, _ := decoder.Token()
		m := member{name: fmt.Sprint(name)}
		if slices.ContainsFunc(all, func(other member) bool { return other.name == m.name }) {
			err = cmp.Or(err, fmt.Errorf("%.60q is given twice", m.name))
		}
		err = cmp.Or(err, decoder.Decode(&m.value))
		all = append(all, m)
	}
	if decoder.More() {
		err = cmp.Or(err, fmt.Errorf("an object may have %d keys at most", maxMembers))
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
	if notice := fmt.Sprintf("the key %.60q in %s means nothing here, and is ignored", name, where); !r.noticed[notice] {
		r.noticed[notice], r.unknown = true, append(r.unknown, notice)
	}
	return nil
}

func (r *reader) field(name string, text []byte, into reflect.Value) (err error) {
	switch kind := into.Type(); {
	case kind.Kind() == reflect.Slice && kind.Elem().Implements(reflect.TypeFor[entry]()):
		return r.section(name, text, into)
	case kind.Kind() != reflect.Struct:
		err = json.Unmarshal(text, into.Addr().Interface())
	case string(text) != "[]":
		err = r.object(name, text, into.Addr().Interface())
	}
	if wrong := (*json.UnmarshalTypeError)(nil); errors.As(err, &wrong) {
		wanted := map[reflect.Kind]string{reflect.Bool: "true or false", reflect.Int64: "an integer", reflect.Slice: "a list"}[wrong.Type.Kind()]
		if wanted == "" {
			wanted = "a string"
		}
		return fmt.Errorf("%q must be %s, not %s", name, wanted, kindOf(text))
	} else if err != nil {
		return fmt.Errorf("%q: %w", name, err)
	}
	return nil
}

func (r *reader) section(name string, text []byte, into reflect.Value) error {
	var entries []json.RawMessage
	if json.Unmarshal(text, &entries) != nil {
		return fmt.Errorf("%q must be a list, not %s", name, kindOf(text))
	}
	for i, text := range entries {
		e := reflect.New(into.Type().Elem())
		if err := r.object(name, text, e.Interface()); err != nil {
			return place{name, i, e.Interface().(entry)}.fault(err)
		}
		into.Set(reflect.Append(into, e.Elem()))
	}
	return nil
}
