// Package view describes a node's objects under RabbitMQ's names and types.
// It changes nothing, and decides nothing about who may see what.
package view

import (
	"fmt"
	"net/url"
	"strconv"
	"time"

	"github.com/leveret/leveret/mgmt/internal/object"
	"github.com/leveret/leveret/session"
	"github.com/leveret/leveret/topology"
	"github.com/leveret/leveret/vhost"
)

// Object is what every view gives.
type Object = object.Object

// View serves one request.
type View struct {
	// Cluster is nil on a single node.
	Cluster *Cluster

	topology *topology.Topology
	hub      *session.Hub
	node     string
	columns  object.Columns
	// The histories that the request asks for.
	lengths, messageRates, dataRates, nodeStats span

	// These are gathered when first needed.
	owners    map[vhost.Owner]session.Connection
	consumers map[*vhost.Queue][]Consumer
}

// span is how far back a history goes, and in what steps. The zero span asks for none.
type span struct{ age, step time.Duration }

const maxSamples = 500

// New reads columns, and the parameters that end in _age and _incr.
func New(t *topology.Topology, s *session.Hub, query url.Values) (*View, error) {
	v := &View{topology: t, hub: s, node: s.NodeName, columns: object.ParseColumns(query.Get("columns"))}
	for name, into := range map[string]*span{"lengths": &v.lengths, "msg_rates": &v.messageRates, "data_rates": &v.dataRates, "node_stats": &v.nodeStats} {
		age, noAge := strconv.ParseInt(query.Get(name+"_age"), 10, 32)
		step, noStep := strconv.ParseInt(query.Get(name+"_incr"), 10, 32)
		if noAge != nil || noStep != nil {
			continue
		}
		if age <= 0 || step <= 0 || age/step > maxSamples {
			return nil, fmt.Errorf("%[1]s_age and %[1]s_incr must be positive, and ask for at most %[2]d samples", name, maxSamples)
		}
		*into = span{time.Duration(age) * time.Second, time.Duration(step) * time.Second}
	}
	return v, nil
}

// zeros stands in for fields that tools decode and that only RabbitMQ can fill.
func zeros(names ...string) (o Object) {
	for _, name := range names {
		o = append(o, name, 0)
	}
	return o
}

// unsampled is a number whose rate is not kept.
func unsampled(name string, value any) Object {
	return Object{name, value, name + "_details", Object{"rate", 0.0}}
}
