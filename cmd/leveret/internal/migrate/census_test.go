package migrate

import (
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/leveret/leveret/cmd/leveret/internal/ctl/remote"
)

// hold takes messages with no consumer, and keeps them until the channel is closed.
func (n *node) hold(queue string, messages int) *amqp091.Channel {
	n.t.Helper()
	ch := n.dial(n.amqp.User, n.vhost)
	for range messages {
		_, got, err := ch.Get(queue, false)
		if must(n.t, err); !got {
			n.t.Fatalf("%s has too few messages", queue)
		}
	}
	return ch
}

func countsUnacknowledged(t *testing.T, p *pair) {
	p.EvenWithConsumers, p.Patience = true, time.Millisecond
	for queue, arguments := range map[string]amqp091.Table{"classic": nil, "quorum": quorum} {
		p.from.fill(queue, arguments, 15)
		client := p.from.hold(queue, 10)
		p.run(ErrIncomplete, queue+" 5 10 5 10 unacknowledged", "Still at the source: 10.")
		must(t, client.Close())
		p.from.awaitReady(queue, 10)
		p.run(nil, "Moved 10 messages. Still at the source: 0.")
	}
}

func countsWaitingLetters(t *testing.T, p *pair) {
	p.from.fill("jobs", amqp091.Table{
		"x-queue-type": "quorum", "x-overflow": "reject-publish", "x-dead-letter-strategy": "at-least-once", "x-dead-letter-exchange": "absent",
	}, 3)
	client := p.from.hold("jobs", 3)
	must(t, client.Nack(3, true, false))
	must(t, client.Close())
	await(t, "the client has left", func() bool { return p.from.look("jobs").Consumers == 0 })
	p.run(ErrIncomplete, "jobs 0 3 0 3 unacknowledged or waiting", "Still at the source: 3.")
}

func TestStatisticsThatLagHideNothing(t *testing.T) {
	t.Parallel()
	p := twoLeverets(t)
	p.fromRabbit(&rabbit{version: "4.2.5"})
	countsUnacknowledged(t, p)
}

func TestQuorumQueueIsCountedAfterItsNextTick(t *testing.T) {
	t.Parallel()
	p := twoLeverets(t)
	p.from.fill("orders", quorum, 10)
	p.from.hold("orders", 10)
	out := new(output)
	p.fromRabbit(&rabbit{version: "4.2.5", editCount: func(row object) bool {
		if !strings.Contains(out.String(), "Waiting for the source") {
			row["messages"], row["messages_unacknowledged"] = 0, 0
		}
		return true
	}})
	p.Out = out
	if err := Run(t.Context(), p.Options); err == nil {
		t.Errorf("the run succeeded:\n%s", out)
	}
	wantPhrases(t, out.String(), "Still at the source: 10.")
}

func TestQueueThatIsNotCountedIsNotEmpty(t *testing.T) {
	t.Parallel()
	for rule, edit := range map[string]func(object) bool{
		"it is too slow to be listed": func(object) bool { return false },
		"it has no leader":            func(row object) bool { row["state"] = "minority"; return true },
	} {
		t.Run(rule, func(t *testing.T) {
			p := twoLeverets(t)
			p.from.declare("orders", quorum)
			p.fromRabbit(&rabbit{version: "4.2.5", editCount: edit})
			p.run(ErrIncomplete, `once they do: - "orders"`, "orders 0 unknown 0 the source cannot count it", "Still at the source: unknown.")
		})
	}
}

func TestMessagesThatCannotMoveAreCounted(t *testing.T) {
	t.Parallel()
	p := twoLeverets(t)
	named, err := p.from.channel().QueueDeclare("", true, false, false, false, nil)
	must(t, err)
	p.run(nil, "Still at the source: 0.")
	p.from.publish("", named.Name, numbered(0, 4)...)
	p.run(ErrIncomplete, named.Name+" 0 4 - no such queue can move", "Still at the source: 4.")
	p.Queues = matchNothing
	p.run(nil, "Left out by --vhost or --queues: 4 messages in 1 queue.")
}

func TestWhatAppearsDuringARunIsCounted(t *testing.T) {
	t.Parallel()
	p := twoLeverets(t)
	must(t, p.from.channel().ExchangeDeclare("later", "x-delayed-message", true, false, false, false, amqp091.Table{"x-delayed-type": "fanout"}))
	var appeared atomic.Bool
	out := new(output)
	p.Out = writerFunc(func(text []byte) (int, error) {
		if strings.HasPrefix(string(text), "Imported") && !appeared.Swap(true) {
			p.from.fill("late", nil, 2)
			p.from.publish("later", "", amqp091.Publishing{Headers: amqp091.Table{"x-delay": 600000}})
		}
		return out.Write(text)
	})
	if err := Run(t.Context(), p.Options); err == nil {
		t.Errorf("the run succeeded:\n%s", out)
	}
	wantPhrases(t, out.String(), "late 0 2 - it was declared during this run", "Not due yet: 1 message", "Still at the source: 3.")
}

