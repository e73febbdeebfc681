package browse

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/amqp/tablejson"
	"github.com/leveret/leveret/message"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
)

const maxHeaderConditions = 32

// Filter is conditions that must all hold. The zero Filter keeps everything.
type Filter struct {
	Search     string  `json:"search"`
	Body       string  `json:"body"`
	RoutingKey *string `json:"routing_key"`
	Headers    texts   `json:"header"`
	State      string  `json:"state"`
}

// texts is an array of strings, or one.
type texts []string

// UnmarshalJSON implements json.Unmarshaler.
func (t *texts) UnmarshalJSON(text []byte) error {
	if text[0] == '"' {
		text = slices.Concat([]byte("["), text, []byte("]"))
	}
	return json.Unmarshal(text, (*[]string)(t))
}

// FilterOf takes the conditions among a request's parameters.
func FilterOf(query url.Values) Filter {
	f := Filter{Search: query.Get("search"), Body: query.Get("body"), Headers: query["header"], State: query.Get("state")}
	if query.Has("routing_key") {
		f.RoutingKey = new(query.Get("routing_key"))
	}
	return f
}

// IsEmpty reports whether f has no condition.
func (f *Filter) IsEmpty() bool {
	return f.Search == "" && f.Body == "" && f.RoutingKey == nil && len(f.Headers) == 0 && f.State == ""
}

// Check refuses a condition that makes no sense.
func (f *Filter) Check() error {
	if f.State != "" && !slices.Contains(states, f.State) {
		return fmt.Errorf("state must be one of %s, not %.40q", strings.Join(states, ", "), f.State)
	}
	if len(f.Headers) > maxHeaderConditions || slices.Contains(f.Headers, "") {
		return fmt.Errorf("header must be NAME or NAME=VALUE, at most %d times", maxHeaderConditions)
	}
	return nil
}

// Matches reports whether f keeps a message.
func (r *Reader) Matches(f *Filter, s *queue.Browsed) bool {
	if f.State != "" && f.State != stateOf(s) {
		return false
	}
	var c record.Content
	s.Message.Open(&c)
	if f.RoutingKey != nil && *f.RoutingKey != string(c.RoutingKey) {
		return false
	}
	for _, condition := range f.Headers {
		if !hasHeader(&c, condition) {
			return false
		}
	}
	if f.Body != "" && !r.bodyContains(&c, []byte(f.Body)) {
		return false
	}
	return f.Search == "" || envelopeContains(&c, f.Search) || r.bodyContains(&c, []byte(f.Search))
}

func hasHeader(c *record.Content, condition string) bool {
	name, wanted, compares := strings.Cut(condition, "=")
	value, found := message.Properties(c).Headers.Get(name)
	if !found || !compares {
		return found
	}
	if text, isText := value.Text(); isText {
		return string(text) == wanted
	}
	shown, err := json.Marshal(tablejson.Plain(value.Decode()))
	return err == nil && string(shown) == wanted
}

func envelopeContains(c *record.Content, text string) bool {
	if bytes.Contains(c.RoutingKey, []byte(text)) {
		return true
	}
	// The encoded bytes rule most messages out, but their tags and lengths are no text.
	if !bytes.Contains(c.Properties, []byte(text)) {
		return false
	}
	p := message.Properties(c)
	return slices.ContainsFunc(p.Table(), func(property amqp.Field) bool { return valueContains(property.Value, text) })
}

func valueContains(value any, text string) bool {
	switch v := value.(type) {
	case string:
		return strings.Contains(v, text)
	case []byte:
		return bytes.Contains(v, []byte(text))
	case []any:
		return slices.ContainsFunc(v, func(element any) bool { return valueContains(element, text) })
	case amqp.Table:
		return slices.ContainsFunc(v, func(f amqp.Field) bool { return strings.Contains(f.Name, text) || valueContains(f.Value, text) })
	}
	return false
}
