package diagnose

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/leveret/leveret/internal/resource"
	"github.com/leveret/leveret/internal/stats"
	"github.com/leveret/leveret/link"
	"github.com/leveret/leveret/mgmt/internal/words"
	"github.com/leveret/leveret/persist"
	"github.com/leveret/leveret/vhost"
)

const (
	maxItems          = 100
	maxExaminedQueues = 2000
	recent            = 10 * time.Minute
	certificateNotice = 30 * 24 * time.Hour
)

// Attention is what needs it, the worst first.
type Attention struct {
	Total int    `json:"total"`
	Items []Item `json:"items"`
}

// Item is a finding, and what it is about.
type Item struct {
	Finding
	Kind  string `json:"kind"`
	VHost string `json:"vhost"`
	Name  string `json:"name"`
}

// Node is what the asker may know of the node itself.
type Node struct {
	Alarms resource.Alarms
	// CertificatesExpire says when, by the listener's protocol.
	CertificatesExpire map[string]time.Time
	// ClosedVHosts counts those whose totals the asker sees, but not their queues.
	ClosedVHosts int64
	// Links are those that run on the node.
	Links []link.Status
	// Concerns are about its settings.
	Concerns []string
	// Trouble is the node's damage.
	Trouble persist.Trouble
	// ShowsOwnDamage includes the damage that belongs to no queue of the vhosts that are looked over.
	ShowsOwnDamage bool
}

// Attention looks over the node and some of its vhosts.
func (d Doctor) Attention(node Node, hosts []*vhost.VHost) Attention {
	items := slices.Concat(d.nodeItems(node), d.damageItems(node, hosts), d.clusterItems(hosts), d.queueItems(hosts), alternateItems(hosts),
		d.droppedDelayItems(hosts), linkItems(node.Links, hosts), d.unroutableItems(hosts), d.errorItems(hosts))
	slices.SortStableFunc(items, func(a, b Item) int { return worstFirst(a.Severity, b.Severity) })
	return Attention{len(items), append([]Item{}, items[:min(len(items), maxItems)]...)}
}

func (d Doctor) nodeItems(node Node) (items []Item) {
	add := func(f Finding) { items = append(items, Item{f, "node", "", d.Hub.NodeName}) }
	if reason := node.Alarms.Reason(); reason != "" {
		add(Finding{"alarm", Critical, "Publishers are blocked, as the node is " + reason + ".", "Consume or purge the longest queues, or give the node more room."})
	}
	for _, protocol := range slices.Sorted(maps.Keys(node.CertificatesExpire)) {
		left := node.CertificatesExpire[protocol].Sub(d.Now)
		if left > certificateNotice {
			continue
		}
		severity, when := Critical, "has expired"
		if left > 0 {
			severity, when = Warning, "expires in "+words.Span(left.Milliseconds())
		}
		add(Finding{"certificate_expiring", severity, fmt.Sprintf("The certificate of the %s listener %s.", protocol, when), "Renew it."})
	}
	for _, concern := range node.Concerns {
		add(Finding{"setting", Warning, concern + ".", "The entry goes at the first start after that is mended."})
	}
	if node.ClosedVHosts > 0 {
		add(Finding{
			"vhosts_closed", Info, "This leaves out the queues, errors and unroutable keys of " + words.Count(node.ClosedVHosts, "vhost") + " where you have no permission.",
			"Ask for a permission there. One whose patterns are all empty is enough.",
		})
	}
	return items
}

func (d Doctor) queueItems(hosts []*vhost.VHost) (items []Item) {
	shown := namesOf(hosts)
	consumers := d.consumersByQueue(func(name string) bool { return shown[name] })
	for _, q := range d.suspects(hosts) {
		for _, f := range d.causes(d.examine(q, consumers[q])) {
			if f.Code != waitingToExpire {
				items = append(items, Item{f, "queue", q.VHost().Name(), q.Name()})
			}
		}
	}
	return items
}

// suspect is a queue that may need attention.
type suspect struct {
	*vhost.Queue
	urgency urgency
	length  int64
}

type urgency uint8

const (
	quiet urgency = iota
	busy
	hasMishap // it has dropped, parked or miscounted messages
)

// suspect reports false for a queue with which nothing can be wrong.
func (d Doctor) suspect(q *vhost.Queue) (suspect, bool) {
	status := q.Status()
	s := suspect{Queue: q, length: status.Ready + status.Unacked}
	dropped, _ := d.unexpectedDiscards(q)
	switch {
	case dropped > 0 || status.Parked > 0 || status.Unexplained != 0:
		s.urgency = hasMishap
	case s.length == 0:
		_, missing := q.MissingDeadLetterExchange()
		return s, missing
	case status.Consumers > 0 || q.Meter().Rate(stats.Publish) > 0:
		s.urgency = busy
	}
	return s, true
}

func mostSuspectFirst(a, b suspect) int {
	if order := cmp.Or(cmp.Compare(b.urgency, a.urgency), cmp.Compare(b.length, a.length)); order != 0 {
		return order
	}
	return cmp.Or(cmp.Compare(a.VHost().Name(), b.VHost().Name()), cmp.Compare(a.Name(), b.Name()))
}

// suspects returns the queues that are most worth examining, in that order.
func (d Doctor) suspects(hosts []*vhost.VHost) (queues []*vhost.Queue) {
	var all []suspect
	for _, v := range hosts {
		for _, q := range v.Queues() {
			if s, is := d.suspect(q); is {
				all = append(all, s)
			}
		}
	}
	slices.SortFunc(all, mostSuspectFirst)
	for _, s := range all[:min(len(all), maxExaminedQueues)] {
		queues = append(queues, s.Queue)
	}
	return queues
}

func alternateItems(hosts []*vhost.VHost) (items []Item) {
	for _, v := range hosts {
		missing := v.MissingAlternates()
		for _, name := range slices.Sorted(maps.Keys(missing)) {
			items = append(items, Item{Finding{
				"alternate_exchange_missing", Warning, fmt.Sprintf("Its alternate exchange %q does not exist, so what it cannot route goes nowhere.", missing[name]),
				"Declare the exchange and bind a queue to it, or correct the name.",
			}, "exchange", v.Name(), name})
		}
	}
	return items
}
