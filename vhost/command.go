package vhost

import "strings"

// Command is a change to a vhost's topology. Applying one depends on nothing
// but the command and the topology, so it carries any random name it needs.
type Command interface {
	apply(v *VHost, out *Result) error
}

// Result is what a command did.
type Result struct {
	Queue    *Queue // the queue that was declared
	Messages int64  // how many were ready in the queue that was deleted
	Existed  bool   // the policy that was set or deleted was there before
	// Lasting says that the answer vouches for stored topology, which an
	// earlier command may still be writing.
	Lasting bool
	Changes []Change
}

// Change is a piece of topology to store, or with a nil Value to remove.
type Change struct {
	Key   string
	Value []byte
}

// Do carries out a command, and returns once its effect will survive a crash.
func (v *VHost) Do(c Command) (Result, error) {
	if c, deletes := c.(interface{ doomed(*VHost) []*Queue }); deletes {
		// What died before the queue did still reaches its target.
		v.mu.RLock()
		doomed := c.doomed(v)
		v.mu.RUnlock()
		for _, q := range doomed {
			q.messages.FlushDeadLetters()
		}
	}
	return v.env.Submit(v, c)
}

// Apply is for the topology journal, which calls it inside Journal.Atomically
// and stores the changes. A command that fails has changed nothing.
func (v *VHost) Apply(c Command) (out Result, err error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	err = c.apply(v, &out)
	return out, err
}

func (r *Result) store(key string, value []byte) {
	r.Changes = append(r.Changes, Change{key, value})
}

const reservedPrefix = "amq."

var lineBreaks = strings.NewReplacer("\n", "", "\r", "")

// cleanName drops line breaks, as RabbitMQ does.
func cleanName(name string) string { return lineBreaks.Replace(name) }
