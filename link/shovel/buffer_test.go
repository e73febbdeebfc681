package shovel_test

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"net/http"
	"strings"
	"testing"

	"github.com/rabbitmq/amqp091-go"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/broker/rig"
	"github.com/leveret/leveret/link/linktest"
	"github.com/leveret/leveret/link/shovel"
	"github.com/leveret/leveret/persist"
)

func pause(b *linktest.Broker) {
	b.API("PUT", path+"/paused", nil)
	awaitState(b, "paused")
}

func resume(b *linktest.Broker) { b.API("DELETE", path+"/paused", nil) }

func restartNode(t *testing.T, b *linktest.Broker) {
	t.Helper()
	linktest.Must(t, b.Node.StopApp())
	linktest.Must(t, b.Node.StartApp())
}

// awaitOwnQueues waits until a broker has so many queues whose names start so, and returns them.
func awaitOwnQueues(t *testing.T, b *linktest.Broker, prefix string, count int) (own []object) {
	t.Helper()
	linktest.Await(t, func() error {
		own = nil
		for _, q := range b.API("GET", "queues/$V", nil).([]any) {
			if strings.HasPrefix(q.(object)["name"].(string), prefix) {
				own = append(own, q.(object))
			}
		}
		if len(own) != count {
			return fmt.Errorf("%d queues are named %s…, want %d", len(own), prefix, count)
		}
		return nil
	})
	return own
}

func fromExchange(source *linktest.Broker, key string) object {
	return object{"src-uri": source.URI(), "src-exchange": "amq.direct", "src-exchange-key": key, "dest-queue": "out"}
}

func backlogMovesFirst(t *testing.T, b, source *linktest.Broker) {
	define(b, fromExchange(source, "a"))
	awaitState(b, "running")
	if arguments := awaitOwnQueues(t, source, "shovel: ", 1)[0]["arguments"].(object); arguments["x-expires"] != nil {
		t.Errorf("the queue would not outlast a long pause: %v", arguments)
	}

	pause(b)
	source.Publish("amq.direct", "a", linktest.Numbered(0, 1500)...)
	define(b, fromExchange(source, "passed over"))
	define(b, fromExchange(source, "b"))
	restartNode(t, b)
	resume(b)
	awaitState(b, "running")
	source.Publish("amq.direct", "b", linktest.Numbered(1500, 10)...)
	b.WantNumbered("out", 0, 1510)
	awaitOwnQueues(t, source, "shovel: ", 1)

	// A running shovel has a backlog too, while its target refuses.
	blocked := fromExchange(source, "b")
	delete(blocked, "dest-queue")
	blocked["dest-exchange"], blocked["prefetch-count"] = "amq.fanout", 3
	define(b, blocked)
	b.AwaitOne("shovels/$V", object{"dest_exchange": "amq.fanout", "state": "running"})
	source.Publish("amq.direct", "b", linktest.Numbered(0, 20)...)
	b.AwaitOne("links/$V", object{"state": "blocked", "pending": 3})
	if backlog := b.API("GET", path+"/backlog", nil).(object); backlog["messages"] != 20.0 || backlog["uncounted"] != "" {
		t.Errorf("the backlog is %v, want 20", backlog)
	}
	define(b, object{"src-queue": "in", "dest-queue": "out"})
	b.WantNumbered("out", 0, 20)
	awaitOwnQueues(t, source, "shovel: ", 0)
}

func TestTheBacklogOfAFormerBindingMovesFirst(t *testing.T) {
	backlogMovesFirst(t, start(t), linktest.Start(t))
}

