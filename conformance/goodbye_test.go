package conformance

import (
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
)

// A broker that hangs up right after close-ok races the client's own shutdown.
func TestOrderlyCloseReportsNoError(t *testing.T) {
	t.Parallel()
	for range 50 {
		conn, err := amqp.Dial(shared.uri.String())
		must(t, err)
		closes := conn.NotifyClose(make(chan *amqp.Error, 1))
		must(t, conn.Close())
		if err := <-closes; err != nil {
			t.Fatal(err)
		}
	}
}
