package relay

import (
	"slices"
	"sync"
	"time"

	"github.com/leveret/leveret/cluster/mesh"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost"
)

const (
	// window is how many bytes of requests may be on their way, and how many
	// may be unanswered before publishers wait.
	window = 2 << 20
	// The window of all queues together is this share of the queues' memory. A
	// leader holds several copies of what it is sent, and is sent by every node.
	nodeWindowShare = 4

	// Requests fail after so long with no leader, or with one that answers nothing.
	leaderPatience        = 5 * time.Second
	answerPatience        = 30 * time.Second
	slowestBytesPerSecond = 1 << 20
	watchInterval         = 250 * time.Millisecond
	opOverhead            = 64
)

// standIn implements vhost.StandIn.
type standIn struct {
	relay *Relay
	id    uint64
	queue *vhost.Queue

	// Lock order: the vhost's lock, mu, a Receiver's own lock.
	mu     sync.Mutex
	gone   error       // why it takes no more requests
	leader mesh.NodeID // 0 while none is known
	news   report      // the latest of the highest term
	// activity adds up the reports of all leaders.
	activity                 queue.Activity
	configured, singleActive bool

	session uint64 // 0 while it is not attached
	greets  bool   // the next frame has the attachment
	engaged bool   // a host may have something of it
	// since is when it last lost its leader, was answered, or began to wait.
	since time.Time

	number                     uint64
	unsent, sent               []*op
	unansweredBytes, sentBytes int
	// lentCount and lentBytes are of the bodies of unanswered publishes, which are on disk.
	lentCount, lentBytes int
	unsynced             bool
	pumping              bool
	watch                *time.Timer
	relief               chan struct{}
	answers              []func() // for unlock to call

	consumers map[uint64]*consumer
	holds     map[ref]queue.Place
	mostHolds int // for shrunk
}

// unlock does all that the changes under the lock have made possible.
func (s *standIn) unlock() {
	if s.session == 0 && s.leader != 0 && s.gone == nil && (s.engaged || len(s.unsent) > 0) {
		s.session, s.greets = s.relay.sessions.Add(1), true
	}
	if !s.pumping && s.hasFrame() {
		s.pumping = true
		s.relay.spawn(s.pump)
	}
	if s.watch == nil && s.unansweredBytes > 0 && s.gone == nil {
		s.watch = time.AfterFunc(watchInterval, s.check)
	}
	if s.relief != nil && !s.congested() {
		close(s.relief)
		s.relief = nil
	}
	answers := s.answers
	s.answers = nil
	s.mu.Unlock()
	for _, answer := range answers {
		answer()
	}
}

// countLent needs the lock. sign is +1 for an op that is added, and -1 for one that is finished.
func (s *standIn) countLent(o *op, sign int) {
	if o.lends {
		s.lentCount += sign
		s.lentBytes += sign * int(o.blob.Size)
	}
}

func (s *standIn) congested() bool {
	if s.unansweredBytes > window || s.lentCount > 1 && s.lentBytes > window {
		return true
	}
	return s.unansweredBytes > 0 && s.relay.unanswered.Load() > s.relay.nodeWindow
}

// patience allows for the bodies that must reach a majority before the next answer. It needs the lock.
func (s *standIn) patience() time.Duration {
	return answerPatience + time.Duration(s.lentBytes/slowestBytesPerSecond)*time.Second
}

func (s *standIn) hopeless() bool { return s.leader == 0 && time.Since(s.since) > leaderPatience }

// enqueue fails at once what would only wait in vain. An outcome is kept for
// as long as it takes, as there are no more of them than deliveries.
func (s *standIn) enqueue(o *op) {
	if s.leader != 0 && s.unansweredBytes == 0 {
		s.since = time.Now()
	}
	s.number++
	o.Number, o.size = s.number, o.size+opOverhead
	s.unansweredBytes += o.size
	s.relay.unanswered.Add(int64(o.size))
	s.countLent(o, +1)
	switch {
	case s.gone != nil:
		s.finish(o, result{}, s.gone)
	case o.Kind.isNotice() && s.session == 0, s.hopeless() && o.Kind != settleOp:
		s.finish(o, result{}, vhost.ErrNoLeader)
	default:
		s.unsent = append(s.unsent, o)
	}
}

