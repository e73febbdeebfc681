package broker_test

import (
	"math"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/leveret/leveret/broker"
)

func TestAlarmsFollowLimitsThatChange(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	node, err := broker.Start(broker.Config{DataDir: t.TempDir(), AMQPListen: "127.0.0.1:0", HTTPListen: "127.0.0.1:0"})
	check(err)
	defer func() { check(node.Close()) }()
	conn, err := amqp.Dial("amqp://guest:guest@" + node.AMQPAddr().String())
	check(err)
	notices := conn.NotifyBlocked(make(chan amqp.Blocking, 4))
	ch, err := conn.Channel()
	check(err)
	check(ch.Confirm(false))
	wantNotice := func(want amqp.Blocking) {
		t.Helper()
		select {
		case got := <-notices:
			if got != want {
				t.Fatalf("got the notice %+v, want %+v", got, want)
			}
		case <-time.After(time.Minute):
			t.Fatalf("no notice came, want %+v", want)
		}
	}

	for _, alarm := range []struct {
		reason       string
		set          func(int64)
		raise, clear int64
	}{
		{"low on memory", node.SetMemoryHighWatermark, 1, math.MaxInt64},
		{"low on disk", node.SetDiskFreeLimit, math.MaxInt64, 1},
	} {
		alarm.set(alarm.raise)
		confirm, err := ch.PublishWithDeferredConfirm("amq.fanout", "", false, false, amqp.Publishing{})
		check(err)
		wantNotice(amqp.Blocking{Active: true, Reason: alarm.reason})
		if confirm.Acked() {
			t.Fatalf("%s: a blocked publish was confirmed", alarm.reason)
		}
		alarm.set(alarm.clear)
		wantNotice(amqp.Blocking{})
		if !confirm.Wait() {
			t.Fatalf("%s: the publish was not confirmed after the alarm", alarm.reason)
		}
	}
}
