// Package setting knows the arguments and policy keys of queues and exchanges:
// which values each takes, where it may be given, and which of its sources wins.
package setting

import (
	"math"
	"slices"
	"strings"
)

// trait says where a setting may be given, and how its sources combine.
type trait uint16

const (
	byArgument trait = 1 << iota // as "x-" + its key
	byPolicy
	byOperator
	byEdit
	lowestWins // of the argument and the policies; otherwise the argument does
	uncompared // by a redeclaration
	policyWins // over the argument
	streamOnly // it is refused as another queue's argument
	streamsToo // any other is refused as a stream's argument, and ignored in its policy
	exchangesToo

	limit         = byArgument | byPolicy | byOperator | byEdit | lowestWins
	retention     = byArgument | byPolicy | streamOnly
	deduplicating = byArgument | byPolicy | byEdit | streamsToo | exchangesToo
)

type row struct {
	key    string
	rule   Rule
	traits trait
}

func (s *row) has(t trait) bool { return s.traits&t != 0 }
func (s *row) argument() string { return "x-" + s.key }

// rows list all that a queue argument or a policy can say. A
// redeclaration reports the first difference in this order.
var rows = []*row{
	{"expires", lifetime(1), limit},
	{"message-ttl", lifetime(0), limit},
	{"dead-letter-exchange", IsName, byArgument | byPolicy | byEdit},
	{"dead-letter-routing-key", IsName, byArgument | byPolicy | byEdit},
	{"dead-letter-strategy", OneOf("at-most-once", "at-least-once"), byArgument | byPolicy | byEdit},
	{"max-length", isCount, limit},
	{"max-length-bytes", isCount, limit | streamsToo},
	{"max-priority", integer("an integer from 0 to 255", 0, 255), byArgument | byEdit},
	{"overflow", OneOf("drop-head", "reject-publish", "reject-publish-dlx"), byArgument | byPolicy | byOperator | byEdit},
	{"queue-mode", OneOf("default", "lazy"), byArgument | byPolicy | byEdit},
	{"queue-version", integer("1 or 2", 1, 2), byArgument | byPolicy | byOperator},
	{"single-active-consumer", IsBool, byArgument | byEdit},
	{"queue-type", OneOf(string(Classic), string(Quorum), string(Stream)), byArgument | streamsToo},
	{"delivery-limit", integer("an integer, negative for no limit", math.MinInt64, math.MaxInt64), limit},
	{"consumer-timeout", IsMillis, byArgument | byPolicy | byEdit | lowestWins | uncompared | streamsToo},
	{"delayed-retry-type", OneOf("disabled", "all", "failed", "returned"), byArgument | byPolicy | byOperator | byEdit | policyWins},
	{"delayed-retry-min", lifetime(1), limit},
	{"delayed-retry-max", lifetime(1), limit},
	{"delayed-retry-multiplier", isFactor, byArgument | byPolicy | byEdit},
	{"message-deduplication", IsBool, deduplicating},
	{"deduplication-header", IsName, deduplicating},
	{"cache-size", isPositive, deduplicating},
	{"cache-ttl", isPositive, deduplicating},
	{"max-age", IsAge, retention | byEdit},
	{AlternateExchange, IsName, byPolicy},
	{"delayed-message", IsBool, byPolicy},
	{ByUpstream, IsName, byPolicy},
	{ByUpstreamSet, IsName, byPolicy},
	{ByUpstreamPattern, IsName, byPolicy},

	// These are checked and kept. Only those that give a number of replicas have an effect, in a cluster.
	{"max-in-memory-length", isCount, limit},
	{"max-in-memory-bytes", isCount, limit},
	{"queue-master-locator", isAnything, byArgument | byPolicy | streamsToo},
	{"queue-leader-locator", OneOf("client-local", "balanced", "random", "least-leaders"), byArgument | byPolicy | streamsToo},
	{"quorum-initial-group-size", isPositive, byArgument | byEdit},
	{"target-group-size", isPositive, byPolicy | byOperator},
	{"ha-mode", OneOf("all", "exactly", "nodes"), byPolicy | byOperator},
	{"ha-params", isAnything, byPolicy | byOperator},
	{"ha-sync-mode", OneOf("automatic", "manual"), byPolicy | byOperator},
	{"ha-sync-batch-size", isPositive, byPolicy},
	{"ha-promote-on-shutdown", OneOf("always", "when-synced"), byPolicy},
	{"ha-promote-on-failure", OneOf("always", "when-synced"), byPolicy},
	{"stream-max-segment-size-bytes", isCount, retention | uncompared},
	{"stream-filter-size-bytes", integer("an integer from 16 to 255", 16, 255), retention | uncompared},
	{"initial-cluster-size", isCount, retention | byEdit | uncompared},
}

func (s *row) suits(kind QueueType) bool {
	if kind == Stream {
		return s.has(streamOnly | streamsToo)
	}
	return !s.has(streamOnly)
}

func findRow(key string) *row {
	if i := slices.IndexFunc(rows, func(s *row) bool { return s.key == key }); i >= 0 {
		return rows[i]
	}
	return nil
}

// argumentRow returns nil for an unknown argument.
func argumentRow(name string) *row {
	if key, ok := strings.CutPrefix(name, "x-"); ok {
		if s := findRow(key); s != nil && s.has(byArgument) {
			return s
		}
	}
	return nil
}

func keysWith(t trait, prefix string) string {
	var keys []string
	for _, s := range rows {
		if s.has(t) {
			keys = append(keys, prefix+s.key)
		}
	}
	return strings.Join(keys, ", ")
}

// The arguments that have a meaning beyond their rows.
const (
	QueueTypeArgument  = "x-queue-type"
	DeadLetterExchange = "x-dead-letter-exchange"
	AlternateExchange  = "alternate-exchange"
	// PurposeArgument marks the queues and exchanges that a link declares for itself.
	PurposeArgument = "x-internal-purpose"
)
