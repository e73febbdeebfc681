// Package messages publishes and gets messages for a client that has no AMQP
// channel, under the same rules as hold on one.
package messages

import (
	"github.com/leveret/leveret/internal/stats"
	"github.com/leveret/leveret/protocol/amqp091"
	"github.com/leveret/leveret/vhost"
)

// Client is a user who may enter a vhost.
type Client struct {
	Server *amqp091.Server
	VHost  *vhost.VHost
	Actor  vhost.Actor
	// Impersonates lets it publish under any user-id.
	Impersonates bool
	// Address names it in traces.
	Address string
}

func (c Client) origin() vhost.Origin {
	return vhost.Origin{Node: c.Server.NodeName, Connection: c.Address, User: c.Actor.Name()}
}

type finalCounts stats.Counts

func (c finalCounts) Counts() stats.Counts { return stats.Counts(c) }

// count adds to the vhost's and the node's totals, as a channel would.
func (c Client) count(counts stats.Counts) { c.VHost.ChannelMeter(finalCounts(counts)).Retire() }