func (s *standIn) finish(o *op, r result, err error) {
	s.unansweredBytes -= o.size
	s.relay.unanswered.Add(int64(-o.size))
	s.countLent(o, -1)
	if o.Kind == publishOp && o.blob.ID != 0 {
		s.relay.Store.Unpin(o.blob)
	}
	if err == nil && r.Refusal != nil {
		err = r.Refusal
	}
	if o.answer != nil {
		s.answers = append(s.answers, func() { o.answer(r, err) })
	}
}

// fail ends the requests that are chosen, wherever they are.
func (s *standIn) fail(err error, chosen func(*op) bool) {
	end := func(o *op) bool {
		if chosen(o) {
			s.finish(o, result{}, err)
		}
		return chosen(o)
	}
	s.sent, s.unsent, s.sentBytes = slices.DeleteFunc(s.sent, end), slices.DeleteFunc(s.unsent, end), 0
	for _, o := range s.sent {
		s.sentBytes += o.size
	}
}

func (s *standIn) check() {
	s.mu.Lock()
	defer s.unlock()
	if s.watch = nil; !s.hopeless() && time.Since(s.since) <= s.patience() {
		return
	}
	if slices.ContainsFunc(slices.Concat(s.sent, s.unsent), func(o *op) bool { return o.Kind == publishOp }) {
		s.relay.Log.Warn().Str("vhost", s.queue.VHost().Name()).Str("queue", s.queue.Name()).Msg("publishes are refused, as the queue has no leader that answers")
	}
	// The next attachment tells the host of whatever it did unanswered.
	leader, since := s.leader, s.since
	s.detach()
	if s.leader = leader; leader == 0 {
		s.since = since
	}
	s.fail(vhost.ErrNoLeader, func(o *op) bool { return o.Kind != settleOp })
}

func (s *standIn) detach() {
	if s.leader != 0 {
		s.since = time.Now()
	}
	s.leader, s.session, s.greets = 0, 0, false
	s.unsent, s.sent = append(s.sent, s.unsent...), nil
	s.fail(nil, func(o *op) bool { return o.Kind.isNotice() })
	for _, c := range s.consumers {
		c.dropBuffer()
	}
}

func (s *standIn) lose(node mesh.NodeID) {
	s.mu.Lock()
	defer s.unlock()
	if s.leader == node {
		s.detach()
	}
}

// hear needs the lock.
func (s *standIn) hear(from mesh.NodeID, news report) {
	old := s.news
	if same := news.Tenure == old.Tenure; news.Term < old.Term || !news.Led && !same {
		return
	} else if !same {
		old.Activity = queue.Activity{}
	}
	if !news.Led {
		s.detach()
		return
	}
	if news.Tenure != old.Tenure || s.leader != from {
		s.detach()
		s.leader, s.since = from, time.Now()
		s.engaged = s.engaged || slices.Contains(news.Awaited, s.relay.Self)
	}
	s.news, s.activity = news, s.activity.Plus(news.Activity, +1).Plus(old.Activity, -1)
	if news.Members != nil && !slices.Equal(news.Members, old.Members) {
		s.relay.Observed(s.id, news.Members)
	}
	s.stirMeter()
}

// stirMeter needs s.mu. Before its first Configure, the queue has no messages for the sampler to read.
func (s *standIn) stirMeter() {
	if meter := s.queue.Meter(); meter != nil && s.gone == nil && s.configured {
		meter.Stir()
	}
}

func (s *standIn) hasFrame() bool {
	return s.session != 0 && (s.greets || len(s.unsent) > 0 && s.sentBytes < window)
}

func (s *standIn) pump() {
	for {
		s.mu.Lock()
		if s.pumping = s.hasFrame(); !s.pumping {
			s.mu.Unlock()
			return
		}
		f, to := s.nextFrame(), s.leader
		s.unlock()
		s.relay.readPieces(f.Ops)
		endLoan := s.relay.Lend(to, blobsToLend(f.Ops)...)
		s.relay.sendRequests(to, f)
		endLoan()
	}
}

