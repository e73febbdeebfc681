package ctl

import (
	"fmt"
	"net/http"

	"github.com/leveret/leveret/cmd/leveret/internal/ctl/remote"
	"github.com/leveret/leveret/topology/linkspec"
)

var rateColumn = derived("rate", "rate", func(value any) float64 {
	var rate float64
	_, _ = fmt.Sscan(fmt.Sprint(value), &rate) // what is no number is 0
	return float64(int64(rate*10+0.5)) / 10
})

var linkColumns = append(plain("kind vhost name target state node lag pending forwarded restarts since error"), rateColumn)

// shovelColumns start with RabbitMQ's.
var shovelColumns = append(plain(`name vhost type state source=src_uri source_protocol=src_protocol source_queue=src_queue source_exchange=src_exchange
	source_exchange_key=src_exchange_key destination=dest_uri destination_protocol=dest_protocol destination_queue=dest_queue
	destination_exchange=dest_exchange destination_exchange_key=dest_exchange_key termination_reason=reason last_changed=timestamp
	pending forwarded remaining node lag last_error`), rateColumn)

func linkVerbs() []verb {
	shovels, upstreams := linkKind{linkspec.Shovel, "shovel"}, linkKind{linkspec.Upstream, "upstream"}
	return []verb{
		listVerb("list_links", "list all shovels and federation links, with their state, node, rate, lag and last error", linkColumns, func(c *call) error {
			return c.list(listing{path: remote.API("links"), columns: linkColumns, usual: "kind vhost name target state node rate lag error"}, "Listing links ...")
		}),
		listVerb("shovel_status", "list all shovels, with their ends", shovelColumns, func(c *call) error {
			return c.list(listing{path: remote.API("shovels"), columns: shovelColumns}, "Listing shovels ...")
		}),
		{name: "pause_shovel", args: "NAME", about: "stop a shovel until it is resumed", run: shovels.change("Pausing", http.MethodPut, "paused")},
		{name: "resume_shovel", args: "NAME", about: "let it run again", run: shovels.change("Resuming", http.MethodDelete, "paused")},
		{name: "restart_shovel", args: "NAME", about: "have it connect anew", run: shovels.change("Restarting", http.MethodPost, "restart")},
		{name: "delete_shovel", args: "NAME", about: "delete it, and say how many messages go with it", options: []option{{name: "force"}, dryRunOfLoss}, run: deleteShovel},
		{name: "pause_upstream", args: "NAME", about: "stop an upstream's federation links", run: upstreams.change("Pausing", http.MethodPut, "paused")},
		{name: "resume_upstream", args: "NAME", about: "let them run again", run: upstreams.change("Resuming", http.MethodDelete, "paused")},
		{name: "forget_leftovers", args: "COMPONENT NAME", about: "stop trying to empty or delete the queues that a link no longer uses", run: forgetLeftovers},
		{name: "purge_leftovers", args: "UPSTREAM", about: "delete the messages that wait upstream for federation links that are gone", run: purgeLeftovers},
	}
}

func deleteShovel(c *call) error {
	return c.withBacklog(linkspec.Shovel, c.args[0], linkKind{linkspec.Shovel, "shovel"}.change("Deleting", http.MethodDelete))
}

// backlog is what deleting a link's parameter takes with it.
type backlog struct {
	Messages  int64
	Uncounted string
	Kept      []string `json:"kept_queues"`
}

func (b backlog) lines() (lines []string) {
	if b.Messages > 0 {
		lines = append(lines, fmt.Sprintf("Messages that wait for it, and go with it: %d", b.Messages))
	}
	if b.Uncounted != "" {
		lines = append(lines, "What waits at a source that could not be asked goes too: "+b.Uncounted)
	}
	for _, queue := range b.Kept {
		lines = append(lines, fmt.Sprintf("What it has taken and not moved stays in the queue '%s'", queue))
	}
	return lines
}

func (b backlog) preview() []string {
	if b.Messages == 0 && b.Uncounted == "" {
		return append([]string{"No message is removed."}, b.lines()...)
	}
	return b.lines()
}

// withBacklog says how many messages the deletion of a parameter takes with it. A dry run does no more.
func (c *call) withBacklog(component, name string, deletion func(*call) error) error {
	path := remote.API("parameters", component, c.vhost(), name, "backlog")
	if c.on("dry-run") {
		c.banner("Dry run: nothing is changed.")
		err := tell(c, http.MethodGet, path, nil, backlog.preview)
		return orMissing(err, failf(exitUnavailable, "There is no %s '%s' in vhost '%s'", component, name, c.vhost()))
	}
	var counted backlog
	// The deletion meets any error too, except that of an earlier release, which cannot count.
	_ = c.node.Do(http.MethodGet, path, nil, &counted)
	if err := deletion(c); err != nil {
		return err
	}
	for _, line := range counted.lines() {
		c.banner("%s", line)
	}
	return nil
}

func forgetLeftovers(c *call) error {
	component, name := c.args[0], c.args[1]
	c.banner("Forgetting the leftovers of %s %s in vhost %s ...", component, name, c.vhost())
	err := c.node.Do(http.MethodDelete, remote.API("parameters", component, c.vhost(), name, "leftovers"), nil, nil)
	return orMissing(err, failf(exitUnavailable, "There are no leftovers of %s '%s' in vhost '%s'", component, name, c.vhost()))
}

func purgeLeftovers(c *call) error {
	name := c.args[0]
	c.banner("Deleting the leftovers of upstream %s in vhost %s, with their messages ...", name, c.vhost())
	err := c.node.Do(http.MethodDelete, remote.API("parameters", linkspec.Upstream, c.vhost(), name, "leftovers", "contents"), nil, nil)
	return orMissing(err, failf(exitUnavailable, "There are no leftovers of upstream '%s' in vhost '%s'", name, c.vhost()))
}

// linkKind is a component of parameters, and what a banner calls one.
type linkKind struct{ component, noun string }

func (k linkKind) change(doing, method string, below ...string) func(*call) error {
	return func(c *call) error {
		c.banner("%s %s %s in vhost %s ...", doing, k.noun, c.args[0], c.vhost())
		path := remote.API(append([]string{"parameters", k.component, c.vhost(), c.args[0]}, below...)...)
		return orMissing(c.node.Do(method, path, nil, nil), failf(exitUnavailable, "There is no %s '%s' in vhost '%s'", k.noun, c.args[0], c.vhost()))
	}
}
