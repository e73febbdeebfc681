package vhost

import (
	"cmp"
	"math"
	"slices"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/message"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/queue/stream"
	"github.com/leveret/leveret/vhost/setting"
)

const trackingArgument = "x-stream-automatic-offset-tracking"

func (d DeclareQueue) checkStream(v *VHost) error {
	var property string
	switch {
	case setting.TypeOf(d.Arguments) != setting.Stream:
		return nil
	case d.AutoDelete:
		property = "auto-delete"
	case d.Exclusive:
		property = "exclusive-owner"
	case !d.Durable:
		property = "non-durable"
	case d.Name == d.GeneratedName:
		property = "server-named"
	default:
		return nil
	}
	return amqp.Errorf(amqp.PreconditionFailed, "invalid property '%s' for %s: a stream is durable, shared and named by its client",
		property, v.describe("queue", d.Name))
}

func (q *Queue) notForStreams(what string) error {
	return amqp.Errorf(amqp.NotImplemented, "%s not supported by stream queues %s", what, q.String())
}

var (
	isStart = setting.Rule{Text: "first, last, next, an offset, a timestamp, or an interval such as 7D", Allows: func(value any) bool {
		_, ok := parseStart(value)
		return ok
	}}
	isFilter = setting.Rule{Text: "a string or an array of strings", Allows: func(value any) bool {
		return !slices.ContainsFunc(setting.AsArray(value), func(v any) bool { _, ok := v.(string); return !ok })
	}}
	// LavinMQ takes the word too.
	isSwitch = setting.Rule{Text: "a boolean", Allows: func(value any) bool {
		return setting.IsBool.Allows(value) || setting.OneOf("true", "false").Allows(value)
	}}
)

// parseStart takes a negative number as that many from the end.
func parseStart(value any) (stream.Start, bool) {
	switch v := value.(type) {
	case nil:
		return stream.Start{}, true
	case amqp.Timestamp:
		return stream.Start{Kind: stream.AtTime, Value: int64(min(v, math.MaxInt64/1000)) * 1000}, true
	case string:
		if setting.IsAge.Allows(v) {
			return stream.Start{Kind: stream.Ago, Value: setting.AgeMillis(v)}, true
		}
		start, known := map[string]stream.Start{"first": {Kind: stream.AtOffset}, "last": {Value: 1}, "next": {}}[v]
		return start, known
	}
	n, ok := amqp.Integer(value)
	if n < 0 {
		return stream.Start{Value: -max(n, -math.MaxInt64)}, ok
	}
	return stream.Start{Kind: stream.AtOffset, Value: n}, ok
}

func (l *Local) read(r queue.Receiver, c Consume) error {
	q := l.queue
	switch {
	case c.NoAck:
		return amqp.Errorf(amqp.NotImplemented, "automatic acknowledgement not supported by stream %s", q.String())
	case c.SharedPrefetch > 0:
		return amqp.Errorf(amqp.NotImplemented, "%s does not support global qos", q.String())
	case c.Prefetch == 0 && !c.ByGrants:
		return amqp.Errorf(amqp.PreconditionFailed, "consumer prefetch count is not set for stream %s: send basic.qos first", q.String())
	}
	offset, err1 := isStart.Take(q.String(), c.Arguments, message.StreamOffset)
	filter, err2 := isFilter.Take(q.String(), c.Arguments, "x-stream-filter")
	unfiltered, err3 := setting.IsBool.Take(q.String(), c.Arguments, "x-stream-match-unfiltered")
	tracking, err4 := isSwitch.Take(q.String(), c.Arguments, trackingArgument)
	if err := cmp.Or(err1, err2, err3, err4); err != nil {
		return err
	}
	options := stream.Options{Exclusive: c.Exclusive, Resume: c.Resume}
	if options.Start, _ = parseStart(offset); filter != nil {
		options.Wants = tagFilter(setting.AsArray(filter), unfiltered == true)
	}
	if tracking == true || tracking == "true" {
		if options.Name = c.Tag; c.Tag == "" {
			return amqp.Errorf(amqp.PreconditionFailed, "invalid arg '%s' for %s: the consumer needs a tag of its own to keep its offset under",
				trackingArgument, q.String())
		}
	}
	return q.explain(l.stream.Subscribe(r, options))
}

func tagFilter(tags []any, unfiltered bool) func(record.Message) bool {
	wanted := map[string]bool{}
	for _, tag := range tags {
		wanted[tag.(string)] = true
	}
	return func(m record.Message) bool {
		value, _ := message.Headers(m).Get("x-stream-filter-value")
		if tag, tagged := message.Text(value); tagged {
			return wanted[string(tag)]
		}
		return unfiltered
	}
}

// Offsets returns the places that a stream keeps for named consumers, in no order.
func (q *Queue) Offsets() ([]stream.Offset, error) {
	s, err := q.localStream()
	if err != nil {
		return nil, err
	}
	return s.Offsets(), nil
}

// SetOffset moves a named consumer to what x-stream-offset could say.
func (q *Queue) SetOffset(name string, to any) (existed bool, err error) {
	start, ok := parseStart(to)
	s, err := q.localStream()
	switch {
	case err != nil:
		return false, err
	case !ok || to == nil:
		return false, setting.InvalidArgument(q.String(), "offset", to, isStart.Text)
	case name == "" || !setting.IsName.Allows(name):
		return false, amqp.Errorf(amqp.PreconditionFailed, "a consumer's name has 1 to 255 bytes")
	}
	existed, err = s.SetOffset(name, start)
	return existed, q.explain(err)
}

// ForgetOffset removes the place of a named consumer that is not reading.
func (q *Queue) ForgetOffset(name string) (existed bool, err error) {
	s, err := q.localStream()
	if err != nil {
		return false, err
	}
	if existed, err = s.ForgetOffset(name); err != nil {
		err = amqp.Errorf(amqp.PreconditionFailed, "the consumer '%s' is reading %s: cancel it first", name, q.String())
	}
	return existed, err
}

func (q *Queue) localStream() (*stream.Stream, error) {
	if q.kind != setting.Stream {
		return nil, amqp.Errorf(amqp.PreconditionFailed, "%s is not a stream", q.String())
	}
	if l := q.local.Load(); l != nil {
		return l.stream, nil
	}
	return nil, q.ledElsewhere()
}
