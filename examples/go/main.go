// This program publishes three orders, waits for the broker to confirm each, and then
// consumes and acknowledges them. Start a broker, and run: go run ./examples/go
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

const queue = "example.go.orders"

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()

	conn, err := amqp.Dial(cmp.Or(os.Getenv("AMQP_URL"), "amqp://guest:guest@127.0.0.1:5672/"))
	if err != nil {
		return fmt.Errorf("connecting: %w", err)
	}
	defer func() { _ = conn.Close() }()
	ch, err := conn.Channel()
	if err != nil {
		return fmt.Errorf("opening a channel: %w", err)
	}

	// A message survives a restart if its queue is durable and it is persistent.
	const durable = true
	if _, err := ch.QueueDeclare(queue, durable, false, false, false, nil); err != nil {
		return fmt.Errorf("declaring %s: %w", queue, err)
	}
	orders := []string{"order 1", "order 2", "order 3"}
	if err := publish(ctx, ch, orders); err != nil {
		return fmt.Errorf("publishing: %w", err)
	}
	if err := consume(ctx, ch, len(orders)); err != nil {
		return fmt.Errorf("consuming: %w", err)
	}
	return nil
}

func publish(ctx context.Context, ch *amqp.Channel, orders []string) error {
	if err := ch.Confirm(false); err != nil {
		return err
	}
	// A message that reaches no queue is confirmed too. If it is mandatory, it is returned first.
	const mandatory = true
	returns := ch.NotifyReturn(make(chan amqp.Return, 1))

	for _, order := range orders {
		// The default exchange, "", routes to the queue that the key names.
		confirm, err := ch.PublishWithDeferredConfirmWithContext(ctx, "", queue, mandatory, false,
			amqp.Publishing{DeliveryMode: amqp.Persistent, Body: []byte(order)})
		if err != nil {
			return err
		}
		// For throughput, publish many and then wait for their confirms.
		confirmed, err := confirm.WaitContext(ctx)
		switch {
		case err != nil:
			return err
		case !confirmed:
			return fmt.Errorf("%s was not confirmed", order)
		case len(returns) > 0:
			return fmt.Errorf("%s reached no queue", order)
		}
		fmt.Println("confirmed", order)
	}
	return nil
}

func consume(ctx context.Context, ch *amqp.Channel, count int) error {
	// Hold at most ten unacknowledged messages at a time.
	if err := ch.Qos(10, 0, false); err != nil {
		return err
	}
	const autoAck = false
	deliveries, err := ch.ConsumeWithContext(ctx, queue, "", autoAck, false, false, false, nil)
	if err != nil {
		return err
	}
	for range count {
		delivery, ok := <-deliveries
		if !ok {
			return cmp.Or(ctx.Err(), errors.New("the broker ended the consumer"))
		}
		fmt.Println("processed", string(delivery.Body))
		// Acknowledge after the work: if the program dies first, the message is delivered again.
		if err := delivery.Ack(false); err != nil {
			return err
		}
	}
	return nil
}
