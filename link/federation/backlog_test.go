package federation_test

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/rabbitmq/amqp091-go"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/broker"
	"github.com/leveret/leveret/link/linktest"
)

// withBacklog leaves the link paused, with ten messages upstream.
func withBacklog(down, up *site) {
	down.bind("q", "k")
	down.federate("x", up, nil)
	down.pause()
	up.Publish("x", "k", linktest.Numbered(0, 10)...)
}

// awaitError waits for a link, or a clean-up, whose error says phrase.
func (s *site) awaitError(phrase string) {
	s.t.Helper()
	linktest.Await(s.t, func() error {
		if links := fmt.Sprint(s.API("GET", "links/$V", nil)); !strings.Contains(links, phrase) {
			return fmt.Errorf("no link says %q: %s", phrase, links)
		}
		return nil
	})
}

func TestBacklogMovesFirst(t *testing.T)        { backlogMovesFirst(t, "LL") }
func TestInteropBacklogMovesFirst(t *testing.T) { backlogMovesFirst(t, "LR") }

func backlogMovesFirst(t *testing.T, kinds string) {
	t.Parallel()
	for name, endLink := range map[string]func(down, up *site){
		"its policy is deleted": func(down, _ *site) { down.API("DELETE", "policies/$V/x", nil) },
		"its policy is outranked": func(down, _ *site) {
			down.API("PUT", "policies/$V/other", object{"pattern": ".*", "priority": 9, "definition": object{"max-length": 1000}})
		},
		"its set leaves it out": func(down, _ *site) {
			down.API("PUT", "parameters/federation-upstream-set/$V/s", object{"value": []object{{"upstream": "u"}}})
			down.setPolicy("x", "federation-upstream-set", "s")
			wantEqual(down.t, "what goes with the set", down.API("GET", "parameters/federation-upstream-set/$V/s/backlog", nil).(object)["messages"], 0.0)
			down.API("PUT", "parameters/federation-upstream-set/$V/s", object{"value": []object{}})
		},
		"its upstream names another exchange": func(down, up *site) { down.setUpstream("u", up, object{"exchange": "amq.topic"}) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := sites(t, kinds)
			down, up := s[0], s[1]
			withBacklog(down, up)
			endLink(down, up)
			down.awaitError("it has messages (10), which wait for the upstream to be resumed")
			up.Publish("x", "k", linktest.Numbered(100, 1)...) // the queue is unbound
			wantEqual(t, "what goes with the upstream", down.API("GET", upstreamPath+"u/backlog", nil).(object)["messages"], 10.0)
			down.restartNode()
			down.API("DELETE", upstreamPath+"u/paused", nil)
			wantEqual(t, "a message's trail", len(trailOf(down.Take("q", 1)[0])), 1)
			down.WantNumbered("q", 1, 9)
			up.awaitList("queues/$V", func(q object) string {
				return map[bool]string{true: "the old queue"}[q["name"] == down.linkQueue()]
			})
			down.AwaitReady("q", 0)
		})
	}
}

func TestTheBacklogOfABlockedLinkThatIsGoneComesWhenThereIsRoom(t *testing.T) {
	t.Parallel()
	down, up := leveret(t, "down"), leveret(t, "up")
	down.Declare("small", object{"x-max-length": 3, "x-overflow": "reject-publish"})
	down.bind("small", "k")
	down.federate("x", up, object{"prefetch-count": 1})
	up.Publish("x", "k", linktest.Numbered(0, 10)...)
	down.AwaitOne("links/$V", object{"state": "blocked"})
	down.API("DELETE", "policies/$V/x", nil)
	down.AwaitOne("links/$V", object{"state": "deleting"})
	down.WantNumbered("small", 0, 10)
	up.awaitOwn("queues")
	down.awaitList("links", func(object) string { return "a link" })
}

