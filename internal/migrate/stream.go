package migrate

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"time"

	"github.com/leveret/leveret/internal/ctl/remote"
	"github.com/leveret/leveret/internal/migrate/source"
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
	end, err := w.endOfStream(j, claimed)
	if err != nil {
		return fmt.Errorf("the source: %w", err)
	} else if end == 0 && claimed > 0 {
		return errSilent
	} else if end == 0 {
		j.left.Store(0)
		return nil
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
		request := source.Request{Queue: j.Name, Count: uint16(min(j.window, end-note.Next)), Offset: note.Next, First: firstWait, Between: chunkWait}
		if err := r.run(ctx, request); err != nil {
			return err
		} else if r.received == 0 {
			return errSilent
		}
	}
}

// endOfStream returns the offset after the last message, which AMQP tells only by delivering it.
func (w *worker) endOfStream(j *job, claimed int64) (end int64, err error) {
	request := source.Request{Queue: j.Name, Count: math.MaxUint16, Offset: "last", First: firstWait, Between: chunkWait}
	if claimed == 0 {
		request.First = emptyWait
	}
	var tag uint64
	for err = w.conn.Begin(request); err == nil; {
		var d *source.Delivery
		if d, err = w.conn.Next(); d == nil {
			break
		}
		offset, _ := cutHeader(&d.Head, offsetHeader)
		end, tag = offset+1, d.Tag
	}
	if tag != 0 {
		err = cmp.Or(err, w.conn.Ack(tag, true))
	}
	return end, err
}

func (w *worker) noteOffset(j *job, next int64) error {
	j.stream.Next = next
	name := w.noteName(j.VHost, j.Name)
	if err := w.To.Put(remote.API("global-parameters", name), map[string]any{"name": name, "value": j.stream}); err != nil {
		return fmt.Errorf("cannot note the offset at the target, so another run may repeat messages: %w", err)
	}
	return nil
}
