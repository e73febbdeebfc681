package view

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"slices"

	"github.com/leveret/leveret/amqp/tablejson"
	"github.com/leveret/leveret/auth"
	"github.com/leveret/leveret/topology"
	"github.com/leveret/leveret/vhost"
)

// VHost describes a vhost.
func (v *View) VHost(host *vhost.VHost) Object {
	s, _ := v.topology.VHostSettings(host.Name())
	totals := host.Meters().Totals
	queues := read(totals.Queues)
	metadata := Object{
		"description", s.Description, "tags", s.Tags, "protected_from_deletion", s.Protected,
		"default_queue_type", string(cmp.Or(s.DefaultQueueType, v.topology.DefaultQueueType())),
	}
	o := slices.Concat(Object{"name", host.Name()}, metadata, Object{
		"metadata", metadata, "tracing", s.Tracing, "cluster_state", v.clusterState(),
		"message_stats", v.traffic(read(totals.Channels), queues),
	})
	o = queues.add(o, lengths, v.lengths)
	return read(totals.Connections).add(o, octets, v.dataRates)
}

func (v *View) traffic(channels, queues *reading) Object {
	o := channels.add(nil, channelTraffic, v.messageRates)
	return queues.add(o, disk, v.messageRates)
}

// User describes a user.
func User(u *auth.User) Object {
	return Object{
		"name", u.Name, "password_hash", base64.StdEncoding.EncodeToString([]byte(u.Password.Hash)),
		"hashing_algorithm", string(u.Password.Algorithm), "tags", u.Tags, "limits", Limits(u.Limits),
	}
}

// Limits is an object even if there are none.
func Limits(limits auth.Limits) map[string]any {
	all := map[string]any{}
	for name, value := range limits {
		all[name] = value
	}
	return all
}

// Permission describes a permission.
func Permission(p auth.Permission) Object {
	return Object{"user", p.User, "vhost", p.VHost, "configure", p.Configure, "write", p.Write, "read", p.Read}
}

// TopicPermission describes a topic permission.
func TopicPermission(p auth.TopicPermission) Object {
	return Object{"user", p.User, "vhost", p.VHost, "exchange", p.Exchange, "write", p.Write, "read", p.Read}
}

// Policy describes a policy of either kind.
func Policy(host string, p vhost.Policy) Object {
	return append(Object{"vhost", host, "name", p.Name}, PolicyValue(p)...)
}

// PolicyValue is a policy as the value of a parameter.
func PolicyValue(p vhost.Policy) Object {
	return Object{"pattern", p.Pattern, "apply-to", p.ApplyTo, "definition", tablejson.Plain(p.Definition), "priority", p.Priority}
}

// Parameter describes a parameter, global or not.
func Parameter(p topology.Parameter) Object {
	o := Object{"name", p.Name, "value", json.RawMessage(p.Value)}
	if p.VHost != "" {
		o = append(o, "vhost", p.VHost, "component", p.Component)
	}
	if p.Paused {
		o = append(o, "paused", true)
	}
	return o
}
