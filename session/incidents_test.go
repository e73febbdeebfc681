package session

import (
	"context"
	"fmt"
	"testing"

	"github.com/leveret/leveret/internal/clock"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost/publish"
)

func TestNotingUnroutableKeysIsBoundedAndAllocatesNothing(t *testing.T) {
	s := &Session{hub: &Hub{Options: Options{Clock: clock.System{}}}}
	publishes := make([]publish.Message, 200)
	for i := range publishes {
		publishes[i].RoutingKey = fmt.Appendf(nil, "key-%03d", i/2)
	}
	if n := testing.AllocsPerRun(10, func() { s.noteUnroutable(publishes, nil) }); n != 0 {
		t.Errorf("%v allocations", n)
	}
	if last := s.lostKeys[len(s.lostKeys)-1]; len(s.lostKeys) != maxUnroutableKeys || string(last.key) != "key-015" || last.count != 2 {
		t.Errorf("%d keys are kept, and the last is %q, %d times", len(s.lostKeys), last.key, last.count)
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
	s := &Session{hub: &Hub{}, wire: visitWire{}}
	c := &Consumer{channel: &Channel{session: s}, credit: queue.Credit{Prefetch: 1}}
	c.channel.consumers = map[string]*Consumer{"": c}
	c.channel.unacked.add(unacked{tag: 1, consumer: c})
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := c.askToTakeBack(ctx, Pause); err == nil {
		t.Error("it succeeded, though nothing reads the connection")
	}
	if err := s.RunPosts(); err != nil || c.paused() || c.channel.unacked.all[0].consumer != c {
		t.Errorf("it happened late: %v", err)
	}
}
