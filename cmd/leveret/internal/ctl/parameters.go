package ctl

import (
	"github.com/leveret/leveret/cmd/leveret/internal/ctl/remote"
	"github.com/leveret/leveret/cmd/leveret/internal/ctl/render"
)

// policyKind is a collection of policies in the API, and what each banner calls it.
type policyKind struct{ collection, set, cleared, listed string }

func parameterVerbs() []verb {
	policies := policyKind{"policies", "policy", "policy", "policies"}
	operator := policyKind{"operator-policies", "operator policy override", "operator policy", "operator policy overrides"}
	dryRun := []option{{name: "dry-run", about: "print what would change, and change nothing"}}
	options := []option{
		dryRun[0],
		{"priority", "", "N", "the highest of the policies that match applies (default: 0)"},
		{"apply-to", "", "KIND", "queues, classic_queues, quorum_queues, streams, exchanges or all (default: all)"},
	}
	value := shown("value", render.JSON)
	return []verb{
		{name: "set_policy", args: "NAME PATTERN JSON", about: "create or replace a policy", options: options, run: policies.put},
		{name: "clear_policy", args: "NAME", about: "delete a policy", options: dryRun, run: policies.clear},
		{name: "list_policies", about: "list a vhost's policies", run: policies.list, readOnly: true},
		{name: "set_operator_policy", args: "NAME PATTERN JSON", about: "create or replace an operator policy", options: options, run: operator.put},
		{name: "clear_operator_policy", args: "NAME", about: "delete an operator policy", options: dryRun, run: operator.clear},
		{name: "list_operator_policies", about: "list a vhost's operator policies", run: operator.list, readOnly: true},
		{name: "set_parameter", args: "COMPONENT NAME JSON", about: "set a vhost's parameter", run: func(c *call) error {
			c.banner(`Setting runtime parameter "%s" for component "%s" to "%s" in vhost "%s" ...`, c.args[1], c.args[0], c.args[2], c.vhost())
			return c.putInVHost(remote.API("parameters", c.args[0], c.vhost(), c.args[1]), fields{}, "value", c.args[2])
		}},
		{name: "clear_parameter", args: "COMPONENT NAME", about: "delete a vhost's parameter", options: []option{dryRunOfLoss}, run: func(c *call) error {
			return c.withBacklog(c.args[0], c.args[1], func(c *call) error {
				c.banner(`Clearing runtime parameter "%s" for component "%s" on vhost "%s" ...`, c.args[1], c.args[0], c.vhost())
				return c.clearParameter(remote.API("parameters", c.args[0], c.vhost(), c.args[1]))
			})
		}},
		{name: "list_parameters", about: "list a vhost's parameters", readOnly: true, run: func(c *call) error {
			if err := c.needVHost(exitData, c.vhost()); err != nil {
				return err
			}
			inVHost := func(o remote.Object) bool { return o.Text("vhost") == c.vhost() }
			return c.listInVHost(listing{path: remote.API("parameters"), columns: append(plain("component name"), value), keep: inVHost},
				`Listing runtime parameters for vhost "%s" ...`)
		}},
		{name: "set_global_parameter", args: "NAME JSON", about: "set a parameter of the node", run: setGlobalParameter},
		{name: "clear_global_parameter", args: "NAME", about: "delete a parameter of the node", run: func(c *call) error {
			c.banner(`Clearing global runtime parameter "%s" ...`, c.args[0])
			return c.clearParameter(remote.API("global-parameters", c.args[0]))
		}},
		{name: "list_global_parameters", about: "list the node's parameters", readOnly: true, run: func(c *call) error {
			return c.list(listing{path: remote.API("global-parameters"), columns: append(plain("name"), value)}, "Listing global runtime parameters ...")
		}},
		{name: "set_cluster_name", args: "NAME", about: "set the name that clients are told", run: func(c *call) error {
			c.banner("Setting cluster name to %s ...", c.args[0])
			return c.node.Put(remote.API("cluster-name"), fields{"name": c.args[0]})
		}},
	}
}

// putInVHost sends body, with the JSON in text under key.
func (c *call) putInVHost(path remote.Path, body fields, key, text string) (err error) {
	body[key], err = parseJSON(text)
	if err != nil {
		return err
	}
	if err := c.needVHost(exitData, c.vhost()); err != nil {
		return err
	}
	return c.node.Put(path, body)
}

func (c *call) clearParameter(path remote.Path) error {
	return orMissing(c.node.Delete(path), noParameter())
}

func noParameter() error { return failf(exitUnavailable, "Parameter does not exist") }

func setGlobalParameter(c *call) error {
	c.banner(`Setting global runtime parameter "%s" to "%s" ...`, c.args[0], c.args[1])
	value, err := parseJSON(c.args[1])
	if err != nil {
		return err
	}
	return c.node.Put(remote.API("global-parameters", c.args[0]), fields{"value": value})
}

func (k policyKind) put(c *call) (err error) {
	name := c.args[0]
	pattern := c.args[1]
	definition := c.args[2]
	priority := c.number("priority", 0)
	body := fields{"pattern": pattern, "priority": priority, "apply-to": c.option("apply-to", "all")}
	if c.on("dry-run") {
		body["definition"], err = parseJSON(definition)
		if err != nil {
			return err
		}
		return k.preview(c, body)
	}
	c.banner(`Setting %s "%s" for pattern "%s" to "%s" with priority "%d" for vhost "%s" ...`, k.set, name, pattern, definition, priority, c.vhost())
	return c.putInVHost(remote.API(k.collection, c.vhost(), name), body, "definition", definition)
}

func (k policyKind) clear(c *call) error {
	if c.on("dry-run") {
		return k.preview(c, fields{"delete": true})
	}
	c.banner(`Clearing %s "%s" on vhost "%s" ...`, k.cleared, c.args[0], c.vhost())
	return c.clearParameter(remote.API(k.collection, c.vhost(), c.args[0]))
}

func (k policyKind) list(c *call) error {
	columns := append(append(plain("vhost name pattern apply-to"), shown("definition", render.JSON)), plain("priority")...)
	return c.listInVHost(listing{path: remote.API(k.collection, c.vhost()), columns: columns}, "Listing "+k.listed+` for vhost "%s" ...`)
}
