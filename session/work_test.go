package session_test

import (
	"fmt"
	"testing"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/internal/stats"
)

func TestAlarmStopsOneReadBetweenItsSteps(t *testing.T) {
	const queues, count = 300, 25
	for _, ends := range []string{"nothing", "the connection", "the channel"} {
		t.Run(ends+" ends", func(t *testing.T) {
			n := startNode(t)
			ch := n.channel() // number 2
			for i := range queues {
				n.declare(ch, fmt.Sprint(i), nil)
				n.must(ch.QueueBind(fmt.Sprint(i), "", "amq.fanout", false, nil))
			}
			n.publish(ch, "q", 1, 1)
			task, _, err := ch.Get("q", false)
			n.must(err)
			v := n.Topology.VHost("/")
			ready := func(name string) int64 {
				q, err := v.Queue(name, 0)
				n.must(err)
				return q.Status().Ready
			}
			other := n.channel() // number 3
			blocked := n.conn.NotifyBlocked(make(chan amqp091.Blocking, 2))

			// The first step waits at the gate until the alarm stands.
			turn := v.TakeTurn(1 << 30)
			var frames []byte
			for range count {
				frames = amqp.AppendMethod(frames, 3, &amqp.BasicPublish{Exchange: "amq.fanout"})
				frames = amqp.AppendContentHeader(frames, 3, 0, []byte{0, 0})
			}
			frames = amqp.AppendMethod(frames, 2, &amqp.BasicAck{DeliveryTag: task.DeliveryTag})
			published := func() int64 { return v.Meters().Channels.Read().Counts[stats.Publish] }
			before := published()
			_, err = n.sock.Write(frames)
			n.must(err)
			n.await("a step is routed", func() bool { return published() > before })
			n.SetAlarm("low on disk")
			turn.End(n.Store)
			<-blocked
			first := ready("0")
			if first == 0 || first >= count {
				t.Fatalf("%d of %d messages came through before the alarm", first, count)
			}

			switch ends {
			case "the connection":
				n.must(n.sock.Close())
			case "the channel":
				closed := other.NotifyClose(make(chan *amqp091.Error, 1))
				n.Connections()[0].FailChannel(3)
				if reason := <-closed; reason == nil || reason.Code != amqp091.PreconditionFailed {
					t.Fatalf("the channel closed with %v", reason)
				}
				n.SetAlarm("")
			}
			if ends != "nothing" {
				n.await("the task is back, as its results were dropped", func() bool { return ready("q") == 1 })
				if got := ready("0"); got != first {
					t.Errorf("%d more messages came through under the alarm", got-first)
				}
				return
			}
			n.SetAlarm("")
			n.must(ch.Close())
			if got, tasks := n.declare(other, fmt.Sprint(queues-1), nil), ready("q"); got != count || tasks != 0 {
				t.Errorf("%d messages and %d tasks are queued, want %d and none", got, tasks, count)
			}
		})
	}
}