// A request to unbind or delete the earlier one could still be on its way.
func TestABindingThatIsWantedAgainGetsAnotherQueue(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		prefix   string
		settings func(*linktest.Broker) object
	}{
		"as a rule": {"shovel: ", func(*linktest.Broker) object { return nil }},
		"with an expiry of its own": {"shovel: ", func(*linktest.Broker) object {
			return object{"src-queue-args": object{"x-expires": 600_000}}
		}},
		"named by the broker": {"amq.gen", func(b *linktest.Broker) object { return object{"src-uri": namelessUser(b)} }},
	} {
		t.Run(name, func(t *testing.T) {
			b := start(t)
			settings := tc.settings(b)
			names := map[any]bool{}
			run := func(key string) {
				value := fromExchange(b, key)
				maps.Copy(value, settings)
				define(b, value)
				b.AwaitOne("shovels/$V", object{"src_exchange_key": key, "state": "running"})
				b.Publish("amq.direct", key, linktest.Numbered(len(names), 1)...)
				b.WantNumbered("out", len(names), 1)
				names[awaitOwnQueues(t, b, tc.prefix, 1)[0]["name"]] = true
			}
			run("a")
			run("b")
			run("a")
			define(b, object{"src-queue": "in", "dest-queue": "out"})
			awaitOwnQueues(t, b, tc.prefix, 0)
			run("a")
			b.API("DELETE", path, nil)
			awaitOwnQueues(t, b, tc.prefix, 0)
			run("a")
			if len(names) != 5 {
				t.Errorf("five bindings have had the queues %v", names)
			}
		})
	}
}

// namelessUser returns the URI of one who may declare only queues that the broker names.
func namelessUser(b *linktest.Broker) string {
	b.API("PUT", "users/ann", object{"password": "p", "tags": ""})
	b.API("PUT", "permissions/$V/ann", object{"configure": `^amq\.gen`, "write": ".*", "read": ".*"})
	return "amqp://ann:p@" + b.AMQP + "/" + b.VHost
}

func TestALateRequestOfADeletedShovelTakesNothingFromItsSuccessor(t *testing.T) {
	t.Parallel()
	for _, nameless := range []bool{false, true} {
		var late linktest.LateRequest
		b, source := linktest.Start(t, late.Use), linktest.Start(t)
		value := fromExchange(source, "k")
		if nameless {
			value["src-uri"] = namelessUser(source)
		}
		define(b, value)
		awaitState(b, "running")
		late.Hold(&amqp.QueueDelete{})
		b.API("DELETE", path, nil)
		late.Await(t)
		define(b, value)
		awaitState(b, "running")
		pause(b)
		source.Publish("amq.direct", "k", linktest.Numbered(0, 5)...)
		late.Deliver(t)
		resume(b)
		b.WantNumbered("out", 0, 5)
	}
}

func TestInteropBacklogMovesFirst(t *testing.T) {
	rabbit := linktest.Reference(t)
	backlogMovesFirst(t, start(t), rabbit)
}

func TestABacklogOutOfReachHoldsNothingUpAndComesLater(t *testing.T) {
	t.Parallel()
	var faults network
	b, old := linktest.Start(t, faults.use), linktest.Start(t)
	define(b, fromExchange(old, "k"))
	awaitState(b, "running")
	pause(b)
	old.Publish("amq.direct", "k", linktest.Numbered(100, 5)...)
	faults.refused.Store(old.AMQP)
	define(b, fromExchange(b, "k"))
	resume(b)
	awaitState(b, "running")
	b.Publish("amq.direct", "k", linktest.Numbered(0, 5)...)
	b.WantNumbered("out", 0, 5)
	if attention := fmt.Sprint(b.API("GET", "attention", nil)); !strings.Contains(attention, "link_leftover") {
		t.Errorf("the attention list does not tell: %s", attention)
	}
	faults.refused.Store("")
	b.WantNumbered("out", 100, 5)
	awaitOwnQueues(t, old, "shovel: ", 0)
}

func TestANewAddressOfTheSameBrokerKeepsTheQueue(t *testing.T) {
	b := start(t)
	value := fromExchange(b, "k")
	define(b, value)
	awaitState(b, "running")
	// Only the same queue has this binding.
	linktest.Must(t, b.Channel().QueueBind(awaitOwnQueues(t, b, "shovel: ", 1)[0]["name"].(string), "mark", "amq.topic", false, nil))
	value["src-uri"] = b.LocalURI()
	define(b, value)
	b.AwaitOne("shovels/$V", object{"src_uri": b.LocalURI(), "state": "running"})
	b.Publish("amq.direct", "k", linktest.Numbered(0, 1)...)
	b.Publish("amq.topic", "mark", linktest.Numbered(1, 1)...)
	b.WantNumbered("out", 0, 2)
}

