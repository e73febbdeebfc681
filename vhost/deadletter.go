package vhost

import (
	"slices"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/internal/senders"
	"github.com/leveret/leveret/message"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost/setting"
)

func (q *Queue) deadLetter(letters []queue.Letter) []<-chan struct{} {
	b := Batch{vhost: q.vhost, From: q.sender(senders.DeadLetters, q.stored.name), as: deadLettered, letters: true}
	b.checkLease(q.vhost)
	takers, atLeastOnce := q.routeLetters(&b, letters)
	out := b.DeliverInUnit(nil)
	out.countTakers(takers)
	out.Owed.followLetters(letters)
	for i := range letters {
		letters[i].Taken = takers[i] > 0
		letters[i].Kept = letters[i].Kept || atLeastOnce && takers[i] == 0
	}
	for _, i := range out.Failed {
		letters[i].Kept = true
	}
	return out.Congested
}

// routeLetters returns how many targets each letter has, or -1 for one that
// has nowhere to go and never will.
func (q *Queue) routeLetters(b *Batch, letters []queue.Letter) (targets []int, atLeastOnce bool) {
	v := q.vhost
	v.mu.RLock()
	defer v.mu.RUnlock()
	targets = make([]int, len(letters))
	atLeastOnce = q.keepsLetters.Load()
	target := q.deadLetters
	if target == nil {
		return targets, atLeastOnce
	}
	x := v.exchanges[string(target.exchange)]
	if x == nil {
		q.warnOnce("its dead-letter exchange does not exist")
		return targets, atLeastOnce
	}
	now := amqp.Timestamp(v.env.Queues.Clock.Now().Unix())
	for i := range letters {
		letter := &letters[i]
		p := new(Publish)
		letter.Message.Open(&p.Content)
		// A quorum queue has confirmed it as lasting, whatever its delivery mode.
		p.Persistent = p.Persistent || atLeastOnce && q.durable && q.kind == setting.Quorum
		history := message.RecordDeath(&p.Content, q.stored.name, letter.Reason, now)
		if p.Exchange = target.exchange; target.replacesKey {
			p.RoutingKey, p.ExtraKeys = target.key, nil
		}
		if err := message.Make(&p.Content, message.Forwarded()); err != nil {
			q.warnOnce(err.Error())
			letter.Kept = true
			b.count++ // the batch numbers its messages as the letters are numbered
			continue
		}
		b.router.route(v, x, &p.Content)
		reached := b.router.queues.members
		onward := slices.DeleteFunc(append(b.stretchTargets[:0], reached...), func(to *Queue) bool { return history.WouldCycle(to.Name()) })
		if !b.takesLetter(v, letter, onward) {
			letter.Later = true
			break
		}
		b.addLetter(letter, p, onward)
		cycles := len(reached) - len(onward)
		if targets[i] = p.Targets - cycles; cycles > 0 {
			q.warnOnce("its dead letters go round in a cycle, and are dropped where they would re-enter a queue")
			if targets[i] == 0 {
				targets[i] = -1
			}
		}
	}
	return targets, atLeastOnce
}

// addLetter is addAlone for a letter that has become p. It sets the letter's Cost.
func (b *Batch) addLetter(letter *queue.Letter, p *Publish, targets []*Queue) {
	before := b.cost
	b.addAlone(p, targets)
	letter.Cost = b.cost - before
}

func (q *Queue) warnOnce(problem string) {
	if q.loggedDrop.CompareAndSwap(false, true) {
		q.vhost.env.Log.Warn().Str("vhost", q.vhost.name).Str("queue", q.stored.name).Msg("a queue cannot dead-letter: " + problem)
	}
}
