package session

import (
	"context"
	"crypto/tls"
	"errors"
	"net"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/auth"
	"github.com/leveret/leveret/internal/senders"
	"github.com/leveret/leveret/internal/stats"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost"
)

// Visit is a session that lasts for one HTTP request. It keeps the rules of any
// other, but is no connection: it is not listed, raises no events and owns no queue.
// One goroutine makes all calls, and End must be the last.
type Visit struct {
	session *Session
	channel visitChannel
	lastGot record.Blob // pinned
}

var (
	overHTTP = senders.Sender{Kind: senders.HTTP}

	errRefused = errors.New("a queue refused the message, as it is at its length limit or out of the cluster's reach")
)

// Visit lets a principal into a vhost. The address names it in traces, and ctx is the request's.
// The caller must refuse a publish while there is an Alarm, and bound what it gets.
func (h *Hub) Visit(ctx context.Context, p *auth.Principal, v *vhost.VHost, address string) *Visit {
	s := &Session{
		hub: h, traffic: h.trafficOf(visitProtocol), wire: visitWire{ctx, visitAddress(address)}, isVisit: true,
		principal: p, client: Client{IsBlameless: true}, vhost: v, channels: map[uint16]*Channel{},
	}
	s.sender.Store(&overHTTP)
	visit := &Visit{session: s}
	visit.channel.answer = make(chan error, 1)
	s.addChannel(0, &visit.channel)
	return visit
}

// Publish returns when a confirm would be sent: once the message is synced, if it is to last.
func (v *Visit) Publish(exchange, routingKey string, properties, body []byte) (routed bool, err error) {
	s := v.session
	ch := &v.channel.Channel
	if err := v.addPublish([]byte(exchange), []byte(routingKey), properties, body); err != nil {
		return false, err
	}
	s.EndRead()
	if err := <-v.channel.answer; err != nil {
		return false, err
	}
	// Its client may send the next at once, so this is its only back-pressure. The message is safe however the wait ends.
	_ = s.awaitQueues()

	s.mu.Lock()
	defer s.mu.Unlock()
	return ch.counts[stats.Routed] > int64(s.missed), nil
}

func (v *Visit) addPublish(exchange, routingKey, properties, body []byte) error {
	ch := &v.channel.Channel
	if err := ch.SelectConfirms(); err != nil {
		return err
	}
	if err := ch.BeginPublish(exchange, routingKey, true); err != nil {
		return err
	}
	if err := ch.AddConvertedProperties(properties, uint64(len(body))); err != nil || len(body) == 0 {
		return err
	}
	return ch.AddBody(body)
}

// ReadableQueue is Session.ReadableQueue.
func (v *Visit) ReadableQueue(name string) (*vhost.Queue, error) {
	return v.session.ReadableQueue(name)
}

// Get takes the first ready message of a queue, or returns nil. The visit holds it
// until End. A large body can be read from the store until the next call.
func (v *Visit) Get(q *vhost.Queue) (*Got, error) {
	v.unpinLast()
	var got *Got
	_, err := v.channel.Get(q, false, func(g Got) {
		got = &g
		if g.Blob.ID != 0 {
			v.session.hub.Store.Pin(g.Blob)
			v.lastGot = g.Blob
		}
	})
	v.session.traceDeliveries()
	return got, err
}

func (v *Visit) unpinLast() {
	if v.lastGot.ID != 0 {
		v.session.hub.Store.Unpin(v.lastGot)
		v.lastGot = record.Blob{}
	}
}

// End settles all that the visit holds, and returns once that is safe.
func (v *Visit) End(outcome queue.Outcome) {
	ch := &v.channel.Channel
	v.unpinLast()
	_ = ch.Settle(0, true, outcome) // only an unknown tag fails
	v.session.EndRead()
	ch.release(queue.Restore)
	ch.syncSettlements()
	ch.meter.Retire()
}

// visitChannel turns the answer to its one publish into a value.
type visitChannel struct {
	Channel
	answer chan error
}

func (c *visitChannel) SendConfirm(_, _ uint64)                       { c.answer <- nil }
func (c *visitChannel) SendRefusal(uint64)                            { c.answer <- errRefused }
func (c *visitChannel) SendClose(reason *amqp.Error, _ amqp.MethodID) { c.answer <- reason }
func (*visitChannel) SendReturn(*record.Content)                      {}
func (*visitChannel) SendCommitted()                                  {}

// visitWire has no output, as the request's handler writes its own answer.
type visitWire struct {
	request context.Context
	address visitAddress
}

func (w visitWire) RemoteAddr() net.Addr    { return w.address }
func (w visitWire) LocalAddr() net.Addr     { return visitAddress("") }
func (w visitWire) Failure() error          { return w.request.Err() }
func (visitWire) TLS() *tls.ConnectionState { return nil }
func (visitWire) IsInProcess() bool         { return false }
func (visitWire) HasRoom() bool             { return true }
func (visitWire) IsBackedUp() bool          { return false }
func (visitWire) Unsent() int               { return 0 }
func (visitWire) Wake()                     {}
func (visitWire) LimitWrites()              {}
func (visitWire) AwaitOutput()              {}
func (visitWire) Probe()                    {}
func (visitWire) SendBlocked(string)        {}
func (visitWire) SendUnblocked()            {}

type visitAddress string

func (visitAddress) Network() string  { return "http" }
func (a visitAddress) String() string { return string(a) }
