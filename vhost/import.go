package vhost

import (
	"slices"
	"sync"

	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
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
