package view

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/leveret/leveret/link"
)

// Link is the status of a link of any kind. It reads back as a link.Status.
func Link(s link.Status) Object {
	o := Object{
		"kind", s.Kind, "vhost", s.VHost, "name", s.Name, "target", s.Target, "source", s.Source, "node", s.Node, "state", string(s.State), "error", s.Error,
		"forwarded", s.Forwarded, "pending", s.Pending, "lag", s.Lag, "restarts", s.Restarts, "rate", s.Rate, "details", linkDetails(s),
	}
	if !s.Since.IsZero() {
		o = append(o, "since", s.Since.UTC().Format(time.RFC3339))
	}
	if !s.ErrorAt.IsZero() {
		o = append(o, "error_at", s.ErrorAt.UTC().Format(time.RFC3339))
	}
	return o
}

func linkDetails(s link.Status) Object {
	o := Object{}
	for _, name := range slices.Sorted(maps.Keys(s.Details)) {
		o = append(o, name, s.Details[name])
	}
	return o
}

// linkFields are what RabbitMQ's forms of a status share, with Leveret's additions.
func linkFields(s link.Status) Object {
	return Object{
		"vhost", s.VHost, "node", s.Node, "timestamp", cmp.Or(s.Since, time.Now()).UTC().Format(time.DateTime), "paused", s.State == link.Paused,
		"forwarded", s.Forwarded, "pending", s.Pending, "lag", s.Lag, "restarts", s.Restarts, "rate", s.Rate, "last_error", s.Error,
	}
}

// Shovel is the status of a shovel. Its state must be one of RabbitMQ's, or
// rabbitmqadmin cannot decode the list.
func Shovel(s link.Status) Object {
	o := append(Object{"name", s.Name, "type", "dynamic"}, linkFields(s)...)
	switch s.State {
	case link.Paused:
		o = append(o, "state", string(link.Terminated), "reason", string(link.Paused))
	case link.Terminated:
		o = append(o, "state", string(s.State), "reason", s.Error)
	case link.Starting:
		o = append(o, "state", string(s.State))
	default:
		o = append(o, "state", string(link.Running), "blocked_status", string(s.State))
	}
	var remaining any = "unlimited"
	if n, err := strconv.ParseInt(s.Details["remaining"], 10, 64); err == nil {
		remaining = n
	}
	delete(s.Details, "remaining")
	return append(append(o, "remaining", remaining), linkDetails(s)...)
}
