package export

import (
	"encoding/base64"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/leveret/leveret/amqp/tablejson"
	"github.com/leveret/leveret/auth"
	"github.com/leveret/leveret/internal/version"
	"github.com/leveret/leveret/topology"
	"github.com/leveret/leveret/vhost"
)

// Scope says what to export.
type Scope struct {
	// VHost is empty for the whole node.
	VHost string
	// ForRabbitMQ leaves out or converts what RabbitMQ would refuse.
	ForRabbitMQ bool
	// Cluster is the name that the node gives its clients.
	Cluster string
}

// Export returns the definitions, in a fixed order. It stops nothing, so it may
// catch a part of the changes made meanwhile, but no entry refers to a missing one.
func Export(t *topology.Topology, s Scope) (*File, error) {
	f := &File{scope: s}
	d := &f.document
	d.preamble = preamble{
		RabbitVersion: version.RabbitMQ, RabbitMQVersion: version.RabbitMQ, ProductName: "Leveret", ProductVersion: version.Leveret(),
		Parameters: []parameter{}, Policies: []policy{},
	}
	var hosts []topology.VHostSettings
	for _, v := range t.VHosts() {
		settings, exists := t.VHostSettings(v.Name())
		if exists && (s.VHost == "" || s.VHost == v.Name()) {
			hosts = append(hosts, settings)
			d.addSettings(v, settings)
			queues := d.addQueues(v)
			exchanges := d.addExchanges(v)
			f.bindings = append(f.bindings, d.listBindings(v, queues, exchanges))
		}
	}
	if s.VHost != "" && len(hosts) == 0 {
		return nil, fmt.Errorf("there is no vhost %q", s.VHost)
	}
	exported := map[string]bool{}
	for _, h := range hosts {
		exported[h.Name] = true
	}
	if s.VHost == "" {
		d.addNode(t, s.Cluster, hosts, exported)
	}
	for _, p := range t.Parameters() {
		if exported[p.VHost] {
			d.Parameters = append(d.Parameters, parameter{p.VHost, p.Component, p.Name, canonical([]byte(p.Value)), p.Paused})
		} else if p.VHost == "" && s.VHost == "" && !isNodesOwn(p.Name) {
			d.GlobalParameters = append(d.GlobalParameters, globalParameter{p.Name, canonical([]byte(p.Value))})
		}
	}
	if s.ForRabbitMQ {
		d.suitRabbitMQ(f.bindings)
	}
	slices.Sort(d.LeftOut)
	if s.VHost != "" {
		d.narrowTo(hosts[0])
	}
	return f, nil
}

func (d *Document) leaveOut(format string, args ...any) {
	d.LeftOut = append(d.LeftOut, fmt.Sprintf(format, args...))
}

func (d *Document) addNode(t *topology.Topology, cluster string, hosts []topology.VHostSettings, exported map[string]bool) {
	d.Format = "cluster"
	d.Cluster = cluster
	d.Explanation = fmt.Sprintf("Definitions of cluster '%s'", d.Cluster)
	// These sections are written even if they stay empty.
	d.Users = []user{}
	d.VHosts = []virtualHost{}
	d.GlobalParameters = []globalParameter{}
	d.Permissions = []permission{}
	d.TopicPermissions = []topicPermission{}
	users := map[string]bool{}
	for _, u := range t.Users() {
		d.Users = append(d.Users, exportUser(u))
		users[u.Name] = true
	}
	for _, h := range hosts {
		m := exportMetadata(h)
		d.VHosts = append(d.VHosts, virtualHost{Name: h.Name, Description: m.Description, Tags: m.Tags, Metadata: m})
	}
	permissions, topics := t.Permissions()
	for _, p := range permissions {
		if users[p.User] && exported[p.VHost] {
			d.Permissions = append(d.Permissions, permission(p))
		}
	}
	for _, p := range topics {
		if users[p.User] && exported[p.VHost] {
			d.TopicPermissions = append(d.TopicPermissions, topicPermission(p))
		}
	}
}

func (d *Document) narrowTo(h topology.VHostSettings) {
	d.Format = "single_virtual_host"
	d.VHost = h.Name
	d.Explanation = fmt.Sprintf("Definitions of virtual host '%s'", h.Name)
	d.Metadata = exportMetadata(h)
	d.Description = h.Description
	d.Limits = h.Limits
	if len(h.Limits) == 0 {
		d.Limits = []string{} // as RabbitMQ has it
	}
	forgetVHost(d.Parameters)
	forgetVHost(d.Policies)
	forgetVHost(d.Queues)
	forgetVHost(d.Exchanges)
}

