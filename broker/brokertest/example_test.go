package brokertest_test

import (
	"fmt"
	"log"
	"slices"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/leveret/leveret/broker/brokertest"
)

// A message that is delayed by a day arrives at once.
func Example() {
	t := new(exampleTest) // in a test, this is its *testing.T
	defer t.end()

	b := brokertest.Start(t)
	conn, err := amqp.Dial(b.URL())
	check(err)
	ch, err := conn.Channel()
	check(err)
	check(ch.ExchangeDeclare("later", "x-delayed-message", true, false, false, false, amqp.Table{"x-delayed-type": "fanout"}))
	_, err = ch.QueueDeclare("reminders", true, false, false, false, nil)
	check(err)
	check(ch.QueueBind("reminders", "", "later", false, nil))
	check(ch.Publish("later", "", false, false, amqp.Publishing{Headers: amqp.Table{"x-delay": 86_400_000}, Body: []byte("a day later")}))
	deliveries, err := ch.Consume("reminders", "", true, false, false, false, nil)
	check(err)

	b.Advance(24 * time.Hour)
	fmt.Printf("%s\n", (<-deliveries).Body)
	// Output: a day later
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// exampleTest stands in for a test, which an example does not have.
type exampleTest struct {
	testing.TB
	cleanups []func()
}

func (*exampleTest) Helper()                           {}
func (*exampleTest) Errorf(format string, args ...any) { log.Fatalf(format, args...) }
func (*exampleTest) Fatalf(format string, args ...any) { log.Fatalf(format, args...) }
func (t *exampleTest) Cleanup(f func())                { t.cleanups = append(t.cleanups, f) }

func (t *exampleTest) end() {
	for _, f := range slices.Backward(t.cleanups) {
		f()
	}
}