func TestRefusedStreamIsNotCalledCopied(t *testing.T) {
	t.Parallel()
	p := twoLeverets(t)
	p.from.fill("events", amqp091.Table{"x-queue-type": "stream", "x-max-age": "1h"}, 7)
	p.pretend(map[string]func(string) string{"/api/definitions": strings.NewReplacer(`"1h"`, `"soon"`).Replace})
	p.SkipUnsupported = true
	text := p.run(ErrIncomplete, `that the target refuses: - "events"`, "events 0 7 - the target has no such queue", "Still at the source: 7.")
	if strings.Contains(text, "copied") {
		t.Errorf("it says:\n%s", text)
	}

	p.to.declare("events", stream)
	p.from.publish("", "events", amqp091.Publishing{Body: make([]byte, 2000)})
	p.To = limitedTo(t, p.to, 1000)
	if text := p.run(ErrIncomplete, "events 7 1 7 the next message has 2000 bytes"); strings.Contains(text, "7 copied") {
		t.Errorf("it says:\n%s", text)
	}
}

// limitedTo returns a way to the node by which it claims a lower max_message_size.
func limitedTo(t *testing.T, n *node, bytes int) *remote.Node {
	other := &pair{t: t, from: n, Options: Options{From: at(t, n.http.String())}}
	other.pretend(map[string]func(string) string{"/api/queues/" + n.vhost + "/events/import": func(answer string) string {
		return maxSize.ReplaceAllString(answer, `"max_message_size":`+strconv.Itoa(bytes))
	}})
	return other.From
}

var maxSize = regexp.MustCompile(`"max_message_size":\d+`)

// rescuedPair has a message that is only in the rescue folder, and room for it at the target.
func rescuedPair(t *testing.T) *pair {
	p := twoLeverets(t)
	p.from.fill("payments", amqp091.Table{"x-queue-type": "quorum", "x-delivery-limit": 0}, 1)
	p.EvenWithDeliveryLimit = true
	p.prepareTarget()
	p.to.edit("payments", object{"x-max-length-bytes": 1})
	p.run(ErrIncomplete, "1 at the delivery limit are only in")
	p.to.edit("payments", object{"x-max-length-bytes": nil})
	return p
}

func (p *pair) wantRescueOver() {
	p.t.Helper()
	p.run(nil, "Moved 1 message. Still at the source: 0.")
	p.to.wantNumbers("payments", 0, 1)
	left, err := os.ReadDir(p.RescueDir)
	if err != nil || len(left) > 0 || strings.Contains(p.to.text("global-parameters"), "rescue_folder") {
		p.t.Errorf("the folder holds %v (%v), and the target has %s", left, err, p.to.text("global-parameters"))
	}
}

func TestRunWithAnotherRescueFolderDoesNotSucceed(t *testing.T) {
	t.Parallel()
	p := rescuedPair(t)
	elsewhere := *p
	elsewhere.RescueDir = t.TempDir()
	elsewhere.run(ErrIncomplete, `saved messages of queue "payments"`, "--rescue-dir "+p.RescueDir)
	p.wantRescueOver()
}

func TestRescuedMessageOutlastsItsQueueAtTheSource(t *testing.T) {
	t.Parallel()
	p := rescuedPair(t)
	must(t, p.from.api.Delete(remote.API("queues", p.VHost, "payments")))
	p.wantRescueOver()
}

func TestMessagesThatCameBackAreTakenOneAtATime(t *testing.T) {
	t.Parallel()
	p := twoLeverets(t)
	p.from.fill("orders", amqp091.Table{"x-queue-type": "quorum", "x-delivery-limit": 5}, 40)
	p.EvenWithDeliveryLimit = true
	must(t, p.from.hold("orders", 20).Close())
	p.from.awaitReady("orders", 40)
	var batches []string
	target := &pair{t: t, from: p.to, Options: Options{From: at(t, p.to.http.String())}}
	taken := regexp.MustCompile(`"taken":([1-9]\d*)`)
	target.pretend(map[string]func(string) string{"/api/queues/" + p.VHost + "/orders/import": func(answer string) string {
		if match := taken.FindStringSubmatch(answer); match != nil {
			batches = append(batches, match[1])
		}
		return answer
	}})
	p.To = target.From
	p.run(nil)
	if got, want := strings.Join(batches, " "), strings.Repeat("1 ", 21)+"8 11"; got != want {
		t.Errorf("the batches were of %s, want %s", got, want)
	}
}
