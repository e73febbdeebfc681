// Package config decides a node's settings from its flags, its environment and
// files in the syntax of rabbitmq.conf, which beat each other in that order.
// One table describes every setting for all three.
//
// A key of RabbitMQ's is honoured, or warned of as having no effect, or, if
// ignoring it would leave the node more open than its operator believes,
// refused. Any other key is a mistake. No message holds a secret.
//
// A node whose folder the first release made starts as it did then. What that
// release ignored stays without effect, and is a concern for the attention list.
package config

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/rs/zerolog"

	"github.com/leveret/leveret/auth"
	"github.com/leveret/leveret/broker"
	"github.com/leveret/leveret/persist"
)

// Inputs is what settings come from.
type Inputs struct {
	// Flags holds those that were given, by name.
	Flags map[string]string
	// Environ is as os.Environ returns it.
	Environ []string

	root string // tests put the image's folders below one
}

// Settings is all that a node's operator decides.
type Settings struct {
	broker.Config
	LogLevel zerolog.Level
	// ConnectionLogLevel is zerolog.NoLevel if LogLevel holds for connections too.
	ConnectionLogLevel zerolog.Level
	// LogFormat is auto, json or text.
	LogFormat string
	// Warnings tell of what was given and has no effect.
	Warnings []string

	public             bool
	formation          formation
	root               string
	isFromFirstRelease bool // its data folder is
	table              []*setting
	failures           []error
}

// maxFailures bounds the answer to a file that is not a configuration at all.
const maxFailures = 20

func newSettings() *Settings {
	s := &Settings{Config: broker.DefaultConfig(), LogLevel: zerolog.InfoLevel, ConnectionLogLevel: zerolog.NoLevel, LogFormat: "auto"}
	s.table = slices.Concat(s.nodeSettings(), s.formationSettings(), s.listenerSettings(), s.accessSettings(), s.resourceSettings(), s.limitSettings(), s.httpSettings())
	return s
}

// Load reports all the mistakes that it finds, one on each line of the error.
func Load(in Inputs) (*Settings, error) {
	s := newSettings()
	env := newEnvironment(in.Environ)
	s.chooseDataDir(in, env)
	if env.isImage() {
		s.warnOfRabbitMQData(env)
	}
	entries := s.withBitnami(s.readFiles(in.Flags, env), env)
	s.checkEnvironment(env)
	for _, setting := range s.table {
		s.applyKeys(setting, entries, env)
		if e, given := setting.override(in.Flags, env); given && !setting.overridden {
			s.apply(setting, nil, e)
			setting.overridden = true
		}
	}
	for _, e := range entries {
		if !e.taken {
			s.judgeForeign(e)
		}
	}
	s.reconcile()
	s.keepBitnamiUserLocal(env)
	s.formCluster(env)
	s.judgeDefaultPassword(entries)
	s.Warnings = append(s.Warnings, s.Concerns...)
	if len(s.failures) > maxFailures {
		s.failures = append(s.failures[:maxFailures], fmt.Errorf("and %d more", len(s.failures)-maxFailures))
	}
	if len(s.failures) > 0 {
		return nil, errors.Join(s.failures...)
	}
	return s, nil
}

// applyKeys gives a setting what the files say of it.
func (s *Settings) applyKeys(setting *setting, all entries, env environment) {
	for _, k := range setting.keys {
		for i, e := range all.take(k.pattern) {
			if setting.ignoredByFirstRelease && s.isFromFirstRelease {
				s.concern(e, "%s", ignoredAsBefore)
				continue
			}
			e.first = i == 0
			usable := s.expand(&e, setting.secret, all, env)
			if usable {
				s.apply(setting, k.apply, e)
			}
		}
	}
}

// DataDir returns the data folder. It has no key, so that every command finds
// the node without its files.
func DataDir(in Inputs) (string, error) {
	s := newSettings()
	s.chooseDataDir(in, newEnvironment(in.Environ))
	return s.DataDir, errors.Join(s.failures...)
}

func (s *Settings) chooseDataDir(in Inputs, env environment) {
	s.root = in.root
	dir := s.find("data-dir")
	if e, given := dir.override(in.Flags, env); given {
		s.apply(dir, nil, e)
		dir.overridden = true
	} else if env.isImage() {
		s.chooseImageDataDir(env)
		dir.source = imageVariable
	}
	s.isFromFirstRelease = persist.IsFromFirstRelease(s.DataDir)
}

// find takes a flag's name, or the first key of a setting that has no flag.
func (s *Settings) find(label string) *setting {
	return s.table[slices.IndexFunc(s.table, func(x *setting) bool { return x.label() == label })]
}

// apply gives a setting the value of e, in the syntax of its flag if parse is nil.
func (s *Settings) apply(setting *setting, parse func(entry) error, e entry) {
	if parse == nil {
		parse = func(e entry) error { return setting.parse(e.value) }
	}
	before := s.Config
	var want wanted
	err := parse(e)
	switch {
	case errors.As(err, &want) && (setting.secret || e.value == ""):
		s.fail(e, "must be %s", want)
	case errors.As(err, &want):
		s.fail(e, "must be %s, not %q", want, e.value)
	case err != nil:
		s.fail(e, "%s", err)
	default:
		if err := s.Check(); err != nil {
			s.Config = before // or every later setting would be blamed too
			s.fail(e, "is out of range: %s", err)
		}
		setting.source = cmp.Or(e.place, e.written)
	}
}

