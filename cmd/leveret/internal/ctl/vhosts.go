package ctl

import (
	"net/http"
	"slices"
	"strings"

	"github.com/leveret/leveret/cmd/leveret/internal/ctl/remote"
	"github.com/leveret/leveret/cmd/leveret/internal/ctl/render"
)

var vhostOptions = []option{
	{"description", "d", "TEXT", "what the vhost is for"},
	{"tags", "", "TAGS", "its tags, with commas between"},
	{"default-queue-type", "", "TYPE", "the type of a queue that names none: classic or quorum"},
}

var vhostColumns = append(plain("name description tags default_queue_type protected_from_deletion tracing metadata"),
	shown("cluster_state", func(v any) render.Both { return render.Pairs(v, "%s") }))

func vhostVerbs() []verb {
	return []verb{
		{name: "add_vhost", args: "VHOST", about: "create a vhost, unless it exists", options: vhostOptions, run: addVHost},
		{name: "update_vhost_metadata", args: "VHOST", about: "change a vhost's description, tags or default queue type", options: vhostOptions, run: updateVHostMetadata},
		{name: "set_vhost_tags", args: "VHOST [TAG...]", about: "replace a vhost's tags", run: func(c *call) error {
			c.banner(`Setting tags for virtual host "%s" to [%s] ...`, c.args[0], strings.Join(c.args[1:], ", "))
			return c.updateVHost(c.args[0], fields{"tags": c.args[1:]})
		}},
		{name: "delete_vhost", args: "VHOST", about: "delete a vhost with all its queues and messages", run: deleteVHost, timeout: longTimeout},
		{name: "enable_vhost_deletion_protection", args: "VHOST", about: "make delete_vhost fail for a vhost", run: func(c *call) error {
			c.banner(`Protecting virtual host "%s" from removal by updating its metadata...`, c.args[0])
			return c.protectVHost(http.MethodPost)
		}},
		{name: "disable_vhost_deletion_protection", args: "VHOST", about: "let it be deleted again", run: func(c *call) error {
			c.banner(`Removing deletion protection from virtual host "%s" by updating its metadata...`, c.args[0])
			return c.protectVHost(http.MethodDelete)
		}},
		listVerb("list_vhosts", "list vhosts", vhostColumns, func(c *call) error {
			return c.list(listing{path: remote.API("vhosts"), columns: vhostColumns, usual: "name"}, "Listing vhosts ...")
		}),
		{name: "trace_on", about: "copy a vhost's messages to amq.rabbitmq.trace", run: trace(true, "Starting", "enabled")},
		{name: "trace_off", about: "stop copying them", run: trace(false, "Stopping", "disabled")},
	}
}

func (c *call) vhostNames() (names []string, err error) {
	err = c.node.Each(remote.API("vhosts").With("columns", "name"), func(o remote.Object) { names = append(names, o.Text("name")) })
	return names, err
}

// vhostMetadata returns the fields that the options set.
func (c *call) vhostMetadata() (fields, error) {
	body := fields{}
	for _, o := range vhostOptions {
		if c.has(o.name) {
			body[strings.ReplaceAll(o.name, "-", "_")] = c.options[o.name]
		}
	}
	if !slices.Contains([]string{"classic", "quorum", "stream"}, c.option("default-queue-type", "classic")) {
		return nil, c.misused("Unsupported default queue type")
	}
	return body, nil
}

func addVHost(c *call) error {
	body, err := c.vhostMetadata()
	if err != nil {
		return err
	}
	c.banner(`Adding vhost "%s" ...`, c.args[0])
	path := remote.API("vhosts", c.args[0])
	if err := c.node.Get(path.With("columns", "name"), nil); !remote.IsMissing(err) {
		return err
	}
	return c.node.Put(path, body)
}

// updateVHost changes the fields in body, of a vhost that exists.
func (c *call) updateVHost(name string, body fields) error {
	if err := c.needVHost(exitData, name); err != nil {
		return err
	}
	return c.node.Put(remote.API("vhosts", name), body)
}

func updateVHostMetadata(c *call) error {
	body, err := c.vhostMetadata()
	if err != nil {
		return err
	}
	if len(body) == 0 {
		return c.misused("give --description, --tags or --default-queue-type")
	}
	c.banner(`Updating metadata of vhost "%s" ...`, c.args[0])
	return c.updateVHost(c.args[0], body)
}

func deleteVHost(c *call) error {
	c.banner(`Deleting vhost "%s" ...`, c.args[0])
	err := c.node.Delete(remote.API("vhosts", c.args[0]))
	if remote.Status(err) == http.StatusPreconditionFailed {
		return failf(exitData, "Cannot delete this virtual host: it is protected from deletion").
			advise("disable_vhost_deletion_protection lifts that.")
	}
	return orMissing(err, noVHost(exitData, c.args[0]))
}

func (c *call) protectVHost(method string) error {
	return orMissing(c.node.Do(method, remote.API("vhosts", c.args[0], "deletion", "protection"), nil, nil), noVHost(exitData, c.args[0]))
}

func trace(on bool, doing, done string) func(*call) error {
	return func(c *call) error {
		c.banner(`%s tracing for vhost "%s" ...`, doing, c.vhost())
		if err := c.updateVHost(c.vhost(), fields{"tracing": on}); err != nil {
			return err
		}
		return c.say("Trace %s for vhost %s", done, c.vhost())
	}
}
