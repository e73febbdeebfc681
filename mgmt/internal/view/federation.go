package view

import (
	"crypto/sha256"
	"fmt"
	"time"

	"github.com/leveret/leveret/link"
)

// FederationID is the same on every node, and after a restart.
func FederationID(id link.ID) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", id))
	return fmt.Sprintf("%x", sum[:6])
}

// FederationLink has RabbitMQ's words for the state under "status", and Leveret's under "state".
func FederationLink(s link.Status) Object {
	o := Object{"id", FederationID(s.ID), "type", s.Kind, s.Kind, s.Target, "upstream", s.Name, "upstream_" + s.Kind, s.Source, "state", string(s.State)}
	switch s.State {
	case link.Terminated:
		o = append(o, "status", "error", "error", s.Error)
	case link.Blocked:
		o = append(o, "status", string(link.Running))
	default:
		o = append(o, "status", string(s.State))
	}
	if !s.ErrorAt.IsZero() {
		o = append(o, "last_error_at", s.ErrorAt.UTC().Format(time.RFC3339))
	}
	return append(append(o, linkDetails(s)...), linkFields(s)...)
}
