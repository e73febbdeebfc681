package setting

import (
	"fmt"
	"strings"

	"github.com/leveret/leveret/amqp"
)

// Each text begins as RabbitMQ's does, because clients look for those words.

func inequivalent(what, name, received, current string) error {
	return amqp.Errorf(amqp.PreconditionFailed, "inequivalent arg '%s' for %s: received %s but current is %s",
		name, what, received, current)
}

// SameField refuses a redeclaration that differs in a field.
func SameField[T comparable](what, name string, received, current T) error {
	if received == current {
		return nil
	}
	return inequivalent(what, name, fmt.Sprintf("'%v'", received), fmt.Sprintf("'%v'", current))
}

// SameArgument refuses a redeclaration that differs in one argument.
func SameArgument(what, name string, received, current amqp.Table) error {
	got, given := received.Get(name)
	have, had := current.Get(name)
	typed := func(v any) string { return fmt.Sprintf("the value '%v' of type '%s'", v, amqp.TypeName(v)) }
	switch {
	case given == had && amqp.Equal(got, have):
		return nil
	case !given:
		return inequivalent(what, name, "none", typed(have))
	case !had:
		return inequivalent(what, name, typed(got), "none")
	}
	gotText := fmt.Sprintf("'%v'", got)
	haveText := fmt.Sprintf("'%v'", have)
	if gotText == haveText {
		gotText += " (" + amqp.TypeName(got) + ")"
		haveText += " (" + amqp.TypeName(have) + ")"
	}
	return inequivalent(what, name, gotText, haveText)
}

// InvalidArgument refuses a value, and says what is allowed.
func InvalidArgument(what, name string, value any, allowed string) error {
	return amqp.Errorf(amqp.PreconditionFailed, "invalid arg '%s' for %s: it must be %s, not %s", name, what, allowed, amqp.Show(value))
}

// OnlyForStreams refuses a stream's argument on another queue.
func OnlyForStreams(what, name string) error {
	return amqp.Errorf(amqp.PreconditionFailed, "invalid arg '%s' for %s: %s", name, what, onlyForStreams)
}

const onlyForStreams = "it is only for streams"

// IsOnlyForStreams reports whether a refusal is one of OnlyForStreams.
func IsOnlyForStreams(refusal *amqp.Error) bool {
	return strings.HasSuffix(refusal.Error(), onlyForStreams)
}

func wrongName(what, name string, value any) error {
	if _, isString := value.(string); isString {
		return InvalidArgument(what, name, value, IsName.Text)
	}
	return amqp.Errorf(amqp.PreconditionFailed, "invalid type '%s' for arg '%s' in %s: it must be %s, not %s",
		amqp.TypeName(value), name, what, IsName.Text, amqp.Show(value))
}
