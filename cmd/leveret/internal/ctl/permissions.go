package ctl

import (
	"fmt"

	"github.com/leveret/leveret/cmd/leveret/internal/ctl/remote"
)

func permissionVerbs() []verb {
	return []verb{
		{name: "set_permissions", args: "USER CONFIGURE WRITE READ", about: "set a user's three patterns in a vhost", run: setPermissions},
		{name: "set_permissions_globally", args: "USER CONFIGURE WRITE READ", about: "set them in every vhost that exists", run: setPermissionsGlobally},
		{name: "clear_permissions", args: "USER", about: "take away a user's access to a vhost", run: clearPermissions},
		{name: "list_permissions", about: "list who may use a vhost", readOnly: true, run: func(c *call) error {
			return c.listInVHost(listing{path: remote.API("vhosts", c.vhost(), "permissions"), columns: plain("user configure write read")},
				`Listing permissions for vhost "%s" ...`)
		}},
		{name: "list_user_permissions", args: "USER", about: "list the vhosts that a user may use", readOnly: true, run: func(c *call) error {
			return c.listOfUser(listing{path: remote.API("users", c.args[0], "permissions"), columns: plain("vhost configure write read")},
				`Listing permissions for user "%s" ...`)
		}},
		{name: "set_topic_permissions", args: "USER EXCHANGE WRITE READ", about: "limit a user's routing keys on a topic exchange", run: setTopicPermissions},
		{name: "clear_topic_permissions", args: "USER [EXCHANGE]", about: "lift that limit for one exchange, or for all", run: clearTopicPermissions},
		{name: "list_topic_permissions", about: "list a vhost's topic permissions", readOnly: true, run: func(c *call) error {
			return c.listInVHost(listing{path: remote.API("vhosts", c.vhost(), "topic-permissions"), columns: plain("user exchange write read")},
				`Listing topic permissions for vhost "%s" ...`)
		}},
		{name: "list_user_topic_permissions", args: "USER", about: "list a user's topic permissions", readOnly: true, run: func(c *call) error {
			return c.listOfUser(listing{path: remote.API("users", c.args[0], "topic-permissions"), columns: plain("vhost exchange write read"), noHeader: true},
				`Listing topic permissions for user "%s" ...`)
		}},
	}
}

func (c *call) listOfUser(l listing, banner string) error {
	return orMissing(c.list(l, banner, c.args[0]), noUser(exitUnavailable, c.args[0]))
}

// needUserAndVHost tells apart two failures that the API answers alike.
func (c *call) needUserAndVHost() error {
	if err := c.needUser(exitNoUser, c.args[0]); err != nil {
		return err
	}
	return c.needVHost(exitUnavailable, c.vhost())
}

func (c *call) grant(vhost string) error {
	return c.node.Put(remote.API("permissions", vhost, c.args[0]), fields{"configure": c.args[1], "write": c.args[2], "read": c.args[3]})
}

func setPermissions(c *call) error {
	c.banner(`Setting permissions for user "%s" in vhost "%s" ...`, c.args[0], c.vhost())
	if err := c.needUserAndVHost(); err != nil {
		return err
	}
	return c.grant(c.vhost())
}

func setPermissionsGlobally(c *call) error {
	c.banner(`Setting permissions for user "%s" in all virtual hosts ...`, c.args[0])
	if err := c.needUser(exitNoUser, c.args[0]); err != nil {
		return err
	}
	vhosts, err := c.vhostNames()
	if err != nil {
		return err
	}
	for i, vhost := range vhosts {
		if err := c.grant(vhost); err != nil {
			return c.explain(err).advise(fmt.Sprintf("%d of %d virtual hosts were changed, before '%s'.", i, len(vhosts), vhost))
		}
	}
	return nil
}

func clearPermissions(c *call) error {
	c.banner(`Clearing permissions for user "%s" in vhost "%s" ...`, c.args[0], c.vhost())
	if err := c.needUserAndVHost(); err != nil {
		return err
	}
	return orMissing(c.node.Delete(remote.API("permissions", c.vhost(), c.args[0])), nil)
}

func setTopicPermissions(c *call) error {
	c.banner(`Setting topic permissions on "%s" for user "%s" in vhost "%s" ...`, c.args[1], c.args[0], c.vhost())
	if err := c.needUserAndVHost(); err != nil {
		return err
	}
	return c.node.Put(remote.API("topic-permissions", c.vhost(), c.args[0]), fields{"exchange": c.args[1], "write": c.args[2], "read": c.args[3]})
}

func clearTopicPermissions(c *call) error {
	if len(c.args) == 1 {
		c.banner(`Clearing topic permissions for user "%s" in vhost "%s" ...`, c.args[0], c.vhost())
	} else {
		c.banner(`Clearing topic permissions on "%s" for user "%s" in vhost "%s" ...`, c.args[1], c.args[0], c.vhost())
	}
	if err := c.needUserAndVHost(); err != nil {
		return err
	}
	return orMissing(c.node.Delete(remote.API(append([]string{"topic-permissions", c.vhost()}, c.args...)...)), nil)
}
