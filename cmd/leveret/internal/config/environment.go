package config

import (
	"maps"
	"regexp"
	"slices"
	"strings"
)

type environment map[string]string

// erlangArguments is where users of the Docker image name their definitions.
const erlangArguments = "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS"

var (
	definitionsArgument = regexp.MustCompile(`-rabbit(?:mq_management)?\s+load_definitions\s+\\?["']+([^"']*[^"'\\])\\?["']+`)
	securityArgument    = regexp.MustCompile(`auth_|ssl_listeners|ssl_options|ssl_config|ssl_cert|loopback_users|default_user|default_pass|load_definitions|tcp_listeners`)
	refusedVariables    = regexp.MustCompile(`^RABBITMQ_((MANAGEMENT_)?SSL_\w+|DEFAULT_(USER|PASS)_FILE)$`)
)

// idleVariables have no effect, and each has a flag that does its job.
var idleVariables = map[string]string{
	"RABBITMQ_NODE_PORT": "--amqp-listen", "RABBITMQ_NODE_IP_ADDRESS": "--amqp-listen",
	"RABBITMQ_MNESIA_BASE": "--data-dir", "RABBITMQ_MNESIA_DIR": "--data-dir",
	"RABBITMQ_VM_MEMORY_HIGH_WATERMARK": "--vm-memory-high-watermark",
}

func newEnvironment(environ []string) environment {
	env := environment{}
	for _, variable := range environ {
		name, value, _ := strings.Cut(variable, "=")
		env[name] = value
	}
	return env
}

// lookup returns the first of the variables that is not empty.
func (env environment) lookup(names ...string) (e entry, given bool) {
	for _, name := range names {
		value := env[name]
		if name == erlangArguments {
			value = ""
			if found := definitionsArgument.FindStringSubmatch(env[name]); found != nil {
				value = found[1]
			}
		}
		if name != "" && value != "" {
			return entry{written: name, value: value}, true
		}
	}
	return e, false
}

// checkEnvironment passes over other variables that start with RABBITMQ_, as
// clients and Kubernetes set their own.
func (s *Settings) checkEnvironment(env environment) {
	for _, name := range slices.Sorted(maps.Keys(env)) {
		e := entry{written: name}
		switch {
		case env[name] == "":
		case refusedVariables.MatchString(name):
			s.fail(e, "%s: use its key in rabbitmq.conf, where $(<FILE) reads a value from a file", notHonoured)
		case strings.HasPrefix(name, "RABBITMQ_MNESIA_") && env.isImage(): // see image.go
		case idleVariables[name] != "":
			s.warn(e, "has no effect in Leveret: use %s", idleVariables[name])
		case name == erlangArguments:
			rest := strings.TrimSpace(definitionsArgument.ReplaceAllString(env[name], ""))
			if word := securityArgument.FindString(rest); word != "" {
				s.fail(e, "sets %s, which Leveret cannot read there and will not ignore: use its key in rabbitmq.conf", word)
			} else if rest != "" {
				s.warn(e, "has no effect in Leveret, except to name definitions")
			}
		}
	}
}
