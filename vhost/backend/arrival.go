package backend

import (
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
)

// Admission says what kind of messages a queue is given. The values cross between nodes.
type Admission uint8

const (
	// Published messages are deduplicated, unless they are dead letters at the end of a delay.
	Published Admission = iota
	// DeadLettered messages are never repeats.
	DeadLettered
	// Moved messages push nothing out. One that is refused stays where it was.
	Moved
	// Imported messages keep their order. After one that is refused, all are.
	Imported
	// Granted messages are Published ones for which Local.Grant has promised room.
	Granted
	// Replayed messages are Moved ones that were parked in the same queue.
	Replayed
)

func (a Admission) isDeduplicated() bool { return a == Published || a == Granted }

// Arrival says how messages come to a queue, and who waits for them.
type Arrival struct {
	As Admission
	// InUnit says that the caller keeps all that it does in one commit already, as far as that is possible.
	InUnit bool
	// Receipt is held by a local queue until the messages are safe. It may be nil.
	Receipt queue.Receipt
	// Later is for a proxy. It is nil if no one wants the answer.
	Later Awaiter
}

// Awaiter gets the answer that Append cannot give at once.
type Awaiter interface {
	// Await is called during Append. The function that it returns is called once,
	// with no lock held, when the messages are safe or will not be confirmed.
	Await() (answer func(queue.Appended, error))
}

// A proxy has its leader take, in one step, messages of ForwardBytes in all, each
// counted with ForwardOverhead, or else a single one. A message with a blob is always single.
const (
	ForwardBytes    = 512 << 10
	ForwardOverhead = 24
)

// FitOneStep returns how many of the messages a proxy forwards in its next step, and their size.
func FitOneStep(messages []record.Message) (count, size int) {
	for _, m := range messages {
		hasBlob := m.Blob().ID != 0
		if count > 0 && (hasBlob || size+len(m) > ForwardBytes) {
			break
		}
		count++
		size += len(m) + ForwardOverhead
		if hasBlob {
			break
		}
	}
	return count, size
}

// AppendAndWait returns the queue's answer, whether that comes at once or later.
func AppendAndWait(q Queue, messages []record.Message, how Arrival) (queue.Appended, error) {
	later := new(lateAnswer)
	how.Later = later
	result, err := q.Append(messages, how)
	if later.given == nil {
		return result, err
	}
	<-later.given
	return later.result, later.err
}

// lateAnswer implements Awaiter.
type lateAnswer struct {
	given  chan struct{} // nil unless an answer is to come
	result queue.Appended
	err    error
}

func (a *lateAnswer) Await() func(queue.Appended, error) {
	a.given = make(chan struct{})
	return func(result queue.Appended, err error) {
		a.result = result
		a.err = err
		close(a.given)
	}
}
