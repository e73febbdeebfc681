package setting

import (
	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/queue"
)

// Source says where a value in force comes from.
type Source string

// A queue's type gives the defaults.
const (
	FromArgument       Source = "argument"
	FromPolicy         Source = "policy"
	FromOperatorPolicy Source = "operator policy"
	FromEdit           Source = "edit"
	FromDefault        Source = "default"
)

// Choice is a value in force, and its source.
type Choice struct {
	Value  any
	Source Source
}

const quorumDeliveryLimit int64 = 20

// InForce is what holds for a queue or an exchange, by policy key.
type InForce map[string]Choice

// Sources are all that have a say in a queue's settings.
type Sources struct {
	// Arguments are as declared, with the type that the queue got.
	Arguments, Edits amqp.Table
	Policy, Operator amqp.Table
}

// InForce ranks the sources.
func (q Sources) InForce() InForce {
	kind := TypeOf(q.Arguments)
	from := func(t amqp.Table, name string, source Source) Choice {
		if value, _ := t.Get(name); value != nil {
			return Choice{value, source}
		}
		return Choice{}
	}
	result := InForce{}
	for _, s := range rows {
		if !s.has(byArgument) || !s.suits(kind) {
			continue
		}
		own := from(q.Arguments, s.argument(), FromArgument)
		if _, edited := q.Edits.Get(s.argument()); edited {
			own = from(q.Edits, s.argument(), FromEdit)
		}
		chosen := s.choose(kind, own, from(q.Policy, s.key, FromPolicy), from(q.Operator, s.key, FromOperatorPolicy))
		if chosen.Value != nil {
			result[s.key] = chosen
		}
	}
	if _, set := result[DeliveryLimit]; !set && kind == Quorum {
		result[DeliveryLimit] = Choice{quorumDeliveryLimit, FromDefault}
	}
	if MayFederate(q.Arguments) {
		result.AddFederation(q.Policy)
	}
	return result
}

// choose ranks the sources as RabbitMQ does. An edit, which RabbitMQ lacks,
// takes the place of both the argument and the policy.
func (s *row) choose(kind QueueType, own, policy, operator Choice) Choice {
	if own.Source == FromEdit {
		policy = Choice{}
	}
	switch {
	case s.has(lowestWins):
		return lowest(lowest(own, policy), operator)
	case own.Source == FromEdit:
		return firstSet(operator, own)
	case s.has(policyWins) || s.key == Overflow && kind == Quorum:
		return firstSet(operator, policy, own)
	}
	return firstSet(own, operator, policy)
}

func firstSet(candidates ...Choice) Choice {
	for _, c := range candidates {
		if c.Value != nil {
			return c
		}
	}
	return Choice{}
}

func lowest(a, b Choice) Choice {
	if a.Value == nil || b.Value != nil && b.Limit() < a.Limit() {
		return b
	}
	return a
}

// Limit reads a number for which unset and negative both mean no limit.
func (s Choice) Limit() int64 {
	if n, ok := amqp.Integer(s.Value); ok && n >= 0 {
		return n
	}
	return queue.Unlimited
}

// ForQueue returns the part that a queue of the given type acts on itself.
func (set InForce) ForQueue(kind QueueType) queue.Settings {
	priority, _ := amqp.Integer(set[MaxPriority].Value)
	s := queue.Settings{
		MessageTTL:    set[MessageTTL].Limit(),
		Expires:       set[Expires].Limit(),
		MaxLength:     set[MaxLength].Limit(),
		MaxBytes:      set[MaxLengthBytes].Limit(),
		DeliveryLimit: set[DeliveryLimit].Limit(),
		MaxPriority:   uint8(priority),
		SingleActive:  set[SingleActiveConsumer].Value == true,
		Lazy:          set[QueueMode].Value == "lazy",
		Quorum:        kind == Quorum,
		Parks:         set[DeliveryLimit].Source == FromDefault,
	}
	s.RetryAfter, s.Retry = retryRule(set)
	if age, ok := set[MaxAge].Value.(string); ok {
		s.MessageTTL = AgeMillis(age)
	}
	switch set[Overflow].Value {
	case "reject-publish":
		s.Overflow = queue.Reject
	case "reject-publish-dlx":
		s.Overflow = queue.RejectAndDeadLetter
	}
	s.AtLeastOnce = set[DeadLetterStrategy].Value == "at-least-once"
	_, s.DeadLetters = set[DeadLetterExchange].Value.(string)
	return s
}

var retriedReturns = map[any]queue.Returns{"failed": queue.Failures, "returned": queue.Requeues, "all": queue.Failures | queue.Requeues}

func retryRule(set InForce) (queue.Returns, queue.Retry) {
	after := retriedReturns[set[DelayedRetryType].Value]
	r := queue.Retry{Min: set[DelayedRetryMin].Limit(), Max: set[DelayedRetryMax].Limit()}
	if after == 0 || r.Min == queue.Unlimited {
		return 0, queue.Retry{}
	}
	r.Multiplier, _ = amqp.Number(set[DelayedRetryMultiplier].Value)
	if r.Max == queue.Unlimited && r.Multiplier == 0 {
		r.Max = r.Min
	}
	r.Max = min(r.Max, amqp.MaxMillis)
	return after, r
}
