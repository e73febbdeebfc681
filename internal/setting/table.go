package vhost

import (
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"

	"github.com/leveret/leveret/amqp"
)

// QueueType chooses a queue's defaults, or makes it a stream.
type QueueType string

// The values of x-queue-type.
const (
	Classic QueueType = "classic"
	Quorum  QueueType = "quorum"
	// Stream keeps its messages, within a retention, for readers to go through.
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
	isFactor = rule{"a number of 1 or more", func(value any) bool {
		n, ok := number(value)
		return ok && n >= 1
	}}
	agePattern = regexp.MustCompile(`^0*[1-9][0-9]*[YMDhms]$`)
)

func number(value any) (float64, bool) {
	switch v := value.(type) {
	case float32:
		return float64(v), true
	case float64:
		return v, true
	case amqp.Decimal:
		return float64(int32(v.Value)) / math.Pow10(int(v.Scale)), true // clients give it a sign
	}
	n, ok := amqp.Integer(value)
	return float64(n), ok
}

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
	{"max-length-bytes", isCount, limit | streamsToo},
	{"max-priority", integer("an integer from 0 to 255", 0, 255), byArgument | byEdit},
	{"overflow", oneOf("drop-head", "reject-publish", "reject-publish-dlx"), byArgument | byPolicy | byOperator | byEdit},
	{"queue-mode", oneOf("default", "lazy"), byArgument | byPolicy | byEdit},
	{"queue-version", integer("1 or 2", 1, 2), byArgument | byPolicy | byOperator},
	{"single-active-consumer", isBool, byArgument | byEdit},
	{"queue-type", oneOf(string(Classic), string(Quorum), string(Stream)), byArgument | streamsToo},
	{"delivery-limit", integer("an integer, negative for no limit", math.MinInt64, math.MaxInt64), limit},
	{"consumer-timeout", isMillis, byArgument | byPolicy | byEdit | lowestWins | uncompared | streamsToo},
	{"delayed-retry-type", oneOf("disabled", "all", "failed", "returned"), byArgument | byPolicy | byOperator | byEdit | policyWins},
	{"delayed-retry-min", lifetime(1), limit},
	{"delayed-retry-max", lifetime(1), limit},
	{"delayed-retry-multiplier", isFactor, byArgument | byPolicy | byEdit},
	{"message-deduplication", isBool, deduplicating},
	{"deduplication-header", isName, deduplicating},
	{"cache-size", isPositive, deduplicating},
	{"cache-ttl", isPositive, deduplicating},
	{"max-age", isAge, retention | byEdit},
	{alternateExchange, isName, byPolicy},
	{"delayed-message", isBool, byPolicy},
	{ByUpstream, isName, byPolicy},
	{ByUpstreamSet, isName, byPolicy},
	{ByUpstreamPattern, isName, byPolicy},

	// These are checked and kept. Only those that give a number of replicas have an effect, in a cluster.
	{"max-in-memory-length", isCount, limit},
	{"max-in-memory-bytes", isCount, limit},
	{"queue-master-locator", isAnything, byArgument | byPolicy | streamsToo},
	{"queue-leader-locator", oneOf("client-local", "balanced", "random", "least-leaders"), byArgument | byPolicy | streamsToo},
	{"quorum-initial-group-size", isPositive, byArgument | byEdit},
	{"target-group-size", isPositive, byPolicy | byOperator},
	{"ha-mode", oneOf("all", "exactly", "nodes"), byPolicy | byOperator},
	{"ha-params", isAnything, byPolicy | byOperator},
	{"ha-sync-mode", oneOf("automatic", "manual"), byPolicy | byOperator},
	{"ha-sync-batch-size", isPositive, byPolicy},
	{"ha-promote-on-shutdown", oneOf("always", "when-synced"), byPolicy},
	{"ha-promote-on-failure", oneOf("always", "when-synced"), byPolicy},
	{"stream-max-segment-size-bytes", isCount, retention | uncompared},
	{"stream-filter-size-bytes", integer("an integer from 16 to 255", 16, 255), retention | uncompared},
	{"initial-cluster-size", isCount, retention | byEdit | uncompared},
}

func (s *setting) suits(kind QueueType) bool {
	if kind == Stream {
		return s.has(streamOnly | streamsToo)
	}
	return !s.has(streamOnly)
}

// check refuses a value that a queue of the given type cannot take as an argument.
func (s *setting) check(what string, kind QueueType, value any) error {
	switch name := s.argument(); {
	case !s.suits(kind) && kind == Stream:
		return amqp.Errorf(amqp.PreconditionFailed, "invalid arg '%s' for %s of queue type %s: a stream has no such setting", name, what, kind.Module())
	case !s.suits(kind):
		return onlyForStreams(what, name)
	case s.rule.allows(value):
		return nil
	case s.key == "dead-letter-exchange":
		return wrongName(what, name, value)
	}
	return invalidArgument(what, s.argument(), value, s.rule.text)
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
		if s := findSetting(key); s != nil && s.has(byArgument) {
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
func checkArguments(what string, arguments amqp.Table) error {
	for _, field := range arguments {
		if s := argumentSetting(field.Name); s != nil {
			if err := s.check(what, typeOf(arguments), field.Value); err != nil {
				return err
			}
		}
	}
	return checkTogether(what, arguments)
}

// BadArgument returns the first of a queue's or a consumer's arguments whose
// value no queue could take, and what it must be. The name is empty if there is none.
func BadArgument(arguments amqp.Table) (name, rule string) {
	for _, f := range arguments {
		if s := argumentSetting(f.Name); s != nil && !s.rule.allows(f.Value) {
			return f.Name, s.rule.text
		} else if f.Name == "x-priority" && !isInteger.allows(f.Value) {
			return f.Name, isInteger.text
		}
	}
	return "", ""
}

// checkTogether refuses arguments that are each right, and wrong side by side.
func checkTogether(what string, arguments amqp.Table) error {
	_, hasKey := arguments.Get("x-dead-letter-routing-key")
	if _, hasExchange := arguments.Get(deadLetterExchange); hasKey && !hasExchange {
		return amqp.Errorf(amqp.PreconditionFailed,
			"invalid arg 'x-dead-letter-routing-key' for %s: routing_key_but_no_dlx_defined; set x-dead-letter-exchange too", what)
	}
	if name, problem := retryProblem(arguments, "x-"); problem != "" {
		return amqp.Errorf(amqp.PreconditionFailed, "invalid arg '%s' for %s: it %s", name, what, problem)
	}
	return nil
}

// retryProblem looks at arguments, or with no prefix at a policy.
func retryProblem(t amqp.Table, prefix string) (name, problem string) {
	prefix += "delayed-retry-"
	get := func(key string) Setting {
		value, _ := t.Get(prefix + key)
		return Setting{Value: value}
	}
	switch kind, shortest := get("type").Value, get("min"); {
	case kind != nil && kind != "disabled" && shortest.Value == nil:
		return prefix + "type", "needs " + prefix + "min, the first wait in milliseconds"
	case shortest.Value != nil && get("max").limit() < shortest.limit():
		return prefix + "max", "must not be below " + prefix + "min"
	}
	return "", ""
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

// IsQueueArgument reports whether a declaration checks the argument. Any other is kept and ignored.
func IsQueueArgument(name string) bool {
	return slices.ContainsFunc(settings, func(s *setting) bool { return s.has(byArgument) && s.argument() == name })
}