func (s *standIn) nextFrame() *requests {
	f := &requests{Queue: s.id, Session: s.session, Floor: s.number + 1}
	if s.greets {
		s.greets, f.Attachment = false, s.attachment()
	}
	for len(s.unsent) > 0 && s.sentBytes < window {
		o := s.unsent[0]
		if s.unsent[0], s.unsent, f.Ops = nil, s.unsent[1:], append(f.Ops, o); o.Kind.isNotice() {
			s.finish(o, result{}, nil)
		} else {
			s.sent, s.sentBytes = append(s.sent, o), s.sentBytes+o.size
		}
	}
	for _, list := range [][]*op{s.unsent, s.sent} {
		if len(list) > 0 {
			f.Floor = list[0].Number
		}
	}
	return f
}

func (s *standIn) attachment() *attachment {
	a := &attachment{Boot: s.relay.Boot}
	for _, c := range s.consumers {
		a.Consumers = append(a.Consumers, c.subscription)
	}
	for r, p := range s.holds {
		a.Holds = append(a.Holds, holding{Consumer: r.Consumer, Place: placeOf(p)})
	}
	for _, o := range s.unsent {
		for i, r := range o.Refs {
			a.Holds = append(a.Holds, holding{Consumer: r.Consumer, Place: placeOf(o.places[i]), Until: o.Number})
		}
	}
	s.engaged = len(a.Consumers)+len(a.Holds)+len(s.unsent) > 0
	return a
}

func (s *standIn) receive(from mesh.NodeID, f *events) {
	s.mu.Lock()
	defer s.unlock()
	if f.Session != s.session || from != s.leader {
		return
	}
	if f.Through > 0 {
		s.answered(func(o *op) (result, bool) {
			i := slices.IndexFunc(f.Results, func(r result) bool { return r.Number == o.Number })
			if done := o.Kind.lasting() && o.Number <= f.Through; i < 0 || !done {
				return result{}, done
			}
			return f.Results[i], true
		})
	}
	var fed []*consumer
	for i := 0; i < len(f.Events) && f.Session == s.session; i++ {
		switch e := &f.Events[i]; {
		case e.Message != nil && e.Message.Blob().ID != 0 && !s.relay.Store.TryPin(e.Message.Blob()):
			s.detach() // the host will take back what it has sent
			s.leader = from
		case e.Reply != nil:
			s.reply(e)
		default:
			if c := s.feed(e); c != nil && len(c.buffer) == 1 {
				fed = append(fed, c)
			}
		}
	}
	for _, c := range fed {
		c.drain()
	}
}

func (s *standIn) answered(answer func(*op) (result, bool)) {
	s.sent = slices.DeleteFunc(s.sent, func(o *op) bool {
		r, done := answer(o)
		if done {
			s.sentBytes, s.since = s.sentBytes-o.size, time.Now()
			s.finish(o, r, nil)
		}
		return done
	})
}

// reply relies on a call that has failed having ended its session.
func (s *standIn) reply(e *event) {
	s.answered(func(o *op) (result, bool) {
		if o.Number == e.Reply.Number && o.arrived != nil && e.Reply.Refusal == nil {
			o.arrived(e)
		}
		return *e.Reply, o.Number == e.Reply.Number
	})
}

func (s *standIn) unpin(m record.Message) {
	if blob := m.Blob(); blob.ID != 0 {
		s.relay.Store.Unpin(blob)
	}
}

func (s *standIn) end(why error) {
	s.mu.Lock()
	defer s.unlock()
	if s.gone != nil {
		return
	}
	s.gone = why
	s.detach()
	s.fail(why, func(*op) bool { return true })
	if s.watch != nil {
		s.watch.Stop()
	}
	for _, c := range s.consumers {
		if why == queue.ErrDeleted { //nolint:errorlint // it is never wrapped
			c.receiver.Cancelled()
		}
	}
	s.consumers, s.holds = nil, nil
}

func (s *standIn) Close() { s.end(vhost.ErrNoLeader) }

func (s *standIn) Delete(queue.Condition) (int64, error) {
	r := s.relay
	r.mu.Lock()
	h := r.hosts[s.id]
	delete(r.standIns, s.id)
	r.mu.Unlock()
	if s.end(queue.ErrDeleted); h != nil {
		h.end(true)
	}
	r.Deleted(s.id)
	return 0, nil
}