func TestDeletingAPausedShovelCountsAndDeletesItsBacklog(t *testing.T) {
	b := start(t)
	define(b, fromExchange(b, "k"))
	awaitState(b, "running")
	pause(b)
	b.Publish("amq.direct", "k", linktest.Numbered(0, 7)...)
	if backlog := b.API("GET", path+"/backlog", nil).(object); backlog["messages"] != 7.0 {
		t.Errorf("the backlog is %v, want 7", backlog)
	}
	b.API("DELETE", path, nil)
	awaitOwnQueues(t, b, "shovel: ", 0)
}

// firstReleaseQueue makes what the first release has for the shovel with the key k, with five messages.
func firstReleaseQueue(t *testing.T, b *linktest.Broker) (name string) {
	id := b.API("GET", "global-parameters/internal_cluster_id", nil).(object)["value"].(string)
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", []string{id, b.VHost, "s", "amq.direct", "k"}))
	name = fmt.Sprintf("shovel: s (%x)", sum[:8])
	ch := b.Channel()
	_, err := ch.QueueDeclare(name, true, false, false, false, amqp091.Table{"x-expires": int64(86_400_000)})
	linktest.Must(t, err)
	linktest.Must(t, ch.QueueBind(name, "k", "amq.direct", false, nil))
	b.Publish("amq.direct", "k", linktest.Numbered(0, 5)...)
	return name
}

func TestTheQueueOfTheFirstReleaseIsEmptiedAndReplaced(t *testing.T) {
	b := start(t)
	name := firstReleaseQueue(t, b)
	define(b, fromExchange(b, "k"))
	awaitState(b, "running")
	b.WantNumbered("out", 0, 5)
	if q := awaitOwnQueues(t, b, "shovel: ", 1)[0]; q["name"] == name {
		t.Errorf("the queue that expires is still in use: %v", q)
	}
}

func TestAShovelThatStayedPausedSinceTheFirstReleaseKnowsItsQueue(t *testing.T) {
	t.Parallel()
	for _, deleted := range []bool{false, true} {
		b := linktest.Start(t)
		b.Declare("out", nil)
		firstReleaseQueue(t, b)
		value := fromExchange(b, "k")
		value["dest-uri"] = b.LocalURI()
		b.API("POST", "definitions?pause_links=true", object{"parameters": []object{{"vhost": b.VHost, "component": "shovel", "name": "s", "value": value}}})
		restartNode(t, b) // on a store of the first format, with no note
		if backlog := b.API("GET", path+"/backlog", nil).(object); backlog["messages"] != 5.0 {
			t.Errorf("the backlog is %v, want 5", backlog)
		}
		if deleted {
			b.API("DELETE", path, nil)
			awaitOwnQueues(t, b, "shovel: ", 0)
			continue
		}
		define(b, fromExchange(b, "other"))
		resume(b)
		b.WantNumbered("out", 0, 5)
		awaitOwnQueues(t, b, "shovel: ", 1)
	}
}

func TestAUserWhoMayNameNoQueueLosesNothingEither(t *testing.T) {
	b := start(t, "out")
	define(b, object{"src-uri": namelessUser(b), "src-exchange": "amq.fanout", "dest-queue": "out"})
	awaitState(b, "running")
	pause(b)
	b.Publish("amq.fanout", "", linktest.Numbered(0, 3)...)
	restartNode(t, b)
	resume(b)
	b.WantNumbered("out", 0, 3)
	awaitOwnQueues(t, b, "amq.gen", 1)
	b.API("DELETE", path, nil)
	awaitOwnQueues(t, b, "amq.gen", 0)
}

func TestAnExchangeThatIsDeclaredAgainIsBoundAgain(t *testing.T) {
	shovel.RebindOften(t)
	b := linktest.Start(t)
	b.API("PUT", "exchanges/$V/x", object{"type": "fanout"})
	define(b, object{"src-exchange": "x", "dest-queue": "out"})
	awaitState(b, "running")
	b.API("DELETE", "exchanges/$V/x", nil)
	b.API("PUT", "exchanges/$V/x", object{"type": "fanout"})
	b.AwaitOne("bindings/$V", object{"source": "x"})
	b.Publish("x", "", linktest.Numbered(0, 1)...)
	b.WantNumbered("out", 0, 1)
}

