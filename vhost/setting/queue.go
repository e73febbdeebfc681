package setting

import (
	"github.com/leveret/leveret/amqp"
)

// check refuses a value that a queue of the given type cannot take as an argument.
func (s *row) check(what string, kind QueueType, value any) error {
	switch name := s.argument(); {
	case !s.suits(kind) && kind == Stream:
		return amqp.Errorf(amqp.PreconditionFailed, "invalid arg '%s' for %s of queue type %s: a stream has no such setting", name, what, kind.Module())
	case !s.suits(kind):
		return OnlyForStreams(what, name)
	case s.rule.Allows(value):
		return nil
	case s.key == DeadLetterExchange:
		return wrongName(what, name, value)
	}
	return InvalidArgument(what, s.argument(), value, s.rule.Text)
}

// CheckQueue refuses a known argument with a bad value. Unknown ones pass.
func CheckQueue(what string, arguments amqp.Table) error {
	for _, field := range arguments {
		if s := argumentRow(field.Name); s != nil {
			if err := s.check(what, TypeOf(arguments), field.Value); err != nil {
				return err
			}
		}
	}
	return checkTogether(what, arguments)
}

// checkTogether refuses arguments that are each right, and wrong side by side.
func checkTogether(what string, arguments amqp.Table) error {
	_, hasKey := arguments.Get(Argument(DeadLetterRoutingKey))
	if _, hasExchange := arguments.Get(Argument(DeadLetterExchange)); hasKey && !hasExchange {
		return amqp.Errorf(amqp.PreconditionFailed,
			"invalid arg 'x-dead-letter-routing-key' for %s: routing_key_but_no_dlx_defined; set x-dead-letter-exchange too", what)
	}
	if name, problem := retryProblem(arguments, argumentPrefix); problem != "" {
		return amqp.Errorf(amqp.PreconditionFailed, "invalid arg '%s' for %s: it %s", name, what, problem)
	}
	return nil
}

// retryProblem looks at arguments, or with no prefix at a policy.
func retryProblem(t amqp.Table, prefix string) (name, problem string) {
	get := func(key string) Choice {
		value, _ := t.Get(prefix + key)
		return Choice{Value: value}
	}
	kind := get(DelayedRetryType).Value
	shortest := get(DelayedRetryMin)
	switch {
	case kind != nil && kind != "disabled" && shortest.Value == nil:
		return prefix + DelayedRetryType, "needs " + prefix + DelayedRetryMin + ", the first wait in milliseconds"
	case shortest.Value != nil && get(DelayedRetryMax).Limit() < shortest.Limit():
		return prefix + DelayedRetryMax, "must not be below " + prefix + DelayedRetryMin
	}
	return "", ""
}

// SameQueue refuses a redeclaration whose arguments differ.
func SameQueue(what string, received, current amqp.Table) error {
	for _, s := range rows {
		if s.has(byArgument) && !s.has(uncompared) {
			if err := SameArgument(what, s.argument(), received, current); err != nil {
				return err
			}
		}
	}
	return nil
}

// BadArgument returns the first of a queue's or a consumer's arguments whose
// value no queue could take, and what it must be. The name is empty if there is none.
func BadArgument(arguments amqp.Table) (name, rule string) {
	for _, f := range arguments {
		if s := argumentRow(f.Name); s != nil && !s.rule.Allows(f.Value) {
			return f.Name, s.rule.Text
		}
		if f.Name == "x-priority" && !IsInteger.Allows(f.Value) {
			return f.Name, IsInteger.Text
		}
	}
	return "", ""
}

// IsQueueArgument reports whether a declaration checks the argument. Any other is kept and ignored.
func IsQueueArgument(name string) bool {
	return argumentRow(name) != nil
}

// Edit returns the edits of a queue after a further change, in which a void value takes an argument away.
func Edit(what string, arguments, edits, change amqp.Table) (amqp.Table, error) {
	for _, field := range change {
		switch s := argumentRow(field.Name); {
		case s == nil || !s.has(byEdit):
			return nil, amqp.Errorf(amqp.PreconditionFailed, "invalid arg '%s' for %s: an edit can change only %s",
				field.Name, what, keysWith(byEdit, argumentPrefix))
		case field.Value != nil:
			if err := s.check(what, TypeOf(arguments), field.Value); err != nil {
				return nil, err
			}
		}
		edits = edits.With(field.Name, field.Value)
	}
	return edits, checkTogether(what, Edited(arguments, edits))
}

// Edited returns the arguments as the edits leave them.
func Edited(arguments, edits amqp.Table) amqp.Table {
	for _, field := range edits {
		arguments = arguments.Without(field.Name)
		if field.Value != nil {
			arguments = arguments.With(field.Name, field.Value)
		}
	}
	return arguments
}
