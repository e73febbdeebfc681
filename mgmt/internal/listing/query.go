package listing

import (
	"cmp"
	"fmt"
	"math"
	"net/url"
	"regexp/syntax"
	"strconv"
	"strings"
	"unicode"

	"github.com/leveret/leveret/internal/pattern"
	"github.com/leveret/leveret/mgmt/internal/object"
)

const (
	usualPageSize = 100
	maxPageSize   = 500
)

// Error is a fault in a query, under RabbitMQ's name for its kind.
type Error struct{ Kind, Reason string }

func (e *Error) Error() string { return e.Reason }

type query struct {
	page, pageSize int             // 0 without paging
	matches        pattern.Matcher // nil without a filter
	sort           string
	reverse        bool
	columns        object.Columns
}

func parseQuery(values url.Values) (q query, err error) {
	q = query{sort: values.Get("sort"), reverse: values.Get("sort_reverse") == "true", columns: object.ParseColumns(values.Get("columns"))}
	if values.Get("page") == "" {
		return q, nil // as in RabbitMQ, the filter belongs to paging
	}
	// What is not a number becomes 0, and one that is too large the largest.
	q.page, _ = strconv.Atoi(values.Get("page"))
	q.pageSize, _ = strconv.Atoi(cmp.Or(values.Get("page_size"), strconv.Itoa(usualPageSize)))
	if q.page < 1 || q.page > math.MaxInt32/maxPageSize || q.pageSize < 1 || q.pageSize > maxPageSize {
		return q, &Error{"invalid_pagination_parameters",
			fmt.Sprintf("Invalid pagination parameters: page counts from 1, and page_size is 1 to %d", maxPageSize)}
	}
	switch name := values.Get("name"); {
	case name == "":
	case values.Get("use_regex") == "true":
		q.matches, err = ignoringCase(name)
		if err != nil {
			return q, &Error{"bad_request", "the name filter " + err.Error()}
		}
	default:
		part := strings.ToLower(name)
		q.matches = func(name string) bool { return strings.Contains(strings.ToLower(name), part) }
	}
	return q, nil
}

// ignoringCase compares in lower case where it can. Go's engine is several times
// slower with a pattern that folds case, as it cannot skip to a literal prefix.
func ignoringCase(text string) (pattern.Matcher, error) {
	parsed, err := syntax.Parse(text, syntax.Perl|syntax.FoldCase)
	if err != nil {
		return pattern.Compile("(?i)" + text)
	}
	lowerLiterals(parsed)
	matches, err := pattern.Compile(parsed.String())
	return func(name string) bool { return matches(strings.ToLower(name)) }, err
}

func lowerLiterals(re *syntax.Regexp) {
	if re.Op == syntax.OpLiteral {
		re.Flags &^= syntax.FoldCase
		for i, r := range re.Rune {
			re.Rune[i] = unicode.ToLower(r)
		}
	}
	for _, inner := range re.Sub {
		lowerLiterals(inner)
	}
}