func TestTheBacklogOfADeletedExchangeWaits(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		then  func(down *site)
		comes int
	}{
		"for the exchange": {comes: 10, then: func(down *site) {
			linktest.Must(down.t, down.ch.ExchangeDeclare("x", "direct", true, false, false, false, nil))
			down.bind("q", "k")
			down.API("DELETE", "policies/$V/x", nil)
			down.API("DELETE", upstreamPath+"u/paused", nil)
		}},
		"for a purge":                 {then: func(down *site) { down.API("DELETE", upstreamPath+"u/leftovers/contents", nil) }},
		"for the upstream's deletion": {then: func(down *site) { down.API("DELETE", upstreamPath+"u", nil) }},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			down, up := leveret(t, "down"), leveret(t, "up")
			withBacklog(down, up)
			status, _ := down.Request("DELETE", upstreamPath+"u/leftovers/contents", nil)
			wantEqual(t, "purging a link that exists", status, http.StatusNotFound)
			down.API("DELETE", "exchanges/$V/x", nil)
			down.awaitError(`it has messages (10), which wait for the exchange "x" to be declared again`)
			if attention := fmt.Sprint(down.API("GET", "attention", nil)); !strings.Contains(attention, "purge_leftovers") {
				t.Errorf("the attention list does not tell: %s", attention)
			}
			up.awaitOwn("exchanges")
			tc.then(down)
			up.awaitOwn("queues")
			down.AwaitReady("q", tc.comes)
		})
	}
}

func TestTheBacklogOfAnAutoDeleteExchangeGoesWithIt(t *testing.T) {
	t.Parallel()
	down, up := leveret(t, "down"), leveret(t, "up")
	linktest.Must(t, down.ch.ExchangeDeclare("brief", "fanout", true, true, false, false, nil))
	linktest.Must(t, down.ch.QueueBind("q", "", "brief", false, nil))
	down.federate("brief", up, object{"exchange": "amq.fanout"})
	down.pause()
	up.Publish("amq.fanout", "", linktest.Numbered(0, 5)...)
	linktest.Must(t, down.ch.QueueUnbind("q", "", "brief", nil))
	up.awaitOwn("queues")
}

func TestAPolicyThatNamesAnotherUpstreamOfTheSameBrokerLeavesNoGap(t *testing.T) {
	t.Parallel()
	down, up := leveret(t, "down"), leveret(t, "up")
	down.bind("q", "k")
	down.federate("x", up, nil)
	stop := steadily(t, up, "k")
	for i := range 5 {
		name := fmt.Sprint("next-", i)
		down.setUpstream(name, up, nil)
		down.setPolicy("x", "federation-upstream", name)
		down.awaitLink(object{"upstream": name, "status": "running"})
	}
	w, seen := down.work(0), map[string]bool{}
	for confirmed := stop(); len(seen) < confirmed; {
		seen[string(w.next().Body)] = true
	}
}

func TestLateRequest(t *testing.T)        { among(t, lateRequestIsWaitedFor, "L") }
func TestInteropLateRequest(t *testing.T) { among(t, lateRequestIsWaitedFor, "R") }

// The names upstream are fixed, so the link may not use them while a deletion is on its way.
func lateRequestIsWaitedFor(t *testing.T, s []*site) {
	var late linktest.LateRequest
	down, up := newSite(t, linktest.Start(t, late.Use)), s[0]
	down.bind("q", "k")
	down.federate("x", up, nil)
	late.Hold(&amqp.QueueDelete{})
	down.API("DELETE", "policies/$V/x", nil)
	late.Await(t)
	down.setPolicy("x", "federation-upstream", "u")
	down.awaitLink(object{"status": "starting"})
	// The lost connection has the lock, and the link declares nothing meanwhile.
	up.AwaitOne("queues/$V", object{"exclusive": true})
	for range 20 {
		wantEqual(t, "the link runs", down.awaitLink(object{})["status"] == "running", false)
		up.awaitOwn("exchanges")
	}
	late.Deliver(t)
	down.awaitLink(object{"status": "running"})
	down.pause()
	up.Publish("x", "k", linktest.Numbered(0, 5)...)
	down.resume()
	down.WantNumbered("q", 0, 5)
}

