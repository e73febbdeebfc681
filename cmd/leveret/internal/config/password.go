package config

import (
	"errors"

	"github.com/leveret/leveret/auth"
)

// judgeDefaultPassword refuses to make the default user with a password that
// its operator may not expect. A node that has its users does not need one.
func (s *Settings) judgeDefaultPassword(all entries) {
	password := s.find("default-pass")
	e, inFile := all.find("default_pass")
	var objection string
	switch {
	case s.Definitions != "":
		return
	case password.source == "" && s.Seed.User != auth.Guest:
		objection = s.entryFor("default-user").say("has no password of its own, and would get the password guest: set default_pass or RABBITMQ_DEFAULT_PASS")
	case inFile && e.inDoubleQuotes && !password.overridden:
		objection = e.say(`is in double quotes, which RabbitMQ takes for a part of the password: write 'secret' to leave them out, or '"secret"' to keep them`)
	default:
		return
	}
	s.Seed.Refusal = errors.New(objection)
	if s.isFromFirstRelease {
		s.Concerns = append(s.Concerns, objection+". This node has made that user already, so check its password too")
	}
}
