package federation_test

import (
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"testing"

	"github.com/rabbitmq/amqp091-go"

	"github.com/leveret/leveret/link/linktest"
)

func TestExchange(t *testing.T)        { among(t, exchangeFollowsItsBindings, "LL") }
func TestInteropExchange(t *testing.T) { among(t, exchangeFollowsItsBindings, "LR", "RL") }

func exchangeFollowsItsBindings(t *testing.T, s []*site) {
	down, up := s[0], s[1]
	down.Declare("other", nil)
	down.bind("q", "eu.*")
	down.bind("other", "eu.*")
	down.federate("x", up, object{"max-hops": 2, "expires": 600_000})
	up.awaitLinkBindings("eu.*")
	up.awaitOwn("exchanges", down.linkQueue()+" B")
	link := up.get("exchanges", down.linkQueue()+" B")
	wantEqual(t, "the link's exchange", []any{link["type"], link["internal"], link["auto_delete"], link["arguments"]}, []any{"x-federation-upstream", true, true, object{
		"x-max-hops": 2.0, "x-downstream-name": down.clusterName(), "x-downstream-vhost": down.VHost, "x-internal-purpose": "federation",
	}})
	wantEqual(t, "its queue", up.get("queues", down.linkQueue())["arguments"], object{"x-expires": 600_000.0, "x-queue-type": "classic", "x-internal-purpose": "federation"})
	wantEqual(t, "its binding", up.AwaitOne("bindings/$V", object{"routing_key": "eu.*"})["arguments"], object{"x-bound-from": []any{object{
		"cluster-name": down.clusterName(), "vhost": down.VHost, "exchange": down.VHost + ":x B", "hops": 2.0,
	}}})

	up.Publish("x", "us.paid", linktest.Numbered(9000, 1)...)
	up.Publish("x", "eu.paid", append(linktest.Numbered(0, 1200), amqp091.Publishing{UserId: "guest", Headers: amqp091.Table{"own": int32(7)}})...)
	down.WantNumbered("q", 0, 1200)
	d := down.Take("q", 1)[0]
	wantEqual(t, "a message", []any{d.Exchange, d.RoutingKey, d.UserId, d.Headers}, []any{"x", "eu.paid", "", amqp091.Table{"own": int32(7), "x-received-from": []any{
		amqp091.Table{"uri": "amqp://" + up.AMQP + "/" + up.VHost, "exchange": "x", "redelivered": false, "cluster-name": up.clusterName(), "vhost": up.VHost},
	}}})

	// Many, as an unbind that names its arguments in another order would miss only by chance.
	keys := []string{"eu.*"}
	for i := range 20 {
		keys = append(keys, fmt.Sprint("k", i))
		down.bind("q", keys[i+1])
	}
	up.awaitLinkBindings(keys...)
	for _, key := range keys {
		down.unbind("q", key)
	}
	up.awaitLinkBindings("eu.*")
	down.API("DELETE", "queues/$V/other", nil)
	up.awaitLinkBindings()

	down.API("DELETE", "policies/$V/x", nil)
	up.awaitOwn("queues")
	up.awaitOwn("exchanges")
}

func TestRing(t *testing.T)        { among(t, ringDeliversOnce, "LLL") }
func TestInteropRing(t *testing.T) { among(t, ringDeliversOnce, "LRL", "RLR") }

// With hops to spare, only the trail keeps a message or a binding from going round.
func ringDeliversOnce(t *testing.T, ring []*site) {
	for i, s := range ring {
		s.bind("q", "k")
		s.federate("x", ring[(i+1)%len(ring)], object{"max-hops": 10})
	}
	for _, s := range ring {
		s.awaitLinkBindings("k", "k")
	}
	// A second round shows that no repeat of the first is on its way.
	for round := range 2 * len(ring) {
		from := round % len(ring)
		ring[from].Publish("x", "k", linktest.Numbered(round, 1)...)
		for i, s := range ring {
			d := s.Take("q", 1)[0]
			wantEqual(t, "the body and hops", []any{string(d.Body), len(trailOf(d))}, []any{strconv.Itoa(round), (from - i + len(ring)) % len(ring)})
		}
	}
	ring[0].unbind("q", "k")
	ring[1].awaitLinkBindings("k")
	ring[2].awaitLinkBindings("k")
	ring[0].awaitLinkBindings("k", "k")
}

func TestChain(t *testing.T)        { among(t, chainEndsAtMaxHops, "LLLL") }
func TestInteropChain(t *testing.T) { among(t, chainEndsAtMaxHops, "LRLR", "RLRL") }

