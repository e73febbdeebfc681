package amqp091

import (
	"runtime"
	"strings"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/auth"
	"github.com/leveret/leveret/internal/version"
)

var capabilities = []string{
	"publisher_confirms", "exchange_exchange_bindings", "basic.nack", "consumer_cancel_notify", "connection.blocked",
	"consumer_priorities", "authentication_failure_close", "per_consumer_qos", "direct_reply_to",
}

// greeting is connection.start, encoded once for each name of the cluster.
type greeting struct {
	clusterName string
	usual       []byte
	certified   []byte // for a client with a verified certificate
}

func (c *conn) startFrame() []byte {
	s := c.server
	name := s.hub.ClusterName()
	sasl, certified := c.Session.SASL()
	if c.IsInProcess() { // which has mechanisms of its own
		return encodeStart(name, auth.Offered(sasl, false))
	}
	g := s.greeting.Load()
	if g == nil || g.clusterName != name {
		g = &greeting{name, encodeStart(name, auth.Offered(sasl, false)), encodeStart(name, auth.Offered(sasl, true))}
		s.greeting.Store(g)
	}
	if certified {
		return g.certified
	}
	return g.usual
}

func encodeStart(clusterName string, mechanisms []string) []byte {
	var offered amqp.Table
	for _, name := range capabilities {
		offered = append(offered, amqp.Field{Name: name, Value: true})
	}
	return amqp.AppendMethod(nil, 0, &amqp.ConnectionStart{
		VersionMajor: 0, VersionMinor: 9, Mechanisms: strings.Join(mechanisms, " "), Locales: "en_US",
		ServerProperties: amqp.Table{
			{Name: "capabilities", Value: offered},
			{Name: "cluster_name", Value: clusterName},
			{Name: "copyright", Value: "The Leveret authors"},
			{Name: "information", Value: "A message broker for RabbitMQ's clients"},
			{Name: "platform", Value: "Go " + strings.TrimPrefix(runtime.Version(), "go")},
			{Name: "product", Value: "Leveret"},
			{Name: "version", Value: version.RabbitMQ},
			{Name: "leveret_version", Value: version.Leveret()},
		},
	})
}
