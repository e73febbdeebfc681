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

// Fields reads a JSON object, and keeps the first error. Of several keys that
// a method is given, which are spellings of one, the first that is there counts.
type Fields struct {
	values map[string]json.RawMessage
	asked  map[string]bool
	err    error
}

// Read starts on a parameter's value.
func Read(value string) *Fields {
	f := &Fields{asked: map[string]bool{}}
	// Erlang does not tell an empty object from an empty list, and exports either.
	if value != "[]" && (json.Unmarshal([]byte(value), &f.values) != nil || f.values == nil) {
		f.err = errors.New("the value must be a JSON object")
	}
	return f
}

// Fail notes an error, whose text follows the key.
func (f *Fields) Fail(key, format string, args ...any) {
	if f.err == nil {
		f.err = fmt.Errorf("%.100s %w", key, fmt.Errorf(format, args...))
	}
}

// Done returns the first error. A key that nobody asked for is one.
func (f *Fields) Done() error {
	for _, key := range slices.Sorted(maps.Keys(f.values)) {
		if !f.asked[key] {
			f.Fail(key, "is not a known key")
		}
	}
	return f.err
}

// raw returns nil if none of the keys is there.
func (f *Fields) raw(keys ...string) (key string, value json.RawMessage) {
	for _, k := range slices.Backward(keys) {
		if f.asked[k] = true; f.values[k] != nil {
			key, value = k, f.values[k]
		}
	}
	return key, value
}

func decodes(value json.RawMessage, into any) bool {
	return string(value) != "null" && json.Unmarshal(value, into) == nil
}

// Text reads a string that fits in an AMQP name.
func (f *Fields) Text(keys ...string) (text string, given bool) {
	key, value := f.raw(keys...)
	if value != nil && (!decodes(value, &text) || len(text) > amqp.MaxShortString) {
		f.Fail(key, "must be a string of at most %d bytes", amqp.MaxShortString)
	}
	return text, value != nil
}

// Bool is false unless given.
func (f *Fields) Bool(keys ...string) (set bool) {
	if key, value := f.raw(keys...); value != nil && !decodes(value, &set) {
		f.Fail(key, "must be true or false")
	}
	return set
}

// Int reads a whole number within bounds.
func (f *Fields) Int(least, most, fallback int64, keys ...string) int64 {
	key, value := f.raw(keys...)
	if value == nil {
		return fallback
	}
	var n float64
	if !decodes(value, &n) || n != math.Trunc(n) || n < float64(least) || n > float64(most) || n >= math.MaxInt64 {
		f.Fail(key, "must be a whole number from %d to %d", least, most)
		return fallback
	}
	return int64(n)
}

// Seconds reads a time, which may have a fraction.
func (f *Fields) Seconds(fallback time.Duration, keys ...string) time.Duration {
	key, value := f.raw(keys...)
	if value == nil {
		return fallback
	}
	var n float64
	if !decodes(value, &n) || n < 0 || n > maxSeconds {
		f.Fail(key, "must be a number of seconds from 0 to %d", maxSeconds)
		return fallback
	}
	return time.Duration(n * float64(time.Second))
}

// OneOf reads a string that is fallback or one of the others.
func (f *Fields) OneOf(key, fallback string, others ...string) string {
	all, text := append([]string{fallback}, others...), fallback
	if _, value := f.raw(key); value != nil && (!decodes(value, &text) || !slices.Contains(all, text)) {
		f.Fail(key, "must be one of %s", strings.Join(all, ", "))
	}
	return text
}

// AckMode reads the key ack-mode.
func (f *Fields) AckMode() AckMode {
	return AckMode(f.OneOf("ack-mode", string(OnConfirm), string(OnPublish), string(NoAck)))
}

// Table reads the arguments of a queue or a consumer.
func (f *Fields) Table(key string) amqp.Table {
	var table tablejson.Table
	if _, value := f.raw(key); value != nil && !decodes(value, &table) {
		f.Fail(key, "must be an object of arguments")
	}
	if name, rule := setting.BadArgument(amqp.Table(table)); name != "" {
		f.Fail(key, "has an %s that is not %s", name, rule)
	}
	return amqp.Table(table)
}

// URIs reads a URI or a list of them, which must be there.
func (f *Fields) URIs(key string) (all []URI) {
	_, value := f.raw(key)
	texts := []string{""}
	if !decodes(value, &texts[0]) && !decodes(value, &texts) || len(texts) == 0 || len(texts) > maxURIs {
		f.Fail(key, "must be an amqp:// or amqps:// URI, or a list of up to %d", maxURIs)
		return nil
	}
	for _, text := range texts {
		u, err := ParseURI(text)
		if err != nil {
			f.Fail(key, "%w", err)
			return nil
		}
		u.Key = key
		all = append(all, u)
	}
	return all
}
