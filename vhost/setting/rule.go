package setting

import (
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/queue"
)

// Rule says which values an argument or a policy key takes.
type Rule struct {
	Text   string
	Allows func(value any) bool
}

func integer(text string, lowest, highest int64) Rule {
	return Rule{text, func(value any) bool {
		n, ok := amqp.Integer(value)
		return ok && n >= lowest && n <= highest
	}}
}

func lifetime(shortest int64) Rule {
	return integer(fmt.Sprintf("an integer from %d to %d milliseconds", shortest, amqp.MaxMillis), shortest, amqp.MaxMillis)
}

// OneOf allows the given strings.
func OneOf(words ...string) Rule {
	return Rule{"one of " + strings.Join(words, ", "), func(value any) bool {
		word, ok := value.(string)
		return ok && slices.Contains(words, word)
	}}
}

// The rules that several settings share.
var (
	IsInteger  = integer("an integer", math.MinInt64, math.MaxInt64)
	isCount    = integer("an integer of 0 or more", 0, math.MaxInt64)
	isPositive = integer("an integer of 1 or more", 1, math.MaxInt64)
	IsMillis   = integer("an integer of 0 or more milliseconds", 0, math.MaxInt64)
	isAnything = Rule{"anything", func(any) bool { return true }}
	IsBool     = Rule{"a boolean", func(value any) bool { _, ok := value.(bool); return ok }}
	IsName     = Rule{"a string of up to 255 bytes", func(value any) bool {
		name, ok := value.(string)
		return ok && len(name) <= amqp.MaxShortString
	}}
	IsAge = Rule{"a number and one of the units Y, M, D, h, m, s", func(value any) bool {
		age, ok := value.(string)
		return ok && agePattern.MatchString(age)
	}}
	isFactor = Rule{"a number of 1 or more", func(value any) bool {
		n, ok := amqp.Number(value)
		return ok && n >= 1
	}}
	agePattern = regexp.MustCompile(`^0*[1-9][0-9]*[YMDhms]$`)
)

// AgeMillis reads a value that IsAge allows.
func AgeMillis(age string) int64 {
	const day = 24 * 60 * 60
	unit := 1000 * map[byte]int64{'s': 1, 'm': 60, 'h': 60 * 60, 'D': day, 'M': 30 * day, 'Y': 365 * day}[age[len(age)-1]]
	n, err := strconv.ParseInt(age[:len(age)-1], 10, 64)
	if err != nil || n > queue.Unlimited/unit {
		return queue.Unlimited
	}
	return n * unit
}

// AsArray takes a lone value as an array of one.
func AsArray(value any) []any {
	if values, ok := value.([]any); ok {
		return values
	}
	return []any{value}
}

// Take returns an argument's value, or nil if it is not given, and refuses one that r does not allow.
func (r Rule) Take(what string, arguments amqp.Table, name string) (any, error) {
	value, given := arguments.Get(name)
	if given && !r.Allows(value) {
		return nil, InvalidArgument(what, name, value, r.Text)
	}
	return value, nil
}
