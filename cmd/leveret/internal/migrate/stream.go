package migrate

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"time"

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
	if j.stream == nil {
		note := streamNote{VHost: j.VHost, Stream: j.Name}
		if err := globalParameter(w.To, w.noteName(j.VHost, j.Name), &note); err != nil {
			return fmt.Errorf("the target: %w", err)
		}
		j.stream = &note
	}
	note := j.stream
	if note.QueueID != target.QueueID {
		note.QueueID, note.Next = target.QueueID, 0
	}
	if end < note.Next {
		j.left.Store(max(claimed, 1))
		return fmt.Errorf("it ends at offset %d, but was copied up to %d; if it was declared anew, clear the target's global parameter %s",
			end, note.Next, w.noteName(j.VHost, j.Name))
	}
	for began := time.Now(); ; {
		if j.left.Store(max(end-note.Next, 0)); note.Next >= end || ctx.Err() != nil || w.Follow && time.Since(began) > followTurn {
			return nil
		}
		r := &round{worker: w, job: j, target: target}
		next := request{queue: j.Name, count: uint16(min(j.window, end-note.Next)), offset: note.Next, first: firstWait, between: chunkWait}
		if err := r.run(ctx, next); err != nil {
			return err
		} else if r.received == 0 {
			return errSilent
		}
	}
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
		end, tag = offset+1, d.Tag
	})
	if tag != 0 {
		err = cmp.Or(err, w.conn.ack(tag, true))
	}
	return end, err
}

func (w *worker) noteOffset(j *job, next int64) error {
	j.stream.Next = next
	if err := putGlobalParameter(w.To, w.noteName(j.VHost, j.Name), j.stream); err != nil {
		return fmt.Errorf("cannot note the offset at the target, so another run may repeat messages: %w", err)
	}
	return nil
}