func forgetVHost[E entry](entries []E) {
	for i := range entries {
		vhostOf(&entries[i]).SetString("")
	}
}

func (d *Document) addSettings(v *vhost.VHost, s topology.VHostSettings) {
	policies := v.Policies()
	slices.SortFunc(policies, func(a, b vhost.Policy) int { return strings.Compare(a.Name, b.Name) })
	for _, p := range policies {
		if p.Operator {
			d.Parameters = append(d.Parameters, parameter{s.Name, operatorPolicyComponent, p.Name, encode(exportRule(p)), false})
		} else {
			d.Policies = append(d.Policies, policy{s.Name, p.Name, exportRule(p)})
		}
	}
	if len(s.Limits) > 0 {
		d.Parameters = append(d.Parameters, parameter{s.Name, limitsComponent, "limits", encode(s.Limits), false})
	}
}

const notText = "%s, which JSON cannot hold as it is not UTF-8"

// addQueues returns the names of those that an import will have.
func (d *Document) addQueues(v *vhost.VHost) map[string]bool {
	names := map[string]bool{}
	for _, q := range sorted(v.Queues(), (*vhost.Queue).Name) {
		e := exportQueue(q)
		switch {
		case e.Exclusive:
		case isShovels(e.Arguments):
			d.leaveOut("%s, as its shovel makes its own", e)
		case strings.HasPrefix(e.Name, reservedPrefix):
			d.leaveOut("%s, as no import can give a name that the broker chose", e)
		case !utf8.ValidString(e.Name):
			d.leaveOut(notText, e)
		default:
			d.Queues = append(d.Queues, e)
			names[e.Name] = true
		}
	}
	return names
}

// addExchanges returns the names of those that an import will have, the broker's own among them.
func (d *Document) addExchanges(v *vhost.VHost) map[string]bool {
	names := map[string]bool{}
	for _, x := range sorted(v.Exchanges(), func(x vhost.ExchangeInfo) string { return x.Name }) {
		e := exportExchange(v.Name(), x)
		switch {
		case e.Name == "" || strings.HasPrefix(e.Name, reservedPrefix):
			names[e.Name] = true
		case !utf8.ValidString(e.Name):
			d.leaveOut(notText, e)
		default:
			d.Exchanges = append(d.Exchanges, e)
			names[e.Name] = true
		}
	}
	return names
}

// sorted returns all in order of their names.
func sorted[T any](all []T, name func(T) string) []T {
	slices.SortFunc(all, func(a, b T) int { return strings.Compare(name(a), name(b)) })
	return all
}

func exportUser(u *auth.User) user {
	hash := base64.StdEncoding.EncodeToString([]byte(u.Password.Hash))
	return user{Name: u.Name, Hash: &hash, Algorithm: string(u.Password.Algorithm), Tags: append(tablejson.Tags{}, u.Tags...), Limits: exportLimits(u.Limits)}
}

func exportLimits(from auth.Limits) limits {
	l := limits{}
	maps.Copy(l, from)
	return l
}

func exportMetadata(s topology.VHostSettings) metadata {
	m := metadata{Description: &s.Description, Tags: append(tablejson.Tags{}, s.Tags...)}
	if s.DefaultQueueType != "" {
		m.DefaultQueueType = (*string)(&s.DefaultQueueType)
	}
	if s.Protected {
		m.Protected = &s.Protected
	}
	return m
}

func exportRule(p vhost.Policy) policyRule {
	return policyRule{p.Pattern, p.ApplyTo, tablejson.Table(p.Definition), p.Priority}
}

func exportQueue(q *vhost.Queue) queue {
	info := q.Info()
	e := queue{
		Name: q.Name(), VHost: q.VHost().Name(), Durable: info.Durable, AutoDelete: info.AutoDelete, Exclusive: info.Owner != 0,
		sources: q.Sources(),
	}
	e.setArguments(e.sources.Arguments, e.sources.Edits)
	return e
}

func exportExchange(vhostName string, x vhost.ExchangeInfo) exchange {
	return exchange{x.Name, vhostName, x.Type, x.Durable, x.AutoDelete, x.Internal, tablejson.Table(x.Arguments)}
}
