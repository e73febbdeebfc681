package forecast

import (
	"fmt"
	"slices"

	"github.com/leveret/leveret/message"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost"
)

// maxWays bounds the Letters of one Forecast.
const maxWays = 1000

// Amount sums up some messages. The sizes are those of their bodies.
type Amount struct {
	Count, Bytes      int64
	Smallest, Largest int64
	// AtMost says that there may be fewer, or smaller ones.
	AtMost bool
}

func (a *Amount) add(more Amount) {
	if a.Count == 0 {
		*a = more
		return
	}
	a.Count += more.Count
	a.Bytes += more.Bytes
	a.Smallest = min(a.Smallest, more.Smallest)
	a.Largest = max(a.Largest, more.Largest)
	a.AtMost = a.AtMost || more.AtMost
}

// beyond returns how many of the messages do not fit in a room, at most.
func (a Amount) beyond(count, bytes int64) (excess int64, exact bool) {
	tooMany := max(a.Count-count, 0)
	if a.Bytes <= bytes {
		return tooMany, true
	}
	tooLarge := a.Count - bytes/a.Largest
	return max(tooMany, tooLarge), tooMany >= tooLarge || a.Smallest == a.Largest
}

// part returns so many of the messages, of which it is not known which.
func (a Amount) part(count int64) Amount {
	if count < a.Count {
		a.Count = count
		a.Bytes = min(a.Bytes, count*a.Largest)
		a.AtMost = a.AtMost || a.Smallest != a.Largest
	}
	return a
}

// Letters are dead letters that go to the same queues.
type Letters struct {
	Amount
	// To are those queues. The one in which an exchange's messages wait has no name.
	To []string
	// Key is their routing key, and DiedIn the queues in their history.
	// Each is nil unless it is known to be the same for all.
	Key    *string
	DiedIn []string
	// Waiting says that they are dead already, and wait for a target.
	Waiting bool
}

// Add takes in more letters, and keeps what is true of them all. It leaves To alone.
func (l *Letters) Add(more Letters) {
	if l.Count == 0 {
		l.Key = more.Key
		l.DiedIn = more.DiedIn
	}
	l.add(more.Amount)
	if l.Key != nil && (more.Key == nil || *more.Key != *l.Key) {
		l.Key = nil
	}
	if more.DiedIn == nil || !slices.Equal(l.DiedIn, more.DiedIn) {
		l.DiedIn = nil
	}
}

// countRead routes a message that would die, as a dead letter is routed.
func (f *forecaster) countRead(m *queue.Browsed, death record.State) {
	size := int64(m.Message.BodySize())
	f.ownBytes += size
	f.overflowed = f.overflowed || death == record.Overflowed
	p := &f.prospect
	letter := Letters{Amount: Amount{Count: 1, Bytes: size, Smallest: size, Largest: size}, Waiting: f.waiting}
	if !p.After.DeadLetters {
		f.AddUntaken(letter, p.After)
		return
	}
	var c record.Content
	m.Message.Open(&c)
	if !c.DeadLetter {
		letter.DiedIn = []string{p.Queue}
	}
	history := message.RecordDeath(&c, p.Queue, death, 0)
	vhost.DeadLetterRule{Exchange: &p.Exchange, Key: p.Key}.Address(&c)
	if len(c.ExtraKeys) == 0 {
		letter.Key = new(string(c.RoutingKey))
	}
	reached, _ := f.route(&c)
	f.send(letter, reached, history.WouldCycle)
}

// countUnread counts messages of the queue's own that may die, and were not read.
func (f *forecaster) countUnread(count int64) {
	bytes := max(f.status.ReadyBytes+f.status.UnackedBytes-f.ownBytes, 0)
	amount := Amount{Count: count, Bytes: bytes, Largest: bytes, AtMost: true}
	f.sendUnread(Letters{Amount: amount, DiedIn: []string{}, Waiting: f.waiting})
}

// countDyingArrivals counts so many of the arriving dead letters as dying again here.
func (f *forecaster) countDyingArrivals(count int64) {
	dying := f.prospect.Arriving
	dying.Amount = dying.part(count)
	f.sendUnread(dying)
}

// sendUnread routes messages by what is known of them all, if that is enough.
func (f *forecaster) sendUnread(letters Letters) {
	p := &f.prospect
	if letters.Count == 0 {
		return
	}
	if !p.After.DeadLetters {
		f.AddUntaken(letters, p.After)
		return
	}
	if p.Key != nil {
		letters.Key = p.Key
	}
	var c record.Content
	if letters.Key != nil {
		c.RoutingKey = []byte(*letters.Key)
	}
	reached, by := f.route(&c)
	known := by == byNothing || by == byKey && letters.Key != nil
	if !known || letters.DiedIn == nil && len(reached) > 0 {
		f.giveUpOn(letters.Count)
		return
	}
	letters.DiedIn = append(slices.Clone(letters.DiedIn), p.Queue)
	f.send(letters, reached, func(name string) bool { return slices.Contains(letters.DiedIn, name) })
}

// giveUpOn assumes the worst of dead letters whose way is not known.
func (f *forecaster) giveUpOn(count int64) {
	f.Destroyed += count
	f.AtMost = true
	f.Unfollowed = true
}

// decider is what in a message decides its way.
type decider uint8

const (
	byNothing decider = iota
	byKey
	byMore
)

// route returns the names of the queues that a dead letter reaches.
func (f *forecaster) route(c *record.Content) (reached []string, by decider) {
	c.Exchange = []byte(f.prospect.Exchange)
	r := &f.router
	r.Lock(f.q.VHost(), nil)
	defer r.Unlock()
	if err := r.Enter(c.Exchange); err != nil {
		f.through.Add(f.prospect.Exchange)
		return nil, byNothing
	}
	r.Route(c)
	for _, q := range r.Queues() {
		reached = append(reached, q.Name())
	}
	for name, routing := range r.Exchanges() {
		// Once the default exchange finds its queue, nothing that is added can change that.
		if name != "" || len(reached) == 0 {
			f.through.Add(name)
		}
		if routing != "fanout" {
			by = byKey
		}
	}
	if !r.KeysDecide() {
		by = byMore
	}
	return reached, by
}

// send counts dead letters that are routed to the queues reached.
func (f *forecaster) send(letters Letters, reached []string, wouldCycle func(queue string) bool) {
	letters.To = slices.DeleteFunc(slices.Clone(reached), wouldCycle)
	switch {
	case len(reached) == 0:
		f.Unrouted = true
		f.AddUntaken(letters, f.prospect.After)
	case len(letters.To) == 0:
		f.Unrouted = true
		f.Destroyed += letters.Count // a cycle drops them, whatever the strategy
	default:
		f.addLetters(letters)
	}
}

func (f *forecaster) addLetters(letters Letters) {
	way := fmt.Sprintf("%q %t", letters.To, letters.Waiting)
	if len(f.Letters) == maxWays && !f.ways.Has(way) {
		f.giveUpOn(letters.Count)
		return
	}
	f.DeadLettered += letters.Count
	i := f.ways.Add(way)
	if i == len(f.Letters) {
		f.Letters = append(f.Letters, letters)
		return
	}
	f.Letters[i].Add(letters)
}
