package view

import (
	"encoding/json"
	"strings"
	"time"

	"github.com/leveret/leveret/internal/topology"
)

// inactive is the state of what is stored but does not run.
const inactive = "inactive"

func fieldsOf(p topology.Parameter) (fields map[string]any) {
	_ = json.Unmarshal([]byte(p.Value), &fields) // a value that is no object has none
	return fields
}

func timestamp() string { return time.Now().UTC().Format(time.DateTime) }

// Shovel is the status of a shovel. Its state must be one of RabbitMQ's, or
// rabbitmqadmin cannot decode the list.
func (v *View) Shovel(p topology.Parameter) Object {
	fields := fieldsOf(p)
	o := Object{
		"name", p.Name, "vhost", p.VHost, "node", v.node, "type", "dynamic", "state", "terminated", "timestamp", timestamp(),
		"reason", inactive + ": this version stores shovels but does not run them",
		"src_uri", safeURI(fields["src-uri"]), "dest_uri", safeURI(fields["dest-uri"]),
	}
	for _, name := range []string{"src-queue", "src-exchange", "dest-queue", "dest-exchange"} {
		if text, given := fields[name].(string); given {
			o = append(o, strings.ReplaceAll(name, "-", "_"), text)
		}
	}
	return o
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