// firstReleaseLink leaves what the first release has for a paused link with five
// messages: its queue upstream, and a store of the first format with no note.
func firstReleaseLink(t *testing.T, down, up *site, queue string) {
	_, err := up.ch.QueueDeclare(queue, true, false, false, false, map[string]any{"x-internal-purpose": "federation", "x-queue-type": "classic"})
	linktest.Must(t, err)
	up.Publish("", queue, linktest.Numbered(0, 5)...)
	linktest.Must(t, down.ch.QueueBind("q", "#", "x", false, nil))
	upstream := object{"vhost": down.VHost, "component": "federation-upstream", "name": "u", "value": object{"uri": up.URI()}}
	down.API("POST", "definitions?pause_links=true", object{"parameters": []object{upstream}})
	down.setPolicy("x", "federation-upstream", "u")
	down.restartNode()
}

func TestALinkThatStayedPausedSinceTheFirstReleaseKnowsItsQueue(t *testing.T) {
	t.Parallel()
	down, up, next := leveret(t, "down"), leveret(t, "up"), leveret(t, "next")
	firstReleaseLink(t, down, up, down.linkQueue())
	wantEqual(t, "the backlog", down.API("GET", upstreamPath+"u/backlog", nil).(object)["messages"], 5.0)
	down.API("PUT", "cluster-name", object{"name": "renamed"})
	down.setUpstream("u", next, nil)
	down.resume()
	down.WantNumbered("q", 0, 5)
	up.awaitOwn("queues")
}

func TestAHostNameThatChangedWithTheUpgradeIsFoundWhenItIsSetAgain(t *testing.T) {
	t.Parallel()
	down, up := newSite(t, linktest.Start(t, func(c *broker.Config) { c.NodeName = "leveret@new" })), leveret(t, "up")
	present := down.linkQueue()
	old := strings.Replace(present, "leveret@new", "leveret@old", 1)
	firstReleaseLink(t, down, up, old)
	down.resume()
	wantEqual(t, "the old queue", up.API("GET", "queues/$V/"+url.PathEscape(old), nil).(object)["messages"], 5.0)
	down.API("PUT", "cluster-name", object{"name": "leveret@old"})
	down.API("POST", upstreamPath+"u/restart", nil)
	down.WantNumbered("q", 0, 5)
	up.awaitOwn("queues", present)
}

func TestAQueueThatTwoClustersOfOneNameShareNeedsAttention(t *testing.T) {
	t.Parallel()
	down, up := leveret(t, "down"), leveret(t, "up")
	down.federate("x", up, nil)
	_, err := up.ch.Consume(down.linkQueue(), "", false, false, false, false, nil)
	linktest.Must(t, err)
	linktest.Await(t, func() error {
		return differs("the attention list tells", strings.Contains(fmt.Sprint(down.API("GET", "attention", nil)), "link_shared"), true)
	})
}

func TestAMessageThatLastedUpstreamLastsHere(t *testing.T) {
	t.Parallel()
	down, up := leveret(t, "down"), leveret(t, "up")
	transient := amqp091.Publishing{DeliveryMode: amqp091.Transient}
	down.bind("q", "k")
	down.federate("x", up, object{"queue-type": "quorum", "queue": "work"})
	up.Publish("x", "k", transient)
	down.AwaitReady("q", 1)

	up.Declare("work", object{"x-queue-type": "quorum"})
	up.Publish("", "work", transient)
	down.Declare("pulling", nil)
	down.setPolicy("pulling", "federation-upstream", "u")
	deliveries, err := down.ch.Consume("pulling", "", false, false, false, false, nil)
	linktest.Must(t, err)
	<-deliveries
	up.AwaitOne("queues/$V", object{"name": "work", "messages": 0})

	down.restartNode()
	down.AwaitReady("q", 1)
	down.AwaitReady("pulling", 1)
}
