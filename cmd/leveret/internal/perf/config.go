// Package perf puts a load on any AMQP 0-9-1 broker and reports rates and
// latencies. It uses amqp091-go, so it shows what an ordinary client gets. It
// touches only queues that it declares itself, and deletes them when it ends.
package perf

import (
	"errors"
	"fmt"
	"math"
	"time"
)

const (
	// minSize is the room that a body needs for the time it was sent.
	minSize = 8
	// maxSize is the most that RabbitMQ can be set to accept.
	maxSize   = 512 << 20
	maxWindow = 1_000_000
	maxCrowd  = 100_000
)

// Config describes a load.
type Config struct {
	URL string
	// Each publisher and consumer has its own connection. A publisher sends to
	// the queues in turn. With no consumers, the queues only fill.
	Publishers, Consumers, Queues int
	// QueueType is "classic", "quorum", or empty for the broker's default.
	QueueType string
	// Size is the bytes in a body.
	Size int
	// Rate is messages a second over all publishers. Zero is flat out.
	Rate float64
	// Window is how many messages a publisher may have unconfirmed. Zero asks
	// for no confirms.
	Window     int
	Persistent bool
	// Prefetch is each consumer's limit, or zero for none. AutoAck overrides it.
	Prefetch int
	AutoAck  bool
	// Publishing ends after Duration or Count messages, whichever comes first.
	// Zero is no limit.
	Duration time.Duration
	Count    int64
}

func (c Config) validate() error {
	for _, limit := range []struct {
		name               string
		value, least, most int
	}{
		{"the number of publishers", c.Publishers, 1, maxCrowd},
		{"the number of consumers", c.Consumers, 0, maxCrowd},
		{"the number of queues", c.Queues, 1, maxCrowd},
		{"the size", c.Size, minSize, maxSize},
		{"the confirm window", c.Window, 0, maxWindow},
		{"the prefetch", c.Prefetch, 0, math.MaxUint16},
	} {
		if limit.value < limit.least || limit.value > limit.most {
			return fmt.Errorf("%s must be from %d to %d, not %d", limit.name, limit.least, limit.most, limit.value)
		}
	}
	switch {
	case c.Rate != 0 && !(c.Rate >= 0.001 && c.Rate <= 1e9):
		return fmt.Errorf("the rate must be 0, or from 0.001 to 1000000000, not %g", c.Rate)
	case c.Duration < 0 || c.Count < 0:
		return errors.New("the duration and the count cannot be negative")
	case c.QueueType != "" && c.QueueType != "classic" && c.QueueType != "quorum":
		return fmt.Errorf("the queue type must be classic or quorum, not %q", c.QueueType)
	}
	return nil
}
