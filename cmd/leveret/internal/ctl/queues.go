package ctl

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/leveret/leveret/cmd/leveret/internal/ctl/remote"
	"github.com/leveret/leveret/cmd/leveret/internal/ctl/render"
)

// nodesColumn gives a queue that is not replicated its one node.
func nodesColumn(name string) column {
	return column{name: name, from: []string{name, "node"}, value: func(o remote.Object) any {
		if nodes := o[name]; nodes != nil {
			return nodes
		}
		return []any{o["node"]}
	}}
}

func queueColumns(p *pids) []column {
	none := func(any) any { return nil }
	return append(plain(`name durable auto_delete policy operator_policy exclusive exclusive_consumer_tag
		messages_ready messages_unacknowledged messages messages_delayed messages_parked messages_ready_ram messages_unacknowledged_ram messages_ram
		messages_persistent message_bytes message_bytes_ready message_bytes_unacknowledged message_bytes_ram
		message_bytes_persistent head_message_timestamp disk_reads=message_stats.disk_reads disk_writes=message_stats.disk_writes
		consumers consumer_utilisation consumer_capacity memory state type`),
		column{name: "leader", from: []string{"node", "state"}, value: func(o remote.Object) any {
			if o.Text("state") == "minority" {
				return nil
			}
			return o["node"]
		}},
		argumentsColumn,
		shown("effective_policy_definition", func(v any) render.Both { return render.Pairs(v, "<<%q>>") }),
		p.column("owner_pid", "owner_pid_details.name", ""),
		// A queue is no process, so these two are always empty.
		derived("pid", "name", none), derived("exclusive_consumer_pid", "name", none),
		nodesColumn("members"), nodesColumn("online"))
}

var (
	exchangeColumns = append(plain("name type durable auto_delete internal policy"), argumentsColumn)
	bindingColumns  = slices.Concat(plain("source_name=source"),
		[]column{derived("source_kind", "source", func(any) any { return "exchange" })},
		plain("destination_name=destination destination_kind=destination_type routing_key"), []column{argumentsColumn})
)

func queueVerbs() []verb {
	return []verb{
		listVerb("list_queues", "list a vhost's queues", queueColumns(nil), listQueues,
			option{name: "online"}, option{name: "offline"}, option{name: "local"}),
		listVerb("list_exchanges", "list a vhost's exchanges", exchangeColumns, func(c *call) error {
			return c.listInVHost(listing{path: remote.API("exchanges", c.vhost()), columns: exchangeColumns, usual: "name type"}, "Listing exchanges for vhost %s ...")
		}),
		listVerb("list_bindings", "list a vhost's bindings", bindingColumns, func(c *call) error {
			return c.listInVHost(listing{path: remote.API("bindings", c.vhost()), columns: bindingColumns}, "Listing bindings for vhost %s...")
		}),
		{name: "purge_queue", args: "QUEUE", about: "drop a queue's ready, delayed and parked messages", run: func(c *call) error {
			c.banner("Purging queue '%s' in vhost '%s' ...", c.args[0], c.vhost())
			return orMissing(c.node.Delete(remote.API("queues", c.vhost(), c.args[0], "contents")), c.noQueue(exitData))
		}},
		{name: "delete_queue", args: "QUEUE", about: "delete a queue and its messages", run: deleteQueue, options: []option{
			{"if-empty", "e", "", "only if it has no messages"}, {"if-unused", "u", "", "only if it has no consumers"}, {name: "force"},
		}},
		{name: "edit_queue", args: "QUEUE JSON", about: "change a queue's arguments in place; null removes one", run: editQueue, options: []option{dryRunOfLoss}},
	}
}

func listQueues(c *call) error {
	p := &pids{}
	l := listing{path: remote.API("queues", c.vhost()), columns: queueColumns(p), usual: "name messages", pids: p}
	if c.vhost() == "detailed" { // the API takes this one for the list of every vhost's queues
		l.keep = func(o remote.Object) bool { return o.Text("vhost") == c.vhost() }
	}
	if c.on("offline") || c.on("online") || c.on("local") {
		own, err := c.node.Name()
		if err != nil {
			return err
		}
		l.keep = func(o remote.Object) bool {
			up := o.Text("state") == "running"
			return o.Text("vhost") == c.vhost() && (c.on("online") && up || c.on("offline") && !up || c.on("local") && o.Text("node") == own)
		}
	}
	if _, err := l.choose(c.args); err != nil {
		return err
	}
	c.banner("Timeout: %.1f seconds ...", c.timeout.Seconds())
	return c.listInVHost(l, "Listing queues for vhost %s ...")
}

func deleteQueue(c *call) error {
	queue := remote.API("queues", c.vhost(), c.args[0])
	conditional := queue
	var conditions []string
	for _, state := range []string{"empty", "unused"} {
		if c.on("if-" + state) {
			conditional = conditional.With("if-"+state, "true")
			conditions = append(conditions, "if queue is "+state+" ")
		}
	}
	c.banner("Deleting queue '%s' on vhost '%s' %s...", c.args[0], c.vhost(), strings.Join(conditions, "and "))
	var before queueCounts
	err := c.node.Get(queue.With("columns", "messages_ready,messages_unacknowledged,messages_delayed,messages_parked,messages_dlx"), &before)
	if err == nil {
		err = c.node.Delete(conditional)
	}
	if remote.Status(err) == http.StatusBadRequest {
		return failf(exitUsage, "%v", err)
	}
	if err != nil {
		return orMissing(err, c.noQueue(exitUsage))
	}
	return c.say("Queue was successfully deleted with %s", before)
}

type queueCounts struct {
	Ready   int64 `json:"messages_ready"`
	Unacked int64 `json:"messages_unacknowledged"`
	Delayed int64 `json:"messages_delayed"`
	Parked  int64 `json:"messages_parked"`
	Dead    int64 `json:"messages_dlx"`
}

// String begins as rabbitmqctl does, and adds the other states that have messages.
func (q queueCounts) String() string {
	text := fmt.Sprintf("%d ready messages", q.Ready)
	add := func(count int64, state string) {
		if count > 0 {
			text += fmt.Sprintf(", %d %s", count, state)
		}
	}
	add(q.Unacked, "unacknowledged")
	add(q.Delayed, "delayed")
	add(q.Parked, "parked")
	add(q.Dead, "dead letters (offered to their targets first)")
	return text
}

func editQueue(c *call) error {
	if !c.on("dry-run") {
		c.banner("Editing queue '%s' in vhost '%s' ...", c.args[0], c.vhost())
	}
	var arguments map[string]json.RawMessage
	if err := json.Unmarshal([]byte(c.args[1]), &arguments); err != nil || arguments == nil {
		return failf(exitData, `the arguments must be a JSON object, as in '{"x-message-ttl": 60000}'`)
	}
	body := fields{"arguments": arguments}
	if inner, isWholeBody := arguments["arguments"]; isWholeBody && len(arguments) == 1 {
		body["arguments"] = inner
	}
	if c.on("dry-run") {
		return orMissing(c.previewLoss(remote.API("queues", c.vhost(), c.args[0], "preview"), body), c.noQueue(exitData))
	}
	err := c.node.Do(http.MethodPatch, remote.API("queues", c.vhost(), c.args[0]), body, nil)
	if remote.Status(err) == http.StatusBadRequest {
		return failf(exitData, "%v", err)
	}
	return orMissing(err, c.noQueue(exitData))
}
