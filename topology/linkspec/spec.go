// Package linkspec reads the definitions of links, which are parameters with
// RabbitMQ's keys. It does no I/O, and no error of its quotes a URI.
package linkspec

import "time"

// The components of the parameters that define links.
const (
	Shovel      = "shovel"
	Upstream    = "federation-upstream"
	UpstreamSet = "federation-upstream-set"
)

// AckMode says when a link acknowledges a message at its source.
type AckMode string

// Only OnConfirm loses nothing when a broker or the network fails.
const (
	OnConfirm AckMode = "on-confirm"
	OnPublish AckMode = "on-publish"
	NoAck     AckMode = "no-ack"
)

// What holds for a link that does not say.
const (
	DefaultReconnectDelay = time.Second
	DefaultPrefetch       = 1000
)

// Check returns what is wrong with a parameter's value, and names the key at fault.
func Check(component, value string) (err error) {
	switch component {
	case Shovel:
		_, err = ParseShovel(value)
	case Upstream:
		_, err = ParseUpstream("", value)
	case UpstreamSet:
		_, err = ParseUpstreamSet(value)
	}
	return err
}

// CheckNew returns what is wrong with a value that Check accepts, and that may no
// longer be set. Check cannot say it: members of any release must agree on that.
func CheckNew(component, value string) error {
	if component != Shovel {
		return nil
	}
	s, err := ParseShovel(value)
	if err == nil && s.NamesItsSource() && ShareAddress(s.Source.URIs, s.Target.URIs) {
		return ErrFeedsItself
	}
	return nil
}

// URIs returns all that the links of a parameter in a vhost would connect to.
func URIs(vhost, component, value string) []URI {
	switch component {
	case Shovel:
		s, _ := ParseShovel(value)
		return append(s.Source.URIs, s.Target.URIs...)
	case Upstream:
		u, _ := ParseUpstream(vhost, value)
		return u.URIs
	}
	return nil
}

// Runs reports whether parameters of a component have links, and so can be paused.
func Runs(component string) bool { return component == Shovel || component == Upstream }
