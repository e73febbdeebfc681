package setting

import (
	"slices"

	"github.com/leveret/leveret/amqp"
)

// exchangeRows are the arguments of an exchange that start with "x-", but for its delayed type.
var exchangeRows = append(slices.DeleteFunc(slices.Clone(rows), func(s *row) bool { return !s.has(exchangesToo) }),
	&row{key: DelayedExchange, rule: IsBool})

// SameExchange refuses a redeclaration that differs in one of them.
func SameExchange(what string, received, current amqp.Table) error {
	for _, s := range exchangeRows {
		if err := SameArgument(what, s.argument(), received, current); err != nil {
			return err
		}
	}
	return nil
}

// CheckExchange refuses a known argument with a bad value.
func CheckExchange(what string, arguments amqp.Table) error {
	if value, given := arguments.Get(AlternateExchange); given && !IsName.Allows(value) {
		return wrongName(what, AlternateExchange, value)
	}
	for _, s := range exchangeRows {
		if value, given := arguments.Get(s.argument()); given && !s.rule.Allows(value) {
			return InvalidArgument(what, s.argument(), value, s.rule.Text)
		}
	}
	return nil
}

// OfExchange returns an exchange's settings under a policy. An argument beats the policy.
func OfExchange(arguments, policy amqp.Table) InForce {
	set := InForce{}
	choose := func(argument, key string) {
		value, given := arguments.Get(argument)
		source := FromArgument
		if !given {
			value, _ = policy.Get(key)
			source = FromPolicy
		}
		if value != nil {
			set[key] = Choice{value, source}
		}
	}
	for _, s := range rows {
		if s.has(exchangesToo) {
			choose(s.argument(), s.key)
		}
	}
	choose(AlternateExchange, AlternateExchange)
	choose(Argument(DelayedExchange), DelayedMessage)
	return set
}
