package vhost

import (
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost/setting"
)

// deadLetterTarget is where a queue's dead messages go.
type deadLetterTarget struct {
	exchange, key []byte
	replacesKey   bool
}

// resolve works out what is in force on q, keeps the vhost's part of it and
// returns the queue's. The vhost must be locked.
func (v *VHost) resolve(q *Queue) queue.Settings {
	q.policy = v.policyFor(q.stored.name, q.kind.ApplyTo(), false)
	q.operatorPolicy = v.policyFor(q.stored.name, q.kind.ApplyTo(), true)
	if setting.MayFederate(q.stored.arguments) {
		v.federate(End{Name: q.stored.name}, q.policy)
	}
	sources := q.sources(q.policy, q.operatorPolicy)
	set := sources.InForce()
	s := set.ForQueue(q.kind)
	s.KeepsAll = v.env.Cluster != nil
	// A link deletes its emptied queue, of which its last connection may still hold messages.
	_, s.HeldIsUse = q.stored.arguments.Get(setting.PurposeArgument)
	q.setReplicas(sources.Replicas(set))
	rule := v.keyRuleOf(set["message-deduplication"].Value == true, q.kind != setting.Stream, set)
	if v.env.Cluster == nil {
		q.configureScreen(v, q, rule.window())
	} else {
		q.setKeyRule(rule.window())
	}
	s.KnowsKeys = rule != nil && rule.whileQueued
	if !s.KnowsKeys {
		rule = nil
	}
	q.queuedRule.Store(rule)
	q.deadLetters = nil
	q.keepsLetters.Store(s.AtLeastOnce)
	if exchange, ok := set["dead-letter-exchange"].Value.(string); ok {
		key, replacesKey := set["dead-letter-routing-key"].Value.(string)
		q.deadLetters = &deadLetterTarget{[]byte(exchange), []byte(key), replacesKey}
	}
	timeout := int64(-1)
	if t := set["consumer-timeout"]; t.Value != nil {
		timeout = t.Limit()
	}
	q.consumerTimeout.Store(timeout)
	return s
}

// sources needs the vhost's lock.
func (q *Queue) sources(policy, operator *Policy) setting.Sources {
	return setting.Sources{Arguments: q.stored.arguments, Edits: q.stored.edits, Policy: policy.definition(), Operator: operator.definition()}
}

// Settings returns each value in force and its source, by policy key.
func (q *Queue) Settings() setting.InForce {
	q.vhost.mu.RLock()
	defer q.vhost.mu.RUnlock()
	return q.sources(q.policy, q.operatorPolicy).InForce()
}

// configure needs the vhost's lock.
func (q *Queue) configure(settings queue.Settings) {
	if q.messages.Configure(settings); q.standIn != nil {
		q.settings = new(settings)
		if l := q.local.Load(); l != nil {
			l.Configure(settings)
		}
	}
}

func (d *DeclareExchange) inForce(p *Policy) setting.InForce {
	set := setting.OfExchange(d.Arguments, p.definition())
	if d.mayFederate() {
		set.AddFederation(p.definition())
	}
	return set
}

// configureExchange puts the exchange's settings in force.
func (v *VHost) configureExchange(x *exchangeNode, out *Result) {
	if x.declared.Name != "" {
		x.policy = v.policyFor(x.declared.Name, "exchanges", false)
	}
	d := &x.declared
	if d.mayFederate() {
		v.federate(End{d.Name, true}, x.policy)
	}
	set := d.inForce(x.policy)
	x.alternate, _ = set[setting.AlternateExchange].Value.(string)
	delays := d.Type == delayingType || set["delayed-message"].Value == true
	screens := d.deduplicates(set)
	if v.storages[d.Name] == nil && (delays || screens) && !out.restoring {
		s := &exchangeStorage{exchange: d.Name, id: int64(v.env.NextQueueID())}
		v.addStorage(s, v.stores(x.durable, out), nil)
		s.save(out)
	}
	if x.storage = v.storages[d.Name]; x.storage != nil {
		x.delays = delays
		rule := v.keyRuleOf(screens, false, set)
		if x.configureScreen(v, x.storage.delayed, rule); v.env.Cluster != nil {
			x.storage.delayed.setKeyRule(rule)
		}
	}
}
