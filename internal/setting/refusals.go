package vhost

import (
	"fmt"

	"github.com/leveret/leveret/amqp"
)

// Each text begins as RabbitMQ's does, because clients look for those words.

var errDefaultExchange = amqp.Errorf(amqp.AccessRefused, "operation not permitted on the default exchange")

func reservedName(kind, name string) error {
	return amqp.Errorf(amqp.AccessRefused, "%s name '%s' contains reserved prefix 'amq.*'", kind, name)
}

func firstError(errs ...error) error {
	for _, err := range errs {
		if err != nil {
			return err
		}
	}
	return nil
}

func inequivalent(what, name, received, current string) error {
	return amqp.Errorf(amqp.PreconditionFailed, "inequivalent arg '%s' for %s: received %s but current is %s",
		name, what, received, current)
}

func sameField[T comparable](what, name string, received, current T) error {
	if received == current {
		return nil
	}
	return inequivalent(what, name, fmt.Sprintf("'%v'", received), fmt.Sprintf("'%v'", current))
}

func sameArgument(what, name string, received, current amqp.Table) error {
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
	gotText, haveText := fmt.Sprintf("'%v'", got), fmt.Sprintf("'%v'", have)
	if gotText == haveText {
		gotText, haveText = gotText+" ("+amqp.TypeName(got)+")", haveText+" ("+amqp.TypeName(have)+")"
	}
	return inequivalent(what, name, gotText, haveText)
}

func invalidArgument(what, name string, value any, allowed string) error {
	return amqp.Errorf(amqp.PreconditionFailed, "invalid arg '%s' for %s: it must be %s, not %s", name, what, allowed, show(value))
}

func onlyForStreams(what, name string) error {
	return amqp.Errorf(amqp.PreconditionFailed, "invalid arg '%s' for %s: it is only for streams", name, what)
}

func wrongName(what, name string, value any) error {
	if _, isString := value.(string); isString {
		return invalidArgument(what, name, value, isName.text)
	}
	return amqp.Errorf(amqp.PreconditionFailed, "invalid type '%s' for arg '%s' in %s: it must be %s, not %s",
		amqp.TypeName(value), name, what, isName.text, show(value))
}

// show describes a value that a client sent.
func show(value any) string {
	switch v := value.(type) {
	case string:
		return fmt.Sprintf("the string %.40q", v)
	case nil:
		return "void"
	case amqp.Table:
		return "a table"
	case []any:
		return "an array"
	case []byte:
		return "a byte array"
	}
	if n, ok := amqp.Integer(value); ok {
		return fmt.Sprint(n)
	}
	return fmt.Sprintf("the %s %v", amqp.TypeName(value), value)
}
