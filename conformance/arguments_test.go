package conformance

import (
	"fmt"
	"testing"
)

func TestInvalidArguments(t *testing.T) {
	t.Parallel()
	const tenYears = int64(315_360_000_000)
	for _, tc := range []struct {
		arg   string
		value any
		base  table
		cure  string // what Leveret's text must say is allowed
	}{
		{"x-message-ttl", -1, nil, ""},
		{"x-message-ttl", "60000", nil, "integer"},
		{"x-message-ttl", 1.5, nil, "integer"},
		{"x-message-ttl", true, nil, "integer"},
		{"x-message-ttl", tenYears + 1, nil, ""},
		{"x-message-ttl", -1, quorum, ""},
		{"x-expires", 0, nil, ""},
		{"x-expires", -1, nil, ""},
		{"x-expires", "60000", nil, "integer"},
		{"x-expires", tenYears + 1, nil, ""},
		{"x-max-length", -1, nil, ""},
		{"x-max-length", "10", nil, "integer"},
		{"x-max-length-bytes", -1, nil, ""},
		{"x-max-length-bytes", 1.5, nil, "integer"},
		{"x-max-priority", 256, nil, "255"},
		{"x-max-priority", -1, nil, "255"},
		{"x-max-priority", "10", nil, "integer"},
		{"x-overflow", "drop-tail", nil, "reject-publish"},
		{"x-overflow", 1, nil, "reject-publish"},
		{"x-queue-mode", "idle", nil, "lazy"},
		{"x-queue-version", 3, nil, ""},
		{"x-single-active-consumer", "true", nil, "boolean"},
		{"x-dead-letter-routing-key", "key", nil, "x-dead-letter-exchange"},
		{"x-dead-letter-routing-key", 1, table{"x-dead-letter-exchange": ""}, "string"},
		{"x-dead-letter-strategy", "exactly-once", quorum, "at-least-once"},
		{"x-quorum-initial-group-size", 0, quorum, ""},
		{"x-queue-leader-locator", "nearest", nil, "balanced"},
	} {
		run(t, fmt.Sprintf("%s of %#v", tc.arg, tc.value), func(t *testing.T) {
			c, q := connect(t), queueName(t)
			text := c.refused(c.declare(q, tc.base, table{tc.arg: tc.value}),
				channelError(406, queueDeclare, fmt.Sprintf("invalid arg '%s' for %s: ", tc.arg, theQueue(q))))
			shared.awaitNoQueue(t, q)
			run(t, "says what came and what is allowed", func(t *testing.T) {
				differs(t, "RabbitMQ gives an Erlang term")
				wantMentions(t, text, fmt.Sprint(tc.value), tc.cure)
			})
		})
	}
	// RabbitMQ words these in other ways, so only the argument's name is common.
	for _, tc := range []struct {
		arg     string
		value   any
		mention string
		differs string
	}{
		{"x-dead-letter-exchange", 1, "x-dead-letter-exchange", ""},
		{"x-queue-type", "circular", "circular", ""},
		{"x-delivery-limit", "5", "x-delivery-limit", ""},
		{"x-consumer-timeout", "5", "x-consumer-timeout", "RabbitMQ does not check its type"},
	} {
		run(t, fmt.Sprintf("%s of %#v", tc.arg, tc.value), func(t *testing.T) {
			if tc.differs != "" {
				differs(t, tc.differs)
			}
			c := connect(t)
			wantMentions(t, c.refused(c.declare(queueName(t), table{tc.arg: tc.value}), channelError(406, queueDeclare, "")), tc.mention)
		})
	}
}

func TestAcceptedArguments(t *testing.T) {
	t.Parallel()
	for name, args := range map[string]table{
		"the longest times":      {"x-message-ttl": int64(315_360_000_000), "x-expires": int64(315_360_000_000)},
		"the largest limits":     {"x-max-length": int64(1<<63 - 1), "x-max-length-bytes": int64(1<<63 - 1)},
		"a priority as a byte":   {"x-max-priority": uint8(255)},
		"x-queue-version 1":      {"x-queue-version": 1},
		"x-queue-version 2":      {"x-queue-version": 2},
		"x-queue-master-locator": {"x-queue-master-locator": "client-local"},
		"x-queue-leader-locator": {"x-queue-leader-locator": "balanced"},
		"x-ha-policy":            {"x-ha-policy": "all"},
		"unknown ones":           {"x-colour": table{"a": []any{1, nil}}, "size": -1.5},
		"a quorum queue's own":   with(quorum, table{"x-quorum-initial-group-size": 3, "x-max-in-memory-length": 10, "x-max-in-memory-bytes": 1000}),
		"a Celery delay queue's": with(quorum, rejectPublish, table{"x-message-ttl": int64(1<<27) * 1000, "x-dead-letter-exchange": "later", "x-dead-letter-strategy": "at-least-once"}),
	} {
		run(t, name, func(t *testing.T) {
			c := connect(t)
			q := c.queue(args)
			must(t, c.declare(q, args))
			c.fill(q, "m")
			c.wantBodies(q, "m")
		})
	}
	run(t, "unknown ones on a consumer", func(t *testing.T) {
		c := connect(t)
		q := c.queue()
		c.fill(q, "m")
		c.consume(q, table{"x-cancel-on-ha-failover": true, "colour": "red"}).want("m")
	})
}
