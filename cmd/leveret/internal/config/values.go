package config

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
)

// value shows a setting and parses a new one into it.
type value struct {
	show     func() string
	parse    func(string) error
	isSwitch bool
}

// wanted is an error that says what a value must be.
type wanted string

func (w wanted) Error() string { return string(w) }

// parsed makes a value of a parser, with a description of what that takes.
func parsed[T any](into *T, want wanted, parse func(string) (T, bool)) value {
	return value{
		show: func() string { return fmt.Sprint(*into) },
		parse: func(given string) error {
			v, ok := parse(given)
			if !ok {
				return want
			}
			*into = v
			return nil
		},
	}
}

func (v value) shownBy(show func() string) value {
	v.show = show
	return v
}

// at returns a key that is written in v's syntax.
func (v value) at(pattern string) key {
	return key{pattern, func(e entry) error { return v.parse(e.value) }}
}

// or has v take a word as well, which stands for another text.
func (v value) or(word, meaning string) value {
	parse := v.parse
	v.parse = func(given string) error {
		if strings.EqualFold(given, word) {
			given = meaning
		}
		return parse(given)
	}
	return v
}

func text(into *string) value {
	return parsed(into, "given a value", func(s string) (string, bool) { return s, s != "" })
}

func alternatives(words []string) wanted { return wanted(english.WordSeries(words, "or")) }

func oneOf(into *string, words ...string) value {
	return parsed(into, alternatives(words), func(s string) (string, bool) {
		i := slices.IndexFunc(words, func(word string) bool { return strings.EqualFold(word, s) })
		return words[max(i, 0)], i >= 0
	})
}

func parseBool(s string) (value, ok bool) {
	switch strings.ToLower(s) {
	case "true", "on", "yes", "1":
		return true, true
	case "false", "off", "no", "0":
		return false, true
	}
	return false, false
}

func isTrue(s string) bool {
	value, _ := parseBool(s)
	return value
}

func boolean(into *bool) value {
	v := parsed(into, "true or false", parseBool)
	v.isSwitch = true
	return v
}

func count(into *int64) value {
	return parsed(into, "a whole number from 1", func(s string) (int64, bool) {
		n, err := strconv.ParseInt(s, 10, 64)
		return n, err == nil && n > 0
	})
}

func parseIndex(s string) (int, bool) {
	n, err := strconv.Atoi(s)
	return n, err == nil && n >= 0
}

// never is how broker.Config says that a time has no end.
const never = -1

func duration(into *time.Duration) value {
	return parsed(into, "a duration such as 90s or 2h", func(s string) (time.Duration, bool) {
		d, err := time.ParseDuration(s)
		return d, err == nil && d > 0
	})
}

// durationOrNever takes 0 for never.
func durationOrNever(into *time.Duration) value {
	return parsed(into, "a duration such as 90s or 2h", func(s string) (time.Duration, bool) {
		d, err := time.ParseDuration(s)
		if d == 0 {
			return never, err == nil
		}
		return d, d > 0
	}).shownBy(func() string { return max(*into, 0).String() })
}

type timeUnit struct {
	name   string
	length time.Duration
}

var (
	milliseconds = timeUnit{"milliseconds", time.Millisecond}
	seconds      = timeUnit{"seconds", time.Second}
)

// in returns the key of a duration that RabbitMQ writes as a bare number.
func (v value) in(unit timeUnit, pattern string) key {
	return key{pattern, func(e entry) error {
		want := wanted("a whole number of " + unit.name)
		n, err := strconv.ParseUint(e.value, 10, 64)
		if err != nil && !errors.Is(err, strconv.ErrRange) {
			return want
		}
		// People write any huge number to mean for ever.
		const longest = 200 * 365 * 24 * time.Hour
		n = min(n, uint64(longest/unit.length))
		if v.parse((time.Duration(n) * unit.length).String()) != nil {
			return want + " from 1"
		}
		return nil
	}}
}

// sizeSyntax leaves out commas, which the library would drop from 1,5GB.
var sizeSyntax = regexp.MustCompile(`^\d+$|^\d+(\.\d+)? ?[A-Za-z]+$`)

func parseSize(s string) (int64, bool) {
	n, err := humanize.ParseBytes(s)
	return int64(n), err == nil && n > 0 && n <= math.MaxInt64 && sizeSyntax.MatchString(s)
}

func size(into *int64) value {
	return parsed(into, "a size from 1 byte, such as 4096, 50MB or 2GiB", parseSize).shownBy(func() string { return showSize(*into) })
}

// showSize is exact.
func showSize(n int64) string {
	for _, unit := range []struct {
		name  string
		bytes int64
	}{{"GiB", 1 << 30}, {"GB", 1e9}, {"MiB", 1 << 20}, {"MB", 1e6}, {"KiB", 1 << 10}} {
		if n%unit.bytes == 0 {
			return strconv.FormatInt(n/unit.bytes, 10) + unit.name
		}
	}
	return strconv.FormatInt(n, 10)
}

// fraction takes a multiple of *whole, up to most.
func fraction(into, whole *int64, most float64, want wanted) value {
	return parsed(into, want, func(s string) (int64, bool) {
		f, err := strconv.ParseFloat(s, 64)
		return max(int64(f*float64(*whole)), 1), err == nil && f >= 0 && f <= most
	})
}

// list is several values: with commas between them in a flag, and with a key
// each in a file. Either way they replace the default.
type list[T any] struct {
	into *[]T
	want wanted
	item func(string) (T, bool)
	name func(T) string
}

func (l list[T]) add(given string) error {
	item, ok := l.item(strings.TrimSpace(given))
	if !ok {
		return l.want
	}
	*l.into = append(*l.into, item)
	return nil
}

func (l list[T]) value() value {
	return value{
		show: func() string {
			var names []string
			for _, item := range *l.into {
				names = append(names, l.name(item))
			}
			return strings.Join(names, ",")
		},
		parse: func(given string) (err error) {
			*l.into = nil
			for item := range strings.SplitSeq(given, ",") {
				err = cmp.Or(err, l.add(item))
			}
			return err
		},
	}
}

func (l list[T]) at(pattern string) key {
	return key{pattern, func(e entry) error {
		if e.first {
			*l.into = nil
		}
		return l.add(e.value)
	}}
}

func itself(s string) string { return s }
