package ctl

import (
	"fmt"
	"regexp"
	"slices"
	"time"

	"github.com/leveret/leveret/cmd/leveret/internal/ctl/remote"
	"github.com/leveret/leveret/cmd/leveret/internal/ctl/render"
)

// pidFields make a connection's pid. With the time among them, a pid from
// before a restart cannot name a new connection that has the same id.
var pidFields = []string{"node", "connected_at", "id"}

// pid has the shape of an Erlang one, which scripts expect. Channel 0 is the connection.
func pid(connection remote.Object, channel any) string {
	return fmt.Sprintf("<%v.%v.%v.%v>", connection["node"], connection["connected_at"], connection["id"], channel)
}

// pids finds the pids of connections that other lists give only by name.
type pids struct{ byName map[string]remote.Object }

func (p *pids) load(c *call) error {
	all, err := c.connections(func(remote.Object) bool { return true })
	p.byName = make(map[string]remote.Object, len(all))
	for _, o := range all {
		p.byName[o.Text("name")] = o
	}
	return err
}

// column makes a pid of the fields that hold a connection's name and, unless
// it is empty, a channel's number.
func (p *pids) column(name, connectionField, channelField string) column {
	col := column{name: name, from: []string{connectionField}, needsPIDs: true}
	if channelField != "" {
		col.from = append(col.from, channelField)
	}
	col.value = func(o remote.Object) any {
		connection := p.byName[o.Text(connectionField)]
		switch {
		case connection == nil:
			return nil
		case channelField == "":
			return pid(connection, 0)
		default:
			return pid(connection, o.Value(channelField))
		}
	}
	return col
}

var connectionColumns = append(plain(`name port host peer_port peer_host ssl ssl_protocol ssl_key_exchange ssl_cipher ssl_hash
	peer_cert_subject peer_cert_issuer peer_cert_validity state channels auth_mechanism user vhost container_id timeout
	frame_max channel_max recv_oct recv_cnt send_oct send_cnt send_pend connected_at node`),
	column{name: "pid", from: pidFields, value: func(o remote.Object) any { return pid(o, 0) }},
	shown("client_properties", render.Table),
	shown("protocol", func(v any) any {
		if v == "AMQP 0-9-1" {
			return render.Both{Text: "{0,9,1}", JSON: []int{0, 9, 1}}
		}
		return v
	}))

func channelColumns(p *pids) []column {
	return append(plain(`name number user vhost transactional confirm consumer_count messages_unacknowledged
		messages_uncommitted acks_uncommitted messages_unconfirmed prefetch_count`),
		p.column("pid", "connection_details.name", "number"), p.column("connection", "connection_details.name", ""))
}

func consumerColumns(p *pids) []column {
	return append(plain("queue_name=queue.name consumer_tag ack_required prefetch_count active activity_status"),
		argumentsColumn, p.column("channel_pid", "channel_details.connection_name", "channel_details.number"))
}

func connectionVerbs() []verb {
	p := &pids{}
	channels, consumers := channelColumns(p), consumerColumns(p)
	return []verb{
		listVerb("list_connections", "list connections", connectionColumns, func(c *call) error {
			return c.list(listing{path: remote.API("connections"), columns: connectionColumns, usual: "user peer_host peer_port state"}, "Listing connections ...")
		}),
		listVerb("list_channels", "list channels", channels, func(c *call) error {
			const usual = "pid user consumer_count messages_unacknowledged"
			return c.list(listing{path: remote.API("channels"), columns: channels, usual: usual, pids: p}, "Listing channels ...")
		}),
		listVerb("list_consumers", "list a vhost's consumers", consumers, func(c *call) error {
			const usual = "queue_name channel_pid consumer_tag ack_required prefetch_count active arguments"
			return c.listInVHost(listing{path: remote.API("consumers", c.vhost()), columns: consumers, usual: usual, pids: p}, "Listing consumers in vhost %s ...")
		}),
		{name: "close_connection", args: "PID REASON", about: "close a connection, by the pid or name that list_connections prints", run: closeConnection},
		{name: "close_all_connections", args: "REASON", about: "close a vhost's connections", run: closeAllConnections, options: []option{
			{name: "global", about: "close this node's instead, in every vhost"},
			{"limit", "", "N", "close no more than this many"},
			{"per-connection-delay", "", "N", "wait this many milliseconds between them"},
		}},
		{name: "close_all_user_connections", args: "USER REASON", about: "close a user's connections", run: closeUserConnections},
	}
}

