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

	"github.com/rabbitmq/amqp091-go"

	"github.com/leveret/leveret/internal/ctl/render"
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
	deliveries, err := r.subscribe()
	if err == nil {
		err = r.follow(ctx, deliveries)
		if last := cmp.Or(r.Cancel(consumerTag, false), r.flush(), r.acknowledge(r.flushed)); err == nil {
			err = last
		}
	}
	return cmp.Or(s.explain(err), s.conn.Close())
}

const consumerTag = "leveret consume"

func (r *consumption) subscribe() (<-chan amqp091.Delivery, error) {
	if r.Queue == "" {
		q, err := r.QueueDeclare("", false, false, true, false, nil)
		if err != nil {
			return nil, err
		}
		r.Queue = q.Name
		if err := r.QueueBind(q.Name, *cmp.Or(r.RoutingKey, new("#")), *r.Exchange, false, nil); err != nil {
			return nil, err
		}
	}
	arguments := amqp091.Table{}
	if number, err := strconv.ParseInt(r.Offset, 10, 64); err == nil {
		arguments["x-stream-offset"] = number
	} else if r.Offset != "" {
		arguments["x-stream-offset"] = r.Offset
	}
	if err := r.Qos(r.prefetch, 0, false); err != nil {
		return nil, err
	}
	return r.Consume(r.Queue, consumerTag, false, false, false, false, arguments)
}

func (r *consumption) follow(ctx context.Context, deliveries <-chan amqp091.Delivery) error {
	for r.Count == 0 || r.written < r.Count {
		var d amqp091.Delivery
		var open bool
		select {
		case d, open = <-deliveries:
		default:
			if err := r.pause(); err != nil {
				return err
			}
			var idle <-chan time.Time
			if r.Idle > 0 {
				idle = time.After(r.Idle)
			}
			select {
			case d, open = <-deliveries:
			case <-idle:
				return nil
			case <-ctx.Done():
				return nil
			}
		}
		if !open {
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
func (r *consumption) write(d *amqp091.Delivery) {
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
	return r.Ack(uint64(through), true)
}
