package setting

import "slices"

// This file has what RabbitMQ 4.2 makes of the settings, for exports to it and migrations from it.

var (
	classicAndQuorumKeys = []string{
		Expires, MessageTTL, DeadLetterExchange, DeadLetterRoutingKey, MaxLength,
		MaxLengthBytes, Overflow, SingleActiveConsumer, QueueLeaderLocator,
	}
	// rabbitMQArguments are those that it takes on each type of queue.
	rabbitMQArguments = map[QueueType][]string{
		Classic: slices.Concat(classicAndQuorumKeys, []string{MaxPriority, QueueMode, QueueVersion, QueueMasterLocator}),
		Quorum: slices.Concat(classicAndQuorumKeys, []string{
			DeadLetterStrategy, DeliveryLimit, MaxInMemoryLength, MaxInMemoryBytes, QuorumInitialGroupSize,
		}),
		Stream: {MaxLengthBytes, QueueLeaderLocator, MaxAge, StreamMaxSegmentSizeBytes, InitialClusterSize},
	}

	mirroringKeys = []string{HAMode, HAParams, HASyncMode, HAPromoteOnShutdown, HAPromoteOnFailure}
	voidingKeys   = map[QueueType][]string{
		Classic: {MaxAge, StreamMaxSegmentSizeBytes, DeliveryLimit, DeadLetterStrategy, MaxInMemoryLength, MaxInMemoryBytes, TargetGroupSize},
		Quorum:  slices.Concat(mirroringKeys, []string{QueueMode, QueueMasterLocator, MaxAge, StreamMaxSegmentSizeBytes}),
		Stream: slices.Concat(mirroringKeys, []string{
			Expires, MessageTTL, DeadLetterExchange, DeadLetterRoutingKey, MaxLength, MaxInMemoryLength, MaxInMemoryBytes,
			Overflow, QueueMode, DeliveryLimit, QueueMasterLocator, DeadLetterStrategy, TargetGroupSize,
		}),
	}
)

// RabbitMQRefuses reports whether it takes the argument only on other types of queue. It ignores one that it does not know.
func RabbitMQRefuses(argument string, kind QueueType) bool {
	s := argumentRow(argument)
	if s == nil {
		return false
	}
	takes := func(kind QueueType) bool { return slices.Contains(rabbitMQArguments[kind], s.key) }
	return !takes(kind) && (takes(Classic) || takes(Quorum) || takes(Stream))
}

// VoidsOnRabbitMQ reports whether it passes over a whole policy with this key, for a queue of this type.
func VoidsOnRabbitMQ(key string, kind QueueType) bool { return slices.Contains(voidingKeys[kind], key) }

// IsLeveretOnly reports whether the key is one of Leveret's that RabbitMQ does not know.
func IsLeveretOnly(key string) bool {
	s := findRow(key)
	return s != nil && s.has(leveretOnly)
}
