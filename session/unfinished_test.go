package session_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/leveret/leveret/session"

	"github.com/leveret/leveret/amqp"
)

func (n *node) unfinished() (memory int, disk int64) { return n.Connections()[0].Unfinished() }

func (n *node) wantNothingUnfinished() {
	n.t.Helper()
	if memory, disk := n.unfinished(); memory != 0 || disk != 0 || n.TransactionMemoryLeft() != testBufferMemory {
		n.t.Errorf("%d bytes of memory and %d of disk are held, and %d of the allowance are left", memory, disk, n.TransactionMemoryLeft())
	}
	n.await("no blob is pinned", func() bool { return n.Store.PinnedBlobs() == 0 })
}

func (n *node) wantFormat(want string) {
	n.t.Helper()
	f, err := n.files.Open("data/FORMAT")
	n.must(err)
	line, err := io.ReadAll(f)
	n.must(errors.Join(err, f.Close()))
	if !strings.HasSuffix(string(line), want+"\n") {
		n.t.Errorf("the folder says %q, want format %s", line, want)
	}
}

func TestOpenTransactionsShareAnAllowance(t *testing.T) {
	const channels, count, size = 30, 15, 10_000
	n := startNode(t)
	var open []*amqp091.Channel
	for range channels {
		ch := n.transaction()
		n.publish(ch, "q", count, size)
		n.declare(ch, "q", nil)
		open = append(open, ch)
	}
	if memory, disk := n.unfinished(); memory > testBufferMemory || int64(memory)+disk < channels*count*size {
		t.Errorf("%d bytes are in memory and %d on disk", memory, disk)
	}
	for i, ch := range open {
		if i%2 == 0 {
			n.must(ch.TxCommit())
		} else {
			n.must(ch.TxRollback())
		}
	}
	if got := n.declare(open[0], "q", nil); got != channels/2*count {
		t.Errorf("the queue has %d messages, want %d", got, channels/2*count)
	}
	n.wantNothingUnfinished()
	n.wantFormat("1") // each of them fitted into one commit
}

func TestSpilledTransactionMeansWhatOneInMemoryDoes(t *testing.T) {
	n := startNode(t)
	ch, other := n.transaction(), n.channel()
	returns := ch.NotifyReturn(make(chan amqp091.Return, 100))
	unique := amqp091.Table{"x-message-deduplication": true}
	n.declare(other, "unique", unique)
	n.declare(other, "replaced", nil)
	keyed := func(ch *amqp091.Channel, key int) {
		n.must(ch.Publish("", "unique", false, false, amqp091.Publishing{Headers: amqp091.Table{"x-deduplication-header": key}, Body: make([]byte, 20_000)}))
	}
	replies, err := other.Consume("amq.rabbitmq.reply-to", "", true, false, false, false, nil)
	n.must(err)
	n.must(other.Publish("", "q", false, false, amqp091.Publishing{ReplyTo: "amq.rabbitmq.reply-to"}))
	n.declare(other, "q", nil)
	request, _, err := ch.Get("q", false)
	n.must(err)

	n.must(request.Ack(false))
	n.publish(ch, request.ReplyTo, 1, 7)
	for i := range 60 {
		keyed(ch, i%20)
		n.publish(ch, "replaced", 1, 10)
		n.publish(ch, "later", 1, 20_000)
	}
	n.declare(ch, "later", nil)
	if memory, _ := n.unfinished(); memory > 256<<10 {
		t.Errorf("%d bytes are in memory", memory)
	}
	keyed(other, 0)
	_, err = other.QueueDelete("replaced", false, false, false)
	n.must(err)
	n.declare(other, "replaced", nil)
	n.must(ch.TxCommit())

	got := [...]int{n.declare(ch, "unique", unique), n.declare(ch, "replaced", nil), n.declare(ch, "later", nil), len(returns), len((<-replies).Body)}
	if want := [...]int{20, 0, 0, 60, 7}; got != want {
		t.Errorf("unique, replaced, later, returns, the reply's size: got %v, want %v", got, want)
	}
	n.wantNothingUnfinished()
	n.must(ch.Close())
	if left := n.declare(other, "q", nil); left != 0 {
		t.Error("the acknowledged request came back")
	}
	n.wantFormat("2")
}

func TestSpilledBytesCountTowardsATransactionsLimit(t *testing.T) {
	n := startNode(t)
	ch := n.transaction()
	closed := ch.NotifyClose(make(chan *amqp091.Error, 1))
	n.publish(ch, "q", 83, 100_000)
	n.declare(ch, "q", nil)
	n.publish(ch, "q", 1, 100_000)
	if reason := <-closed; reason.Code != amqp091.PreconditionFailed {
		t.Errorf("the channel closed with %v", reason)
	}
	n.wantNothingUnfinished()
}

// halfSent is a publish on a channel that the client has opened, with the number of the channel in all its bytes.
type halfSent uint16

const halfSentHeader, halfSentBody = 50_000, 100_000

func (h halfSent) body() []byte { return bytes.Repeat([]byte{byte(h)}, halfSentBody) }

