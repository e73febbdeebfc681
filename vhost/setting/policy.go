package setting

import (
	"github.com/leveret/leveret/amqp"
)

// CheckPolicy refuses a policy that says what no queue or exchange could take.
func CheckPolicy(applyTo string, definition amqp.Table, operator bool) error {
	allowed := byPolicy
	if operator {
		allowed = byOperator
	}
	targets := OneOf("all", "exchanges", "queues", "classic_queues", "quorum_queues", "streams")
	if !targets.Allows(applyTo) {
		return InvalidPolicy("apply-to must be %s, not %s", targets.Text, amqp.Show(applyTo))
	}
	if len(definition) == 0 {
		return InvalidPolicy("no policy provided: the definition is empty")
	}
	for _, field := range definition {
		s := findRow(field.Name)
		if s == nil || !s.has(allowed) {
			return InvalidPolicy("%q is not among the recognised policy settings: %s", field.Name, keysWith(allowed, ""))
		}
		if !s.rule.Allows(field.Value) {
			return InvalidPolicy("%s must be %s, not %s", s.key, s.rule.Text, amqp.Show(field.Value))
		}
	}
	if name, problem := retryProblem(definition, ""); problem != "" {
		return InvalidPolicy("%s %s", name, problem)
	}
	if problem := mirrorProblem(definition); problem != "" {
		return InvalidPolicy("ha-params must be %s", problem)
	}
	return checkFederation(definition)
}

// InvalidPolicy begins as RabbitMQ's refusal does.
func InvalidPolicy(format string, args ...any) error {
	return amqp.Errorf(amqp.PreconditionFailed, "Validation failed: "+format, args...)
}
