package ctl

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"slices"
	"time"

	"github.com/leveret/leveret/cmd/leveret/internal/ctl/remote"
)

// downloadTimeout is long because one request carries the whole download.
const downloadTimeout = 24 * time.Hour

var repairColumns = plain("id action state source_type source user preview total scanned matched done reason")

func repairVerbs() []verb {
	choice := slices.Concat(conditions, []option{
		{name: "all", about: "choose every message"}, {name: "dry-run", about: "say what would happen, and change nothing"},
		{"limit", "", "N", "stop after so many"}, {"rate", "", "N", "at most so many a second"},
		{"preview-id", "", "ID", "act only on what this dry run counted"},
	})
	detach := option{name: "detach", about: "return at once, and leave it running"}
	with := func(more ...option) []option { return slices.Concat(choice, more) }
	return []verb{
		{name: "delete_messages", args: "NAME [ID...]", about: "delete chosen messages, or all that match", options: with(inExchange, detach),
			run: func(c *call) error { return c.repair("Deleting", c.source("messages", "delete"), c.args[1:]) }},
		{name: "move_messages", args: "NAME [ID...]", about: "move them to a queue or an exchange", options: with(inExchange, detach,
			option{"to-queue", "", "QUEUE", "the queue to move them to"}, option{"to-exchange", "", "EXCHANGE", "the exchange to route them"},
			option{"to-key", "", "KEY", "a new routing key, with --to-exchange"}),
			run: func(c *call) error { return c.repair("Moving", c.source("messages", "move"), c.args[1:]) }},
		{name: "replay_messages", args: "QUEUE [ID...]", about: "return dead letters to the queues where they died", options: with(detach),
			run: func(c *call) error { return c.repair("Replaying", c.source("replay"), c.args[1:]) }},
		{name: "download_messages", args: "NAME FILE [ID...]", about: "write messages as lines of JSON; - is standard output", options: with(inExchange),
			run: downloadMessages, timeout: downloadTimeout},
		listVerb("list_repairs", "list the deletes, moves, replays and downloads that run or have ended", repairColumns, func(c *call) error {
			return c.listInVHost(listing{path: remote.API("repairs", c.vhost()), columns: repairColumns, usual: "id action preview source state scanned total done"},
				"Listing repairs for vhost %s ...")
		}),
		{name: "cancel_repair", args: "ID", about: "stop one; what is done stays done", run: func(c *call) error {
			var report remote.Object
			if err := c.node.Do(http.MethodDelete, remote.API("repairs", c.vhost(), c.args[0]), nil, &report); err != nil {
				return orMissing(err, failf(exitData, "No repair '%s' was found in vhost '%s'", c.args[0], c.vhost()))
			}
			return c.answer(report, describeRepair(report)...)
		}},
	}
}

// order returns the body of a request for a repair.
func (c *call) order(ids []string) (fields, error) {
	given, err := c.conditions()
	if err != nil {
		return nil, err
	}
	order := fields{"preview": c.on("dry-run")}
	match := fields{}
	for name, values := range given {
		if name == "header" {
			match[name] = values
		} else {
			match[name] = values[0]
		}
	}
	to := fields{}
	for option, name := range map[string]string{"to-queue": "queue", "to-exchange": "exchange", "to-key": "routing_key"} {
		if c.has(option) {
			to[name] = c.options[option]
		}
	}
	for _, name := range []string{"all", "limit", "rate"} {
		if c.has(name) {
			order[name] = c.options[name]
		}
	}
	if c.has("preview-id") {
		order["preview_id"] = c.options["preview-id"]
	}
	if len(ids) > 0 {
		order["ids"] = ids
	}
	if len(match) > 0 {
		order["match"] = match
	}
	if len(to) > 0 {
		order["to"] = to
	}
	moves := c.verb.name == "move_messages"
	hasOneTarget := c.has("to-queue") != c.has("to-exchange")
	if moves && !hasOneTarget || c.has("to-key") && !c.has("to-exchange") {
		return nil, c.misused("give --to-queue, or --to-exchange with an optional --to-key")
	}
	chooses := len(ids) > 0 || len(match) > 0 || c.on("all")
	if (moves || c.verb.name == "delete_messages") && !chooses {
		return nil, c.misused("choose messages by their ids, by a condition such as --search, or with --all")
	}
	return order, nil
}

