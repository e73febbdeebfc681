package backend

import (
	"cmp"
	"math"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/message"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue/stream"
	"github.com/leveret/leveret/vhost/setting"
)

// This file reads the arguments of a stream's consumer.

const trackingArgument = "x-stream-automatic-offset-tracking"

var (
	isStart = setting.Rule{Text: "first, last, next, an offset, a timestamp, or an interval such as 7D", Allows: func(value any) bool {
		_, ok := parseStart(value)
		return ok
	}}
	isFilter = setting.Rule{Text: "a string or an array of strings", Allows: func(value any) bool {
		for _, tag := range setting.AsArray(value) {
			if _, isText := tag.(string); !isText {
				return false
			}
		}
		return true
	}}
	// LavinMQ takes the word too.
	isSwitch = setting.Rule{Text: "a boolean", Allows: func(value any) bool {
		return setting.IsBool.Allows(value) || setting.OneOf("true", "false").Allows(value)
	}}
)

var namedStarts = map[string]stream.Start{
	"first": {Kind: stream.AtOffset},
	"last":  {Kind: stream.FromEnd, Value: 1},
	"next":  {Kind: stream.FromEnd},
}

// parseStart takes a negative number as that many from the end.
func parseStart(value any) (stream.Start, bool) {
	switch v := value.(type) {
	case nil:
		return namedStarts["next"], true
	case amqp.Timestamp:
		seconds := int64(min(v, math.MaxInt64/1000))
		return stream.Start{Kind: stream.AtTime, Value: seconds * 1000}, true
	case string:
		if setting.IsAge.Allows(v) {
			return stream.Start{Kind: stream.Ago, Value: setting.AgeMillis(v)}, true
		}
		start, known := namedStarts[v]
		return start, known
	}
	n, ok := amqp.Integer(value)
	if n < 0 {
		return stream.Start{Kind: stream.FromEnd, Value: -max(n, -math.MaxInt64)}, ok
	}
	return stream.Start{Kind: stream.AtOffset, Value: n}, ok
}

// readerOptions refuses what a stream cannot do. what names the stream.
func (c Consume) readerOptions(what string) (options stream.Options, err error) {
	if _, err := c.check(what); err != nil {
		return options, err
	}
	switch {
	case c.NoAck:
		return options, amqp.Errorf(amqp.NotImplemented, "automatic acknowledgement not supported by stream %s", what)
	case c.SharedPrefetch > 0:
		return options, amqp.Errorf(amqp.NotImplemented, "%s does not support global qos", what)
	case c.Prefetch == 0 && !c.ByGrants:
		return options, amqp.Errorf(amqp.PreconditionFailed, "consumer prefetch count is not set for stream %s: send basic.qos first", what)
	}
	offset, offsetErr := isStart.Take(what, c.Arguments, message.StreamOffset)
	filter, filterErr := isFilter.Take(what, c.Arguments, "x-stream-filter")
	unfiltered, unfilteredErr := setting.IsBool.Take(what, c.Arguments, "x-stream-match-unfiltered")
	tracking, trackingErr := isSwitch.Take(what, c.Arguments, trackingArgument)
	if err := cmp.Or(offsetErr, filterErr, unfilteredErr, trackingErr); err != nil {
		return options, err
	}

	options = stream.Options{Exclusive: c.Exclusive, Resume: c.Resume}
	options.Start, _ = parseStart(offset)
	if filter != nil {
		options.Wants = tagFilter(setting.AsArray(filter), unfiltered == true)
	}
	if tracking == true || tracking == "true" {
		if c.Tag == "" {
			return options, amqp.Errorf(amqp.PreconditionFailed,
				"invalid arg '%s' for %s: the consumer needs a tag of its own to keep its offset under", trackingArgument, what)
		}
		options.Name = c.Tag
	}
	return options, nil
}

// tagFilter wants the messages with one of the tags, and with unfiltered also those that have none.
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
