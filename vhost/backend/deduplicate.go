package backend

import (
	"slices"

	"github.com/leveret/leveret/message"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/queue/dedup"
	"github.com/leveret/leveret/vhost/setting"
)

// A queue drops its repeats where it is led, so a key is in the commit that holds
// its message. With a window, the keys are in a deduplication filter. Without one,
// package queue finds them among its messages.

// Deduplication is what a queue or an exchange remembers, and has dropped since the node started.
type Deduplication struct {
	Keys    int64
	Dropped int64
}

func (c *common) Deduplicate(rule *KeyRule) {
	if rule.isWindow() {
		c.Filter().Resize(rule.size)
	} else if filter := c.filter.Load(); filter != nil {
		filter.Resize(0)
	}
	c.rule.Store(rule)
}

func (c *common) Filter() *dedup.Filter {
	if c.filter.Load() == nil {
		c.filter.CompareAndSwap(nil, dedup.Open(c.env, c.ID, c.Durable, c.bookDuplicates))
	}
	return c.filter.Load()
}

func (c *common) CloseKeys() {
	if filter := c.filter.Load(); filter != nil {
		filter.Close()
	}
}

func (c *common) CheckKeys() *dedup.Check { return c.Filter().NewCheck() }

// KeyOf implements queue.Parent.
func (c *common) KeyOf(m record.Message) []byte {
	rule := c.rule.Load()
	if !rule.WhileQueued() {
		return nil
	}
	return rule.Key(message.Headers(m))
}

func (c *common) Keeps(persistent bool) bool {
	return c.Durable && (persistent || c.Type != setting.Classic || c.term != nil)
}

// windowFor returns nil unless such messages must pass the filter.
func (c *common) windowFor(as Admission) *KeyRule {
	if rule := c.rule.Load(); rule.isWindow() && as.isDeduplicated() {
		return rule
	}
	return nil
}

// selection is some of a batch's messages.
type selection struct {
	messages []record.Message
	indexes  []int // of each in the batch
}

func (s *selection) add(index int, m record.Message) {
	s.messages = append(s.messages, m)
	s.indexes = append(s.indexes, index)
}

// renumber turns indexes in the selection into those in the batch.
func (s *selection) renumber(indexes []int) {
	for i, index := range indexes {
		indexes[i] = s.indexes[index]
	}
}

// windowKey returns nil for a message that can be no repeat. A dead letter comes as a publish at the end of a delay.
func windowKey(rule *KeyRule, m record.Message) []byte {
	if m.DeadLetter() {
		return nil
	}
	return rule.Key(message.Headers(m))
}

// unseen returns the messages whose keys the filter does not have now. It changes nothing.
func (c *common) unseen(rule *KeyRule, messages []record.Message) (unseen selection) {
	for i, m := range messages {
		key := windowKey(rule, m)
		if key == nil || c.Filter().Stand([][]byte{key}).Numbers[0] == 0 {
			unseen.add(i, m)
		}
	}
	return unseen
}

// taker adds messages to a queue.
type taker func([]record.Message, Arrival) (queue.Appended, error)

// appendUnseen has take add the messages that are no repeats, and stores their keys in the same commit.
func (c *common) appendUnseen(rule *KeyRule, messages []record.Message, how Arrival, take taker) (result queue.Appended, err error) {
	check := c.CheckKeys()
	probes := make([]*dedup.Probe, len(messages))
	hasKeys := false
	for i, m := range messages {
		if key := windowKey(rule, m); key != nil {
			probes[i] = check.Add(key, rule.TTL(message.Headers(m)))
			hasKeys = true
		}
	}
	if !hasKeys {
		return take(messages, how)
	}
	_ = check.Read() // only a far one fails
	if how.InUnit {
		return c.takeClaimed(check, probes, messages, how, take)
	}
	c.env.Journal.Atomically(func() { result, err = c.takeClaimed(check, probes, messages, how, take) })
	return result, err
}

// takeClaimed runs in a unit of the journal. A message with no key has a nil probe.
func (c *common) takeClaimed(check *dedup.Check, probes []*dedup.Probe, messages []record.Message, how Arrival, take taker) (queue.Appended, error) {
	dedup.Begin(check)
	var fresh selection
	for i, m := range messages {
		if probes[i] == nil || probes[i].Claim(i, c.Keeps(m.Persistent())) {
			fresh.add(i, m)
		}
	}
	result, err := take(fresh.messages, how)
	fresh.renumber(result.Refused)

	refused := slices.Clone(result.Refused)
	wasRefused := func(index int) bool {
		_, found := slices.BinarySearch(refused, index)
		return found
	}
	for i, p := range probes {
		switch {
		case p == nil || err != nil:
		case p.Claimed() && !wasRefused(i): // one that is refused will be sent again, and so leaves no key
			p.Keep(c.Keeps(messages[i].Persistent()))
		case wasRefused(p.Original()):
			result.Refused = append(result.Refused, i)
		}
	}
	if congested := check.End(how.Receipt); result.Congested == nil {
		result.Congested = congested
	}
	return result, err
}

// countKeys takes each message of a queue with no window to have a key.
func (c *common) countKeys(peek func() (queue.Status, queue.Activity)) (counts Deduplication) {
	rule := c.rule.Load()
	if rule == nil || c.Resigned() {
		return counts
	}
	status, activity := peek()
	if rule.whileQueued {
		counts.Keys = status.Ready + status.Unacked + status.Delayed
	} else {
		counts.Keys = c.Filter().Keys()
	}
	for _, exit := range activity.Exits() {
		if exit.Reason == queue.Duplicate {
			counts.Dropped = exit.Count
		}
	}
	return counts
}
