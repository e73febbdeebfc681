package ctl

import (
	"strconv"
	"time"
)

var offsetColumns = plain("name offset lag consumers")

func offsetVerbs() []verb {
	return []verb{
		{name: "list_stream_offsets", args: "STREAM", about: "list the offsets that a stream keeps for named consumers, and their lag", readOnly: true, run: func(c *call) error {
			return c.orBadData(c.list(listing{path: c.source("offsets"), columns: offsetColumns}, "Listing offsets of stream '%s' in vhost '%s' ...", c.args[0], c.vhost()))
		}},
		{name: "set_stream_offset", args: "STREAM CONSUMER OFFSET", run: setStreamOffset,
			about: "move one to first, last, next, a number, an interval such as 2h, or a time such as 2026-01-31T08:00:00Z"},
		{name: "delete_stream_offset", args: "STREAM CONSUMER", about: "forget one", run: func(c *call) error {
			c.banner("Deleting the offset of '%s' in stream '%s' ...", c.args[1], c.args[0])
			return c.orBadData(c.node.Delete(c.source("offsets", c.args[1])))
		}},
	}
}

func setStreamOffset(c *call) error {
	c.banner("Setting the offset of '%s' in stream '%s' to %s ...", c.args[1], c.args[0], c.args[2])
	body := fields{"offset": c.args[2]}
	if n, err := strconv.ParseInt(c.args[2], 10, 64); err == nil {
		body["offset"] = n
	} else if at, err := time.Parse(time.RFC3339, c.args[2]); err == nil {
		body = fields{"timestamp": at.Unix()}
	}
	return c.orBadData(c.node.Put(c.source("offsets", c.args[1]), body))
}
