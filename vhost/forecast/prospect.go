package forecast

import (
	"slices"

	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost"
	"github.com/leveret/leveret/vhost/setting"
)

// Prospect is what an act would leave a queue with. It can be sent to the node that leads the queue.
type Prospect struct {
	Queue         string
	Before, After queue.Settings
	// These two hold if After.DeadLetters does. With a nil Key, each letter keeps its own.
	Exchange string
	Key      *string
	// Redirects says that dead letters which wait for a target would be sent another way, or wait no longer.
	Redirects bool
	// Returning are the sorted numbers of the deliveries that would come back.
	Returning []record.Seq
	// Arriving are the dead letters that other queues would send it, all in one.
	Arriving Letters
}

// ProspectOfChange is for an act that would put other settings in force.
func ProspectOfChange(q *vhost.Queue, before, after setting.InForce) Prospect {
	rule := vhost.DeadLetterRuleOf(after)
	p := Prospect{Queue: q.Name(), Before: before.ForQueue(q.Type()), After: after.ForQueue(q.Type()), Key: rule.Key}
	if rule.Exchange != nil {
		p.Exchange = *rule.Exchange
	}
	changes := func(key string) bool { return before[key].Value != after[key].Value }
	p.Redirects = p.Before.AtLeastOnce && (!p.After.AtLeastOnce || changes(setting.DeadLetterExchange) || changes(setting.DeadLetterRoutingKey))
	return p
}

// ProspectOfEdit fails as the edit itself would.
func ProspectOfEdit(q *vhost.Queue, who vhost.Actor, c vhost.EditQueue) (Prospect, error) {
	before, after, err := q.PreviewEdit(who, c)
	if err != nil {
		return Prospect{}, err
	}
	return ProspectOfChange(q, before, after), nil
}

// ProspectAsItIs is for a queue whose settings the act leaves alone.
func ProspectAsItIs(q *vhost.Queue) Prospect {
	settings := q.Settings()
	return ProspectOfChange(q, settings, settings)
}

// ProspectOfReturn is for deliveries that would be given back with queue.Restore.
func ProspectOfReturn(q *vhost.Queue, held []queue.Handle) Prospect {
	p := ProspectAsItIs(q)
	p.Returning = q.Messages().Numbers(held)
	slices.Sort(p.Returning)
	return p
}

// Threatens reports whether any message could leave.
func (p *Prospect) Threatens() bool {
	return p.Arriving.Count > 0 || p.mayExpire() || p.mayOverflow() || p.Redirects
}

// Matters is false if the queue would lose nothing that it does not lose anyway, even with dead letters arriving.
func (p *Prospect) Matters() bool {
	keptAllArrivals := !hasLengthLimit(p.Before) && p.Before.MessageTTL > 0
	return p.Threatens() || p.After.Expires < p.Before.Expires || !keptAllArrivals || !p.KeepsAllArrivals()
}

// KeepsAllArrivals reports whether dead letters that arrive would change nothing in the queue's forecast.
func (p *Prospect) KeepsAllArrivals() bool {
	return !hasLengthLimit(p.After) && p.After.MessageTTL > 0 && !p.shortensTTL()
}

func hasLengthLimit(s queue.Settings) bool { return min(s.MaxLength, s.MaxBytes) != queue.Unlimited }

func (p *Prospect) shortensTTL() bool { return p.After.MessageTTL < p.Before.MessageTTL }

// mayExpire is true of any return, as a message may have a TTL of its own.
func (p *Prospect) mayExpire() bool {
	return len(p.Returning) > 0 || p.shortensTTL()
}

func (p *Prospect) mayOverflow() bool {
	before, after := &p.Before, &p.After
	if after.Overflow != queue.DropHead || !hasLengthLimit(*after) {
		return false
	}
	return len(p.Returning) > 0 || before.Overflow != queue.DropHead || after.MaxLength < before.MaxLength || after.MaxBytes < before.MaxBytes
}

// StopsRefusing reports whether the queue would take dead letters at the cost of others, where it now lets them wait.
func (p *Prospect) StopsRefusing() bool {
	return refusesWhenFull(p.Before) && !refusesWhenFull(p.After) && !p.KeepsAllArrivals()
}

func refusesWhenFull(s queue.Settings) bool {
	diverts := s.Overflow == queue.RejectAndDeadLetter && s.DeadLetters
	return s.Overflow != queue.DropHead && !diverts && s.MessageTTL > 0
}

func keepsLetters(s queue.Settings) bool { return s.AtLeastOnce && s.DeadLetters }

// mostThatLeave is exact if only the number of messages matters.
func (p *Prospect) mostThatLeave(status queue.Status) (most int64, exact bool) {
	returning := int64(len(p.Returning))
	switch {
	case p.shortensTTL():
		return status.Ready + returning, false
	case !p.mayOverflow():
		return returning, false
	case returning > 0 && p.After.MaxBytes == queue.Unlimited:
		return returning + max(status.Ready-p.After.MaxLength, 0), false
	case returning > 0 || status.ReadyBytes > p.After.MaxBytes:
		return status.Ready + returning, false
	}
	return max(status.Ready-p.After.MaxLength, 0), true
}
