package session_test

import (
	"errors"
	"fmt"
	"testing"

	"github.com/rabbitmq/amqp091-go"

	"github.com/leveret/leveret/session"
)

const poolLimit = 8 * session.ModestHolds

// hoard starts a consumer with no prefetch on a new queue of so many messages.
func (n *node) hoard(name string, count int) (*amqp091.Channel, <-chan amqp091.Delivery) {
	ch := n.channel()
	n.declare(ch, name, nil)
	n.publish(ch, name, count, 1)
	deliveries, err := ch.Consume(name, "", false, false, false, false, nil)
	n.must(err)
	return ch, deliveries
}

func (n *node) awaitHeld(name string, want int) {
	n.t.Helper()
	q := n.Topology.VHost("/").FindQueue(name)
	n.await(fmt.Sprintf("%d of %s are held", want, name), func() bool { return q.Status().Unacked == int64(want) })
}

func TestConsumersWithoutAPrefetchShareOneBound(t *testing.T) {
	n := startNodeHolding(t, poolLimit)
	first, _ := n.hoard("first", poolLimit+100)
	n.awaitHeld("first", poolLimit)
	channels := []*amqp091.Channel{first}

	// Later ones have the reserve, and then only their own few.
	for i, want := range []int{session.ModestHolds, session.ModestHolds, 4 * session.OwnHolds, session.OwnHolds} {
		name := fmt.Sprint("later", i)
		ch, _ := n.hoard(name, 2*session.ModestHolds)
		n.awaitHeld(name, want)
		channels = append(channels, ch)
	}
	if lent := n.Lent(); lent != poolLimit+poolLimit/session.ReserveShare {
		t.Fatalf("%d are lent, want the limit and its reserve", lent)
	}

	// One that acknowledges gets all its messages meanwhile.
	_, deliveries := n.hoard("working", 10*session.OwnHolds)
	for range 10 * session.OwnHolds {
		n.must((<-deliveries).Ack(false))
	}

	// Those that wait go on when another lets go, with no act of their own.
	n.must(first.Close())
	for i := range 4 {
		n.awaitHeld(fmt.Sprint("later", i), 2*session.ModestHolds)
	}
	for _, ch := range channels[1:] {
		n.must(ch.Close())
	}
	if lent := n.Lent(); lent != 0 {
		t.Errorf("%d are lent while nothing is held", lent)
	}
}

func TestGetsOfAllChannelsShareTheBound(t *testing.T) {
	const limit = 4 * session.HoldsPerLoan
	n := startNodeHolding(t, limit)
	n.publish(n.channel(), "q", 4*limit, 1)
	get := func(ch *amqp091.Channel, count int) {
		t.Helper()
		for range count {
			if _, found, err := ch.Get("q", false); err != nil || !found {
				t.Fatalf("found %t: %v", found, err)
			}
		}
	}
	first, second := n.channel(), n.channel()
	get(first, limit)
	get(second, session.OwnHolds+2*session.HoldsPerLoan) // the last loan, and the reserve
	var refusal *amqp091.Error
	if _, _, err := second.Get("q", false); !errors.As(err, &refusal) || refusal.Code != amqp091.PreconditionFailed {
		t.Fatalf("a get beyond the node's bound gave %v", err)
	}
	n.must(first.Close())
	if lent := n.Lent(); lent != 0 {
		t.Errorf("%d are lent while nothing is held", lent)
	}
}
