package ctl

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/leveret/leveret/cmd/leveret/internal/ctl/remote"
	"github.com/leveret/leveret/cmd/leveret/internal/ctl/render"
)

const usualMessageCount, maxPageCount = 20, 500

var (
	inExchange = option{name: "in-exchange", about: "NAME is an exchange, and these are its delayed messages"}
	conditions = []option{
		{"search", "", "TEXT", "only those with this text in the body, routing key, headers or properties"},
		{"body", "", "TEXT", "only those with this text in the body"},
		{"routing-key", "", "KEY", "only those with exactly this key"},
		{"header", "", "NAME[=VALUE]", "only those with this header; it may repeat"},
		{"state", "", "STATE", "only those that are ready, unacknowledged, delayed, parked, dead or due"},
	}
	messageColumns = plain(`id state arrived_at due_at reason stream_offset delivery_count replay_to exchange routing_key
		properties payload_bytes payload_truncated payload_unpacked payload_encoding payload`)
)

func messageVerbs() []verb {
	return []verb{
		{name: "list_messages", args: "NAME [COLUMN...]", about: "list or search a queue's or a stream's messages, and change nothing", run: listMessages,
			words: columnNames(messageColumns), options: slices.Concat(conditions, []option{
				inExchange, {"count", "", "N", "list so many (default: 20)"}, {"offset", "", "N", "skip so many first"},
				{"stream-offset", "", "N", "start at this offset of a stream"}, {name: "reverse", about: "start at the far end"},
				{"truncate", "", "N", "show so many bytes of each payload (default: 100)"},
			})},
		{name: "show_message", args: "NAME ID", about: "print one message with its history and its payload", run: showMessage, options: []option{inExchange}},
		{name: "purge_exchange", args: "EXCHANGE", about: "drop an exchange's delayed messages", run: func(c *call) error {
			c.banner("Purging exchange '%s' in vhost '%s' ...", c.args[0], c.vhost())
			return c.orBadData(c.node.Delete(remote.API("exchanges", c.vhost(), c.args[0], "contents")))
		}},
	}
}

// source returns a path under the queue or the exchange that the first argument names.
func (c *call) source(segments ...string) remote.Path {
	kind := "queues"
	if c.on(inExchange.name) {
		kind = "exchanges"
	}
	return remote.API(append([]string{kind, c.vhost(), c.args[0]}, segments...)...)
}

// conditions returns them by the API's names. One that was dropped, as an unset
// shell variable or a repeat would be, would choose too many messages.
func (c *call) conditions() (map[string][]string, error) {
	given := map[string][]string{}
	for _, o := range conditions {
		values := c.repeated[o.name]
		switch {
		case len(values) > 1 && o.name != "header":
			return nil, c.misused("--%s may be given once", o.name)
		case slices.Contains(values, "") && o.name != "routing-key":
			return nil, c.misused("--%s needs a value", o.name)
		case !utf8.ValidString(strings.Join(values, " ")):
			return nil, failf(exitData, "--%s is not UTF-8", o.name)
		case len(values) > 0:
			given[strings.ReplaceAll(o.name, "-", "_")] = values
		}
	}
	return given, nil
}

func (c *call) messagesPath() (remote.Path, error) {
	path := c.source("messages").With("truncate", c.option("truncate", "100"))
	given, err := c.conditions()
	for name, values := range given {
		for _, value := range values {
			path = path.With(name, value)
		}
	}
	for _, name := range []string{"offset", "stream-offset", "reverse"} {
		if c.has(name) {
			path = path.With(strings.ReplaceAll(name, "-", "_"), c.options[name])
		}
	}
	return path, err
}