func (h halfSent) start() []byte {
	headers := amqp.Table{{Name: "h", Value: string(h.body()[:halfSentHeader])}, {Name: "CC", Value: []any{"copies"}}}
	properties := amqp.Properties{Present: amqp.HasHeaders, Headers: headers.Append(nil)}
	frames := amqp.AppendMethod(nil, uint16(h), &amqp.BasicPublish{RoutingKey: "q"})
	frames = amqp.AppendContentHeader(frames, uint16(h), halfSentBody, properties.Append(nil))
	return amqp.AppendBody(frames, uint16(h), h.body()[:halfSentBody/2], 128<<10)
}

func (h halfSent) rest() []byte {
	return amqp.AppendBody(nil, uint16(h), h.body()[halfSentBody/2:], 128<<10)
}

// startPublishes takes the channels from 2 on, and returns one more for other use.
func (n *node) startPublishes(count int) *amqp091.Channel {
	for range count {
		n.channel()
	}
	ch := n.channel()
	n.declare(ch, "copies", nil)
	for i := range count {
		_, err := n.sock.Write(halfSent(2 + i).start())
		n.must(err)
	}
	n.declare(ch, "q", nil)
	return ch
}

func (n *node) finishPublishes(ch *amqp091.Channel, count int) {
	n.t.Helper()
	for i := range count {
		h := halfSent(2 + i)
		_, err := n.sock.Write(h.rest())
		n.must(err)
		for _, name := range []string{"q", "copies"} {
			d, _, err := ch.Get(name, true)
			if err != nil || !bytes.Equal(d.Body, h.body()) || d.Headers["h"] != string(h.body()[:halfSentHeader]) {
				n.t.Fatalf("the message of channel %d is not whole in %s: %v", h, name, err)
			}
		}
	}
}

func TestHalfSentPublishesKeepToTheInputAllowance(t *testing.T) {
	const count = 60
	n := startNode(t)
	ch := n.startPublishes(count)
	if memory, _ := n.unfinished(); memory > testBufferMemory {
		t.Errorf("%d bytes are in memory", memory)
	}
	n.finishPublishes(ch, count)
	n.wantNothingUnfinished()
}

func TestMemoryAlarmEmptiesWhatIsUnfinished(t *testing.T) {
	const count = 3
	n := startNode(t)
	ch := n.startPublishes(count)
	tx := n.transaction()
	n.publish(tx, "q", 5, 10_000)
	n.declare(tx, "q", nil)
	if _, disk := n.unfinished(); disk != 0 {
		t.Fatalf("%d bytes are on disk before the alarm", disk)
	}
	n.SetAlarm("low on memory")
	blocked := n.conn.NotifyBlocked(make(chan amqp091.Blocking, 2))
	n.publish(tx, "q", 1, 10)
	<-blocked
	n.Relieve(true, 0)
	if memory, _ := n.unfinished(); memory != 0 {
		t.Errorf("%d bytes are in memory under the alarm", memory)
	}
	n.Relieve(false, 0)
	n.SetAlarm("")
	n.finishPublishes(ch, count)
	n.must(tx.TxCommit())
	if got := n.declare(ch, "q", nil); got != 6 {
		t.Errorf("the transaction gave %d messages, want 6", got)
	}
	n.wantNothingUnfinished()
}

func TestDiskAlarmTakesBackWhatIsUnfinished(t *testing.T) {
	n := startNode(t)
	holder, innocent := n.transaction(), n.transaction()
	closed := holder.NotifyClose(make(chan *amqp091.Error, 1))
	n.publish(holder, "q", 30, 100_000)
	n.publish(innocent, "q", 1, 10)
	n.declare(innocent, "q", nil)
	wantHeld := func(when string) {
		t.Helper()
		if _, disk := n.unfinished(); disk < 2<<20 {
			t.Fatalf("only %d bytes are left %s", disk, when)
		}
	}
	n.Relieve(false, 1<<20)
	n.clock.Advance(session.DiskPatience / 2)
	n.Relieve(false, 1<<20)
	wantHeld("while consumers may yet end the alarm")
	n.clock.Advance(session.DiskPatience)
	n.Relieve(false, 1<<30)
	wantHeld("though they could not have ended the alarm")
	n.clock.Advance(session.DiskPatience)
	n.Relieve(false, 1<<20)
	if reason := <-closed; reason.Code != amqp091.ContentTooLarge {
		t.Errorf("the channel closed with %v", reason)
	}
	n.must(innocent.TxCommit())
	if got := n.declare(innocent, "q", nil); got != 1 {
		t.Errorf("the queue has %d messages, want 1", got)
	}
	n.wantNothingUnfinished()
}

func TestGetKeepsToTheBoundOnUnacknowledgedMessages(t *testing.T) {
	n := startNode(t)
	ch := n.channel()
	n.publish(ch, "q", 3*testUnacked, 1)
	get := func(noAck bool) amqp091.Delivery {
		t.Helper()
		d, found, err := ch.Get("q", noAck)
		if err != nil || !found {
			t.Fatalf("found %t: %v", found, err)
		}
		return d
	}
	for range testUnacked - 1 {
		get(false)
	}
	n.must(get(false).Ack(false))
	get(false)
	get(true)
	var refusal *amqp091.Error
	if _, _, err := ch.Get("q", false); !errors.As(err, &refusal) || !strings.Contains(refusal.Reason, fmt.Sprint("holds ", testUnacked)) {
		t.Fatalf("one get too many gave %v", err)
	}
	if left := n.declare(n.channel(), "q", nil); left != 3*testUnacked-2 {
		t.Errorf("%d messages are left, want all but the two that were settled", left)
	}
}
