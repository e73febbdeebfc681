package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/amqp/client"
	"github.com/leveret/leveret/message/verbatim"
	"github.com/leveret/leveret/vhost/setting"
)

const (
	// A round aims at roundBytes, and has at most maxWindow messages. A worker
	// gathers no more than twice that and one message, whatever their sizes.
	roundBytes, maxWindow = 4 << 20, 4000
	// firstWait and usualWait are for messages that the source has said it has.
	firstWait, usualWait = 5 * time.Second, 2 * time.Second

	countHeader, offsetHeader = "x-delivery-count", "x-stream-offset"
	// From 4.3 on RabbitMQ adds acquiredHeader, and counts only failures in countHeader.
	acquiredHeader = "x-acquired-count"
)

// round takes some messages, has the target store them, and only then acknowledges them.
type round struct {
	*worker
	job    *job
	target verbatim.Receipt
	// These are the queue's at the source, or none.
	queueTTL, deliveryLimit int64
	held                    []held // those in the worker's buffer

	// Of the messages received, the target has taken some, and others are rescued into files.
	received, taken, rescued int64
	bytes                    int64 // received
	// takenTag is that of the last message taken.
	takenTag    uint64
	rescuedTags []uint64
	// fetches has the tags that each consumer of the round got.
	fetches [][]uint64
	// redelivered is said of the latest message.
	redelivered bool
	// lostSource says that the channel ended before the round was settled.
	lostSource bool
	// fault is why the target has not got one message, which no later one may pass.
	fault error
}

// held is a message that has come from the source, and is not settled there.
type held struct {
	tag         uint64
	redelivered bool
	// The buffer has the head and then the body, from start to end.
	head       verbatim.Head
	start, end int
	dating     dating
	// lastChance says that the source would drop the message if it were given back.
	lastChance bool
	// file is where such a one is saved, and unsaved why that has failed.
	file    string
	unsaved error
	// offset and sum, for a stream, are its place and a digest of it.
	offset int64
	sum    uint64
}

func (r *round) run(ctx context.Context, wanted request) error {
	r.buffer = r.buffer[:0]
	r.queueTTL = r.job.limit(setting.MessageTTL)
	r.deliveryLimit = r.job.deliveryLimit()
	if r.job.lift.inForce {
		r.deliveryLimit = none
	}
	err := r.fetch(ctx, wanted)
	if err == nil && r.fault != nil && r.job.Type == "quorum" && r.source.Product != leveret {
		err = r.fetchReturned(ctx, wanted)
	}
	if err == nil {
		err = r.settle()
	}
	r.adaptWindow()
	if cap(r.buffer) > 4*roundBytes {
		r.buffer = nil // one large message must not keep its memory
	}
	if err != nil {
		r.lostSource = true
		return cmp.Or(r.fault, fmt.Errorf("the source: %w", err))
	}
	return r.fault
}

func (r *round) fetch(ctx context.Context, wanted request) error {
	var tags []uint64
	err := r.conn.fetch(wanted, func(d *client.Event) {
		tags = append(tags, d.Tag)
		r.redelivered = d.Redelivered
		r.hold(d)
		if len(r.buffer) > 2*roundBytes {
			r.flush(ctx)
		}
	})
	r.fetches = append(r.fetches, tags)
	// Also if the source is lost, as it may drop those that were on their last chance.
	r.flush(ctx)
	return err
}

// fetchReturned keeps the order in RabbitMQ's quorum queue, which puts a message
// that comes back behind those that came back before: all of them go back together.
func (r *round) fetchReturned(ctx context.Context, wanted request) error {
	before := r.received
	for r.redelivered && r.received-before < maxWindow {
		ready, _, err := r.conn.look(r.job.Name)
		if err != nil || ready == 0 {
			return err
		}
		// The count grows slowly, as each message taken beyond the returned ones must go back too.
		wanted.count = uint16(min(1+(r.received-before)/2, ready))
		r.redelivered = false
		if err := r.fetch(ctx, wanted); err != nil {
			return err
		}
	}
	return nil
}

func (r *round) hold(d *client.Event) {
	h := held{tag: d.Tag, redelivered: d.Redelivered}
	if r.job.isStream() {
		var found bool
		h.offset, found = cutHeader(&d.Message, offsetHeader)
		h.sum = sumOf(&d.Message)
		if !found {
			r.fault = cmp.Or(r.fault, errors.New("the source sent a message without its offset"))
		}
	} else {
		returns := r.cutCounts(d)
		h.lastChance = r.deliveryLimit != none && returns >= r.deliveryLimit
	}
	r.received++
	r.job.history.received++
	r.bytes += int64(len(d.Body) + len(d.Properties))
	if r.fault != nil && !h.lastChance {
		return
	}
	h.head = verbatim.Head{Exchange: []byte(d.Exchange), RoutingKey: []byte(d.RoutingKey), Properties: d.Properties, BodySize: uint64(len(d.Body))}
	r.date(&h, d)
	h.start = len(r.buffer)
	r.buffer = h.head.Append(r.buffer)
	r.buffer = append(r.buffer, d.Body...)
	h.end = len(r.buffer)
	if h.lastChance {
		h.file, h.unsaved = r.save(r.job, r.received, r.buffer[h.start:])
	}
	r.held = append(r.held, h)
}

// cutCounts takes out what the source adds to a redelivery, and returns how many returns count against the limit.
func (r *round) cutCounts(d *client.Event) (returns int64) {
	isQuorum := r.job.Type == "quorum"
	if !d.Redelivered || !isQuorum && r.job.deliveryLimit() == none {
		return 0
	}
	if isQuorum && r.source.isAtLeast(4, 3) {
		cutHeader(&d.Message, acquiredHeader)
	}
	returns, _ = cutHeader(&d.Message, countHeader)
	return returns
}