func listMessages(c *call) error {
	columns, err := listing{columns: messageColumns, usual: "id state routing_key payload_bytes payload"}.choose(c.args[1:])
	if err != nil {
		return err
	}
	path, err := c.messagesPath()
	if err != nil {
		return err
	}
	c.banner("Listing messages of '%s' in vhost '%s' ...", c.args[0], c.vhost())
	out := c.newList(columnNames(columns), true)
	wanted := c.number("count", usualMessageCount)
	cursor := ""
	for {
		var page struct {
			Items []remote.Object
			Next  string
		}
		if err := c.node.Get(path.With("count", strconv.Itoa(min(wanted, maxPageCount))).With("cursor", cursor), &page); err != nil {
			return c.orBadData(err)
		}
		for _, m := range page.Items {
			m["properties"] = render.Both{Text: render.JSON(m["properties"]), JSON: m["properties"]}
			row := make([]any, len(columns))
			for i, col := range columns {
				row[i] = m[col.name]
			}
			out.Add(row)
		}
		wanted -= len(page.Items)
		cursor = page.Next
		if wanted == 0 || cursor == "" {
			return out.Print(c.Stdout)
		}
	}
}

func showMessage(c *call) error {
	if c.args[1] == "download" { // it has the place of an id in the path of another route
		return failf(exitData, "%q is not the id of a message", c.args[1])
	}
	var m remote.Object
	if err := c.node.Get(c.source("messages", c.args[1]).With("truncate", strconv.Itoa(1<<20)), &m); err != nil {
		return c.orBadData(err)
	}
	var lines []string
	for _, name := range strings.Fields("id state reason stream_offset arrived_at due_at delivery_count exchange routing_key payload_bytes") {
		value := m[name]
		if value == nil {
			continue
		}
		if strings.HasSuffix(name, "_at") {
			value = showTime(value, time.Millisecond)
		}
		lines = append(lines, fmt.Sprintf("%s: %v", name, value))
	}
	lines = append(lines, "properties: "+render.JSON(m["properties"]))
	history, _ := m.Value("properties.headers.x-death").([]any)
	for _, entry := range history {
		if death, ok := entry.(fields); ok {
			lines = append(lines, fmt.Sprintf("died: %v in '%v', count %v, first at %s", death["reason"], death["queue"], death["count"], showTime(death["time"], time.Second)))
		}
	}
	if m["payload_unpacked"] == true {
		lines = append(lines, "The payload is unpacked from gzip.")
	}
	if m["payload_truncated"] == true {
		lines = append(lines, "This is only the start of the payload; download_messages gives all of it.")
	}
	payload := strings.TrimSuffix(readablePayload(m), "\n")
	lines = append(lines, "")
	lines = append(lines, strings.Split(payload, "\n")...)
	return c.answer(m, lines...)
}

func showTime(value any, unit time.Duration) string {
	n, err := strconv.ParseInt(fmt.Sprint(value), 10, 64)
	if err != nil {
		return fmt.Sprint(value)
	}
	return time.UnixMilli(n * unit.Milliseconds()).UTC().Format(time.RFC3339Nano)
}

func readablePayload(m remote.Object) string {
	text := m.Text("payload")
	if binary, err := base64.StdEncoding.DecodeString(text); err == nil && m.Text("payload_encoding") == "base64" {
		return hex.Dump(binary)
	}
	// Indenting takes the square of the depth.
	var indented bytes.Buffer
	if nesting(text) <= maxIndentDepth && json.Indent(&indented, []byte(text), "", "  ") == nil {
		return indented.String()
	}
	return text
}

const maxIndentDepth = 32

// nesting returns the depth of JSON, or of its start once that is too deep.
func nesting(text string) (deepest int) {
	d := json.NewDecoder(strings.NewReader(text))
	d.UseNumber()
	depth := 0
	for deepest <= maxIndentDepth {
		token, err := d.Token()
		if err != nil {
			break
		}
		switch token {
		case json.Delim('['), json.Delim('{'):
			depth++
		case json.Delim(']'), json.Delim('}'):
			depth--
		}
		deepest = max(deepest, depth)
	}
	return deepest
}