func (c *call) repair(doing string, path remote.Path, ids []string) error {
	order, err := c.order(ids)
	if err != nil {
		return err
	}
	if !c.on("dry-run") {
		c.banner("%s messages of '%s' in vhost '%s' ...", doing, c.args[0], c.vhost())
	}
	var report remote.Object
	if err := c.node.Do(http.MethodPost, path.With("wait", "0"), order, &report); err != nil {
		return c.orBadData(err)
	}
	id := report.Text("id")
	if c.on("detach") {
		return c.answer(report, id)
	}
	for report.Text("state") == "running" {
		if err := c.node.Get(remote.API("repairs", c.vhost(), id).With("wait", "2"), &report); err != nil {
			return fmt.Errorf("cannot follow repair %s, which may go on: %w", id, err)
		}
		if report.Text("state") == "running" && !c.quiet() {
			c.write(c.Stderr, fmt.Sprintf("Looked at %v of %v, done %v. It goes on without this command, until cancel_repair %s.", report["scanned"], report["total"], report["done"], id))
		}
	}
	err = c.answer(report, describeRepair(report)...)
	if c.on("dry-run") && report.Text("state") == "done" && !isZero(report["done"]) && !c.quiet() {
		c.write(c.Stderr, fmt.Sprintf("To act on just these, repeat the command with --preview-id %s in place of --dry-run.", id))
	}
	return cmp.Or(err, verdict(report))
}

func isZero(number any) bool { return fmt.Sprint(number) == "0" }

// verdict fails a repair that was cut short, or left a message for want of a target.
func verdict(report remote.Object) error {
	switch {
	case report.Text("state") != "done":
		return failf(exitUnavailable, "the repair did not finish: %s", cmp.Or(report.Text("reason"), report.Text("state")))
	case report["preview"] == false && (!isZero(report.Value("left.no_target")) || !isZero(report.Value("left.refused"))):
		return failf(exitData, "some messages stay where they were, as no target took them")
	}
	return nil
}

func describeRepair(report remote.Object) []string {
	did := map[string]string{"delete": "Deleted", "move": "Moved", "replay": "Replayed", "download": "Downloaded"}[report.Text("action")]
	if report["preview"] == true {
		did = "Would " + report.Text("action")
	}
	lines := []string{fmt.Sprintf("%s %v of %v chosen messages (%v bytes).", did, report["done"], report["matched"], report["bytes"])}
	targets, _ := report["targets"].([]any)
	for _, entry := range targets {
		target, _ := entry.(fields)
		line := fmt.Sprintf("  %v to '%v'", target["messages"], target["queue"])
		if target["exists"] == false {
			line = fmt.Sprintf("  %v for '%v', which does not exist", target["messages"], target["queue"])
		} else if target["durable"] == false {
			line += ", which is not durable"
		}
		lines = append(lines, line)
	}
	for _, why := range []struct{ key, words string }{
		{"in_use", "are unacknowledged or on their way out"}, {"gone", "had left already"}, {"not_dead_letter", "are no dead letters"},
		{"no_target", "have no queue to go to"}, {"refused", "find their queue full, or would expire there at once"},
	} {
		if count := report.Value("left." + why.key); !isZero(count) {
			lines = append(lines, fmt.Sprintf("Not done: %v that %s.", count, why.words))
		}
	}
	return lines
}

func downloadMessages(c *call) error {
	path := c.source("messages", "download")
	file := c.args[1]
	ids := c.args[2:]
	if c.on("dry-run") {
		return c.repair("", path, ids)
	}
	order, err := c.order(ids)
	if err != nil {
		return err
	}
	var failed error
	download := func(to io.Writer) error {
		failed = c.orBadData(c.node.Copy(http.MethodPost, path, order, to))
		return failed
	}
	if file == "-" {
		c.answered = true
		return download(c.Stdout)
	}
	c.banner(`Downloading messages of '%s' in vhost '%s' to "%s" ...`, c.args[0], c.vhost(), file)
	err = writePrivately(file, download)
	if err != nil && failed == nil {
		return failf(exitData, "cannot write %s: %v", file, err)
	}
	return failed
}
