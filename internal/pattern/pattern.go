// Package pattern matches names against the regular expressions of policies,
// permissions and filters, in bounded time.
package pattern

import (
	"fmt"
	"regexp"
	"time"

	"github.com/dlclark/regexp2"
)

// backtrackLimit bounds a match by a pattern that needs backtracking. One that
// takes longer does not match.
const backtrackLimit = 250 * time.Millisecond

// Matcher reports whether its pattern is found anywhere in a name.
type Matcher func(name string) bool

// Compile prefers Go's linear-time engine, which lacks the look-arounds of
// patterns as common as ^(?!amq\.).
func Compile(pattern string) (Matcher, error) {
	if pattern == ".*" {
		return func(string) bool { return true }, nil
	}
	if linear, err := regexp.Compile(pattern); err == nil {
		return linear.MatchString, nil
	}
	re, err := regexp2.Compile(pattern, regexp2.RE2)
	if err != nil {
		return nil, fmt.Errorf("%q is not a regular expression: %w", pattern, err)
	}
	re.MatchTimeout = backtrackLimit
	return func(name string) bool {
		matched, err := re.MatchString(name)
		return matched && err == nil
	}, nil
}
