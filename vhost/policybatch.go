package vhost

import "slices"

// PolicyBatch lets several policies of one vhost reach its queues together. Set
// one by one, a policy that the next outranks would drop messages in between.
// Its commands are for one node, and are never stored or sent.
type PolicyBatch struct {
	// affected has the patterns of the policies that were set or replaced.
	affected []func(name string) bool
}

// Stage returns a command that does all that c does, but leaves the queues as they are.
func (b *PolicyBatch) Stage(c SetPolicy) Command { return stagePolicy{batch: b, set: c} }

// Finish returns the command that puts the staged policies in force on the queues.
func (b *PolicyBatch) Finish() Command { return finishPolicies{b} }

type stagePolicy struct {
	batch *PolicyBatch
	set   SetPolicy
}

func (c stagePolicy) apply(v *VHost, out *Result) error {
	return c.set.applyWith(v, out, func(out *Result, affected func(string) bool) {
		v.reconfigureExchanges(out, affected) // at once, as every node must draw their ids in the same order
		c.batch.affected = append(c.batch.affected, affected)
	})
}

type finishPolicies struct{ batch *PolicyBatch }

func (c finishPolicies) apply(v *VHost, out *Result) error {
	v.reconfigureQueues(out, c.batch.affects)
	return nil
}

func (b *PolicyBatch) affects(name string) bool {
	return slices.ContainsFunc(b.affected, func(matches func(string) bool) bool { return matches(name) })
}
