// Package audit reads every record of a stopped store, compares it with the
// others, and hands a salvage those that agree.
package audit

import "fmt"

// maxProblems bounds a Report's memory, and what its reader has to go through.
const maxProblems = 100

// Catalog reads definitions for an audit, to which they are just bytes.
type Catalog interface {
	// Restore reads the definitions, tells of each that a node would refuse,
	// and returns the queues' names by id.
	Restore(stored func(use func(key string, value []byte) error) error, problem func(string)) (map[uint64]string, error)
	// Adopt defines a queue for messages that have none, and returns its name.
	Adopt(queue uint64) string
	// Repairs returns the changes after which a node takes the definitions. A
	// nil value removes one.
	Repairs() map[string][]byte
}

// Report is what a check or a salvage found.
type Report struct {
	// Files says which are damaged or missing, each after its path in the folder.
	Files []string
	// Problems lists the first records that are unreadable or contradict others.
	Problems     []string
	MoreProblems int

	Queues   int
	Messages int64 // those that are whole

	// Losses lists the queues that a salvage may have changed.
	Losses []Loss
	// DefinitionsAtRisk says that a salvage may lack some, or have deleted ones.
	DefinitionsAtRisk bool
}

// Loss compares what a salvage kept of a queue with what the queue had counted.
// The counts may be out of date too, so Lost and Extra are the least there is.
type Loss struct {
	Queue       string
	Kept        int64
	Lost, Extra int64
	Adopted     bool // its definition is gone, and it has a new name
}

func (r *Report) problem(format string, args ...any) {
	if len(r.Problems) == maxProblems {
		r.MoreProblems++
	} else {
		r.Problems = append(r.Problems, fmt.Sprintf(format, args...))
	}
}
