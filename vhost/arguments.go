package vhost

import (
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"

	"github.com/leveret/leveret/amqp"
)

// QueueType chooses a queue's defaults. Every feature works on both.
type QueueType string

// The values of x-queue-type.
const (
	Classic QueueType = "classic"
	Quorum  QueueType = "quorum"
	// Stream keeps what is routed to it, within its retention, and cannot be read.
	Stream QueueType = "stream"
)

// Module returns the name by which RabbitMQ's events and metrics know the type.
func (t QueueType) Module() string { return "rabbit_" + string(t) + "_queue" }

// applyTo returns the narrowest apply-to of a policy that covers the type.
func (t QueueType) applyTo() string {
	if t == Stream {
		return "streams"
	}
	return string(t) + "_queues"
}

// rule says which values an argument or a policy key takes.
type rule struct {
	text   string
	allows func(value any) bool
}

func integer(text string, lowest, highest int64) rule {
	return rule{text, func(value any) bool {
		n, ok := amqp.Integer(value)
		return ok && n >= lowest && n <= highest
	}}
}

// maxMillis is ten years, the longest lifetime that RabbitMQ takes.
const maxMillis int64 = 10 * 365 * 24 * 60 * 60 * 1000

func lifetime(shortest int64) rule {
	return integer(fmt.Sprintf("an integer from %d to %d milliseconds", shortest, maxMillis), shortest, maxMillis)
}

func oneOf(words ...string) rule {
	return rule{"one of " + strings.Join(words, ", "), func(value any) bool {
		word, ok := value.(string)
		return ok && slices.Contains(words, word)
	}}
}

var (
	isCount    = integer("an integer of 0 or more", 0, math.MaxInt64)
	isPositive = integer("an integer of 1 or more", 1, math.MaxInt64)
	isMillis   = integer("an integer of 0 or more milliseconds", 0, math.MaxInt64)
	isAnything = rule{"anything", func(any) bool { return true }}
	isBool     = rule{"a boolean", func(value any) bool { _, ok := value.(bool); return ok }}
	isName     = rule{"a string of up to 255 bytes", func(value any) bool {
		name, ok := value.(string)
		return ok && len(name) <= 255
	}}
	isAge = rule{"a number and one of the units Y, M, D, h, m, s", func(value any) bool {
		age, ok := value.(string)
		return ok && agePattern.MatchString(age)
	}}
	agePattern = regexp.MustCompile(`^0*[1-9][0-9]*[YMDhms]$`)
)

// trait says where a setting may be given, and how its sources combine.
type trait uint8

const (
	byArgument trait = 1 << iota // as "x-" + its key
	byPolicy
	byOperator
	byEdit
	lowestWins // of the argument and the policies; otherwise the argument does
	uncompared // by a redeclaration
	streamOnly // as an argument

	limit = byArgument | byPolicy | byOperator | byEdit | lowestWins
)

type setting struct {
	key    string
	rule   rule
	traits trait
}

func (s *setting) has(t trait) bool { return s.traits&t != 0 }
func (s *setting) argument() string { return "x-" + s.key }

