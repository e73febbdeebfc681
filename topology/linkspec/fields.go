package linkspec

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/amqp/tablejson"
	"github.com/leveret/leveret/vhost/setting"
)

const (
	maxURIs    = 100
	maxSeconds = 10 * 365 * 24 * 3600
)

// fields reads a JSON object, and keeps the first error. Of several keys that
// a method is given, which are spellings of one, the first that is there counts.
type fields struct {
	values map[string]json.RawMessage
	asked  map[string]bool
	err    error
}

// readFields starts on a parameter's value.
func readFields(value string) *fields {
	f := &fields{asked: map[string]bool{}}
	// Erlang does not tell an empty object from an empty list, and exports either.
	if value != "[]" && !decodes([]byte(value), &f.values) {
		f.err = errors.New("the value must be a JSON object")
	}
	return f
}

// fail notes an error, whose text follows the key.
func (f *fields) fail(key, format string, args ...any) {
	if f.err == nil {
		f.err = fmt.Errorf("%.100s %w", key, fmt.Errorf(format, args...))
	}
}

// done returns the first error. A key that nobody asked for is one.
func (f *fields) done() error {
	for _, key := range slices.Sorted(maps.Keys(f.values)) {
		if !f.asked[key] {
			f.fail(key, "is not a known key")
		}
	}
	return f.err
}

// raw returns nil if none of the keys is there.
func (f *fields) raw(keys ...string) (key string, value json.RawMessage) {
	for _, k := range slices.Backward(keys) {
		f.asked[k] = true
		if f.values[k] != nil {
			key = k
			value = f.values[k]
		}
	}
	return key, value
}

// decodes reports whether value is of into's type, which null is not, and then sets into.
func decodes(value json.RawMessage, into any) bool {
	return string(value) != "null" && json.Unmarshal(value, into) == nil
}

// text reads a string that fits in an AMQP name.
func (f *fields) text(keys ...string) (text string, given bool) {
	key, value := f.raw(keys...)
	if value == nil {
		return "", false
	}
	isText := decodes(value, &text)
	if !isText || len(text) > amqp.MaxShortString {
		f.fail(key, "must be a string of at most %d bytes", amqp.MaxShortString)
	}
	return text, true
}

// flag is false unless given.
func (f *fields) flag(keys ...string) (set bool) {
	key, value := f.raw(keys...)
	if value != nil && !decodes(value, &set) {
		f.fail(key, "must be true or false")
	}
	return set
}

// integer reads a whole number within bounds.
func (f *fields) integer(least, most, fallback int64, keys ...string) int64 {
	key, value := f.raw(keys...)
	if value == nil {
		return fallback
	}
	var n float64
	isNumber := decodes(value, &n)
	if !isNumber || n != math.Trunc(n) || n < float64(least) || n > float64(most) || n >= math.MaxInt64 {
		f.fail(key, "must be a whole number from %d to %d", least, most)
		return fallback
	}
	return int64(n)
}

// seconds reads a time, which may have a fraction.
func (f *fields) seconds(fallback time.Duration, keys ...string) time.Duration {
	key, value := f.raw(keys...)
	if value == nil {
		return fallback
	}
	var n float64
	isNumber := decodes(value, &n)
	if !isNumber || n < 0 || n > maxSeconds {
		f.fail(key, "must be a number of seconds from 0 to %d", maxSeconds)
		return fallback
	}
	return time.Duration(n * float64(time.Second))
}

// oneOf reads a string that is fallback or one of the others.
func (f *fields) oneOf(key, fallback string, others ...string) string {
	_, value := f.raw(key)
	if value == nil {
		return fallback
	}
	all := append([]string{fallback}, others...)
	text := fallback
	isText := decodes(value, &text)
	if !isText || !slices.Contains(all, text) {
		f.fail(key, "must be one of %s", strings.Join(all, ", "))
	}
	return text
}

// ackMode reads the key ack-mode.
func (f *fields) ackMode() AckMode {
	return AckMode(f.oneOf("ack-mode", string(OnConfirm), string(OnPublish), string(NoAck)))
}

// table reads the arguments of a queue or a consumer.
func (f *fields) table(key string) amqp.Table {
	var table tablejson.Table
	_, value := f.raw(key)
	if value != nil && !decodes(value, &table) {
		f.fail(key, "must be an object of arguments")
	}
	if name, rule := setting.BadArgument(amqp.Table(table)); name != "" {
		f.fail(key, "has an %s that is not %s", name, rule)
	}
	return amqp.Table(table)
}

// uris reads a URI or a list of them, which must be there.
func (f *fields) uris(key string) (all []URI) {
	_, value := f.raw(key)
	texts := []string{""}
	isText := decodes(value, &texts[0]) || decodes(value, &texts)
	if !isText || len(texts) == 0 || len(texts) > maxURIs {
		f.fail(key, "must be an amqp:// or amqps:// URI, or a list of up to %d", maxURIs)
		return nil
	}
	for _, text := range texts {
		u, err := ParseURI(text)
		if err != nil {
			f.fail(key, "%w", err)
			return nil
		}
		u.Key = key
		all = append(all, u)
	}
	return all
}
