package browse

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"net/url"
	"time"

	"github.com/leveret/leveret/mgmt/internal/form"
	"github.com/leveret/leveret/mgmt/internal/object"
)

const (
	usualCount, maxCount = 50, 500
	usualTruncate        = 16 << 10
	maxPageBytes         = 8 << 20
	maxWork              = 500 * time.Millisecond
)

// MaxStreamOffset is the highest that a request may name.
const MaxStreamOffset = 1 << 62

// Query is a request for a page.
type Query struct {
	filter       Filter
	look         Look
	count        int
	reverse      bool
	offset       int64
	streamOffset int64 // or -1
	cursor       *cursor
}

// LookOf takes a request's parameters about payloads.
func LookOf(values url.Values) (Look, error) {
	truncate, err := form.Number(values, "truncate", usualTruncate, 0, maxUnpacked)
	encoding := cmp.Or(values.Get("encoding"), "auto")
	if encoding != "auto" && encoding != "base64" {
		err = fmt.Errorf("encoding must be auto or base64, not %.40q", encoding)
	}
	return Look{truncate: int(truncate), base64: encoding == "base64", unpack: values.Get("unpack") != "false"}, err
}

// QueryOf takes a request's parameters.
func (r *Reader) QueryOf(values url.Values) (Query, error) {
	look, badLook := LookOf(values)
	count, badCount := form.Number(values, "count", usualCount, 1, maxCount)
	offset, badOffset := form.Number(values, "offset", 0, 0, math.MaxInt64)
	streamOffset, badStreamOffset := form.Number(values, "stream_offset", -1, 0, MaxStreamOffset)
	q := Query{filter: FilterOf(values), look: look, count: int(count), reverse: values.Get("reverse") == "true", offset: offset, streamOffset: streamOffset}
	if err := cmp.Or(badLook, badCount, badOffset, badStreamOffset, q.filter.Check()); err != nil {
		return q, err
	}
	if text := values.Get("cursor"); text != "" {
		from, err := parseCursor(text)
		q.cursor = &from
		return q, err
	}
	if streamOffset >= 0 && (!r.Stream || offset > 0) {
		return q, errors.New("stream_offset is only for a stream, and takes the place of offset")
	}
	return q, nil
}

// Page lists messages until it has enough, ctx ends or its time is up.
func (r *Reader) Page(ctx context.Context, source Source, q Query) object.Object {
	ctx, cancel := context.WithTimeout(ctx, maxWork)
	defer cancel()
	p := pager{Reader: r, Query: q, walk: NewWalk(source), mayGoOn: func() bool { return ctx.Err() == nil }}
	return p.list()
}

// pager makes one page. It always takes a first step, so that each request gets further, even with no time left.
type pager struct {
	*Reader
	Query
	walk    *Walk
	mayGoOn func() bool

	items   []object.Object
	bytes   int
	scanned int64
}

func (p *pager) list() object.Object {
	w := p.walk
	var next, previous any
	skip := p.start()
	for first := true; skip != 0 && (first || p.mayGoOn()); first = false {
		skip = w.skipSome(skip)
	}
	if skip == 0 && (p.cursor != nil || p.offset > 0 || p.streamOffset >= 0) {
		previous = cursor{Place: w.At}.String()
	}
	if skip != 0 || p.fill() {
		next = cursor{w.At, skip}.String()
	}
	return object.Object{"items", p.items, "next", next, "previous", previous, "scanned", p.scanned, "message_count", w.Count}
}

// start places the walk, and returns how many messages it has yet to skip.
func (p *pager) start() (skip int64) {
	if p.cursor != nil {
		p.walk.At = p.cursor.Place
		return p.cursor.skip
	}
	return p.walk.approach(p.offset, p.streamOffset, p.reverse, p.mayGoOn)
}

// fill reports whether there may be more. A full page looks a step ahead, so
// that the last one says so.
func (p *pager) fill() (more bool) {
	w := p.walk
	for first := true; !w.Finished(p.reverse); first = false {
		if !first && !p.mayGoOn() {
			return true
		}
		seen := w.Step(p.reverse)
		for i := range seen {
			isFull := len(p.items) == p.count || p.bytes >= maxPageBytes
			if isFull || i > 0 && !p.mayGoOn() {
				w.At = past(&seen[i], !p.reverse)
				return true
			}
			p.scanned++
			if !p.Matches(&p.filter, &seen[i]) {
				continue
			}
			if item, size, err := p.Show(&seen[i], p.look); err == nil {
				p.items = append(p.items, item)
				p.bytes += size
			}
		}
	}
	return false
}
