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
	"github.com/leveret/leveret/vhost"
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

const (
	maxIDs = 10_000
)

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
func OrderOf(query url.Values) (o Order, err error) {
	err = form.OnlyParameters(query, "search", "body", "routing_key", "header", "state", "ids", "limit", "rate", "until", "preview", "wait",
		"preview_id", "offset", "stream_offset", "reverse")
	number := func(name string) *form.Int {
		n, wrong := form.Number(query, name, -1, 0, math.MaxInt64)
		if err = cmp.Or(err, wrong); n < 0 {
			return nil
		}
		return new(form.Int(n))
	}
	o = Order{Until: number("until"), Limit: number("limit"), StreamOffset: number("stream_offset")}
	if offset := number("offset"); offset != nil {
		o.Offset = *offset
	}
	if query.Has("reverse") {
		err = cmp.Or(err, o.Reverse.UnmarshalJSON([]byte(query.Get("reverse"))))
	}
	if query.Has("preview_id") {
		o.PreviewID = new(query.Get("preview_id"))
	}
	if query.Has("preview") {
		err = cmp.Or(err, o.Preview.UnmarshalJSON([]byte(query.Get("preview"))))
	}
	if rate := number("rate"); rate != nil {
		o.Rate = *rate
	}
	if filter := browse.FilterOf(query); !filter.IsEmpty() {
		o.Match = &filter
	}
	if query.Has("ids") {
		for text := range strings.SplitSeq(query.Get("ids"), ",") {
			var id browse.ID
			err, o.IDs = cmp.Or(err, id.UnmarshalText([]byte(text))), append(o.IDs, id)
		}
	}
	return o, err
}

func (o *Order) check(action Action, ofStream bool) error {
	narrowed := o.IDs != nil || o.Match != nil
	switch all := o.All != nil && bool(*o.All); {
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

func (o *Order) transfer(action Action) (t vhost.Transfer, err error) {
	switch to := o.To; {
	case action == Replay:
		t.Way = vhost.ToOrigin
	case action != Move:
	case to == nil || (to.Queue == nil) == (to.Exchange == nil) || to.Queue != nil && to.RoutingKey != nil:
		err = form.Missing(`"to": {"queue": NAME}, or "to": {"exchange": NAME} with an optional routing_key`)
	case to.Queue != nil:
		t.Way, t.Name = vhost.ToQueue, *to.Queue
	case to.RoutingKey != nil && len(*to.RoutingKey) > amqp.MaxShortString:
		err = fmt.Errorf("the routing key is longer than %d bytes", amqp.MaxShortString)
	default:
		if t.Way, t.Key = vhost.ToExchange, to.RoutingKey; *to.Exchange != "amq.default" {
			t.Name = *to.Exchange
		}
	}
	if o.Preview {
		t.Rehearsal = new(vhost.TransferRehearsal)
	}
	return t, err
}
