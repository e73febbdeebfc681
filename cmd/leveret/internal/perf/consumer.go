package perf

import (
	"encoding/binary"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// startConsumer takes as many queues as leave none without a consumer.
func (r *run) startConsumer(index int) error {
	c, err := r.connect("consumer")
	if err != nil {
		return err
	}
	if !r.AutoAck {
		if err := c.Qos(r.Prefetch, 0, false); err != nil {
			return fmt.Errorf("cannot set the prefetch: %w", err)
		}
	}
	for i := index % len(r.queues); i < len(r.queues); i += r.Consumers {
		deliveries, err := c.Consume(r.queues[i], "", r.AutoAck, false, false, false, nil)
		if err != nil {
			return fmt.Errorf("cannot consume from queue %s: %w", r.queues[i], err)
		}
		r.workers.Go(func() { r.consume(r.queues[i], deliveries) })
		if r.Consumers >= len(r.queues) {
			break
		}
	}
	return nil
}

func (r *run) consume(queue string, deliveries <-chan amqp.Delivery) {
	select {
	case <-r.started:
	case <-r.ctx.Done():
		return
	}
	for d := range deliveries {
		if len(d.Body) != r.Size {
			r.fail(fmt.Errorf("a message of %d bytes came from queue %s, where all have %d", len(d.Body), queue, r.Size))
			continue
		}
		r.received.record(time.Duration(binary.BigEndian.Uint64(d.Body)), r.now())
		if !r.AutoAck {
			_ = d.Ack(false) // fails only on a closed channel, which ends the deliveries
		}
	}
	r.failSoon(fmt.Errorf("the broker cancelled the consumer of queue %s", queue))
}
