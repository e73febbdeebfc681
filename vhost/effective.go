package vhost

import (
	"strconv"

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

// Setting is a value in force on a queue.
type Setting struct {
	Value  any
	Source Source
}

const quorumDeliveryLimit int64 = 20

// inForce returns q's settings by policy key. The vhost must be locked.
func (q *Queue) inForce() map[string]Setting {
	kind, policy, operator := q.kind, q.policy.definition(), q.operatorPolicy.definition()
	from := func(t amqp.Table, name string, source Source) Setting {
		if value, _ := t.Get(name); value != nil {
			return Setting{value, source}
		}
		return Setting{}
	}
	result := map[string]Setting{}
	for _, s := range settings {
		if !s.has(byArgument) || !s.suits(kind) {
			continue
		}
		own := from(q.stored.arguments, s.argument(), FromArgument)
		if _, edited := q.stored.edits.Get(s.argument()); edited {
			own = from(q.stored.edits, s.argument(), FromEdit)
		}
		if value := s.choose(kind, own, from(policy, s.key, FromPolicy), from(operator, s.key, FromOperatorPolicy)); value.Value != nil {
			result[s.key] = value
		}
	}
	if _, set := result["delivery-limit"]; !set && kind == Quorum {
		result["delivery-limit"] = Setting{quorumDeliveryLimit, FromDefault}
	}
	if q.mayFederate() {
		q.policy.addFederation(result)
	}
	return result
}

// choose ranks the sources as RabbitMQ does. An edit, which RabbitMQ lacks,
// takes the place of both the argument and the policy.
func (s *setting) choose(kind QueueType, own, policy, operator Setting) Setting {
	if own.Source == FromEdit {
		policy = Setting{}
	}
	switch {
	case s.has(lowestWins):
		return lowest(lowest(own, policy), operator)
	case own.Source == FromEdit:
		return firstSet(operator, own)
	case s.has(policyWins) || s.key == "overflow" && kind == Quorum:
		return firstSet(operator, policy, own)
	}
	return firstSet(own, operator, policy)
}

func firstSet(candidates ...Setting) Setting {
	for _, c := range candidates {
		if c.Value != nil {
			return c
		}
	}
	return Setting{}
}

func lowest(a, b Setting) Setting {
	if a.Value == nil || b.Value != nil && b.limit() < a.limit() {
		return b
	}
	return a
}

// limit reads a number for which unset and negative both mean no limit.
func (s Setting) limit() int64 {
	if n, ok := amqp.Integer(s.Value); ok && n >= 0 {
		return n
	}
	return queue.Unlimited
}

// deadLetterTarget is where a queue's dead messages go.
type deadLetterTarget struct {
	exchange, key []byte
	replacesKey   bool
}

// resolve works out what is in force on q, keeps the vhost's part of it and
// returns the queue's. The vhost must be locked.
func (v *VHost) resolve(q *Queue) queue.Settings {
	q.policy = v.policyFor(q.stored.name, q.kind.applyTo(), false)
	q.operatorPolicy = v.policyFor(q.stored.name, q.kind.applyTo(), true)
	if q.mayFederate() {
		v.federate(End{Name: q.stored.name}, q.policy)
	}
	set := q.inForce()
	priority, _ := amqp.Integer(set["max-priority"].Value)
	s := queue.Settings{
		MessageTTL:    set["message-ttl"].limit(),
		Expires:       set["expires"].limit(),
		MaxLength:     set["max-length"].limit(),
		MaxBytes:      set["max-length-bytes"].limit(),
		DeliveryLimit: set["delivery-limit"].limit(),
		MaxPriority:   uint8(priority),
		SingleActive:  set["single-active-consumer"].Value == true,
		Lazy:          set["queue-mode"].Value == "lazy",
		Quorum:        q.kind == Quorum,
		Retry:         retryRule(set),
	}
	s.KeepsAll = v.env.Cluster != nil
	q.replicas.Store(int32(q.replicaCount(set)))
	if rule := keyRuleOf(set["message-deduplication"].Value == true, set); v.env.Cluster == nil {
		q.configureScreen(v, q.ID(), rule)
	} else {
		q.setKeyRule(rule)
	}
	if age, ok := set["max-age"].Value.(string); ok {
		s.MessageTTL = ageMillis(age)
	}
	switch set["overflow"].Value {
	case "reject-publish":
		s.Overflow = queue.Reject
	case "reject-publish-dlx":
		s.Overflow = queue.RejectAndDeadLetter
	}
	s.AtLeastOnce = set["dead-letter-strategy"].Value == "at-least-once"
	q.deadLetters, q.keepsLetters = nil, s.AtLeastOnce
	if exchange, ok := set["dead-letter-exchange"].Value.(string); ok {
		key, replacesKey := set["dead-letter-routing-key"].Value.(string)
		s.DeadLetters = true
		q.deadLetters = &deadLetterTarget{[]byte(exchange), []byte(key), replacesKey}
	}
	timeout := int64(-1)
	if t := set["consumer-timeout"]; t.Value != nil {
		timeout = t.limit()
	}
	q.consumerTimeout.Store(timeout)
	return s
}

var retriedReturns = map[any]queue.Returns{"failed": queue.Failures, "returned": queue.Requeues, "all": queue.Failures | queue.Requeues}

func retryRule(set map[string]Setting) queue.Retry {
	r := queue.Retry{After: retriedReturns[set["delayed-retry-type"].Value], Min: set["delayed-retry-min"].limit(), Max: set["delayed-retry-max"].limit()}
	if r.After == 0 || r.Min == queue.Unlimited {
		return queue.Retry{}
	}
	if r.Multiplier, _ = number(set["delayed-retry-multiplier"].Value); r.Max == queue.Unlimited && r.Multiplier == 0 {
		r.Max = r.Min
	}
	r.Max = min(r.Max, maxMillis)
	return r
}

// ageMillis reads a value that isAge allows.
func ageMillis(age string) int64 {
	const day = 24 * 60 * 60
	unit := 1000 * map[byte]int64{'s': 1, 'm': 60, 'h': 60 * 60, 'D': day, 'M': 30 * day, 'Y': 365 * day}[age[len(age)-1]]
	n, err := strconv.ParseInt(age[:len(age)-1], 10, 64)
	if err != nil || n > queue.Unlimited/unit {
		return queue.Unlimited
	}
	return n * unit
}

// EditQueue changes a queue's arguments in place. A void value takes one away.
type EditQueue struct {
	Name      string
	Arguments amqp.Table
	Owner     Owner
}

func (c EditQueue) apply(v *VHost, out *Result) error {
	q := v.queues[c.Name]
	if q == nil {
		return v.notFound("queue", c.Name)
	}
	if err := q.checkAccess(c.Owner); err != nil {
		return err
	}
	edits := q.stored.edits
	for _, field := range c.Arguments {
		switch s := argumentSetting(field.Name); {
		case s == nil || !s.has(byEdit):
			return amqp.Errorf(amqp.PreconditionFailed, "invalid arg '%s' for %s: an edit can change only %s",
				field.Name, q.String(), keysWith(byEdit, "x-"))
		case field.Value != nil:
			if err := s.check(q.String(), q.kind, field.Value); err != nil {
				return err
			}
		}
		edits = edits.With(field.Name, field.Value)
	}
	if err := checkTogether(q.String(), edited(q.stored.arguments, edits)); err != nil {
		return err
	}
	q.stored.edits = edits
	q.configure(v.resolve(q))
	q.save(out)
	return nil
}

func edited(arguments, edits amqp.Table) amqp.Table {
	for _, field := range edits {
		if arguments = arguments.Without(field.Name); field.Value != nil {
			arguments = arguments.With(field.Name, field.Value)
		}
	}
	return arguments
}
