package config

import (
	"cmp"
	"slices"
	"strings"

	"github.com/leveret/leveret/auth"
	"github.com/leveret/leveret/internal/textfile"
)

// Bitnami's image writes rabbitmq.conf from variables of its own. Here each stands
// for its key, and beats the files. With _FILE after its name, it names a file.

const (
	bitnamiPassword = "RABBITMQ_PASSWORD"
	// bitnamiUser is who has that password, if nothing names a user.
	bitnamiUser        = "user"
	bitnamiDefinitions = "/app/load_definition.json"
	bitnamiConfig      = "/bitnami/rabbitmq/conf"
)

var bitnamiKeys = []struct{ variable, key string }{
	{"RABBITMQ_USERNAME", "default_user"},
	{bitnamiPassword, "default_pass"},
	{"RABBITMQ_VHOST", "default_vhost"},
	{"RABBITMQ_NODE_NAME", "leveret.node_name"},
	{"RABBITMQ_NODE_PORT_NUMBER", "listeners.tcp.default"},
	{"RABBITMQ_MANAGEMENT_PORT_NUMBER", "management.tcp.port"},
	{"RABBITMQ_MANAGEMENT_BIND_IP", "management.tcp.ip"},
	{"RABBITMQ_DISK_FREE_ABSOLUTE_LIMIT", "disk_free_limit.absolute"},
	{"RABBITMQ_DISK_FREE_RELATIVE_LIMIT", "disk_free_limit.relative"},
}

// withBitnami returns the files' entries, and in their place or after them those of Bitnami's variables.
func (s *Settings) withBitnami(all entries, env environment) entries {
	s.refuseBitnami(env)
	for _, e := range s.bitnamiEntries(env) {
		if s.isFromFirstRelease {
			s.concern(e, "%s", ignoredAsBefore)
			continue
		}
		all = slices.DeleteFunc(all, func(old entry) bool { return old.key == e.key })
		all = append(all, e)
	}
	if password, _ := all.find("default_pass"); isForBitnamiUser(password, all, env) {
		all = append(all, entry{written: password.written, key: "default_user", value: bitnamiUser})
	}
	return all
}

// isForBitnamiUser leaves guest its usual password, which clients' settings often give in the same variable.
func isForBitnamiUser(password entry, all entries, env environment) bool {
	_, namesUser := all.find("default_user")
	_, isOverridden := env.lookup(variableOf("default-pass"), "RABBITMQ_DEFAULT_PASS")
	return strings.HasPrefix(password.written, bitnamiPassword) && password.value != auth.Guest && !namesUser && !isOverridden
}

// keepBitnamiUserLocal comes once the default user is known.
func (s *Settings) keepBitnamiUserLocal(env environment) {
	e, given := env.lookup("RABBITMQ_MANAGEMENT_ALLOW_WEB_ACCESS")
	switch {
	case !given || isTrue(e.value) || slices.Contains(s.LoopbackUsers, s.Seed.User):
	case s.isFromFirstRelease:
		s.concern(e, "%s", ignoredAsBefore)
	default:
		s.LoopbackUsers = append(s.LoopbackUsers, s.Seed.User)
		s.find("loopback-users").source = e.written
	}
}

func (s *Settings) bitnamiEntries(env environment) (all entries) {
	for _, b := range bitnamiKeys {
		if e, given := s.bitnamiVariable(b.variable, env); given {
			e.key = b.key
			all = append(all, e)
		}
	}
	if e, given := env.lookup("RABBITMQ_LOAD_DEFINITIONS"); given && isTrue(e.value) {
		e.key = "load_definitions"
		e.value = cmp.Or(env["RABBITMQ_DEFINITIONS_FILE"], bitnamiDefinitions)
		all = append(all, e)
	}
	return all
}

func (s *Settings) bitnamiVariable(name string, env environment) (e entry, given bool) {
	e, given = env.lookup(name+"_FILE", name)
	e.isLiteral = true
	if !given || e.written == name {
		return e, given
	}
	text, err := textfile.Read(e.value, maxFileBytes)
	if err != nil {
		s.failUnlessFirstRelease(e, "names a file that cannot be read: %s", err)
		return entry{}, false
	}
	e.value = strings.TrimRight(string(text), "\r\n")
	return e, true
}

// refuseBitnami is for the variables without which clients would meet another broker than was meant.
func (s *Settings) refuseBitnami(env environment) {
	if e, given := env.lookup("RABBITMQ_ENABLE_LDAP"); given && isTrue(e.value) {
		s.failUnlessFirstRelease(e, "%s", onlyOwn)
	}
	if e, given := env.lookup("RABBITMQ_VHOSTS"); given {
		s.failUnlessFirstRelease(e, "cannot be honoured: put those vhosts in the definitions")
	}
	if e, given := env.lookup("RABBITMQ_CLUSTER_NODE_NAME"); given {
		s.failUnlessFirstRelease(e, "cannot be honoured, and without it the node would run alone: list all nodes in %s.N on each", nodesKey)
	}
}
