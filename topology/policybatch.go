package topology

import (
	"slices"

	"github.com/leveret/leveret/vhost"
)

// withPoliciesLast rewrites the commands of an import so that the queues which
// exist get their new settings once, at the end. They then see no state in
// between, and their dead letters find the bindings that the import adds. Each
// command keeps its index.
func withPoliciesLast(commands []Command) []Command {
	if len(commands) < 2 {
		return commands
	}
	rewritten := slices.Clone(commands)
	batches := map[string]*vhost.PolicyBatch{}
	for i, c := range commands {
		in, _ := c.(InVHost)
		set, setsPolicy := in.Command.(vhost.SetPolicy)
		if !setsPolicy {
			continue
		}
		batch := batches[in.VHost]
		if batch == nil {
			batch = new(vhost.PolicyBatch)
			batches[in.VHost] = batch
			rewritten = append(rewritten, InVHost{VHost: in.VHost, Command: batch.Finish()})
		}
		rewritten[i] = InVHost{VHost: in.VHost, Command: batch.Stage(set)}
	}
	return rewritten
}
