package relay

import (
	"slices"
	"time"

	"github.com/leveret/leveret/cluster/mesh"
	"github.com/leveret/leveret/cluster/replica"
	"github.com/leveret/leveret/internal/wire"
	"github.com/leveret/leveret/queue"
)

// Reports are how a proxy learns who leads its queue, and the counts that the
// API shows. A leader reports to all nodes at once when it begins or ends, and
// otherwise a few times a second while its queue changes.
const (
	reportInterval  = 250 * time.Millisecond
	reportsPerFrame = 1024
)

// reportLater has the leader in the next round of reports.
func (l *leader) reportLater() {
	if l.isUnreported.Swap(true) {
		return
	}
	r := l.relay
	r.mu.Lock()
	defer r.mu.Unlock()
	r.unreported = append(r.unreported, l)
}

// reportAtOnce also starts that round.
func (l *leader) reportAtOnce() {
	l.reportLater()
	select {
	case l.relay.reportNow <- struct{}{}:
	default:
	}
}

// MembersChanged is replica.Options.MembersChanged.
func (r *Relay) MembersChanged(id uint64, members []replica.Member) {
	_, l := r.find(id)
	if l == nil {
		return
	}
	l.mu.Lock()
	l.members = members
	l.mu.Unlock()
	l.reportLater()
}

func (r *Relay) reportLoop() {
	ticker := time.NewTicker(reportInterval)
	defer ticker.Stop()
	for {
		select {
		case <-r.reportNow:
		case <-ticker.C:
		case <-r.closing:
			return
		}
		r.Report()
	}
}

// Report tells every node, at once, what has changed in the queues that are led here.
func (r *Relay) Report() {
	r.reporting.Lock()
	defer r.reporting.Unlock()

	r.mu.Lock()
	changed := r.unreported
	r.unreported = nil
	r.mu.Unlock()

	for _, l := range changed {
		l.isUnreported.Store(false)
	}
	r.sendReports(r.Mesh.Connected(), changed)
}

// reportAllTo is for a node that has just connected.
func (r *Relay) reportAllTo(node mesh.NodeID, leaders []*leader) {
	r.reporting.Lock()
	defer r.reporting.Unlock()
	r.sendReports([]mesh.NodeID{node}, leaders)
}

// sendReports needs r.reporting.
func (r *Relay) sendReports(to []mesh.NodeID, leaders []*leader) {
	for some := range slices.Chunk(leaders, reportsPerFrame) {
		var reports []report
		for _, l := range some {
			if news, isOpen := l.report(); isOpen {
				reports = append(reports, news)
			}
		}
		if len(reports) == 0 {
			continue
		}
		frame := wire.Encode(reports)
		for _, node := range to {
			r.Mesh.Send(node, mesh.ReportsFrame, frame)
		}
	}
}

// report also tells the term how large the queue is now.
func (l *leader) report() (news report, isOpen bool) {
	l.mu.Lock()
	local := l.local
	news = report{
		Queue:    l.queue.ID(),
		Term:     1, // a queue without replicas has no other
		LeaderID: l.id,
		Leads:    !l.hasEnded(),
		Awaited:  slices.Clone(l.awaited),
		Members:  l.members,
	}
	l.mu.Unlock()
	if local == nil {
		return report{}, false
	}

	news.Status, news.Activity = local.Peek()
	news.Storage = local.DiskTallies()
	news.Keys = local.Deduplication()
	if l.relay.atFirstLevel() {
		news.trimToFirstLevel()
	}
	if l.isReplicated() {
		news.Term = l.term.Number
		l.term.SetSize(news.Status.ReadyBytes + news.Status.UnackedBytes + news.Status.DelayedBytes)
	}
	return news, true
}

// earlyReport is of a queue whose declaration has yet to be applied here.
type earlyReport struct {
	from   mesh.NodeID
	report report
}

func (r *Relay) receiveReport(from mesh.NodeID, news report) {
	r.mu.Lock()
	p := r.proxies[news.Queue]
	isEarly := p == nil && news.Queue > r.lastQueueID // otherwise the queue is deleted
	if isEarly && news.Term >= r.earlyReports[news.Queue].report.Term {
		r.earlyReports[news.Queue] = earlyReport{from: from, report: news}
	}
	r.mu.Unlock()
	if p == nil {
		return
	}
	p.mu.Lock()
	defer p.actAndUnlock()
	p.takeReport(from, news)
}

// takeReport follows the leader of the highest term. It needs p.mu.
func (p *proxy) takeReport(from mesh.NodeID, news report) {
	last := p.report
	if news.Term < last.Term {
		return
	}
	isSameLeader := news.LeaderID == last.LeaderID
	if !news.Leads {
		if isSameLeader {
			p.forgetLeader()
		}
		return
	}
	if !isSameLeader || p.leaderNode != from {
		p.detach()
		p.leaderNode = from
		p.waitingSince = time.Now()
		if slices.Contains(news.Awaited, p.relay.Self) {
			p.engaged = true
		}
	}

	var counted queue.Activity // each leader counts from zero
	if isSameLeader {
		counted = last.Activity
	}
	p.activity = p.activity.Plus(news.Activity, +1).Plus(counted, -1)
	p.report = news
	if news.Members != nil && !slices.Equal(news.Members, last.Members) {
		p.relay.Observed(p.id, news.Members)
	}
	p.flagMeter()
}

// flagMeter has the sampler read the queue's counts, which it cannot before Start. It needs p.mu.
func (p *proxy) flagMeter() {
	meter := p.queue.Meter()
	if meter != nil && p.gone == nil && p.started {
		meter.Changed()
	}
}
