package backend

import (
	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/queue/stream"
	"github.com/leveret/leveret/vhost/setting"
)

// Offsets are the places that a stream keeps for named consumers.
type Offsets struct{ log *log }

// All returns them in no order.
func (o Offsets) All() []stream.Offset { return o.log.Stream.Offsets() }

// Set moves a named consumer to what x-stream-offset could say.
func (o Offsets) Set(name string, to any) (existed bool, err error) {
	start, ok := parseStart(to)
	if !ok || to == nil {
		return false, setting.InvalidArgument(o.log.String(), "offset", to, isStart.Text)
	}
	if name == "" || !setting.IsName.Allows(name) {
		return false, amqp.Errorf(amqp.PreconditionFailed, "a consumer's name has 1 to 255 bytes")
	}
	return o.log.SetOffset(name, start)
}

// Forget removes the place of a named consumer that is not reading.
func (o Offsets) Forget(name string) (existed bool, err error) {
	existed, err = o.log.ForgetOffset(name)
	if err != nil {
		return existed, amqp.Errorf(amqp.PreconditionFailed, "the consumer '%s' is reading %s: cancel it first", name, o.log)
	}
	return existed, nil
}
