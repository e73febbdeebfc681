package pump_test

import (
	"context"
	"strings"
	"testing"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/amqp/client"
	"github.com/leveret/leveret/link/dial"
	"github.com/leveret/leveret/link/linktest"
	"github.com/leveret/leveret/link/pump"
	"github.com/leveret/leveret/topology/linkspec"
)

func connect(t *testing.T, b *linktest.Broker) *dial.Conn {
	t.Helper()
	uri, err := linkspec.ParseURI(b.URI())
	linktest.Must(t, err)
	c, err := dial.Dialer{}.Dial(t.Context(), "test", []linkspec.URI{uri})
	linktest.Must(t, err)
	t.Cleanup(c.Cut)
	return c
}

// A consumer timeout would otherwise take the messages back, and drop them.
func TestWhatATargetNeverAnswersIsShelvedAndNotGivenBack(t *testing.T) {
	pump.BeImpatient(t)
	home, target := linktest.Start(t), linktest.Start(t)
	home.Declare("in", linktest.Object{"x-queue-type": "quorum", "x-delivery-limit": 0})
	home.Publish("", "in", linktest.Numbered(0, 30)...)
	target.SetDiskAlarm(true)

	source := connect(t, home)
	source.Server = source.Server.With("product", "Another")
	p := pump.Pump{
		Source:   source,
		Target:   connect(t, target),
		Mode:     linkspec.OnConfirm,
		Prefetch: 10,
		Route:    func(*client.Event, *client.Message) bool { return true },
		Meter:    &pump.Meter{OnRefusal: func(string) {}},
		Shelf: &pump.Shelf{
			Queue: "shelf",
			Dial:  func(context.Context) (*dial.Conn, error) { return connect(t, home), nil },
			Alarm: func() string { return "" },
		},
	}
	transfer, err := p.Consume(t.Context(), amqp.BasicConsume{Queue: "in", ConsumerTag: "test"})
	linktest.Must(t, err)
	if err := transfer.Run(t.Context()); err == nil || !strings.Contains(err.Error(), "answered nothing") {
		t.Errorf("the transfer ended with %v", err)
	}
	linktest.Must(t, source.Close())
	home.WantNumbered("shelf", 0, 10)
	home.WantNumbered("in", 10, 20)
}
