package setting

import (
	"github.com/leveret/leveret/amqp"
)

// DefaultReplicas is on how many nodes a queue lies if nothing says otherwise.
const DefaultReplicas = 3

const allNodes = 1 << 16

// ReplicaCount is on how many nodes a queue should lie.
type ReplicaCount struct {
	Wanted int32
	// AtFirstLevel is as the first release counts, which took two mirrors for two replicas.
	AtFirstLevel int32
}

// Replicas lets an edit beat a policy, and a policy the argument, which is only a first size.
func (q Sources) Replicas(set InForce) ReplicaCount {
	policy := func(key string) Choice {
		operator, _ := q.Operator.Get(key)
		own, _ := q.Policy.Get(key)
		return firstSet(Choice{Value: operator}, Choice{Value: own})
	}
	var edit, mirrors Choice
	first := firstSet(set[QuorumInitialGroupSize], set[InitialClusterSize])
	if first.Source == FromEdit {
		edit = first
	}
	params := policy(HAParams)
	switch policy(HAMode).Value {
	case "all":
		mirrors.Value = int64(allNodes)
	case "exactly":
		mirrors = params
	case "nodes":
		mirrors.Value = int64(len(AsArray(params.Value)))
	}
	explicit := firstSet(edit, policy(TargetGroupSize))
	n := int32(DefaultReplicas)
	if given, ok := amqp.Integer(firstSet(explicit, mirrors, first).Value); ok && given > 0 {
		n = int32(min(given, allNodes))
	}
	count := ReplicaCount{Wanted: n, AtFirstLevel: n}
	// Two mirrors bear the loss of a node. A majority does so only among three.
	if n == 2 && explicit.Value == nil && mirrors.Value != nil {
		count.Wanted = 3
	}
	return count
}

// mirrorProblem says what ha-params should be, if it does not suit ha-mode.
func mirrorProblem(policy amqp.Table) string {
	mode, _ := policy.Get(HAMode)
	params, _ := policy.Get(HAParams)
	switch nodes, _ := params.([]any); {
	case mode == "exactly" && !isPositive.Allows(params):
		return "a number of replicas, as ha-mode is exactly"
	case mode == "nodes" && len(nodes) == 0:
		return "a list of nodes, as ha-mode is nodes"
	}
	return ""
}