// settings lists all that a queue argument or a policy can say. A
// redeclaration reports the first difference in this order.
var settings = []*setting{
	{"expires", lifetime(1), limit},
	{"message-ttl", lifetime(0), limit},
	{"dead-letter-exchange", isName, byArgument | byPolicy | byEdit},
	{"dead-letter-routing-key", isName, byArgument | byPolicy | byEdit},
	{"dead-letter-strategy", oneOf("at-most-once", "at-least-once"), byArgument | byPolicy | byEdit},
	{"max-length", isCount, limit},
	{"max-length-bytes", isCount, limit},
	{"max-priority", integer("an integer from 0 to 255", 0, 255), byArgument | byEdit},
	{"overflow", oneOf("drop-head", "reject-publish", "reject-publish-dlx"), byArgument | byPolicy | byOperator | byEdit},
	{"queue-mode", oneOf("default", "lazy"), byArgument | byPolicy | byEdit},
	{"queue-version", integer("1 or 2", 1, 2), byArgument | byPolicy | byOperator},
	{"single-active-consumer", isBool, byArgument | byEdit},
	{"queue-type", oneOf(string(Classic), string(Quorum)), byArgument},
	{"delivery-limit", integer("an integer, negative for no limit", math.MinInt64, math.MaxInt64), limit},
	{"consumer-timeout", isMillis, byArgument | byPolicy | byEdit | lowestWins | uncompared},
	{alternateExchange, isName, byPolicy},

	// These are checked and kept, and change nothing on one node.
	{"max-in-memory-length", isCount, limit},
	{"max-in-memory-bytes", isCount, limit},
	{"queue-master-locator", isAnything, byArgument | byPolicy},
	{"queue-leader-locator", oneOf("client-local", "balanced", "random", "least-leaders"), byArgument | byPolicy},
	{"quorum-initial-group-size", isPositive, byArgument},
	{"target-group-size", isPositive, byPolicy | byOperator},
	{"ha-mode", oneOf("all", "exactly", "nodes"), byPolicy | byOperator},
	{"ha-params", isAnything, byPolicy | byOperator},
	{"ha-sync-mode", oneOf("automatic", "manual"), byPolicy | byOperator},
	{"ha-sync-batch-size", isPositive, byPolicy},
	{"ha-promote-on-shutdown", oneOf("always", "when-synced"), byPolicy},
	{"ha-promote-on-failure", oneOf("always", "when-synced"), byPolicy},
	{"federation-upstream", isName, byPolicy},
	{"federation-upstream-set", isName, byPolicy},
	{"max-age", isAge, byPolicy | streamOnly},
	{"stream-max-segment-size-bytes", isCount, byPolicy | streamOnly},
	{"stream-filter-size-bytes", integer("an integer from 16 to 255", 16, 255), byPolicy | streamOnly},
	{"initial-cluster-size", isCount, byPolicy | streamOnly},
}

func findSetting(key string) *setting {
	if i := slices.IndexFunc(settings, func(s *setting) bool { return s.key == key }); i >= 0 {
		return settings[i]
	}
	return nil
}

// argumentSetting returns nil for an unknown argument.
func argumentSetting(name string) *setting {
	if key, ok := strings.CutPrefix(name, "x-"); ok {
		if s := findSetting(key); s != nil && s.has(byArgument|streamOnly) {
			return s
		}
	}
	return nil
}

func keysWith(t trait, prefix string) string {
	var keys []string
	for _, s := range settings {
		if s.has(t) {
			keys = append(keys, prefix+s.key)
		}
	}
	return strings.Join(keys, ", ")
}

// checkArguments refuses a known argument with a bad value. Unknown ones pass.
func checkArguments(what string, arguments amqp.Table, mayBeStream bool) error {
	isStream := mayBeStream && typeOf(arguments) == Stream
	for _, field := range arguments {
		switch s := argumentSetting(field.Name); {
		case s == nil || isStream && field.Name == queueTypeArgument:
		case s.has(streamOnly) && !isStream:
			return onlyForStreams(what, field.Name)
		case s.rule.allows(field.Value):
		case s.key == "dead-letter-exchange":
			return wrongName(what, field.Name, field.Value)
		default:
			return invalidArgument(what, field.Name, field.Value, s.rule.text)
		}
	}
	return nil
}

func checkDeadLetterKey(what string, arguments amqp.Table) error {
	_, hasKey := arguments.Get("x-dead-letter-routing-key")
	if _, hasExchange := arguments.Get(deadLetterExchange); hasKey && !hasExchange {
		return amqp.Errorf(amqp.PreconditionFailed,
			"invalid arg 'x-dead-letter-routing-key' for %s: routing_key_but_no_dlx_defined; set x-dead-letter-exchange too", what)
	}
	return nil
}

func sameArguments(what string, received, current amqp.Table) error {
	for _, s := range settings {
		if s.has(byArgument) && !s.has(uncompared) {
			if err := sameArgument(what, s.argument(), received, current); err != nil {
				return err
			}
		}
	}
	return nil
}

const (
	queueTypeArgument  = "x-queue-type"
	deadLetterExchange = "x-dead-letter-exchange"
)

func typeOf(arguments amqp.Table) QueueType {
	value, _ := arguments.Get(queueTypeArgument)
	return QueueType(fmt.Sprint(value))
}
