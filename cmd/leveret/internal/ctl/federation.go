package ctl

import (
	"cmp"

	"github.com/leveret/leveret/cmd/leveret/internal/ctl/remote"
)

func federationVerbs() []verb {
	columns := append(plain(`id vhost type exchange queue upstream upstream_exchange upstream_queue uri node status state
		lag error last_error last_changed=timestamp`), rateColumn)
	status := func(c *call) error {
		l := listing{path: remote.API("federation-links"), columns: columns, usual: "id vhost exchange queue upstream node status rate lag last_error"}
		if c.on("only-down") {
			l.path = remote.API("federation-links", "state", "down")
			return c.list(l, "Listing federation links which are down ...")
		}
		return c.list(l, "Listing federation links ...")
	}
	return []verb{
		listVerb("federation_status", "list the cluster's federation links", columns, status, option{name: "only-down", about: "only those that are not running or starting"}),
		{name: "restart_federation_link", args: "ID", about: "restart a link that federation_status lists", run: restartFederationLink},
	}
}

func restartFederationLink(c *call) error {
	id := c.args[0]
	c.banner("Restarting federation link %s ...", id)
	var found remote.Object
	err := c.node.Each(remote.API("federation-links").With("columns", "id,vhost,node"), func(o remote.Object) {
		if o.Text("id") == id {
			found = remote.Object{"vhost": o["vhost"], "node": o["node"]}
		}
	})
	if err != nil {
		return err
	}
	if found == nil {
		return failf(exitData, "Link with the given ID was not found")
	}
	// A link that waits for its place has no node, and the route takes any.
	return c.node.Delete(remote.API("federation-links", "vhost", found.Text("vhost"), id, cmp.Or(found.Text("node"), "any"), "restart"))
}
