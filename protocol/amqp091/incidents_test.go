package amqp091

import (
	"context"
	"fmt"
	"net"
	"testing"

	"github.com/leveret/leveret/internal/clock"
	"github.com/leveret/leveret/vhost"
)

func TestNotingUnroutableKeysIsBoundedAndAllocatesNothing(t *testing.T) {
	c := &conn{server: &Server{Options: Options{Clock: clock.System{}}}}
	publishes := make([]vhost.Publish, 200)
	for i := range publishes {
		publishes[i].RoutingKey = fmt.Appendf(nil, "key-%03d", i/2)
	}
	if n := testing.AllocsPerRun(10, func() { c.noteUnroutable(publishes, nil) }); n != 0 {
		t.Errorf("%v allocations", n)
	}
	if last := c.lostKeys[len(c.lostKeys)-1]; len(c.lostKeys) != maxUnroutableKeys || string(last.key) != "key-015" || last.count != 2 {
		t.Errorf("%d keys are kept, and the last is %q, %d times", len(c.lostKeys), last.key, last.count)
	}
}

func TestOnlyTheLatestIncidentsAreKept(t *testing.T) {
	var list []Incident
	for i := range int64(2 * maxIncidents) {
		list = remember(list, Incident{LastAt: i}, func(i *Incident) *Incident { return i }, func(Incident) bool { return false })
	}
	if len(list) != maxIncidents || list[0].LastAt != maxIncidents {
		t.Errorf("%d are kept, from number %d", len(list), list[0].LastAt)
	}
}

func TestATakeBackThatWasGivenUpNeverHappens(t *testing.T) {
	sock, _ := net.Pipe()
	c := newConn(&Server{}, sock, 1)
	sub := &consumer{channel: &channel{conn: c}, prefetch: 1}
	sub.channel.consumers = map[string]*consumer{"": sub}
	sub.channel.unacked.add(unacked{tag: 1, consumer: sub})
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := sub.askToTakeBack(ctx, Pause); err == nil {
		t.Error("it succeeded, though nothing reads the connection")
	}
	if err := c.runPosts(); err != nil || sub.paused() || sub.channel.unacked.all[0].consumer != sub {
		t.Errorf("it happened late: %v", err)
	}
}
