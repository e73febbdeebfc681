// Package listing answers a request for a list: it filters, sorts, pages and
// picks columns as RabbitMQ's query parameters ask. Only what is sent is
// rendered, one item at a time, and only the page is put in order.
package listing

import (
	"cmp"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/leveret/leveret/mgmt/internal/object"
)

// List is some items, in any order, and how to treat them.
type List[T any] struct {
	Items  []T
	Render func(T) object.Object
	// Place gives the usual order, and the name that a filter sees. Without
	// it, the items are in order already and have no name.
	Place func(T) (group, name string)
	// Alias, if it is set, gives a second name that a filter sees.
	Alias func(T) string
	// Field, if it is set, returns a quicker way than Render to one field, for sorting.
	// Place must then give the field "name".
	Field func(name string) func(T) any
}

// Answer returns what writes the list, or an *Error.
func (l List[T]) Answer(values url.Values) (http.Handler, error) {
	q, err := parseQuery(values)
	if err != nil {
		return nil, err
	}
	entries, err := l.entries(q)
	if err != nil {
		return nil, err
	}
	if q.page == 0 {
		return l.writer("", choose(entries, 0, len(entries), q.reverse), "", q.columns), nil
	}
	from := (q.page - 1) * q.pageSize
	if from > len(entries) {
		return nil, &Error{"page_out_of_range", fmt.Sprintf("Page out of range, page: %d page size: %d, len: %d", q.page, q.pageSize, len(entries))}
	}
	to := min(from+q.pageSize, len(entries))
	pages := (len(entries) + q.pageSize - 1) / q.pageSize
	head := fmt.Sprintf(`{"total_count":%d,"filtered_count":%d,"item_count":%d,"page":%d,"page_size":%d,"page_count":%d,"items":`,
		len(l.Items), len(entries), to-from, q.page, q.pageSize, pages)
	return l.writer(head, choose(entries, from, to, q.reverse), "}", q.columns), nil
}

// filterLimit bounds a filter whose pattern is slow on name after name.
const (
	filterLimit      = 5 * time.Second
	namesBetweenLook = 16
)

// entries returns those that pass the filter, in no order.
func (l List[T]) entries(q query) ([]entry, error) {
	entries := make([]entry, 0, len(l.Items))
	setKey := l.sortKey(q.sort)
	start := time.Now()
	for i, item := range l.Items {
		e := entry{index: i}
		if l.Place != nil {
			e.group, e.name = l.Place(item)
		}
		if q.matches != nil && i%namesBetweenLook == 0 && time.Since(start) > filterLimit {
			return nil, &Error{"bad_request", fmt.Sprintf("the name filter takes more than %v", filterLimit)}
		}
		if q.matches == nil || q.matches(e.name) || l.Alias != nil && q.matches(l.Alias(item)) {
			entries = append(entries, e)
			setKey(&entries[len(entries)-1], item)
		}
	}
	return entries, nil
}

func (l List[T]) sortKey(field string) func(*entry, T) {
	path := strings.Split(field, ".")
	value := func(item T) any { return object.Lookup(l.Render(item), path) }
	switch {
	case field == "":
		return func(*entry, T) {}
	case l.Field != nil && field == "name":
		return func(e *entry, _ T) { e.text = e.name }
	case l.Field != nil:
		value = l.Field(field)
	}
	return func(e *entry, item T) { e.setKey(value(item)) }
}

func (e *entry) setKey(value any) {
	switch v := value.(type) {
	case nil:
	case int:
		e.number = float64(v)
	case int64:
		e.number = float64(v)
	case float64:
		e.number = v
	case bool:
		e.text = strconv.FormatBool(v)
	case string:
		e.text = v
	default:
		e.text = string(object.Append(nil, v, nil))
	}
}

// entry is an item's place in the order. No two are equal.
type entry struct {
	number            float64
	text, group, name string
	index             int
}

func (a *entry) compare(b *entry) int {
	switch {
	case a.number != b.number:
		return cmp.Compare(a.number, b.number)
	case a.text != b.text:
		return strings.Compare(a.text, b.text)
	case a.group != b.group:
		return strings.Compare(a.group, b.group)
	}
	return cmp.Or(strings.Compare(a.name, b.name), a.index-b.index)
}

const chunkBytes = 32 << 10

// writer sends the chosen items as an array between head and tail, a chunk at a time.
func (l List[T]) writer(head string, chosen []entry, tail string, columns object.Columns) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		out := []byte(head + "[")
		for i, e := range chosen {
			if i > 0 {
				out = append(out, ',')
			}
			out = object.Append(out, l.Render(l.Items[e.index]), columns)
			if len(out) < chunkBytes {
				continue
			}
			if _, err := w.Write(out); err != nil {
				return
			}
			out = out[:0]
		}
		_, _ = w.Write(append(out, "]"+tail...)) // there is no one to tell
	}
}