func (s *Settings) fail(e entry, format string, args ...any) {
	s.failures = append(s.failures, errors.New(e.say(format, args...)))
}

func (s *Settings) warn(e entry, format string, args ...any) {
	s.Warnings = append(s.Warnings, e.say(format, args...))
}

const ignoredAsBefore = "has no effect, as this node's folder was made by the first release, which ignored it: remove it, or see \"A folder of the first release\" in the manual"

// concern is a warning that stays in the attention list.
func (s *Settings) concern(e entry, format string, args ...any) {
	s.Concerns = append(s.Concerns, e.say(format, args...))
}

// failUnlessFirstRelease is for what that release started with. On its folder, this is only a concern.
func (s *Settings) failUnlessFirstRelease(e entry, format string, args ...any) {
	if s.isFromFirstRelease {
		s.concern(e, format, args...)
	} else {
		s.fail(e, format, args...)
	}
}

// reconcile settles what depends on several settings.
func (s *Settings) reconcile() {
	s.listenForCertificate("management.ssl.certfile", "https-listen", &s.HTTPSListen, ":15671")
	s.listenForCertificate("prometheus.ssl.certfile", "metrics-tls-listen", &s.MetricsTLSListen, ":15691")
	// As in RabbitMQ, whoever asks only for HTTPS gets no plain listener beside it.
	if plain := s.find("http-listen"); plain.source == "" && s.HTTPSListen != broker.None {
		s.HTTPListen = broker.None
		plain.source = s.find("https-listen").source
	}
	if s.public {
		s.openDefaults()
	}
	for _, t := range s.tlsSides() {
		if given := s.find(t.prefix + ".fail_if_no_peer_cert").source; given != "" && !t.CertificateOptional && !t.VerifyPeer {
			s.fail(entry{place: given, written: t.prefix + ".fail_if_no_peer_cert"}, "would require nothing without %s.verify = verify_peer", t.prefix)
		}
	}
	if given := s.find("tls-cert").source; given != "" && s.AMQPSListen == broker.None && s.HTTPSListen == broker.None && s.MetricsTLSListen == broker.None {
		s.warn(entry{place: given, written: "the certificate"}, "is not used, as no listener has TLS: add listeners.ssl.default or --amqps-listen")
	}
	if slices.Contains(s.Login.Mechanisms, auth.External) && !s.AMQPTLS.VerifyPeer {
		s.warn(entry{place: s.find("auth-mechanisms").source, written: auth.External}, "lets no one in without ssl_options.verify = verify_peer")
	}
	if given := s.find("default-user").source; given != "" && s.Definitions != "" {
		s.warn(entry{place: given, written: "the default user"}, "is not made, because definitions are imported at the start")
	}
}

// listenForCertificate opens a TLS listener on its usual port if a file gives only its certificate.
func (s *Settings) listenForCertificate(certificateKey, listenFlag string, address *string, usual string) {
	certificate := s.find(certificateKey)
	listen := s.find(listenFlag)
	if certificate.source != "" && *address == broker.None && !listen.overridden {
		*address = usual
		listen.source = certificate.source
	}
}

// openDefaults gives what is not set the values that it has in RabbitMQ's image.
func (s *Settings) openDefaults() {
	values := map[string]string{"amqp-listen": ":5672", "http-listen": ":15672", "metrics-listen": ":15692"}
	if s.Seed.User == auth.Guest {
		values["loopback-users"] = broker.None
	}
	for name, value := range values {
		if setting := s.find(name); setting.source == "" {
			s.apply(setting, nil, entry{place: s.find("public").source, value: value})
		}
	}
}

// setting is one row of the table.
type setting struct {
	// name is the flag's, and gives the variable's. A setting without one is only for files.
	name, usage string
	value
	// Of keys that are given together, a later one wins.
	keys []key
	// rabbitMQ is its variable for the same thing.
	rabbitMQ string
	// A secret is never shown, and has no flag, which any user could read.
	secret bool
	// ignoredByFirstRelease keeps its keys without effect on a folder of that release.
	ignoredByFirstRelease bool

	source     string // empty for the default
	overridden bool   // by a flag or a variable
}

// key is a setting's key in a file. A final * in its pattern stands for any name.
type key struct {
	pattern string
	// apply is nil if the value is written as the flag's is.
	apply func(entry) error
}

func keys(patterns ...string) (all []key) {
	for _, pattern := range patterns {
		all = append(all, key{pattern: pattern})
	}
	return all
}

func (s *setting) label() string {
	if s.name != "" {
		return s.name
	}
	return strings.TrimSuffix(s.keys[0].pattern, ".*")
}

func variableOf(flag string) string {
	return "LEVERET_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}

// override returns the flag, or else the variable.
func (s *setting) override(flags map[string]string, env environment) (e entry, given bool) {
	if s.name == "" {
		return e, false
	}
	if text, isSet := flags[s.name]; isSet {
		e = entry{written: "--" + s.name, value: text}
		given = true
	} else {
		e, given = env.lookup(variableOf(s.name), s.rabbitMQ)
	}
	if !s.secret {
		e.value = strings.TrimSpace(e.value)
	}
	return e, given
}