func chainEndsAtMaxHops(t *testing.T, chain []*site) {
	for i, s := range chain[:3] {
		s.federate("x", chain[i+1], object{"max-hops": 2})
	}
	chain[0].bind("q", "k")
	chain[2].awaitLinkBindings("k")
	chain[2].bind("q", "later")
	chain[3].awaitLinkBindings("later")

	// Another's binding brings the message as far as the second site.
	chain[1].bind("q", "k")
	chain[3].awaitLinkBindings("later", "k")
	chain[3].Publish("x", "k", linktest.Numbered(3, 1)...)
	chain[1].WantNumbered("q", 3, 1)
	chain[2].Publish("x", "k", linktest.Numbered(2, 1)...)
	chain[0].WantNumbered("q", 2, 1)
}

func TestOutage(t *testing.T)        { among(t, outageLeavesNoGap, "LL") }
func TestInteropOutage(t *testing.T) { among(t, outageLeavesNoGap, "LR") }

// steadily publishes numbers to x until stop, which returns how many were confirmed.
func steadily(t *testing.T, up *site, key string) (stop func() int) {
	ch, stopping, count := up.Channel(), make(chan struct{}), make(chan int)
	go func() {
		for n := 0; ; n++ {
			select {
			case <-stopping:
				count <- n
				return
			default:
			}
			// A transient message is confirmed at once, so that one falls into any gap.
			if c, err := ch.PublishWithDeferredConfirm("x", key, false, false, amqp091.Publishing{Body: []byte(strconv.Itoa(n))}); err != nil || !c.Wait() {
				t.Errorf("message %d is not confirmed: %v", n, err)
			}
		}
	}()
	return func() int {
		close(stopping)
		return <-count
	}
}

func outageLeavesNoGap(t *testing.T, s []*site) {
	down, up := s[0], s[1]
	down.bind("q", "kept")
	down.bind("q", "0")
	down.federate("x", up, nil)
	stop, name := steadily(t, up, "kept"), down.linkQueue()
	// Where a link died while it bound, it has left a second exchange that lacks some bindings.
	for i, halfMade := range []string{"", "", " A", "", " B"} {
		down.pause()
		down.unbind("q", strconv.Itoa(i))
		down.bind("q", strconv.Itoa(i+1))
		if halfMade != "" {
			linktest.Must(t, up.ch.ExchangeDeclare(name+halfMade, "fanout", true, true, true, false, nil))
			linktest.Must(t, up.ch.ExchangeBind(name+halfMade, "stale", "x", false, nil))
		}
		down.resume()
		up.awaitLinkBindings("kept", strconv.Itoa(i+1))
	}

	// Each of these needs another queue, and finds a backlog in the old one.
	for _, next := range []struct{ kind, queue string }{{"quorum", name + " 2"}, {"classic", name}} {
		down.pause()
		down.setUpstream("u", up, object{"queue-type": next.kind})
		down.resume()
		up.awaitOwn("queues", next.queue)
		wantEqual(t, "the new queue's type", up.get("queues", next.queue)["type"], next.kind)
	}
	w, seen := down.work(0), map[string]bool{}
	for confirmed := stop(); len(seen) < confirmed; {
		seen[string(w.next().Body)] = true
	}
}

func TestCleaningUp(t *testing.T) {
	t.Parallel()
	up, elsewhere := leveret(t, "up"), leveret(t, "elsewhere")
	for name, tc := range map[string]struct {
		settings object
		change   func(down *site)
		keeps    bool
	}{
		"the exchange is deleted": {change: func(s *site) { s.API("DELETE", "exchanges/$V/x", nil) }},
		"the upstream is deleted": {change: func(s *site) { s.API("DELETE", upstreamPath+"u", nil) }},
		"the vhost is deleted":    {change: func(s *site) { s.API("DELETE", "vhosts/$V", nil) }},
		"it leads elsewhere":      {change: func(s *site) { s.setUpstream("u", elsewhere, nil) }},
		"it is never to": {keeps: true, settings: object{"resource-cleanup-mode": "never"}, change: func(s *site) {
			s.API("DELETE", upstreamPath+"u", nil)
			s.awaitList("federation-links", func(object) string { return "a link" })
		}},
		"it has another address": {keeps: true, change: func(s *site) {
			uri := "amqp://" + strings.Replace(up.AMQP, "127.0.0.1", "localhost", 1) + "/" + up.VHost
			s.setUpstream("u", up, object{"uri": uri})
			s.awaitLink(object{"uri": uri, "status": "running"})
		}},
		"the node shuts down": {keeps: true, change: func(*site) {}},
	} {
		t.Run(name, func(t *testing.T) {
			down := leveret(t, "down")
			down.federate("x", up, tc.settings)
			queue := down.linkQueue()
			// Only the same queue has this binding.
			linktest.Must(t, up.ch.QueueBind(queue, "mark", "amq.direct", false, nil))
			if tc.change(down); tc.keeps {
				linktest.Must(t, down.Node.Close())
				up.AwaitOne("bindings/$V", object{"routing_key": "mark"})
				up.API("DELETE", "queues/$V/"+url.PathEscape(queue), nil)
			}
			up.awaitOwn("queues")
			up.awaitOwn("exchanges")
		})
	}
}

