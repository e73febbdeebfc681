package message

import (
	"math"
	"strconv"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/persist/record"
)

const delayHeader = "x-delay"

// Delay returns the milliseconds that a message asks to wait, or 0 or less.
func Delay(headers amqp.RawTable) int64 {
	value, _ := headers.Get(delayHeader)
	if millis, ok := value.Integer(); ok {
		return millis
	}
	var millis float64
	if text, ok := Text(value); ok {
		millis, _ = strconv.ParseFloat(string(text), 64)
	} else if value.Tag == 'f' || value.Tag == 'd' || value.Tag == 'D' { // a float, a double or a decimal
		millis, _ = amqp.Number(value.Decode())
	}
	if millis > 0 {
		return int64(min(math.Ceil(millis), 1<<62))
	}
	return 0
}

// EndDelay makes c's delay negative, which tells consumers how long it was and
// delays no further. scratch is as for OpenDelivery.
func EndDelay(c *record.Content, scratch []byte) []byte {
	if delay := Delay(Properties(c).Headers); delay > 0 {
		return setHeader(c, delayHeader, -delay, scratch)
	}
	return scratch
}
