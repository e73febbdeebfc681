package relay

import (
	"cmp"
	"math"

	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
)

// deliveryWindow is how many bytes may be on their way to one consumer.
const deliveryWindow = 512 << 10

// proxy is another node's consumer at the host, whose lock guards it. It implements queue.Receiver.
type proxy struct {
	host         *host
	origin       *origin
	subscription queue.Subscription
	id, epoch    uint64
	prefetch     int
	held         int
	unlimited    bool       // it acknowledges, and has set no prefetch
	inFlight     *allowance // that of its node
	awaits       *allowance // the one that has it in line, or nil
	// shares says that only its own node knows whether it has room, so it is offered one message at a time.
	shares bool

	// It takes nothing before it is started, while it is paused, or with no session.
	started, paused, stalled bool
	untaken                  []untaken // sent, and not yet handed to the client
	untakenBytes             int
}

type untaken struct {
	seq    record.Seq
	size   int // with a body that is on disk
	memory int
}

// subscribe returns a proxy that has yet to be started.
func (h *host) subscribe(o *origin, s subscription) (*proxy, error) {
	p := &proxy{host: h, origin: o, id: s.ID, epoch: s.Epoch, paused: s.Paused, prefetch: math.MaxInt}
	p.shares = s.Consume.SharedPrefetch > 0
	p.inFlight = h.relay.inFlightTo(o.node)
	if !s.Consume.NoAck {
		p.prefetch = cmp.Or(s.Consume.Prefetch, math.MaxInt)
		p.unlimited = s.Consume.Prefetch == 0 && !p.shares
	}
	if err := h.local.Subscribe(p, s.Consume); err != nil {
		return nil, err
	}
	h.endDesertion()
	h.mu.Lock()
	defer h.mu.Unlock()
	o.proxies[s.ID] = p
	return p, nil
}

func (p *proxy) Subscribed(s queue.Subscription) { p.subscription = s }

// Cancelled does nothing, as each node learns of a deletion from the topology.
func (*proxy) Cancelled() {}

func (p *proxy) isOpen() bool {
	return p.started && !p.paused && p.origin.session != 0 && p.held < p.prefetch && p.untakenBytes < deliveryWindow &&
		(!p.shares || len(p.untaken) == 0)
}

func (p *proxy) Receive(d *queue.Delivery) bool {
	h := p.host
	h.mu.Lock()
	defer h.mu.Unlock()
	memory := len(d.Message) + opOverhead
	blob := d.Message.Blob()
	p.stalled = !p.isOpen() || !p.mayTake(memory)
	if p.stalled {
		return false
	}
	if blob.ID != 0 {
		h.store.Pin(blob)
	}
	seq := h.deliver(p.origin, p, d, event{Consumer: p.id, Epoch: p.epoch})
	sent := untaken{seq: seq, size: memory + int(blob.Size), memory: memory}
	p.untaken = append(p.untaken, sent)
	p.untakenBytes += sent.size
	h.relay.charge(p.inFlight, memory)
	return true
}

// deliver needs the lock, and the blob pinned.
func (h *host) deliver(o *origin, p *proxy, d *queue.Delivery, e event) record.Seq {
	at, safe := d.Place()
	r := ref{Consumer: e.Consumer, Seq: at.Seq}
	if _, again := o.holds[r]; p != nil && !again {
		p.held++
	}
	o.holds[r] = hold{d.Handle, p}
	h.countHolds(o)
	e.Place, e.Message, e.Redelivered, e.Count = placeOf(at), d.Message, d.Redelivered, d.Count
	bodyMayBeUnwritten := h.tookPieces && d.Message.Blob().ID != 0
	h.send(o, e, (safe || h.tenure == nil) && !bodyMayBeUnwritten)
	return at.Seq
}

// update lets the queue offer again, if the change has made room.
func (p *proxy) update(change func()) {
	p.host.mu.Lock()
	change()
	resumes := p.stalled && p.isOpen()
	p.stalled = p.stalled && !resumes
	p.host.mu.Unlock()
	if resumes {
		p.subscription.Resume()
	}
}

func (p *proxy) start() { p.update(func() { p.started = true }) }

func (p *proxy) taken(count int) {
	p.update(func() { p.forgetUntaken(min(count, len(p.untaken))) })
}

// forgetUntaken drops the oldest count of them, and repays their memory. It needs the lock.
func (p *proxy) forgetUntaken(count int) {
	memory := 0
	for _, u := range p.untaken[:count] {
		p.untakenBytes -= u.size
		memory += u.memory
	}
	p.untaken = p.untaken[count:]
	p.host.relay.charge(p.inFlight, -memory)
}

// pause takes back what the client never got.
func (p *proxy) pause() {
	var refs []ref
	p.update(func() {
		for _, u := range p.untaken {
			refs = append(refs, ref{Consumer: p.id, Seq: u.seq})
		}
		p.paused = true
		p.forgetUntaken(len(p.untaken))
	})
	p.host.settle(p.origin, refs, queue.Unseen)
}

// hasOpenOffer reports whether a message may be about to come back from a consumer that shares a prefetch.
func (h *host) hasOpenOffer() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, o := range h.origins {
		for _, p := range o.proxies {
			if p.shares && len(p.untaken) > 0 && o.session != 0 {
				return true
			}
		}
	}
	return false
}

// settle gives credit last, so that a requeued message is in its place before the next is chosen.
func (h *host) settle(o *origin, refs []ref, outcome queue.Outcome) {
	var handles []queue.Handle
	credits := map[*proxy]int{}
	h.mu.Lock()
	for _, r := range refs {
		if held, known := o.holds[r]; known {
			delete(o.holds, r)
			handles = append(handles, held.handle)
			credits[held.proxy]++
		}
	}
	h.countHolds(o)
	h.noteEngagement(o, false)
	h.mu.Unlock()
	if len(handles) > 0 {
		h.local.Settle(handles, outcome)
	}
	for p, credit := range credits {
		if p != nil {
			p.update(func() { p.held -= credit })
		}
	}
}