func TestLinkRepairsWhatIsDeletedUpstream(t *testing.T) {
	t.Parallel()
	down, up := leveret(t, "down"), leveret(t, "up")
	up.API("DELETE", "exchanges/$V/x", nil)
	down.bind("q", "k")
	down.federate("x", up, object{"trust-user-id": true})
	wantEqual(t, "the type of the exchange that was missing", up.get("exchanges", "x")["type"], "topic")

	up.API("DELETE", "queues/$V/"+url.PathEscape(down.linkQueue()), nil)
	if link := down.awaitLink(object{"status": "running", "restarts": 1}); link["last_error"] == "" {
		t.Errorf("no error is shown: %v", link)
	}
	up.API("DELETE", "exchanges/$V/x", nil)
	down.bind("q", "more")
	down.awaitLink(object{"status": "running", "restarts": 2})
	up.awaitLinkBindings("k", "more")

	up.API("PUT", "users/ann", object{"password": "secret", "tags": ""})
	up.API("PUT", "permissions/$V/ann", object{"configure": "", "write": "x", "read": ""})
	conn, err := amqp091.Dial(strings.Replace(up.URI(), "guest:guest", "ann:secret", 1))
	linktest.Must(t, err)
	ch, err := conn.Channel()
	linktest.Must(t, err)
	linktest.Must(t, ch.Publish("x", "k", false, false, amqp091.Publishing{UserId: "ann"}))
	wantEqual(t, "a trusted user-id", down.Take("q", 1)[0].UserId, "ann")
	linktest.Must(t, conn.Close())
}

func TestLongNamesAndHeaders(t *testing.T) {
	t.Parallel()
	down, up := leveret(t, strings.Repeat("é", 127)), leveret(t, "up")
	// An argument that spans several of the library's writes.
	long := strings.Repeat("v", 10_000)
	arguments := amqp091.Table{"x-match": "any", "colour": long}
	linktest.Must(t, down.ch.QueueBind("q", "", "amq.headers", false, arguments))
	down.federate("amq.headers", up, nil)
	up.Publish("amq.headers", "", amqp091.Publishing{Headers: amqp091.Table{"colour": "red"}}, amqp091.Publishing{Headers: amqp091.Table{"colour": long}, Body: []byte("1")})
	down.WantNumbered("q", 1, 1)
	linktest.Must(t, down.ch.QueueUnbind("q", "", "amq.headers", arguments))
	up.awaitList("exchanges/$V/amq.headers/bindings/source", func(object) string { return "a binding" })
}

func TestRights(t *testing.T)        { among(t, linkNeedsFewRights, "LL") }
func TestInteropRights(t *testing.T) { among(t, linkNeedsFewRights, "LR") }

func linkNeedsFewRights(t *testing.T, s []*site) {
	down, up := s[0], s[1]
	up.API("PUT", "users/$V", object{"password": "secret", "tags": ""})
	defer up.API("DELETE", "users/$V", nil)
	up.API("PUT", "permissions/$V/$V", object{"configure": "^federation: ", "write": "^federation: ", "read": "^federation: |^x$"})
	up.API("PUT", "topic-permissions/$V/$V", object{"exchange": "x", "write": "", "read": "^open$"})
	down.bind("q", "open")
	down.federate("x", up, object{"uri": strings.Replace(up.URI(), "guest:guest", up.VHost+":secret", 1)})

	// A binding that is refused stops the link, which says why, and loses nothing.
	down.bind("q", "closed")
	if reason := down.awaitLink(object{"status": "error"})["error"].(string); !strings.Contains(reason, "topic 'closed'") {
		t.Errorf("the link's error: %s", reason)
	}
	up.Publish("x", "open", linktest.Numbered(0, 1)...)
	down.unbind("q", "closed")
	down.WantNumbered("q", 0, 1)
}

// An upstream that lacks x-federation-upstream lets everything into the link's queue.
func TestLinkChecksTheTrailItself(t *testing.T) {
	t.Parallel()
	down, up := leveret(t, "down"), leveret(t, "up")
	down.bind("q", "#")
	down.federate("x", up, object{"max-hops": 2})
	having := func(trail ...any) amqp091.Publishing {
		return amqp091.Publishing{Headers: amqp091.Table{"x-received-from": trail}, Body: []byte(strconv.Itoa(len(trail)))}
	}
	up.Publish("", down.linkQueue(), having("far", "enough"), having(amqp091.Table{"cluster-name": "down", "vhost": down.VHost}), having())
	down.WantNumbered("q", 0, 1)
}