// No shovel would empty it at another broker.
func TestAShovelsQueueIsNeitherExportedNorImported(t *testing.T) {
	b := start(t)
	define(b, fromExchange(b, "k"))
	awaitState(b, "running")
	if exported := b.API("GET", "definitions", nil).(object); len(exported["queues"].([]any)) != 1 || len(exported["bindings"].([]any)) != 0 {
		t.Errorf("the export has %v and %v, want only the target", exported["queues"], exported["bindings"])
	}
	other := object{"vhost": b.VHost, "name": "shovel: other", "arguments": awaitOwnQueues(t, b, "shovel: ", 1)[0]["arguments"]}
	b.API("POST", "definitions", object{"queues": []object{other}})
	awaitOwnQueues(t, b, "shovel: ", 1)
}

func TestAShovelFromAQueueToItselfIsRefused(t *testing.T) {
	b := start(t, "in")
	itself := object{"src-uri": b.URI(), "src-queue": "in", "dest-uri": b.URI(), "dest-queue": "in"}
	byExchange := object{"src-uri": "amqp://", "src-queue": "in", "dest-uri": "amqp:///%2F", "dest-exchange": "", "dest-exchange-key": "in"}
	for _, value := range []object{itself, byExchange} {
		if status, text := b.Request("PUT", path, object{"value": value}); status != http.StatusBadRequest || !strings.Contains(string(text), "the same queue") {
			t.Errorf("%v: %d %s", value, status, text)
		}
	}
	b.API("POST", "definitions", object{"parameters": []object{{"vhost": b.VHost, "component": "shovel", "name": "s", "value": itself}}})
	awaitMissing(t, b, path)

	define(b, object{"src-queue": "in", "dest-queue": "in", "dest-uri": b.URI()})
	awaitTrouble(t, b, "terminated", "the same queue")

	// This one has the same cluster name, vhost and queue, and is another broker.
	twin := linktest.Start(t)
	twin.VHost = b.VHost
	twin.API("PUT", "vhosts/$V", object{})
	twin.API("PUT", "permissions/$V/guest", object{"configure": ".*", "write": ".*", "read": ".*"})
	twin.Declare("in", nil)
	b.Publish("", "in", linktest.Numbered(0, 3)...)
	define(b, object{"src-queue": "in", "dest-queue": "in", "dest-uri": twin.URI()})
	twin.WantNumbered("in", 0, 3)
}

func TestAShovelWhoseDefinitionIsUnreadableKeepsItsBacklog(t *testing.T) {
	t.Parallel()
	var store *persist.Store
	b := linktest.StartWith(t, rig.Parts{Running: func(in *rig.Insides) {
		if in != nil {
			store = in.Store
		}
	}})
	source := linktest.Start(t)
	define(b, fromExchange(source, "a"))
	awaitState(b, "running")

	// A deletion that never reached the source does not count against the next shovel of that name.
	pause(b)
	linktest.Must(t, source.Node.StopApp())
	b.API("DELETE", path, nil)
	awaitState(b, "deleting")
	define(b, fromExchange(source, "a"))
	awaitState(b, "terminated")
	linktest.Must(t, source.Node.StartApp())
	awaitState(b, "running")
	awaitOwnQueues(t, source, "shovel: ", 1)

	pause(b)
	source.Publish("amq.direct", "a", linktest.Numbered(0, 5)...)
	var parameter string
	linktest.Must(t, store.Definitions(func(key string, _ []byte) error {
		if strings.HasSuffix(key, "shovels") {
			parameter = key
		}
		return nil
	}))
	store.Write(func(w persist.ReplicaWriter) { w.Define(parameter, []byte{0xFF}) })
	restartNode(t, b)
	awaitMissing(t, b, path)
	awaitTrouble(t, b, "deleting", "lost to damage")
	if attention := fmt.Sprint(b.API("GET", "attention", nil)); !strings.Contains(attention, "Set it again") {
		t.Errorf("the attention list does not say what to do: %s", attention)
	}

	source.Publish("amq.direct", "a", linktest.Numbered(5, 5)...)
	define(b, fromExchange(source, "a"))
	b.WantNumbered("out", 0, 10)
}
