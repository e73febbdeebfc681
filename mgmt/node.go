// Package mgmt is the HTTP side of a node. Its routes under /api follow
// RabbitMQ's management API, and call the same operations as AMQP does.
//
// api.go gathers the routes, and serve.go takes a request through its login
// and its share of memory to its handler. Most other files have the routes and
// the handlers of one subject. A handler checks rights and reads the request;
// what it shows or works out is in the packages under internal.
package mgmt

import (
	"net"
	"time"

	"github.com/rs/zerolog"

	"github.com/leveret/leveret/auth"
	"github.com/leveret/leveret/cluster"
	"github.com/leveret/leveret/internal/resource"
	"github.com/leveret/leveret/link"
	"github.com/leveret/leveret/persist"
	"github.com/leveret/leveret/session"
	"github.com/leveret/leveret/topology"
)

// Node is the broker that the routes manage.
type Node struct {
	Topology *topology.Topology
	Hub      *session.Hub
	Store    *persist.Store
	Monitor  *resource.Monitor
	Sockets  *resource.Sockets
	Repairs  *Repairs
	Cluster  *cluster.Node // nil on a single node
	Links    *link.Supervisor
	Log      zerolog.Logger

	Started   time.Time
	DataDir   string
	Listeners func() []Listener
	// AvailableMemory is the bytes that a fractional memory limit is a fraction of; 0 is what the system says.
	AvailableMemory int64

	// PathPrefix is empty, or starts with a slash and does not end with one.
	PathPrefix string
	// MaxBodyBytes bounds a request that carries definitions or a message.
	MaxBodyBytes  int64
	RequestMemory *RequestMemory
	// PasswordAlgorithm hashes new passwords.
	PasswordAlgorithm auth.Algorithm
	// PerObjectMetrics has /metrics give a series for each queue.
	PerObjectMetrics bool
	// Concerns are sentences about the node's settings that need attention.
	Concerns []string
}

// Listener is an address on which the node takes connections.
type Listener struct {
	// Protocol is amqp, amqp/ssl, http, https, http/prometheus or https/prometheus.
	Protocol string
	Address  *net.TCPAddr
	// CertificateExpires is zero without TLS.
	CertificateExpires time.Time
}

func (l Listener) host() string {
	if l.Address.IP == nil {
		return "::"
	}
	return l.Address.IP.String()
}