// connections returns those that keep likes, with the fields that tell them apart.
func (c *call) connections(keep func(remote.Object) bool) (found []remote.Object, err error) {
	err = c.node.Each(remote.API("connections").With("columns", "name,user,vhost,node,connected_at,id"), func(o remote.Object) {
		if keep(o) {
			found = append(found, o)
		}
	})
	return found, err
}

// closeEach counts a connection that has just gone as closed.
func (c *call) closeEach(connections []remote.Object, reason string) error {
	for i, o := range connections {
		if i > 0 {
			time.Sleep(time.Duration(c.number("per-connection-delay", 0)) * time.Millisecond)
		}
		if err := orMissing(c.node.Delete(remote.API("connections", o.Text("name")).Because(reason)), nil); err != nil {
			return err
		}
	}
	return nil
}

// closeVHostsOf takes one request for each vhost, as finding a connection by
// its name costs the node a look at them all.
func (c *call) closeVHostsOf(connections []remote.Object, reason string) error {
	done := map[string]bool{}
	for _, o := range connections {
		vhost := o.Text("vhost")
		if done[vhost] {
			continue
		}
		done[vhost] = true
		if err := orMissing(c.node.Delete(remote.API("vhosts", vhost, "connections").Because(reason)), nil); err != nil {
			return err
		}
	}
	return nil
}

func closeConnection(c *call) error {
	wanted, reason := c.args[0], c.args[1]
	c.banner("Closing connection %s, reason: %s...", wanted, reason)
	found, err := c.connections(func(o remote.Object) bool { return pid(o, 0) == wanted || o.Text("name") == wanted })
	switch {
	case err != nil:
		return err
	case len(found) > 0:
		return c.closeEach(found, reason)
	case !connectionLike.MatchString(wanted):
		return failf(exitData, "%s is not the pid or name of a connection; see list_connections pid name", wanted)
	}
	c.banner("There is no such connection; it may have closed already.")
	return nil
}

var connectionLike = regexp.MustCompile(`^<.+\.\d+\.\d+\.0>$| -> `)

func closeAllConnections(c *call) error {
	reason, limit := c.args[0], c.number("limit", 0)
	if limit < 0 {
		return c.misused("--limit cannot be negative")
	}
	field, wanted := "vhost", c.vhost()
	switch {
	case c.on("global"):
		n, err := c.nodeState()
		if err != nil {
			return err
		}
		field = "node"
		wanted = n.Name
		c.banner("Closing all connections to node %s (across all vhosts), reason: %s...", n.Name, reason)
	case limit > 0:
		c.banner("Closing %d connections in vhost %s, reason: %s...", limit, c.vhost(), reason)
	default:
		c.banner("Closing all connections in vhost %s, reason: %s...", c.vhost(), reason)
	}
	if !c.on("global") {
		if err := c.needVHost(exitData, c.vhost()); err != nil {
			return err
		}
	}
	all, err := c.connections(func(remote.Object) bool { return true })
	if err != nil {
		return err
	}
	found := slices.DeleteFunc(slices.Clone(all), func(o remote.Object) bool { return o.Text(field) != wanted })
	// A request for a whole vhost reaches every node.
	sparesOthers := c.on("global") && len(found) < len(all)
	if limit > 0 {
		found = found[:min(limit, len(found))]
	}
	if limit > 0 || sparesOthers || c.number("per-connection-delay", 0) > 0 {
		err = c.closeEach(found, reason)
	} else {
		err = c.closeVHostsOf(found, reason)
	}
	if err != nil {
		return err
	}
	return c.say("Closed %d connections", len(found))
}

func closeUserConnections(c *call) error {
	user, reason := c.args[0], c.args[1]
	c.banner("Closing connections of user %s, reason: %s...", user, reason)
	return orMissing(c.node.Delete(remote.API("connections", "username", user).Because(reason)), nil)
}
