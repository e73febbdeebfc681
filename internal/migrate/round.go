package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/internal/migrate/source"
	"github.com/leveret/leveret/internal/verbatim"
)

const (
	// A round aims at roundBytes, and has at most maxWindow messages. A worker
	// holds no more than twice that and one message, whatever their sizes.
	roundBytes, maxWindow = 4 << 20, 4000
	// firstWait and usualWait are for messages that the source has said it has.
	firstWait, usualWait = 5 * time.Second, 2 * time.Second

	countHeader, offsetHeader = "x-delivery-count", "x-stream-offset"
)

// round takes some messages, has the target store them, and only then acknowledges them.
type round struct {
	*worker
	job    *job
	target verbatim.Receipt
	held   []held // those in the worker's buffer

	received, taken, rescued, bytes int64
	takenTag                        uint64
	rescuedTags                     []uint64
	// fetches has the tags that each consumer of the round got.
	fetches                [][]uint64
	nearLimit, redelivered bool
	// fault is why the target has not got one message, which no later one may pass.
	fault error
}

type held struct {
	tag      uint64
	end      int // in the buffer
	bodySize int64
	// lastChance says that the source would drop the message if it were given back.
	lastChance bool
	offset     int64
}

func (r *round) run(ctx context.Context, request source.Request) error {
	r.buffer = r.buffer[:0]
	err := r.fetch(ctx, request)
	if err == nil && r.fault != nil && r.job.Type == "quorum" && r.source.Product != leveret {
		err = r.fetchReturned(ctx, request)
	}
	if err == nil {
		err = r.settle()
	}
	if r.adaptWindow(); cap(r.buffer) > 4*roundBytes {
		r.buffer = nil
	}
	if err != nil {
		if !r.job.isStream() {
			r.repeated.Add(r.taken)
		}
		return cmp.Or(r.fault, fmt.Errorf("the source: %w", err))
	}
	return r.fault
}

func (r *round) fetch(ctx context.Context, request source.Request) error {
	var tags []uint64
	err := r.conn.Begin(request)
	for err == nil {
		var d *source.Delivery
		if d, err = r.conn.Next(); d == nil {
			break
		}
		tags, r.redelivered = append(tags, d.Tag), d.Redelivered
		if err = r.hold(d); len(r.buffer) > 2*roundBytes {
			r.flush(ctx)
		}
	}
	r.fetches = append(r.fetches, tags)
	// Also if the source is lost, as it may drop those that were on their last chance.
	r.flush(ctx)
	return err
}

// fetchReturned keeps the order in RabbitMQ's quorum queue, which puts a message
// that comes back behind those that came back before: all of them go back together.
func (r *round) fetchReturned(ctx context.Context, request source.Request) error {
	for first := r.received; r.redelivered && r.received-first < maxWindow; {
		ready, _, err := r.conn.Look(r.job.Name)
		if err != nil || ready == 0 {
			return err
		}
		request.Count, r.redelivered = uint16(min(1+(r.received-first)/2, ready)), false
		if err := r.fetch(ctx, request); err != nil {
			return err
		}
	}
	return nil
}

func (r *round) hold(d *source.Delivery) error {
	h := held{tag: d.Tag, bodySize: int64(d.BodySize)}
	if r.job.isStream() {
		var found bool
		if h.offset, found = cutHeader(&d.Head, offsetHeader); !found {
			r.fault = cmp.Or(r.fault, errors.New("the source sent a message without its offset"))
		}
	} else if limit := r.job.deliveryLimit(); limit != none || r.job.Type == "quorum" {
		var returns int64
		if d.Redelivered {
			returns, _ = cutHeader(&d.Head, countHeader)
		}
		h.lastChance = limit != none && returns >= limit
		r.nearLimit = r.nearLimit || h.lastChance || returns > 0 && returns+1 == limit
	}
	r.received, r.bytes = r.received+1, r.bytes+h.bodySize+int64(len(d.Properties))
	if r.fault != nil && !h.lastChance {
		return nil
	}
	buffer, err := r.conn.AppendBody(d.Append(r.buffer))
	if err == nil {
		h.end = len(buffer)
		r.buffer, r.held = buffer, append(r.held, h)
	}
	return err
}

