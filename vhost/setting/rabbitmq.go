package setting

import (
	"slices"
	"strings"
)

const mirroringKeys = " ha-mode ha-params ha-sync-mode ha-promote-on-shutdown ha-promote-on-failure"

var voidingKeys = map[QueueType][]string{
	Classic: strings.Fields(`max-age stream-max-segment-size-bytes delivery-limit dead-letter-strategy
		max-in-memory-length max-in-memory-bytes target-group-size`),
	Quorum: strings.Fields(`queue-mode queue-master-locator max-age stream-max-segment-size-bytes` + mirroringKeys),
	Stream: strings.Fields(`expires message-ttl dead-letter-exchange dead-letter-routing-key max-length
		max-in-memory-length max-in-memory-bytes overflow queue-mode delivery-limit queue-master-locator
		dead-letter-strategy target-group-size` + mirroringKeys),
}

// VoidsOnRabbitMQ reports whether RabbitMQ 4.2 passes over a whole policy with this key, for a queue of this type.
func VoidsOnRabbitMQ(key string, kind QueueType) bool { return slices.Contains(voidingKeys[kind], key) }
