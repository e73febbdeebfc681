package ctl

import (
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/leveret/leveret/broker"
)

func TestDeletingAShovelSaysHowManyMessagesGo(t *testing.T) {
	n := startNode(t, broker.Config{})
	c := n.dial("guest:guest", "/", "")
	for _, deletion := range [][]string{{"delete_shovel", "s"}, {"clear_parameter", "shovel", "s"}} {
		n.prints("", "-q", "set_parameter", "shovel", "s", `{"src-uri":"amqp://","src-exchange":"amq.fanout","dest-uri":"amqp://","dest-exchange":"amq.direct"}`)
		n.eventually("running\n", "-s", "list_links", "state")
		for range 2 {
			must(t, c.Publish("amq.fanout", "", false, false, amqp.Publishing{}))
		}
		n.eventually("blocked\t2\n", "-s", "list_links", "state", "pending")
		n.prints("Dry run: nothing is changed.\nMessages that wait for it, and go with it: 2\n", append(deletion, "--dry-run")...)
		n.prints("…\nMessages that wait for it, and go with it: 2\n", deletion...)
		n.eventually("", "-s", "list_queues")
	}
}
