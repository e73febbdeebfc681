// Package federation links exchanges and queues to their namesakes on other
// brokers, as policies ask. What it declares upstream, and the headers that it
// writes, are RabbitMQ's, so either broker can stand at either end of a link.
package federation

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/internal/pattern"
	"github.com/leveret/leveret/link"
	"github.com/leveret/leveret/topology"
	"github.com/leveret/leveret/topology/linkspec"
	"github.com/leveret/leveret/vhost"
	"github.com/leveret/leveret/vhost/setting"
)

// The details of a link's status.
const (
	detailURI         = "uri"
	detailConsumerTag = "consumer_tag"
)

// Kind returns the links of all federated exchanges and queues. clusterName is
// what this broker's clients are told, and tells it from the others in a ring.
func Kind(t *topology.Topology, clusterName func() string) link.Kind {
	home := &downstream{t, clusterName}
	return func() (all []link.Spec) {
		for name, known := range home.catalogs() {
			v := t.VHost(name)
			if v == nil {
				continue
			}
			for _, f := range v.Federated() {
				links := known.linksOf(f)
				each := shareOf(v, f, len(links))
				for _, d := range links {
					s := home.specOf(d, each)
					if f.By == setting.ByUpstreamSet {
						s.Set = f.Upstreams
					}
					all = append(all, s)
				}
			}
		}
		return all
	}
}

// downstream is this broker.
type downstream struct {
	topology    *topology.Topology
	clusterName func() string
}

// definition is one link. Its ID's Name is the upstream's, its Target is here and its Source there.
type definition struct {
	link.ID
	*upstream
}

type upstream struct {
	linkspec.Federation
	name, value string // with a set's overrides
	paused      bool
}

func (home *downstream) specOf(d definition, room share) link.Spec {
	s := link.Spec{
		ID:             d.ID,
		Settings:       d.value,
		Paused:         d.paused,
		ReconnectDelay: d.ReconnectDelay,
		Details:        map[string]string{detailURI: d.URIs[0].String()},
	}
	if d.Kind == link.Queue {
		s.Details[detailConsumerTag] = d.consumerTag()
		s.Settings += fmt.Sprint(room) // so that a new limit restarts the link
		s.New = func() link.Task { return &queueLink{home: home, definition: d, room: room} }
		return s
	}
	s.New = func() link.Task { return &exchangeLink{home: home, definition: d} }
	s.HasBuffer = true
	s.FirstBuffer = func() link.Buffer { return d.buffer(place{vhost: d.URIs[0].VHost}, home.clusterName()) }
	return s
}

func (u *upstream) consumerTag() string {
	return cmp.Or(u.ConsumerTag, shorten("federation-link-"+u.name, amqp.MaxShortString))
}

// catalog is one vhost's upstreams and sets.
type catalog struct {
	vhost     string
	upstreams map[string]topology.Parameter
	sets      map[string]string
	// chosen saves parsing the upstreams again for each federated exchange or queue.
	chosen map[choice][]*upstream
}

// choice is a policy's key and its value.
type choice struct{ key, value string }

// catalogs leaves out a vhost that has neither.
func (home *downstream) catalogs() map[string]*catalog {
	all := map[string]*catalog{}
	for _, p := range home.topology.Parameters() {
		if p.Component != linkspec.Upstream && p.Component != linkspec.UpstreamSet {
			continue
		}
		c := all[p.VHost]
		if c == nil {
			c = &catalog{vhost: p.VHost, upstreams: map[string]topology.Parameter{}, sets: map[string]string{}, chosen: map[choice][]*upstream{}}
			all[p.VHost] = c
		}
		if p.Component == linkspec.Upstream {
			c.upstreams[p.Name] = p
		} else {
			c.sets[p.Name] = p.Value
		}
	}
	return all
}

// linksOf gives one link where a set names the same source twice.
func (c *catalog) linksOf(f vhost.Federated) (all []definition) {
	for _, u := range c.choose(choice{f.By, f.Upstreams}) {
		id := link.ID{Kind: link.Queue, VHost: c.vhost, Name: u.name, Target: f.Name, Source: cmp.Or(u.Queue, f.Name)}
		if f.IsExchange {
			id.Kind = link.Exchange
			id.Source = cmp.Or(u.Exchange, f.Name)
		}
		if !slices.ContainsFunc(all, func(d definition) bool { return d.ID == id }) {
			all = append(all, definition{id, u})
		}
	}
	return all
}

// choose passes over an upstream that is not defined: it may be later.
func (c *catalog) choose(by choice) []*upstream {
	chosen, done := c.chosen[by]
	if done {
		return chosen
	}
	for _, m := range c.members(by) {
		p := c.upstreams[m.Upstream]
		value := m.Override(p.Value)
		if settings, err := linkspec.ParseUpstream(c.vhost, value); err == nil {
			chosen = append(chosen, &upstream{Federation: settings, name: p.Name, value: value, paused: p.Paused})
		}
	}
	c.chosen[by] = chosen
	return chosen
}

// members relies on sets and patterns having been checked when they were set.
func (c *catalog) members(by choice) []linkspec.Member {
	switch {
	case by.key == setting.ByUpstreamPattern:
		matches, _ := pattern.Compile(by.value)
		return c.matching(matches)
	case by.key == setting.ByUpstream:
		return []linkspec.Member{{Upstream: by.value}}
	case by.value == linkspec.AllUpstreams:
		return c.matching(func(string) bool { return true })
	}
	members, _ := linkspec.ParseUpstreamSet(c.sets[by.value])
	return members
}

func (c *catalog) matching(matches func(name string) bool) (members []linkspec.Member) {
	for _, name := range slices.Sorted(maps.Keys(c.upstreams)) {
		if matches(name) {
			members = append(members, linkspec.Member{Upstream: name})
		}
	}
	return members
}
