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
	byArgument trait = 1 << iota // under Argument(key)
	byPolicy
	byOperator
	byEdit
	lowestWins // of the argument and the policies; otherwise the argument does
	uncompared // by a redeclaration
	policyWins // over the argument
	streamOnly // it is refused as another queue's argument
	streamsToo // any other is refused as a stream's argument, and ignored in its policy
	exchangesToo
	leveretOnly // RabbitMQ 4.2 does not know it, so an export for RabbitMQ leaves it out of policies

	limit         = byArgument | byPolicy | byOperator | byEdit | lowestWins
	retention     = byArgument | byPolicy | streamOnly
	deduplicating = byArgument | byPolicy | byEdit | streamsToo | exchangesToo | leveretOnly
)

type row struct {
	key    string
	rule   Rule
	traits trait
}

func (s *row) has(t trait) bool { return s.traits&t != 0 }
func (s *row) argument() string { return Argument(s.key) }

// rows list all that a queue argument or a policy can say. A
// redeclaration reports the first difference in this order.
var rows = []*row{
	{Expires, lifetime(1), limit},
	{MessageTTL, lifetime(0), limit},
	{DeadLetterExchange, IsName, byArgument | byPolicy | byEdit},
	{DeadLetterRoutingKey, IsName, byArgument | byPolicy | byEdit},
	{DeadLetterStrategy, OneOf("at-most-once", "at-least-once"), byArgument | byPolicy | byEdit},
	{MaxLength, isCount, limit},
	{MaxLengthBytes, isCount, limit | streamsToo},
	{MaxPriority, integer("an integer from 0 to 255", 0, 255), byArgument | byEdit},
	{Overflow, OneOf("drop-head", "reject-publish", "reject-publish-dlx"), byArgument | byPolicy | byOperator | byEdit},
	{QueueMode, OneOf("default", "lazy"), byArgument | byPolicy | byEdit},
	{QueueVersion, integer("1 or 2", 1, 2), byArgument | byPolicy | byOperator},
	{SingleActiveConsumer, IsBool, byArgument | byEdit},
	{QueueTypeKey, OneOf(string(Classic), string(Quorum), string(Stream)), byArgument | streamsToo},
	{DeliveryLimit, integer("an integer, negative for no limit", math.MinInt64, math.MaxInt64), limit},
	{ConsumerTimeout, IsMillis, byArgument | byPolicy | byEdit | lowestWins | uncompared | streamsToo},
	{DelayedRetryType, OneOf("disabled", "all", "failed", "returned"), byArgument | byPolicy | byOperator | byEdit | policyWins | leveretOnly},
	{DelayedRetryMin, lifetime(1), limit | leveretOnly},
	{DelayedRetryMax, lifetime(1), limit | leveretOnly},
	{DelayedRetryMultiplier, isFactor, byArgument | byPolicy | byEdit | leveretOnly},
	{MessageDeduplication, IsBool, deduplicating},
	{DeduplicationHeader, IsName, deduplicating},
	{CacheSize, isPositive, deduplicating},
	{CacheTTL, isPositive, deduplicating},
	{MaxAge, IsAge, retention | byEdit},
	{AlternateExchange, IsName, byPolicy},
	{DelayedMessage, IsBool, byPolicy | leveretOnly},
	{ByUpstream, IsName, byPolicy},
	{ByUpstreamSet, IsName, byPolicy},
	{ByUpstreamPattern, IsName, byPolicy},

	// These are checked and kept. Only those that give a number of replicas have an effect, in a cluster.
	{MaxInMemoryLength, isCount, limit},
	{MaxInMemoryBytes, isCount, limit},
	{QueueMasterLocator, isAnything, byArgument | byPolicy | streamsToo},
	{QueueLeaderLocator, OneOf("client-local", "balanced", "random", "least-leaders"), byArgument | byPolicy | streamsToo},
	{QuorumInitialGroupSize, isPositive, byArgument | byEdit},
	{TargetGroupSize, isPositive, byPolicy | byOperator},
	{HAMode, OneOf("all", "exactly", "nodes"), byPolicy | byOperator},
	{HAParams, isAnything, byPolicy | byOperator},
	{HASyncMode, OneOf("automatic", "manual"), byPolicy | byOperator},
	{HASyncBatchSize, isPositive, byPolicy},
	{HAPromoteOnShutdown, OneOf("always", "when-synced"), byPolicy},
	{HAPromoteOnFailure, OneOf("always", "when-synced"), byPolicy},
	{StreamMaxSegmentSizeBytes, isCount, retention | uncompared},
	{StreamFilterSizeBytes, integer("an integer from 16 to 255", 16, 255), retention | uncompared},
	{InitialClusterSize, isCount, retention | byEdit | uncompared},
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
	if key, ok := strings.CutPrefix(name, argumentPrefix); ok {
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