// cutHeader takes out a number that the source has added to a delivery.
func cutHeader(h *verbatim.Head, name string) (n int64, found bool) {
	var p amqp.Properties
	_ = p.Parse(h.Properties) // what is malformed has no headers, and the target names its fault
	value, _ := p.Headers.Get(name)
	if n, found = value.Integer(); found {
		if p.Headers = p.Headers.AppendWithout(nil, name); len(p.Headers) == 0 {
			p.Present &^= amqp.HasHeaders
		}
		h.Properties = p.Append(nil)
	}
	return n, found
}

func (r *round) flush(ctx context.Context) {
	taken := 0
	if r.fault == nil && len(r.held) > 0 {
		taken, r.fault = r.send(ctx)
	}
	if taken > 0 {
		r.taken, r.takenTag, r.job.needsBytes = r.taken+int64(taken), r.held[taken-1].tag, 0
		r.job.moved.Add(int64(taken))
		r.job.left.Store(max(r.job.left.Load()-int64(taken), 0))
		if r.job.isStream() {
			r.fault = cmp.Or(r.fault, r.noteOffset(r.job, r.held[taken-1].offset+1))
		}
	}
	if taken < len(r.held) && errors.Is(r.fault, errFull) && r.job.needsBytes == 0 {
		r.job.needsBytes = r.held[taken].bodySize
	}
	r.rescueFrom(taken)
	r.buffer, r.held = r.buffer[:0], r.held[:0]
}

// send keeps an oversize body from the target, which would hang up on it.
func (r *round) send(ctx context.Context) (taken int, fault error) {
	fitting, end := 0, 0
	for ; fitting < len(r.held) && uint64(r.held[fitting].bodySize) <= r.target.MaxMessageSize; fitting++ {
		end = r.held[fitting].end
	}
	receipt, err := r.offer(ctx, r.job, r.buffer[:end], fitting)
	if err != nil {
		return 0, err
	}
	switch r.target = receipt; {
	case receipt.Full:
		return receipt.Taken, errFull
	case receipt.Taken < fitting:
		r.job.givenUp = fmt.Errorf("the target refuses the next message: %s", receipt.Refusal)
	case fitting < len(r.held):
		r.job.givenUp = fmt.Errorf("the next message has %d bytes, and the target's max_message_size is %d", r.held[fitting].bodySize, receipt.MaxMessageSize)
	}
	return receipt.Taken, r.job.givenUp
}

// rescueFrom saves the held messages, from an index on, that cannot go back.
func (r *round) rescueFrom(first int) {
	var messages [][]byte
	var tags []uint64
	start := 0
	for i, h := range r.held {
		if i >= first && h.lastChance {
			messages, tags = append(messages, r.buffer[start:h.end]), append(tags, h.tag)
		}
		start = h.end
	}
	if messages == nil {
		return
	}
	if err := r.rescue(r.job, messages); err != nil {
		r.fault = fmt.Errorf("%w; %s at the delivery limit could not be saved, and the source will drop or dead-letter them: %w", r.fault, count(len(tags), "message"), err)
		r.out.line("Queue %s: %v.", r.job.place, r.fault)
		r.abort(r.fault)
		return
	}
	r.rescued, r.rescuedTags = r.rescued+int64(len(tags)), append(r.rescuedTags, tags...)
}

func (r *round) settle() (err error) {
	if r.taken > 0 {
		err = r.conn.Ack(r.takenTag, true)
	}
	for _, tag := range r.rescuedTags {
		err = cmp.Or(err, r.conn.Ack(tag, false))
	}
	for _, tags := range r.fetches {
		for _, tag := range slices.Backward(tags) {
			if _, rescued := slices.BinarySearch(r.rescuedTags, tag); !rescued && tag > r.takenTag {
				err = cmp.Or(err, r.conn.GiveBack(tag))
				break
			}
		}
	}
	return err
}

// adaptWindow starts small, as what an earlier run held comes first, and stays
// at one while a kill could cost messages their last delivery.
func (r *round) adaptWindow() {
	j := r.job
	if r.nearLimit || r.fault != nil {
		j.window = 1
	} else if r.received > 0 {
		room := int64(roundBytes)
		if r.target.RoomBytes != none {
			room = min(room, r.target.RoomBytes)
		}
		j.window = max(min(8*j.window, maxWindow, room*r.received/max(r.bytes, 1)), 1)
	}
}
