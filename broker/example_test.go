package broker_test

import (
	"fmt"
	"log"
	"os"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/leveret/leveret/broker"
)

// A program runs its own node, and is a client of it like any other.
func Example() {
	dir, err := os.MkdirTemp("", "leveret")
	check(err)
	defer func() { check(os.RemoveAll(dir)) }()

	node, err := broker.Start(broker.Config{DataDir: dir, AMQPListen: "127.0.0.1:0", HTTPListen: broker.None})
	check(err)
	defer func() { check(node.Close()) }()

	conn, err := amqp.Dial("amqp://guest:guest@" + node.AMQPAddr().String())
	check(err)
	defer func() { check(conn.Close()) }()
	ch, err := conn.Channel()
	check(err)
	_, err = ch.QueueDeclare("orders", true, false, false, false, nil)
	check(err)
	check(ch.Publish("", "orders", false, false, amqp.Publishing{Body: []byte("one order")}))
	d, _, err := ch.Get("orders", true)
	check(err)
	fmt.Printf("%s\n", d.Body)
	// Output: one order
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
