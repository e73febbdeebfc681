package record

// Damage says what is wrong with a stored run. The store returns such a run
// with its unreadable messages settled, so a reader that only looks can ignore
// this. A run that does not parse at all comes as one settled entry.
type Damage struct {
	Cause error
	// Stored has the run's bytes as they were found.
	Stored []byte
}

// BodyState is what the store remembers of a large body.
type BodyState uint8

// A body is Unchecked unless it was written or read lately.
const (
	Unchecked BodyState = iota
	Whole
	Broken
)

// Notice tells the operator of damage that the node has gone on without.
type Notice struct {
	// Queue is the id of the queue or stream, or 0 if it is about the node.
	Queue uint64 `json:"queue,omitempty"`
	// Subject names that queue in the log.
	Subject string `json:"subject,omitempty"`
	Problem string `json:"problem"`
	// Lost is how many messages it cost, as far as that is known.
	Lost int64 `json:"lost,omitempty"`
	// File is the first in which bytes were set aside, within the data folder.
	File string `json:"file,omitempty"`
}

// Quarantine is the part of a Store that deals with damage.
type Quarantine interface {
	// Damaged returns an error if the store has lost records that may have
	// been the queue's. What it holds may then be missing, or out of date. Ask
	// after each read, with no lock held.
	Damaged(queue uint64) error
	// Mended takes back the error that Damaged returned, unless another has followed it.
	Mended(queue uint64, damage error)
	// LastQueue returns the highest id under which a queue has stored data, or 0.
	LastQueue() uint64
	// Body answers from memory.
	Body(b Blob) BodyState
	// CheckBody reads all of a large body, and remembers the result.
	CheckBody(b Blob) error
	// SetAside copies a run with Damage to a file, with what is left of the
	// body, which may be the zero Blob. It returns the file's name, or "" if it failed.
	SetAside(lane Lane, r Run, body Blob) string
	// Report logs a notice, and keeps it for the attention list.
	Report(n Notice)
}
