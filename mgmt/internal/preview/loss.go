package preview

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/leveret/leveret/mgmt/internal/words"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost"
	"github.com/leveret/leveret/vhost/forecast"
)

// Losses is the messages and queues of one vhost that an act would remove. A
// message that dies again in its dead-letter queue counts in both queues.
type Losses struct {
	Summary string `json:"summary"`
	forecast.Loss
	Expiring int         `json:"expiring_queues"`
	Total    int         `json:"total"`
	Queues   []QueueLoss `json:"queues"`
	// InExpiringQueues counts the messages that would go with the Expiring.
	InExpiringQueues int64 `json:"-"`
}

// QueueLoss is one queue's part in Losses.
type QueueLoss struct {
	Name    string `json:"name"`
	Summary string `json:"summary"`
	forecast.Loss
	// ExpiresIn is nil unless the queue would be deleted sooner than now, for want of use.
	ExpiresIn *int64 `json:"expires_in"`
	Messages  int64  `json:"messages"`

	// overfilled names this queue, or one of its targets, if it cannot keep the dead letters that reach it.
	overfilled string
}

// Foresee says what an act on one queue would remove.
func Foresee(v *vhost.VHost, p forecast.Prospect, ask Forecaster) Losses {
	l := lossesOf(v, follow(v, []*forecast.Prospect{&p}, nil, ask))
	l.trim()
	return l
}

// lossesOf lists the queues that lose something, the worst first.
func lossesOf(v *vhost.VHost, outlooks map[string]*outlook) Losses {
	all := Losses{Queues: []QueueLoss{}}
	for name, o := range outlooks {
		q := v.FindQueue(name)
		if q == nil {
			continue
		}
		if item := o.loss(v, q.Status()); item.Summary != "" {
			all.add(item)
		}
	}
	slices.SortFunc(all.Queues, func(a, b QueueLoss) int {
		return cmp.Or(cmp.Compare(b.Destroyed, a.Destroyed), cmp.Compare(b.AtOnce(), a.AtOnce()), cmp.Compare(b.Messages, a.Messages), cmp.Compare(a.Name, b.Name))
	})
	all.Summary = all.summary()
	return all
}

// loss has no Summary if the queue loses nothing.
func (o *outlook) loss(v *vhost.VHost, status queue.Status) QueueLoss {
	p := o.prospect
	f := &o.forecast
	item := QueueLoss{Name: p.Queue, Loss: f.Loss, Messages: status.Ready + status.Unacked + status.Delayed}
	sentences := describeLoss(f.Loss)
	if f.Destroyed+f.Stranded > 0 {
		item.overfilled = o.refusedBy
		if f.Unrouted {
			sentences = append(sentences, whyUnrouted(v, p.Exchange))
		}
		if f.Unfollowed {
			sentences = append(sentences, "It is not known whether a queue will take them as dead letters.")
		}
	}
	if f.Overfilled && f.AtOnce() > 0 {
		item.overfilled = p.Queue
	}
	if item.overfilled != "" {
		sentences = append(sentences, describeOverfilled(item.overfilled))
	}
	if f.Later > 0 {
		sentences = append(sentences, describeLater(f.Loss, "within "+words.Span(p.After.MessageTTL)))
	}
	if p.After.Expires < p.Before.Expires && status.Consumers == 0 && status.Parked == 0 {
		item.ExpiresIn = new(p.After.Expires)
		sentences = append(sentences, fmt.Sprintf("The queue has no consumer, and will be deleted with its %s unless it is used within %s.",
			words.Count(item.Messages, "message"), words.Span(p.After.Expires)))
	}
	item.Summary = strings.Join(sentences, " ")
	return item
}

func (l *Losses) add(item QueueLoss) {
	l.Destroyed += item.Destroyed
	l.DeadLettered += item.DeadLettered
	l.Stranded += item.Stranded
	l.Later += item.Later
	l.AtMost = l.AtMost || item.AtMost
	if item.ExpiresIn != nil {
		l.Expiring++
		l.InExpiringQueues += item.Messages
	}
	l.Total++
	l.Queues = append(l.Queues, item)
}

func describeLoss(loss forecast.Loss) (sentences []string) {
	say := func(count int64, fate string) {
		if count == 0 {
			return
		}
		sentence := fmt.Sprintf("%s will %s.", words.Count(count, "message"), fate)
		if loss.AtMost {
			sentence = "Up to " + sentence
		}
		sentences = append(sentences, sentence)
	}
	say(loss.Destroyed, "be destroyed at once")
	say(loss.DeadLettered, "be dead-lettered at once")
	say(loss.Stranded, "be kept from consumers, waiting for a dead-letter target")
	return sentences
}

func whyUnrouted(v *vhost.VHost, exchange string) string {
	if _, exists := v.Exchange(exchange); !exists {
		return fmt.Sprintf("The dead-letter exchange %q does not exist.", exchange)
	}
	return fmt.Sprintf("As dead letters they reach no other queue through %s.", words.Exchange(exchange))
}

func describeOverfilled(queue string) string {
	return fmt.Sprintf("Queue %q cannot keep all the dead letters that reach it.", queue)
}

func describeLater(loss forecast.Loss, when string) string {
	noun := "message"
	if loss.AtOnce() > 0 {
		noun = "more message"
	}
	return fmt.Sprintf("%s will expire %s, if still there.", words.Count(loss.Later, noun), when)
}

// summary needs all the queues, in order.
func (l *Losses) summary() string {
	switch l.Total {
	case 0:
		return "No message or queue is removed."
	case 1:
		return l.Queues[0].Summary
	}
	var overfilled string
	for _, q := range l.Queues {
		overfilled = cmp.Or(overfilled, q.overfilled)
	}
	sentences := describeLoss(l.Loss)
	if overfilled != "" {
		sentences = append(sentences, describeOverfilled(overfilled))
	}
	if l.Later > 0 {
		sentences = append(sentences, describeLater(l.Loss, "later"))
	}
	if l.Expiring > 0 {
		sentences = append(sentences, fmt.Sprintf("%s with %s will be deleted unless used in time.",
			words.Count(l.Expiring, "queue"), words.Count(l.InExpiringQueues, "message")))
	}
	return strings.Join(sentences, " ")
}

// trim keeps the queues that lose the most.
func (l *Losses) trim() { l.Queues = l.Queues[:min(len(l.Queues), maxItems)] }
