package pipe

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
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
)

// Consumer writes each message as a line, and then acknowledges it.
// Into a pipe on Linux, it first waits until the line is read.
type Consumer struct {
	Place
	// It ends after Count messages, or when none has come for Idle. 0 is no limit.
	Count int
	Idle  time.Duration
	// Offset is where to start in a stream, or empty.
	Offset string
	// Escape spells out what a terminal would act on.
	Escape bool
}

type consumption struct {
	Consumer
	*session
	out      *bufio.Writer
	prefetch int
	// drained, if out is a pipe, waits until its reader has read all.
	drained func(context.Context) error
	// A channel's delivery tags count from 1, so these are tags too.
	written, flushed, acked int
}

// Run also ends, with no error, when ctx does.
func (c Consumer) Run(ctx context.Context, out io.Writer) error {
	if c.Queue == "" && c.Exchange == nil {
		return errors.New("give --queue or --exchange")
	}
	c.mustExist = c.Offset != "" // a classic queue would take the stream's name
	s, err := c.open(ctx, "leveret consume")
	if err != nil {
		return err
	}
	r := consumption{Consumer: c, session: s, out: bufio.NewWriter(out), prefetch: min(prefetch, cmp.Or(c.Count, prefetch))}
	var restore func()
	if r.drained, restore = watchPipe(out); r.drained != nil {
		defer restore()
		r.prefetch = min(r.prefetch, pipePrefetch)
	}
	err = r.subscribe()
	if err == nil {
		err = r.follow(ctx)
		if last := cmp.Or(r.Send(&amqp.BasicCancel{ConsumerTag: consumerTag}), r.flush(), r.acknowledge(r.flushed)); err == nil {
			err = last
		}
	}
	return cmp.Or(s.Err(), err, s.conn.Close())
}

const consumerTag = "leveret consume"

func (r *consumption) subscribe() error {
	if r.Queue == "" {
		q, err := r.DeclareQueue(&amqp.QueueDeclare{Exclusive: true})
		if err != nil {
			return err
		}
		r.Queue = q.Queue
		if _, err := r.Call(&amqp.QueueBind{Queue: q.Queue, Exchange: *r.Exchange, RoutingKey: *cmp.Or(r.RoutingKey, new("#"))}); err != nil {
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
		if err := r.handOver(ctx); ctx.Err() != nil {
			break
		} else if err != nil {
			return err
		}
	}
	return nil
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
		r.written--
		return unwritten(err)
	}
	r.flushed = r.written
	return nil
}

func unwritten(cause error) error {
	return fmt.Errorf("cannot write a message, which stays in its queue: %w", cause)
}

// pause keeps back the acknowledgements that would make room for messages beyond Count.
func (r *consumption) pause() error {
	if err := r.flush(); err != nil || r.Count == 0 {
		return cmp.Or(err, r.acknowledge(r.flushed))
	}
	return r.acknowledge(min(r.flushed, r.Count-r.prefetch))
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

func (r *consumption) flush() error {
	if err := r.out.Flush(); err != nil {
		return unwritten(err)
	}
	r.flushed = r.written
	return nil
}

func (r *consumption) acknowledge(through int) error {
	if through <= r.acked {
		return nil
	}
	r.acked = through
	return r.Send(&amqp.BasicAck{DeliveryTag: uint64(through), Multiple: true})
}
