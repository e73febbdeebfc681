package view

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/leveret/leveret/internal/link"
	"github.com/leveret/leveret/internal/topology"
)

// inactive is the state of what is stored but does not run.
const inactive = "inactive"

func fieldsOf(p topology.Parameter) (fields map[string]any) {
	_ = json.Unmarshal([]byte(p.Value), &fields) // a value that is no object has none
	return fields
}

func timestamp() string { return time.Now().UTC().Format(time.DateTime) }

// Link is the status of a link of any kind. It reads back as a link.Status.
func Link(s link.Status) Object {
	o := Object{
		"kind", s.Kind, "vhost", s.VHost, "name", s.Name, "target", s.Target, "node", s.Node, "state", string(s.State), "error", s.Error,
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

// LinkFields are what RabbitMQ's forms of a status share, with Leveret's additions.
func LinkFields(s link.Status) Object {
	return Object{
		"vhost", s.VHost, "node", s.Node, "timestamp", cmp.Or(s.Since, time.Now()).UTC().Format(time.DateTime), "paused", s.State == link.Paused,
		"forwarded", s.Forwarded, "pending", s.Pending, "lag", s.Lag, "restarts", s.Restarts, "rate", s.Rate, "last_error", s.Error,
	}
}

// Shovel is the status of a shovel. Its state must be one of RabbitMQ's, or
// rabbitmqadmin cannot decode the list.
func Shovel(s link.Status) Object {
	o := append(Object{"name", s.Name, "type", "dynamic"}, LinkFields(s)...)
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

// FederationLink is the status of an upstream.
func (v *View) FederationLink(p topology.Parameter) Object {
	return Object{
		"id", p.Name, "upstream", p.Name, "vhost", p.VHost, "node", v.node, "type", "exchange", "status", inactive, "timestamp", timestamp(),
		"error", "this version stores federation upstreams but does not link to them", "uri", safeURI(fieldsOf(p)["uri"]),
	}
}

// safeURI returns the first of some URIs without its credentials, and without
// its query, which can hold a key's password. It does not parse the URI, as an
// unescaped password would make that fail or leave a part of it in the path.
func safeURI(value any) string {
	if several, isList := value.([]any); isList && len(several) > 0 {
		value = several[0]
	}
	uri, _ := value.(string)
	scheme, rest, _ := strings.Cut(uri, "://")
	if scheme != "amqp" && scheme != "amqps" {
		return ""
	}
	at := strings.LastIndexByte(rest, '@')
	if query := strings.IndexByte(rest, '?'); query >= 0 {
		if query < at { // there is no telling which of the two is in a password
			return scheme + "://"
		}
		rest = rest[:query]
	}
	return scheme + "://" + rest[at+1:]
}
