package setting

// The keys of the settings, as a policy and InForce name them. Each has a row in table.go.
const (
	Expires                   = "expires"
	MessageTTL                = "message-ttl"
	DeadLetterExchange        = "dead-letter-exchange"
	DeadLetterRoutingKey      = "dead-letter-routing-key"
	DeadLetterStrategy        = "dead-letter-strategy"
	MaxLength                 = "max-length"
	MaxLengthBytes            = "max-length-bytes"
	MaxPriority               = "max-priority"
	Overflow                  = "overflow"
	QueueMode                 = "queue-mode"
	QueueVersion              = "queue-version"
	SingleActiveConsumer      = "single-active-consumer"
	QueueTypeKey              = "queue-type"
	DeliveryLimit             = "delivery-limit"
	ConsumerTimeout           = "consumer-timeout"
	DelayedRetryType          = "delayed-retry-type"
	DelayedRetryMin           = "delayed-retry-min"
	DelayedRetryMax           = "delayed-retry-max"
	DelayedRetryMultiplier    = "delayed-retry-multiplier"
	MessageDeduplication      = "message-deduplication"
	DeduplicationHeader       = "deduplication-header"
	CacheSize                 = "cache-size"
	CacheTTL                  = "cache-ttl"
	MaxAge                    = "max-age"
	DelayedMessage            = "delayed-message"
	MaxInMemoryLength         = "max-in-memory-length"
	MaxInMemoryBytes          = "max-in-memory-bytes"
	QueueMasterLocator        = "queue-master-locator"
	QueueLeaderLocator        = "queue-leader-locator"
	QuorumInitialGroupSize    = "quorum-initial-group-size"
	TargetGroupSize           = "target-group-size"
	HAMode                    = "ha-mode"
	HAParams                  = "ha-params"
	HASyncMode                = "ha-sync-mode"
	HASyncBatchSize           = "ha-sync-batch-size"
	HAPromoteOnShutdown       = "ha-promote-on-shutdown"
	HAPromoteOnFailure        = "ha-promote-on-failure"
	StreamMaxSegmentSizeBytes = "stream-max-segment-size-bytes"
	StreamFilterSizeBytes     = "stream-filter-size-bytes"
	InitialClusterSize        = "initial-cluster-size"
	AlternateExchange         = "alternate-exchange"
)

// DelayedExchange is the key of the exchange's argument that does what the policy key DelayedMessage does.
const DelayedExchange = "delayed-exchange"

const argumentPrefix = "x-"

// Argument returns the name that a key has among arguments.
func Argument(key string) string { return argumentPrefix + key }

const (
	// QueueTypeArgument is in the stored arguments of every queue.
	QueueTypeArgument = argumentPrefix + QueueTypeKey
	// PurposeArgument marks the queues and exchanges that a link declares for itself.
	PurposeArgument = "x-internal-purpose"
)
