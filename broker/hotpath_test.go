package broker

import (
	"fmt"
	"io"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/crashtest"
)

const burstMessages = 200

// loop publishes persistent messages to a queue of its own and takes them
// back, and allocates nothing itself.
type loop struct {
	sock       *net.TCPConn
	burst      script
	deliveries []byte
}

func newLoop(address, queue string) (*loop, error) {
	const size, tag = 100, "c"
	sock, err := dialLoopback(address)
	if err != nil {
		return nil, err
	}
	l := &loop{sock: sock}
	persistent := amqp.Properties{Present: amqp.HasDeliveryMode, DeliveryMode: 2}
	for range burstMessages {
		l.burst = l.burst.publish(1, &amqp.BasicPublish{Exchange: "amq.topic", RoutingKey: queue}, persistent, size)
		l.deliveries = amqp.AppendDeliver(l.deliveries, 1, tag, 0, false, []byte("amq.topic"), []byte(queue))
		l.deliveries = amqp.AppendBody(amqp.AppendContentHeader(l.deliveries, 1, size, persistent.Append(nil)), 1, make([]byte, size), scriptFrameMax)
	}
	return l, playUntilFlowOk(sock, loggedIn().send(1,
		&amqp.QueueDeclare{Queue: queue, Durable: true}, &amqp.QueueBind{Queue: queue, Exchange: "amq.topic", RoutingKey: queue},
		&amqp.BasicConsume{Queue: queue, ConsumerTag: tag, NoAck: true}, &amqp.ChannelFlow{Active: true}))
}

func (l *loop) turn() error {
	_ = l.sock.SetDeadline(time.Now().Add(crashtest.Patience)) // if that fails, so does the write
	if _, err := l.sock.Write(l.burst); err != nil {
		return err
	}
	_, err := io.ReadFull(l.sock, l.deliveries)
	return err
}

func startOnDisk(tb testing.TB) string {
	b, err := Start(Config{DataDir: tb.TempDir(), AMQPListen: "127.0.0.1:0", HTTPListen: "127.0.0.1:0"})
	noError(tb, err)
	tb.Cleanup(func() { noError(tb, b.Close()) })
	return b.AMQPAddr().String()
}

func TestWholePathAllocatesPerBatch(t *testing.T) {
	l, err := newLoop(startOnDisk(t), "q")
	noError(t, err)
	defer resetSocket(l.sock)
	perBurst := testing.AllocsPerRun(200, func() { noError(t, l.turn()) })
	if perBurst > burstMessages/2 {
		t.Errorf("%v allocations for %d messages", perBurst, burstMessages)
	}
	t.Logf("%v allocations for %d messages", perBurst, burstMessages)
}

// The clients share nothing, so a mutex profile shows what the node makes them share.
func BenchmarkSeparateQueues(b *testing.B) {
	address := startOnDisk(b)
	var queues atomic.Int64
	b.SetParallelism(4)
	b.RunParallel(func(pb *testing.PB) {
		l, err := newLoop(address, fmt.Sprint("q", queues.Add(1)))
		for err == nil && pb.Next() {
			err = l.turn()
		}
		if err != nil {
			b.Error(err)
			return
		}
		resetSocket(l.sock)
	})
	b.ReportMetric(float64(b.N*burstMessages)/b.Elapsed().Seconds(), "messages/s")
}
