package setting

import (
	"slices"
	"strings"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/internal/pattern"
)

// The policy keys that federate a queue or an exchange. A policy has at most one.
const (
	ByUpstream        = "federation-upstream"
	ByUpstreamSet     = "federation-upstream-set"
	ByUpstreamPattern = "federation-upstream-pattern"
)

var federationKeys = []string{ByUpstream, ByUpstreamSet, ByUpstreamPattern}

func checkFederation(definition amqp.Table) error {
	var given []string
	for _, key := range federationKeys {
		if _, has := definition.Get(key); has {
			given = append(given, key)
		}
	}
	if len(given) > 1 {
		return InvalidPolicy("cannot specify %s together", strings.Join(given, " and "))
	}
	if value, has := definition.Get(ByUpstreamPattern); has {
		if _, err := pattern.Compile(value.(string)); err != nil {
			return InvalidPolicy("%s %v", ByUpstreamPattern, err)
		}
	}
	return nil
}

// Federation returns the key by which a policy federates, and its value, or "".
func Federation(policy amqp.Table) (key, value string) {
	for _, field := range policy {
		if slices.Contains(federationKeys, field.Name) {
			return field.Name, field.Value.(string)
		}
	}
	return "", ""
}

// AddFederation puts the policy's key among the settings in force.
func (set InForce) AddFederation(policy amqp.Table) {
	if key, value := Federation(policy); key != "" {
		set[key] = Choice{value, FromPolicy}
	}
}

// MayFederate reports whether a policy can federate a queue that was declared so.
func MayFederate(arguments amqp.Table) bool {
	_, hasPurpose := arguments.Get(PurposeArgument)
	return TypeOf(arguments) != Stream && !hasPurpose
}
