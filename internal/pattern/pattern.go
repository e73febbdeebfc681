// Package pattern matches names against the regular expressions of policies,
// permissions and filters. An answer depends on the pattern and the name alone,
// as every member of a cluster must give the same, and takes work that is
// linear in the name.
package pattern

import (
	"fmt"
	"regexp"
	"regexp/syntax"
	"strings"
)

// The rule for patterns with look-arounds is the first release's, whose engine
// backtracked. It must stay as it is: members of both kinds have to accept the
// same patterns, and what is stored is compiled again at each start.
const maxRepeats = 4

// lookArounds turns a pattern into one of the same shape that Go can parse.
var lookArounds = strings.NewReplacer("(?=", "(?:", "(?!", "(?:", "(?<=", "(?:", "(?<!", "(?:")

// repeats returns how deeply they nest, and the most that one match passes.
func repeats(re *syntax.Regexp) (depth, count int) {
	for _, sub := range re.Sub {
		subDepth, subCount := repeats(sub)
		depth = max(depth, subDepth)
		if re.Op == syntax.OpAlternate {
			count = max(count, subCount)
		} else {
			count += subCount
		}
	}
	if re.Op == syntax.OpStar || re.Op == syntax.OpPlus || re.Op == syntax.OpRepeat && re.Min != re.Max {
		return depth + 1, count + 1
	}
	return depth, count
}

// Matcher reports whether its pattern is found anywhere in a name.
type Matcher func(name string) bool

// Compile prefers Go's engine, which lacks the look-arounds of patterns as
// common as ^(?!amq\.).
func Compile(pattern string) (Matcher, error) {
	if pattern == ".*" {
		return func(string) bool { return true }, nil
	}
	if linear, err := regexp.Compile(pattern); err == nil {
		return linear.MatchString, nil
	}
	tree, err := syntax.Parse(lookArounds.Replace(pattern), syntax.Perl) // which also bounds counts such as {9999}
	if err != nil {
		return nil, fmt.Errorf("%q is not a regular expression: %w", pattern, err)
	}
	if depth, count := repeats(tree); depth > 1 || count > maxRepeats {
		return nil, fmt.Errorf("%q could take too long to match: with a look-around, a pattern may have %d of *, + and {}, none inside another",
			pattern, maxRepeats)
	}
	parsed, err := parse(pattern)
	if err != nil {
		return nil, fmt.Errorf("%q is not a regular expression: %w", pattern, err)
	}
	return parsed.matches, nil
}
