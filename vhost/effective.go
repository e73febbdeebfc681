package vhost

import (
	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost/backend"
	"github.com/leveret/leveret/vhost/setting"
)

// This file works out what is in force, from arguments, edits and policies.

// rules are what is in force on a queue besides its queue.Settings. They are replaced whole, and read with no lock.
type rules struct {
	replicas        setting.ReplicaCount
	consumerTimeout int64 // milliseconds, or negative if the node's holds
	deadLetters     DeadLetterRule
	keys            *backend.KeyRule // nil unless it deduplicates
}

// DeadLetterRule says what becomes of a queue's dead messages.
type DeadLetterRule struct {
	// Exchange is nil if the queue has none. Key is nil if each letter keeps its own.
	Exchange *string
	Key      *string
	// AtLeastOnce says that a letter waits until a target takes it.
	AtLeastOnce bool
}

// DeadLetterRuleOf returns the rule in some settings.
func DeadLetterRuleOf(set setting.InForce) DeadLetterRule {
	rule := DeadLetterRule{AtLeastOnce: set[setting.DeadLetterStrategy].Value == "at-least-once"}
	if exchange, ok := set[setting.DeadLetterExchange].Value.(string); ok {
		rule.Exchange = &exchange
	}
	if key, ok := set[setting.DeadLetterRoutingKey].Value.(string); ok {
		rule.Key = &key
	}
	return rule
}

// Address gives a dead letter the rule's exchange, which must not be nil, and its key.
func (r DeadLetterRule) Address(c *record.Content) {
	c.Exchange = []byte(*r.Exchange)
	if r.Key != nil {
		c.RoutingKey = []byte(*r.Key)
		c.ExtraKeys = nil
	}
}

// DeadLetterRule returns the one in force.
func (q *Queue) DeadLetterRule() DeadLetterRule { return q.rules.Load().deadLetters }

// KeyRule returns by what the queue deduplicates, or the exchange whose storage it is, or nil.
func (q *Queue) KeyRule() *backend.KeyRule { return q.rules.Load().keys }

// ConsumerTimeout returns the milliseconds for which a delivery may stay
// unacknowledged, if the queue has a say in it.
func (q *Queue) ConsumerTimeout() (millis int64, set bool) {
	millis = q.rules.Load().consumerTimeout
	return millis, millis >= 0
}

// Sources returns all that has a say in the queue's settings.
func (q *Queue) Sources() setting.Sources {
	q.vhost.mu.RLock()
	defer q.vhost.mu.RUnlock()
	return q.sources()
}

// Settings returns each value in force and its source, by policy key.
func (q *Queue) Settings() setting.InForce { return q.Sources().InForce() }

func (q *Queue) sources() setting.Sources {
	return setting.Sources{
		Arguments: q.stored.arguments, Edits: q.stored.edits, Policy: q.policy.definition(), Operator: q.operatorPolicy.definition(),
	}
}

// resolve finds the queue's policies, sets its rules, and returns the settings for its backend.
func (q *Queue) resolve() queue.Settings {
	v := q.vhost
	q.policy = v.policies.For(q.Name(), q.kind, false)
	q.operatorPolicy = v.policies.For(q.Name(), q.kind, true)
	if setting.MayFederate(q.stored.arguments) {
		v.federate(End{Name: q.Name()}, q.policy)
	}
	sources := q.sources()
	set := sources.InForce()

	r := &rules{replicas: sources.Replicas(set), consumerTimeout: -1, deadLetters: DeadLetterRuleOf(set)}
	if timeout := set[setting.ConsumerTimeout]; timeout.Value != nil {
		r.consumerTimeout = timeout.Limit()
	}
	if set[setting.MessageDeduplication].Value == true {
		r.keys = q.newKeyRule(set)
	}
	q.rules.Store(r)

	settings := set.ForQueue(q.kind)
	settings.KnowsKeys = r.keys.WhileQueued()
	// A link deletes its emptied queue, of which its last connection may still hold messages.
	_, settings.HeldIsUse = q.stored.arguments.Get(setting.PurposeArgument)
	return settings
}

// reconfigure puts a change of the queue's edits or policies in force.
func (q *Queue) reconfigure() {
	settings := q.resolve()
	q.messages.Deduplicate(q.KeyRule())
	q.messages.Configure(settings)
}

// newKeyRule is for a queue that deduplicates, or for the storage of such an exchange.
func (q *Queue) newKeyRule(set setting.InForce) *backend.KeyRule {
	env := q.vhost.env
	size, _ := amqp.Integer(set[setting.CacheSize].Value)
	switch {
	case size > 0:
	case env.AsFirstRelease():
		size = firstWindow
	default:
		size = 0
		env.RaiseFormat() // or the next start would take this definition for the first release's
	}
	return backend.NewKeyRule(q.Spec(), set, size)
}

func (d *DeclareExchange) inForce(p *Policy) setting.InForce {
	set := setting.OfExchange(d.Arguments, p.definition())
	if d.mayFederate() {
		set.AddFederation(p.definition())
	}
	return set
}

func (d *DeclareExchange) deduplicates(set setting.InForce) bool {
	byType := d.Type == deduplicatingType || d.Type == delayingType && d.delayedType() == deduplicatingType
	return byType || set[setting.MessageDeduplication].Value == true
}

// configureExchange puts the exchange's settings in force.
func (v *VHost) configureExchange(x *exchangeNode, out *Result) {
	d := &x.declared
	if !x.isDefault() {
		x.policy = v.policies.forExchange(d.Name)
	}
	if d.mayFederate() {
		v.federate(x.end(), x.policy)
	}
	set := d.inForce(x.policy)
	x.alternate, _ = set[setting.AlternateExchange].Value.(string)

	delays := d.Type == delayingType || set[setting.DelayedMessage].Value == true
	deduplicates := d.deduplicates(set)
	// No id may be drawn outside a command, so a storage that is missing waits for RepairExchanges.
	if v.storages[d.Name] == nil && (delays || deduplicates) && !out.restoring {
		v.createStorage(x, out)
	}
	x.storage = v.storages[d.Name]
	if x.storage == nil {
		return
	}
	x.delays = delays
	var keys *backend.KeyRule
	if deduplicates {
		keys = x.storage.queue.newKeyRule(set)
	}
	v.setDeduplicating(x, deduplicates)
	x.storage.setKeyRule(keys)
}

func (v *VHost) setDeduplicating(x *exchangeNode, on bool) {
	switch {
	case on && !x.deduplicates:
		v.deduplicatingCount++
	case !on && x.deduplicates:
		v.deduplicatingCount--
	}
	x.deduplicates = on
}
