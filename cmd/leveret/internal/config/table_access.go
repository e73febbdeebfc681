package config

import (
	"cmp"
	"slices"
	"strings"

	"github.com/leveret/leveret/auth"
	"github.com/leveret/leveret/broker"
	"github.com/leveret/leveret/internal/pattern"
)

func (s *Settings) accessSettings() []*setting {
	known := auth.Mechanisms()
	mechanisms := list[string]{&s.Login.Mechanisms, alternatives(known), func(name string) (string, bool) {
		return strings.ToUpper(name), slices.Contains(known, strings.ToUpper(name))
	}, itself}
	algorithm := parsed(&s.PasswordAlgorithm, "rabbit_password_hashing_ and then sha256, sha512 or md5", func(name string) (string, bool) {
		a, err := auth.ParseAlgorithm(name)
		return string(a), err == nil
	})
	identity := &s.Login.Identity
	identity.From = auth.DistinguishedName
	identity.SANType = "dns"
	from := oneOf(&identity.From, auth.DistinguishedName, auth.CommonName, auth.SubjectAlternativeName)
	seed, loopback := s.Seed, names(&s.LoopbackUsers)
	return []*setting{
		{name: "default-user", usage: "give a new node the user `NAME`", value: text(&seed.User), keys: keys("default_user"), rabbitMQ: "RABBITMQ_DEFAULT_USER"},
		{name: "default-pass", secret: true, value: text(&seed.Password), keys: keys("default_pass"), rabbitMQ: "RABBITMQ_DEFAULT_PASS"},
		{name: "default-vhost", usage: "give a new node the vhost `NAME`", value: text(&seed.VHost), keys: keys("default_vhost"), rabbitMQ: "RABBITMQ_DEFAULT_VHOST"},
		{value: names(&seed.Tags), keys: []key{members("default_user_tags.*", &seed.Tags, true)}},
		{value: permission(&seed.Configure), keys: keys("default_permissions.configure")},
		{value: permission(&seed.Write), keys: keys("default_permissions.write")},
		{value: permission(&seed.Read), keys: keys("default_permissions.read")},
		{
			name: "loopback-users", usage: "let these `USERS`, or none, log in only from this machine", value: loopback,
			// Naming another user does not let guest out, though in RabbitMQ it does.
			keys: []key{members("loopback_users.*", &s.LoopbackUsers, false), onlyNone("loopback_users", loopback)},
		},
		{value: algorithm, keys: keys("password_hashing_module")},
		{
			name: "auth-mechanisms", usage: "offer these `MECHANISMS`, of PLAIN, AMQPLAIN, EXTERNAL and ANONYMOUS", value: mechanisms.value(),
			keys: []key{mechanisms.at("auth_mechanisms.*")},
		},
		{value: anonymousUser(&s.Login.AnonymousUser), keys: keys("anonymous_login_user")},
		{secret: true, value: text(&s.Login.AnonymousPassword), keys: keys("anonymous_login_pass")},
		{value: from.or("subject_alt_name", auth.SubjectAlternativeName), keys: keys("ssl_cert_login_from")},
		{value: oneOf(&identity.SANType, "dns", "ip", "email", "uri"), keys: keys("ssl_cert_login_san_type")},
		{value: parsed(&identity.SANIndex, "a whole number from 0", parseIndex), keys: keys("ssl_cert_login_san_index")},
	}
}

// anonymousUser takes none for no one, as no user has the empty name.
func anonymousUser(into *string) value {
	return parsed(into, "a user's name, or none", func(s string) (string, bool) {
		if s == broker.None {
			return "", true
		}
		return s, s != ""
	})
}

func permission(into *string) value {
	return parsed(into, "a regular expression", func(s string) (string, bool) {
		_, err := pattern.Compile(s)
		return s, err == nil
	})
}

// names never leaves nil, which broker.Config would take for the default.
func names(into *[]string) value {
	return parsed(into, "names with commas between them, or none", func(s string) ([]string, bool) {
		all := []string{}
		if s != broker.None {
			for name := range strings.SplitSeq(s, ",") {
				all = append(all, strings.TrimSpace(name))
			}
		}
		return all, !slices.Contains(all, "")
	}).shownBy(func() string { return cmp.Or(strings.Join(*into, ","), broker.None) })
}

// members returns the keys that each put their name into a set, or leave it out.
func members(pattern string, into *[]string, replaceDefault bool) key {
	return key{pattern, func(e entry) error {
		var isMember bool
		if err := boolean(&isMember).parse(e.value); err != nil {
			return err
		}
		*into = slices.DeleteFunc(*into, func(name string) bool { return name == e.name || e.first && replaceDefault })
		if isMember {
			*into = append(*into, e.name)
		}
		return nil
	}}
}

// onlyNone returns the key that empties a list.
func onlyNone(pattern string, v value) key {
	return key{pattern, func(e entry) error {
		if !strings.EqualFold(e.value, broker.None) {
			return wanted(broker.None)
		}
		return v.parse(broker.None)
	}}
}
