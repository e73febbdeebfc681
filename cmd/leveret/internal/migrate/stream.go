package migrate

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/leveret/leveret/amqp/client"
)

// emptyWait is for a stream that says it is empty, which RabbitMQ's does for
// some seconds after it is not. chunkWait is for the rest of its last chunk.
const emptyWait, chunkWait = time.Second, 300 * time.Millisecond

// streamNote is how far a stream has been copied. It is a global parameter at
// the target, which is written after the messages that it stands for are safe.
type streamNote struct {
	VHost  string `json:"vhost"`
	Stream string `json:"stream"`
	// QueueID tells a copy from one that was deleted and declared again.
	QueueID uint64 `json:"queue_id"`
	Next    int64  `json:"next_offset"`
	// LastSum is a digest of the message before Next. It tells the source's stream from one that was declared anew.
	LastSum uint64 `json:"last_message,string,omitempty"`
}

// copyStream copies up to where the stream ends now.
func (w *worker) copyStream(ctx context.Context, j *job, claimed int64) error {
	end, err := w.measureStream(j, claimed)
	if err != nil || end == 0 {
		return err
	}
	if exchange := w.rehashedBy(j.place); exchange != "" {
		return errHashed(exchange)
	}
	target, err := w.offer(ctx, j, nil, 0)
	if err != nil {
		return err
	}
	if err := w.loadStreamNote(j, target.QueueID); err != nil {
		return err
	}
	note := j.stream
	same, err := w.isSameStream(j, end)
	if err != nil {
		return fmt.Errorf("the source: %w", err)
	}
	if !same {
		j.stream = nil // the next attempt sees whether the note was cleared
		j.left.Store(cmp.Or(claimed, end))
		return fmt.Errorf("it was declared anew since it was copied up to offset %d; to copy it from its start, clear the target's global parameter %s",
			note.Next, w.noteName(j.VHost, j.Name))
	}
	began := time.Now()
	j.left.Store(max(end-note.Next, 0))
	for note.Next < end && !w.turnIsOver(ctx, began) {
		r := &round{worker: w, job: j, target: target}
		next := request{queue: j.Name, count: uint16(min(j.window, end-note.Next)), offset: note.Next, first: firstWait, between: chunkWait}
		if err := r.run(ctx, next); err != nil {
			return err
		}
		if r.received == 0 {
			return errSilent
		}
		j.left.Store(max(end-note.Next, 0))
	}
	return nil
}

// loadStreamNote starts from nothing if the target's stream is not the one that was copied to.
func (w *worker) loadStreamNote(j *job, queueID uint64) error {
	if j.stream == nil {
		note := &streamNote{VHost: j.VHost, Stream: j.Name}
		if err := globalParameter(w.To, w.noteName(j.VHost, j.Name), note); err != nil {
			return fmt.Errorf("the target: %w", err)
		}
		j.stream = note
	}
	if j.stream.QueueID != queueID {
		j.stream = &streamNote{VHost: j.VHost, Stream: j.Name, QueueID: queueID}
	}
	return nil
}

// isSameStream reads the last copied message again. If the source no longer
// has that offset, all that it has is still to be copied, whichever stream it is.
func (w *worker) isSameStream(j *job, end int64) (same bool, err error) {
	note := j.stream
	if end < note.Next {
		return false, nil
	}
	if note.LastSum == 0 { // nothing is copied yet, or the first release has written the note
		return true, nil
	}
	var tag uint64
	last := request{queue: j.Name, count: 1, offset: note.Next - 1, first: firstWait, between: chunkWait}
	err = w.conn.fetch(last, func(d *client.Event) {
		if tag == 0 { // RabbitMQ 3 sends a whole chunk, whatever the count
			offset, _ := cutHeader(&d.Message, offsetHeader)
			same = offset >= note.Next || sumOf(&d.Message) == note.LastSum
		}
		tag = d.Tag
	})
	if err != nil {
		return false, err
	}
	if tag == 0 {
		return false, errSilent
	}
	return same, w.conn.ack(tag, true)
}

// sumOf leaves out the properties, which another version of the source may encode differently.
func sumOf(m *client.Message) uint64 {
	return xxhash.Sum64(m.Body)
}

// measureStream returns where the stream ends, and sets how much of it is not known to be copied.
func (w *worker) measureStream(j *job, claimed int64) (end int64, err error) {
	end, err = w.endOfStream(j, claimed)
	switch {
	case err != nil:
		return 0, fmt.Errorf("the source: %w", err)
	case end == 0 && claimed > 0:
		return 0, errSilent
	case j.stream == nil:
		j.left.Store(cmp.Or(claimed, end))
	default:
		j.left.Store(max(end-j.stream.Next, 0))
	}
	return end, nil
}

// endOfStream returns the offset after the last message, which AMQP tells only by delivering it.
func (w *worker) endOfStream(j *job, claimed int64) (end int64, err error) {
	last := request{queue: j.Name, count: math.MaxUint16, offset: "last", first: firstWait, between: chunkWait}
	if claimed == 0 {
		last.first = emptyWait
	}
	var tag uint64
	err = w.conn.fetch(last, func(d *client.Event) {
		offset, _ := cutHeader(&d.Message, offsetHeader)
		end = offset + 1
		tag = d.Tag
	})
	if tag != 0 {
		err = cmp.Or(err, w.conn.ack(tag, true))
	}
	return end, err
}

func (w *worker) noteCopied(j *job, last held) error {
	j.stream.Next = last.offset + 1
	j.stream.LastSum = last.sum
	if err := putGlobalParameter(w.To, w.noteName(j.VHost, j.Name), j.stream); err != nil {
		return fmt.Errorf("cannot note the offset at the target, so another run may repeat messages: %w", err)
	}
	return nil
}
