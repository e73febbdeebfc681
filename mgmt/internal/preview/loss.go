package preview

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/leveret/leveret/mgmt/internal/words"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost"
)

// Losses is the messages and queues of one vhost that an act would remove.
type Losses struct {
	Summary string `json:"summary"`
	vhost.Loss
	Expiring int         `json:"expiring_queues"`
	Total    int         `json:"total"`
	Queues   []QueueLoss `json:"queues"`

	expiringMessages int64
}

// QueueLoss is one queue's part in Losses.
type QueueLoss struct {
	Name    string `json:"name"`
	Summary string `json:"summary"`
	vhost.Loss
	// ExpiresIn is nil unless the queue would be deleted sooner than now, for want of use.
	ExpiresIn *int64 `json:"expires_in"`
	Messages  int64  `json:"messages"`
}

// Forecaster returns a Loss for each of the prospects, in their order.
type Forecaster func(*vhost.VHost, []vhost.Prospect) []vhost.Loss

// matters reports whether a prospect could remove a message or its queue.
func matters(p *vhost.Prospect) bool { return p.Threatens() || p.After.Expires < p.Before.Expires }

// Foresee says what the prospects would remove.
func Foresee(v *vhost.VHost, prospects []vhost.Prospect, forecast Forecaster) Losses {
	l := foreseeAll(v, prospects, forecast)
	l.trim()
	return l
}

func foreseeAll(v *vhost.VHost, prospects []vhost.Prospect, forecast Forecaster) Losses {
	all := Losses{Queues: []QueueLoss{}}
	for i, loss := range forecast(v, prospects) {
		if q := v.FindQueue(prospects[i].Queue); q != nil {
			all.add(v, &prospects[i], loss, q.Status())
		}
	}
	all.Summary = all.summary()
	return all
}

func (l *Losses) add(v *vhost.VHost, p *vhost.Prospect, loss vhost.Loss, status queue.Status) {
	item := QueueLoss{Name: p.Queue, Loss: loss, Messages: status.Ready + status.Unacked + status.Delayed}
	sentences := describeLoss(loss)
	if p.After.DeadLetters && loss.Destroyed+loss.Stranded > 0 {
		sentences = append(sentences, whyNotDeadLettered(v, p.Exchange))
	}
	if p.After.Expires < p.Before.Expires && status.Consumers == 0 && status.Parked == 0 {
		item.ExpiresIn = new(p.After.Expires)
		l.Expiring++
		l.expiringMessages += item.Messages
		sentences = append(sentences, fmt.Sprintf("The queue has no consumer, and will be deleted with its %s unless it is used within %s.",
			words.Count(item.Messages, "message"), words.Span(p.After.Expires)))
	}
	if len(sentences) == 0 {
		return
	}
	item.Summary = strings.Join(sentences, " ")
	l.Destroyed += loss.Destroyed
	l.DeadLettered += loss.DeadLettered
	l.Stranded += loss.Stranded
	l.AtMost = l.AtMost || loss.AtMost
	l.Total++
	l.Queues = append(l.Queues, item)
}

func whyNotDeadLettered(v *vhost.VHost, exchange string) string {
	if _, exists := v.Exchange(exchange); !exists {
		return fmt.Sprintf("The dead-letter exchange %q does not exist.", exchange)
	}
	return fmt.Sprintf("As dead letters they reach no other queue through %s.", words.Exchange(exchange))
}

func describeLoss(loss vhost.Loss) (sentences []string) {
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

func (l *Losses) summary() string {
	if l.Total == 0 {
		return "No message or queue is removed."
	}
	if l.Total == 1 {
		return l.Queues[0].Summary
	}
	sentences := describeLoss(l.Loss)
	if l.Expiring > 0 {
		sentences = append(sentences, fmt.Sprintf("%s with %s will be deleted unless used in time.",
			words.Count(l.Expiring, "queue"), words.Count(l.expiringMessages, "message")))
	}
	return strings.Join(sentences, " ")
}

// trim keeps the queues that lose the most.
func (l *Losses) trim() {
	slices.SortFunc(l.Queues, func(a, b QueueLoss) int {
		return cmp.Or(cmp.Compare(b.Destroyed, a.Destroyed), cmp.Compare(b.Total(), a.Total()), cmp.Compare(b.Messages, a.Messages), cmp.Compare(a.Name, b.Name))
	})
	l.Queues = l.Queues[:min(len(l.Queues), maxItems)]
}
