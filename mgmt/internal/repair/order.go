// Package repair deletes, moves, replays and downloads messages, as jobs that
// can be previewed, paced, followed and cancelled. A job lives in memory: each
// of its batches is atomic, so one that is cut off has lost nothing.
package repair

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net/url"
	"strings"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/mgmt/internal/browse"
	"github.com/leveret/leveret/mgmt/internal/form"
	"github.com/leveret/leveret/vhost/transfer"
)

// Action is what a job does with the messages that it chooses.
type Action string

// Only Download leaves them where they are.
const (
	Delete   Action = "delete"
	Move     Action = "move"
	Replay   Action = "replay"
	Download Action = "download"
)

const maxIDs = 10_000

// Order is the body of a request for a job.
type Order struct {
	IDs     []browse.ID    `json:"ids"`
	Match   *browse.Filter `json:"match"`
	All     *form.Bool     `json:"all"`
	To      *destination   `json:"to"`
	Preview form.Bool      `json:"preview"`
	Until   *form.Int      `json:"until"`
	Limit   *form.Int      `json:"limit"`
	Rate    form.Int       `json:"rate"`

	PreviewID *string `json:"preview_id"`
	// These mean what they do in a listing.
	Offset       form.Int  `json:"offset"`
	StreamOffset *form.Int `json:"stream_offset"`
	Reverse      form.Bool `json:"reverse"`
}

type destination struct {
	Queue      *string `json:"queue"`
	Exchange   *string `json:"exchange"`
	RoutingKey *string `json:"routing_key"`
}

// OrderOf takes an order from a request's parameters.
func OrderOf(query url.Values) (Order, error) {
	p := parameters{query: query}
	p.note(form.OnlyParameters(query, "search", "body", "routing_key", "header", "state", "ids", "limit", "rate", "until", "preview", "wait",
		"preview_id", "offset", "stream_offset", "reverse"))
	o := Order{
		Until: p.number("until"), Limit: p.number("limit"), StreamOffset: p.number("stream_offset"), Offset: p.numberOrZero("offset"),
		Reverse: p.flag("reverse"), Preview: p.flag("preview"), Rate: p.numberOrZero("rate"), IDs: p.ids(),
	}
	if query.Has("preview_id") {
		o.PreviewID = new(query.Get("preview_id"))
	}
	if filter := browse.FilterOf(query); !filter.IsEmpty() {
		o.Match = &filter
	}
	return o, p.err
}

// parameters reads a query, and keeps the first error.
type parameters struct {
	query url.Values
	err   error
}

func (p *parameters) note(err error) { p.err = cmp.Or(p.err, err) }

// number returns nil for one that is not given.
func (p *parameters) number(name string) *form.Int {
	n, err := form.Number(p.query, name, -1, 0, math.MaxInt64)
	p.note(err)
	if n < 0 {
		return nil
	}
	return new(form.Int(n))
}

func (p *parameters) numberOrZero(name string) form.Int {
	if n := p.number(name); n != nil {
		return *n
	}
	return 0
}

func (p *parameters) flag(name string) (set form.Bool) {
	if p.query.Has(name) {
		p.note(set.UnmarshalJSON([]byte(p.query.Get(name))))
	}
	return set
}

func (p *parameters) ids() (ids []browse.ID) {
	if !p.query.Has("ids") {
		return nil
	}
	for text := range strings.SplitSeq(p.query.Get("ids"), ",") {
		var id browse.ID
		p.note(id.UnmarshalText([]byte(text)))
		ids = append(ids, id)
	}
	return ids
}

func (o *Order) check(action Action, ofStream bool) error {
	narrowed := o.IDs != nil || o.Match != nil
	all := o.All != nil && bool(*o.All)
	switch {
	case o.IDs != nil && (len(o.IDs) == 0 || len(o.IDs) > maxIDs):
		return fmt.Errorf("ids must name 1 to %d messages", maxIDs)
	case o.Match != nil && o.Match.IsEmpty():
		return errors.New(`match has no condition; say "all": true to choose every message`)
	case all && narrowed:
		return errors.New("all cannot stand beside ids or match")
	case !all && !narrowed && (o.All != nil || action == Delete || action == Move):
		return form.Missing(`ids, match or "all": true`)
	case o.Rate < 0 || o.Until != nil && *o.Until < 0 || o.Limit != nil && *o.Limit < 1:
		return errors.New("rate and until cannot be negative, and limit must be 1 or more")
	case o.Offset < 0 || o.StreamOffset != nil && (*o.StreamOffset < 0 || *o.StreamOffset > browse.MaxStreamOffset):
		return fmt.Errorf("an offset must be from 0 to %d", browse.MaxStreamOffset)
	case o.StreamOffset != nil && (!ofStream || o.Offset > 0):
		return errors.New("stream_offset is only for a stream, and takes the place of offset")
	case o.IDs != nil && (o.Offset > 0 || o.StreamOffset != nil):
		return errors.New("an offset cannot stand beside ids")
	case o.To != nil && action != Move:
		return fmt.Errorf("to is only for a move, not for a %s", action)
	case o.Match != nil:
		return o.Match.Check()
	}
	return nil
}

func (o *Order) transfer(action Action) (t transfer.Order, err error) {
	switch action {
	case Replay:
		t.Way = transfer.ToOrigin
	case Move:
		t, err = o.To.transfer()
	case Delete, Download:
	}
	if o.Preview {
		t.Rehearsal = new(transfer.Rehearsal)
	}
	return t, err
}

func (to *destination) transfer() (transfer.Order, error) {
	toQueue := to != nil && to.Queue != nil && to.Exchange == nil && to.RoutingKey == nil
	toExchange := to != nil && to.Queue == nil && to.Exchange != nil
	switch {
	case toQueue:
		return transfer.Order{Way: transfer.ToQueue, Name: *to.Queue}, nil
	case !toExchange:
		return transfer.Order{}, form.Missing(`"to": {"queue": NAME}, or "to": {"exchange": NAME} with an optional routing_key`)
	case to.RoutingKey != nil && len(*to.RoutingKey) > amqp.MaxShortString:
		return transfer.Order{}, fmt.Errorf("the routing key is longer than %d bytes", amqp.MaxShortString)
	case *to.Exchange == "amq.default":
		return transfer.Order{Way: transfer.ToExchange, Key: to.RoutingKey}, nil
	}
	return transfer.Order{Way: transfer.ToExchange, Name: *to.Exchange, Key: to.RoutingKey}, nil
}
