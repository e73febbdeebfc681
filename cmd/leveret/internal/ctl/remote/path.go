package remote

import (
	"errors"
	"net/url"
	"strings"
	"unicode"
)

// ErrEmptyName refuses a path that, short of a segment, would mean something wider.
var ErrEmptyName = errors.New("a name cannot be an empty string")

// Path is a resource, with the options of a request for it.
type Path struct {
	text, reason string
	err          error
}

// API returns the path under /api that has these segments, whatever they hold.
func API(segments ...string) Path {
	p := Path{text: "/api"}
	for _, s := range segments {
		switch s {
		case "":
			p.err = ErrEmptyName
		case ".", "..":
			p.text += "/" + strings.Repeat("%2E", len(s))
		default:
			p.text += "/" + url.PathEscape(s)
		}
	}
	return p
}

// With adds a query parameter.
func (p Path) With(key, value string) Path {
	separator := "?"
	if strings.Contains(p.text, "?") {
		separator = "&"
	}
	p.text += separator + key + "=" + url.QueryEscape(value)
	return p
}

// Because adds the reason to give a client whose connection is closed.
func (p Path) Because(reason string) Path {
	p.reason = strings.Join(strings.FieldsFunc(reason, unicode.IsControl), " ")
	return p
}