// cutHeader takes out a number that the source has added to a delivery.
func cutHeader(m *client.Message, name string) (n int64, found bool) {
	var p amqp.Properties
	_ = p.Parse(m.Properties) // what is malformed has no headers, and the target names its fault
	value, _ := p.Headers.Get(name)
	n, found = value.Integer()
	if !found {
		return 0, false
	}
	p.Headers = p.Headers.AppendWithout(nil, name)
	if len(p.Headers) == 0 {
		p.Present &^= amqp.HasHeaders
	}
	m.Properties = p.Append(nil)
	return n, true
}

// flush offers the held messages to the target, and empties the buffer.
func (r *round) flush(ctx context.Context) {
	taken := 0
	if r.fault == nil && len(r.held) > 0 {
		r.dateByStatistics()
		taken, r.fault = r.send(ctx)
	}
	if taken > 0 {
		r.taken += int64(taken)
		r.takenTag = r.held[taken-1].tag
		r.job.needsBytes = 0
		r.job.moved.Add(int64(taken))
		r.job.left.Store(max(r.job.left.Load()-int64(taken), 0))
		if r.job.isStream() {
			r.fault = cmp.Or(r.fault, r.noteCopied(r.job, r.held[taken-1]))
		}
	}
	if taken < len(r.held) && errors.Is(r.fault, errFull) && r.job.needsBytes == 0 {
		r.job.needsBytes = int64(r.held[taken].head.BodySize)
	}
	r.release(r.held[:taken])
	r.rescue(r.held[taken:])
	r.buffer = r.buffer[:0]
	r.held = r.held[:0]
}

// send keeps an oversize body from the target, which would hang up on it.
func (r *round) send(ctx context.Context) (taken int, fault error) {
	fitting, end := 0, 0
	for _, h := range r.held {
		if h.head.BodySize > r.target.MaxMessageSize {
			break
		}
		fitting++
		end = h.end
	}
	receipt, err := r.offer(ctx, r.job, r.buffer[:end], fitting)
	if err != nil {
		return 0, err
	}
	r.target = receipt
	switch {
	case receipt.Full:
		return receipt.Taken, errFull
	case receipt.Taken < fitting:
		r.job.givenUp = fmt.Errorf("the target refuses the next message: %s", receipt.Refusal)
	case fitting < len(r.held):
		r.job.givenUp = fmt.Errorf("the next message has %d bytes, and the target's max_message_size is %d", r.held[fitting].head.BodySize, receipt.MaxMessageSize)
	}
	return receipt.Taken, r.job.givenUp
}

// release is for messages that the target has.
func (r *round) release(taken []held) {
	for _, h := range taken {
		r.job.dated[h.dating]++
		if h.file != "" {
			r.fault = cmp.Or(r.fault, r.job.discard(h.file))
		}
	}
}

// rescue is for messages that the target lacks. Those that cannot go back stay in their files.
func (r *round) rescue(left []held) {
	var lost int
	var cause error
	for _, h := range left {
		if h.unsaved != nil {
			lost++
			cause = h.unsaved
		} else if h.lastChance {
			r.rescued++
			r.rescuedTags = append(r.rescuedTags, h.tag)
		}
	}
	if lost > 0 {
		r.fault = fmt.Errorf("%w; %s at the delivery limit could not be saved, and the source will drop or dead-letter them: %w", r.fault, count(lost, "message"), cause)
		r.out.line("Queue %s: %v.", r.job.place, r.fault)
		r.abort(r.fault)
	}
}

// settle acknowledges what the target or a file has, and gives the rest back.
func (r *round) settle() (err error) {
	if r.taken > 0 {
		err = r.conn.ack(r.takenTag, true)
	}
	for _, tag := range r.rescuedTags {
		err = cmp.Or(err, r.conn.ack(tag, false))
	}
	// One nack for each consumer, in their order, is what keeps the order in RabbitMQ's quorum queue.
	for _, tags := range r.fetches {
		if tag, found := r.lastUnsettled(tags); found {
			err = cmp.Or(err, r.conn.giveBack(tag))
		}
	}
	return err
}

func (r *round) lastUnsettled(tags []uint64) (tag uint64, found bool) {
	for _, tag := range slices.Backward(tags) {
		_, rescued := slices.BinarySearch(r.rescuedTags, tag)
		if !rescued && tag > r.takenTag {
			return tag, true
		}
	}
	return 0, false
}

// doubtSettlement is for a round whose acknowledgements and returns may not have reached the source.
func (r *round) doubtSettlement() {
	r.repeated.Add(r.taken)
	r.job.lift.strays = true
}

// adaptWindow starts at one, and stays there while any message may be on its last
// delivery: such a one must not wait in the socket, where a kill would lose it.
// Those that came back are delivered first, but not in the order of their counts.
func (r *round) adaptWindow() {
	j := r.job
	mayBeLast := r.deliveryLimit == 0 || r.deliveryLimit != none && r.redelivered
	if mayBeLast || r.fault != nil {
		j.window = 1
	} else if r.received > 0 {
		room := int64(roundBytes)
		if r.target.RoomBytes != none {
			room = min(room, r.target.RoomBytes)
		}
		fitting := room * r.received / max(r.bytes, 1) // if the next are as large as these
		j.window = max(min(8*j.window, maxWindow, fitting), 1)
	}
}
