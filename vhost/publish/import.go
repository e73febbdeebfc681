package publish

import (
	"slices"
	"sync"

	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost"
	"github.com/leveret/leveret/vhost/backend"
)

// Import appends messages to q alone, past any deduplication, up to the first
// that a length limit has no room for: it never pushes one out. It returns how
// many are safe. After an error, later ones may be there too. Blobs must stay
// pinned until it returns, and the right to do this is the caller's to check.
func Import(q *vhost.Queue, messages []record.Message) (taken int, err error) {
	for taken < len(messages) {
		// In a later step of the same call, a message could pass a refused one.
		count, _ := backend.FitOneStep(messages[taken:])
		result, err := importStep(q, messages[taken:taken+count])
		if err != nil {
			return taken, q.WithReplyCode(err)
		}
		if len(result.Refused) > 0 {
			return taken + slices.Min(result.Refused), nil
		}
		taken += count
	}
	return taken, nil
}

func importStep(q *vhost.Queue, messages []record.Message) (queue.Appended, error) {
	if !q.VHost().Env().Node.Leased() {
		return queue.Appended{}, backend.ErrNoLeader
	}
	var synced awaitedReceipt
	defer synced.Wait()
	return backend.AppendAndWait(q.Messages(), messages, backend.Arrival{As: backend.Imported, Receipt: &synced})
}

// awaitedReceipt implements queue.Receipt.
type awaitedReceipt struct{ sync.WaitGroup }

func (r *awaitedReceipt) Hold()    { r.Add(1) }
func (r *awaitedReceipt) Release() { r.Done() }
