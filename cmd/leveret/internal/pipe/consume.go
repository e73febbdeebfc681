package pipe

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strconv"
	"time"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/amqp/client"
	"github.com/leveret/leveret/cmd/leveret/internal/ctl/render"
)

const (
	prefetch = 200
	// What a pipe's reader leaves counts as returned. With fewer than a quorum
	// queue's limit of 20, a message gets to the front before it is dropped.
	pipePrefetch = 16

	consumerTag = "leveret consume"
)

var errUnwatched = errors.New("nothing was taken, as here consume cannot see what the reader of its output has read, and one that ends early would lose messages; " +
	"write to a file, or add --ack-on-write if the reader reads to the end")

// Consumer writes each message as a line. It acknowledges the message once a
// file has the line on disk, or the reader of a pipe has read it.
type Consumer struct {
	Place
	// It ends after Count messages, or when none has come for Idle. 0 is no limit.
	Count int
	Idle  time.Duration
	// Offset is where to start in a stream, or empty.
	Offset string
	// Escape spells out what a terminal would act on.
	Escape bool
	// AckOnWrite waits for neither the disk nor a reader.
	AckOnWrite bool
}

// consumption is one run of a Consumer.
type consumption struct {
	Consumer
	*session
	out      *bufio.Writer
	prefetch int
	// drained, if out is a pipe, waits until its reader has read all.
	drained func(context.Context) error
	// file is set if out is one that must be synced.
	file *os.File
	// A channel's delivery tags count from 1, so these are tags too.
	written, safe, acked int
}

// Run also ends, with no error, when ctx does.
func (c Consumer) Run(ctx context.Context, out io.Writer) error {
	if c.Queue == "" && c.Exchange == nil {
		return errors.New("give --queue or --exchange")
	}
	r := consumption{Consumer: c, out: bufio.NewWriter(out), prefetch: prefetch}
	restore, err := r.watch(out)
	if err != nil {
		return err
	}
	defer restore()
	if c.Count > 0 {
		r.prefetch = min(r.prefetch, c.Count)
	}
	c.mustExist = c.Offset != "" // a classic queue would take the stream's name
	r.session, err = c.open(ctx, "leveret consume")
	if err != nil {
		return err
	}
	err = r.subscribe()
	if err == nil {
		err = r.follow(ctx)
		err = cmp.Or(err, r.finish())
	}
	return cmp.Or(r.Err(), err, r.conn.Close())
}

// watch chooses how to learn that a line is safe, and refuses an output that cannot tell.
func (r *consumption) watch(out io.Writer) (restore func(), err error) {
	nothing := func() {}
	file, isFile := out.(*os.File)
	if !isFile || r.AckOnWrite {
		return nothing, nil
	}
	r.drained, restore = watchReader(file)
	if r.drained != nil {
		r.prefetch = pipePrefetch
		return restore, nil
	}
	info, err := file.Stat()
	if err != nil {
		return nil, unwritten(err)
	}
	// A stream keeps its messages, and listening to an exchange takes only copies.
	removes := r.Queue != "" && r.Offset == ""
	if removes && info.Mode()&(fs.ModeNamedPipe|fs.ModeSocket) != 0 {
		return nil, errUnwatched
	}
	if removes && info.Mode().IsRegular() {
		r.file = file
	}
	return nothing, nil
}

func (r *consumption) subscribe() error {
	if r.Queue == "" {
		q, err := r.DeclareQueue(&amqp.QueueDeclare{Exclusive: true})
		if err != nil {
			return err
		}
		r.Queue = q.Queue
		key := "#"
		if r.RoutingKey != nil {
			key = *r.RoutingKey
		}
		if _, err := r.Call(&amqp.QueueBind{Queue: q.Queue, Exchange: *r.Exchange, RoutingKey: key}); err != nil {
			return err
		}
	}
	consume := &amqp.BasicConsume{Queue: r.Queue, ConsumerTag: consumerTag}
	if number, err := strconv.ParseInt(r.Offset, 10, 64); err == nil {
		consume.Arguments = amqp.Table{{Name: "x-stream-offset", Value: number}}
	} else if r.Offset != "" {
		consume.Arguments = amqp.Table{{Name: "x-stream-offset", Value: r.Offset}}
	}
	if _, err := r.Call(&amqp.BasicQos{PrefetchCount: uint16(r.prefetch)}); err != nil {
		return err
	}
	_, err := r.Call(consume)
	return err
}

func (r *consumption) follow(ctx context.Context) error {
	for r.Count == 0 || r.written < r.Count {
		d, found, err := r.next(ctx)
		if !found {
			return err
		}
		if d.Tag == 0 {
			return errors.New("the broker has cancelled the consumer, as its queue is gone")
		}
		r.write(&d)
		err = r.handOver(ctx)
		if ctx.Err() != nil {
			return nil
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// finish cancels first, or the last acknowledgements would make room for more messages.
func (r *consumption) finish() error {
	cancelErr := r.Send(&amqp.BasicCancel{ConsumerTag: consumerTag})
	flushErr := r.flush()
	ackErr := r.acknowledge(r.safe)
	return cmp.Or(cancelErr, flushErr, ackErr)
}

// next finds nothing if the queue stays idle, or ctx ends.
func (r *consumption) next(ctx context.Context) (d client.Event, found bool, err error) {
	d, found, err = r.Poll()
	if found || err != nil {
		return d, found, err
	}
	if err := r.pause(); err != nil {
		return d, false, err
	}
	var idle <-chan time.Time
	if r.Idle > 0 {
		idle = time.After(r.Idle)
	}
	for !found && err == nil {
		select {
		case <-r.Ready():
			d, found, err = r.Poll()
		case <-idle:
			return d, false, nil
		case <-ctx.Done():
			return d, false, nil
		}
	}
	return d, found, err
}

// pause keeps back the acknowledgements that would make room for messages beyond Count.
func (r *consumption) pause() error {
	if err := r.flush(); err != nil {
		return err
	}
	if r.Count == 0 {
		return r.acknowledge(r.safe)
	}
	return r.acknowledge(min(r.safe, r.Count-r.prefetch))
}

// write leaves its error for flush.
func (r *consumption) write(d *client.Event) {
	switch {
	case r.JSON:
		_, _ = r.out.WriteString(render.JSON(lineOf(d)))
	case r.Escape:
		_, _ = r.out.WriteString(render.Text(string(d.Body)))
	default:
		_, _ = r.out.Write(d.Body)
	}
	_ = r.out.WriteByte('\n')
	r.written++
}

// handOver gives a pipe one message at a time, as a reader such as head takes
// all that is there, and drops what it does not need.
func (r *consumption) handOver(ctx context.Context) error {
	if r.drained == nil {
		return nil
	}
	err := r.out.Flush()
	if err == nil {
		err = r.drained(ctx)
	}
	if err != nil {
		r.written = r.safe
		return unwritten(err)
	}
	r.safe = r.written
	return nil
}

func (r *consumption) flush() error {
	err := r.out.Flush()
	if err == nil && r.file != nil && r.safe < r.written {
		err = r.file.Sync()
	}
	if err != nil {
		r.written = r.safe // a second sync may succeed although the lines are lost
		return unwritten(err)
	}
	r.safe = r.written
	return nil
}

func unwritten(cause error) error {
	return fmt.Errorf("cannot write a message, which stays in its queue: %w", cause)
}

func (r *consumption) acknowledge(through int) error {
	if through <= r.acked {
		return nil
	}
	r.acked = through
	return r.Send(&amqp.BasicAck{DeliveryTag: uint64(through), Multiple: true})
}
