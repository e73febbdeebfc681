package vhost

import (
	"slices"
	"sync"

	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost/setting"
)

// Import appends messages to q alone, past any deduplication, up to the first
// that a length limit has no room for: it never pushes one out. It returns how
// many are safe. After an error, later ones may be there too. Blobs must stay
// pinned until it returns, and the right to do this is the caller's to check.
func (q *Queue) Import(messages []record.Message) (taken int, err error) {
	for taken < len(messages) {
		step := oneStep(messages[taken:])
		result, err := q.importStep(step)
		if err != nil {
			return taken, q.explain(err)
		} else if len(result.Refused) > 0 {
			return taken + slices.Min(result.Refused), nil
		}
		taken += len(step)
	}
	return taken, nil
}

// oneStep keeps a message from passing a refused one, as it could in a later step.
func oneStep(messages []record.Message) []record.Message {
	size := 0
	for i, m := range messages {
		if size += len(m) + ForwardOverhead; i > 0 && (size > ForwardBytes || m.Blob().ID != 0 || messages[0].Blob().ID != 0) {
			return messages[:i]
		}
	}
	return messages
}

type awaitedSync struct{ sync.WaitGroup }

func (s *awaitedSync) Hold()    { s.Add(1) }
func (s *awaitedSync) Release() { s.Done() }

func (q *Queue) importStep(messages []record.Message) (result queue.Appended, err error) {
	if q.standIn == nil {
		var synced awaitedSync
		defer synced.Wait()
		return q.local.Load().take(messages, imported, &synced)
	}
	if !q.vhost.env.Cluster.Leased() {
		return result, ErrNoLeader
	}
	return q.forwardAndWait(messages, imported)
}

// Sources returns all that has a say in the queue's settings, for an export.
func (q *Queue) Sources() setting.Sources {
	q.vhost.mu.RLock()
	defer q.vhost.mu.RUnlock()
	return q.sources(q.policy, q.operatorPolicy)
}

// PolicySet tells which policy a queue would get in a vhost that is not here, or not yet.
type PolicySet struct{ holder VHost }

// Add replaces any policy of the same name. It fails if the pattern does not compile.
func (s *PolicySet) Add(p Policy) error {
	if s.holder.policies == nil {
		s.holder.policies = map[policyName]*policy{}
	}
	_, _, err := s.holder.addPolicy(p)
	return err
}

// For returns the policy, or with operator set the operator policy, or nil.
func (s *PolicySet) For(queue string, kind setting.QueueType, operator bool) *Policy {
	return s.holder.policyFor(queue, kind.ApplyTo(), operator)
}
