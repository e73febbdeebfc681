package perf

import (
	"context"
	"crypto/rand"
	"fmt"
	"strconv"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// deleteTimeout is for each queue.
const deleteTimeout = 30 * time.Second

func newPrefix() string { return "perf-" + rand.Text()[:8] + "-" }

// declareQueues makes them durable, which quorum queues must be, and RabbitMQ
// is withdrawing shared queues that are not.
func (r *run) declareQueues(ctx context.Context) error {
	// An interrupt lets the declare in progress finish, if it does so soon.
	// Otherwise the broker could create the queue after we have deleted it.
	patient, giveUp := context.WithCancel(context.WithoutCancel(ctx))
	defer giveUp()
	stopWatching := context.AfterFunc(ctx, func() { time.AfterFunc(closeGrace, giveUp) })
	defer stopWatching()
	c, err := r.target.dial(patient, "setup")
	if err != nil {
		return err
	}
	defer c.close()
	arguments := amqp.Table{}
	if r.QueueType != "" {
		arguments[amqp.QueueTypeArg] = r.QueueType
	}
	for i := 0; i < r.Queues && ctx.Err() == nil; i++ {
		name := r.prefix + strconv.Itoa(i+1)
		if _, err := c.QueueDeclare(name, true, false, false, false, arguments); err != nil {
			return fmt.Errorf("cannot declare queue %s: %w", name, err)
		}
		r.queues = append(r.queues, name)
	}
	return ctx.Err()
}

// deleteQueues has a connection of its own, as the others may be blocked or gone.
func (r *run) deleteQueues() (err error) {
	if len(r.queues) == 0 {
		return nil
	}
	defer func() {
		if err != nil {
			err = fmt.Errorf("the queues %s* may be left on the broker: %w", r.prefix, err)
		}
	}()
	c, err := r.target.dial(context.Background(), "cleanup")
	if err != nil {
		return err
	}
	defer c.close()
	timeout := time.AfterFunc(deleteTimeout, c.drop)
	defer timeout.Stop()
	for _, name := range r.queues {
		timeout.Reset(deleteTimeout)
		if _, err := c.QueueDelete(name, false, false, false); err != nil {
			return err
		}
	}
	return nil
}
