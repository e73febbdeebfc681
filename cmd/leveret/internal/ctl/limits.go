package ctl

import (
	"encoding/json"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/leveret/leveret/cmd/leveret/internal/ctl/remote"
	"github.com/leveret/leveret/cmd/leveret/internal/ctl/render"
	"github.com/leveret/leveret/internal/resource"
)

var userLimits = []string{"max-channels", "max-connections"}

func limitVerbs() []verb {
	return []verb{
		{name: "set_vhost_limits", args: "JSON", about: "replace a vhost's max-connections and max-queues", run: func(c *call) error {
			c.banner(`Setting vhost limits to "%s" for vhost "%s" ...`, c.args[0], c.vhost())
			return c.putInVHost(c.vhostLimitsPath(), fields{}, "value", c.args[0])
		}},
		{name: "clear_vhost_limits", about: "lift a vhost's limits", run: func(c *call) error {
			c.banner(`Clearing vhost "%s" limits ...`, c.vhost())
			return c.clearParameter(c.vhostLimitsPath())
		}},
		{name: "list_vhost_limits", about: "print a vhost's limits", run: listVHostLimits, readOnly: true,
			options: []option{{name: "global", about: "list those of every vhost"}}},
		{name: "set_user_limits", args: "USER JSON", about: "set a user's max-connections or max-channels", run: setUserLimits},
		{name: "clear_user_limits", args: "USER LIMIT", about: "lift one of a user's limits, or all", run: clearUserLimits, words: append([]string{"all"}, userLimits...)},
		{name: "list_user_limits", about: "print a user's limits", run: listUserLimits, readOnly: true,
			options: []option{{"user", "", "USER", "whose (default: guest)"}, {name: "global", about: "list those of every user"}}},
		{name: "set_vm_memory_high_watermark", args: "FRACTION|absolute [SIZE]", words: []string{"absolute"},
			about: "block publishers above this much memory, until a restart", run: setMemoryWatermark},
		{name: "set_disk_free_limit", args: "SIZE|mem_relative [FACTOR]", words: []string{"mem_relative"},
			about: "block publishers below this much free disk, until a restart", run: setDiskFreeLimit},
	}
}

func (c *call) vhostLimitsPath() remote.Path {
	return remote.API("parameters", "vhost-limits", c.vhost(), "limits")
}

func (c *call) listAllLimits(owner string) error {
	limits := derived("limits", "value", render.JSON)
	return c.list(listing{path: remote.API(owner + "-limits"), columns: append(plain(owner), limits)}, "Listing limits for all %ss ...", owner)
}

// printLimits prints the limits at path as JSON, or else none.
func (c *call) printLimits(path remote.Path, none string) error {
	text := none
	err := c.node.Each(path, func(o remote.Object) {
		if limits, _ := o["value"].(fields); len(limits) > 0 {
			text = render.JSON(limits)
		}
	})
	if err != nil {
		return err
	}
	if text == "" {
		return c.answer([]any{}, "")
	}
	return c.result(fields{"value": text}, text)
}

func listVHostLimits(c *call) error {
	if c.on("global") {
		return c.listAllLimits("vhost")
	}
	c.banner(`Listing limits for vhost "%s" ...`, c.vhost())
	if err := c.needVHost(exitData, c.vhost()); err != nil {
		return err
	}
	return c.printLimits(remote.API("vhost-limits", c.vhost()), "") // Ansible needs the empty line
}

func listUserLimits(c *call) error {
	if c.on("global") {
		return c.listAllLimits("user")
	}
	user := c.option("user", "guest")
	c.banner(`Listing limits for user "%s" ...`, user)
	if err := c.needUser(exitUnavailable, user); err != nil {
		return err
	}
	return c.printLimits(remote.API("user-limits", user), "{}")
}

// setUserLimits checks every limit first, as the API takes one at a time.
func setUserLimits(c *call) error {
	user := c.args[0]
	c.banner(`Setting user limits to "%s" for user "%s" ...`, c.args[1], user)
	var limits map[string]*int64
	err := json.Unmarshal([]byte(c.args[1]), &limits)
	valid := err == nil && limits != nil
	for name, value := range limits {
		valid = valid && value != nil && slices.Contains(userLimits, name)
	}
	if !valid {
		return failf(exitUnavailable, `the limits must be whole numbers, as in '{"max-connections": 10, "max-channels": 100}'`)
	}
	if err := c.needUser(exitUnavailable, user); err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(limits)) {
		if err := c.node.Put(remote.API("user-limits", user, name), fields{"value": limits[name]}); err != nil {
			return err
		}
	}
	return nil
}

func clearUserLimits(c *call) error {
	user, names := c.args[0], c.args[1:]
	switch {
	case names[0] == "all":
		names = userLimits
		c.banner(`Clearing all limits for user "%s" ...`, user)
	case slices.Contains(userLimits, names[0]):
		c.banner(`Clearing "%s" limit for user "%s" ...`, names[0], user)
	default:
		return c.misused("the limit must be %s or all", strings.Join(userLimits, ", "))
	}
	if err := c.needUser(exitUnavailable, user); err != nil {
		return err
	}
	for _, name := range names {
		if err := orMissing(c.node.Delete(remote.API("user-limits", user, name)), nil); err != nil {
			return err
		}
	}
	return nil
}

// sizeUnits are rabbitmqctl's, in which a bare letter is a power of two.
var sizeUnits = map[string]int64{
	"": 1, "k": 1 << 10, "kib": 1 << 10, "m": 1 << 20, "mib": 1 << 20, "g": 1 << 30, "gib": 1 << 30, "t": 1 << 40, "tib": 1 << 40,
	"kb": 1e3, "mb": 1e6, "gb": 1e9, "tb": 1e12,
}

func parseSize(text string) (int64, error) {
	suffix := strings.TrimLeft(text, "0123456789")
	n, err := strconv.ParseInt(strings.TrimSuffix(text, suffix), 10, 64)
	unit, known := sizeUnits[strings.ToLower(suffix)]
	if err != nil || !known || n > math.MaxInt64/unit {
		return 0, failf(exitData, "a size is a whole number of bytes, or one with a unit such as 500MB or 2GiB, not %q", text)
	}
	return n * unit, nil
}

// keywordValue returns the value of "KEYWORD VALUE" or of just "VALUE".
func (c *call) keywordValue(keyword string) (value string, hasKeyword bool, err error) {
	hasKeyword = c.args[0] == keyword
	if hasKeyword && len(c.args) == 1 {
		err = c.misused("not enough arguments")
	} else if !hasKeyword && len(c.args) == 2 {
		err = c.misused("too many arguments")
	}
	return c.args[len(c.args)-1], hasKeyword, err
}

func (c *call) setNodeLimit(body fields, banner, value string) error {
	name, err := c.nodeBanner(banner, value)
	if err != nil {
		return err
	}
	return c.node.Put(remote.API("nodes", name, "limits"), body)
}

func setMemoryWatermark(c *call) error {
	value, absolute, err := c.keywordValue("absolute")
	if err != nil {
		return err
	}
	if absolute {
		size, err := parseSize(value)
		if err != nil {
			return err
		}
		return c.setNodeLimit(fields{"mem_limit": size}, "Setting memory threshold on %s to %s bytes ...", value)
	}
	if fraction, err := strconv.ParseFloat(value, 64); err == nil && fraction >= 0 && fraction <= 1 {
		return c.setNodeLimit(fields{"mem_fraction": fraction}, "Setting memory threshold on %s to %s ...", value)
	}
	return failf(exitData, "The threshold should be a fraction between 0.0 and 1.0")
}

func setDiskFreeLimit(c *call) error {
	value, relative, err := c.keywordValue("mem_relative")
	if err != nil {
		return err
	}
	if !relative {
		size, err := parseSize(value)
		if err != nil {
			return err
		}
		return c.setNodeLimit(fields{"disk_free_limit": size}, "Setting disk free limit on %s to %s bytes ...", value)
	}
	if !c.node.IsLocal() {
		return failf(exitUsage, "mem_relative measures this machine's memory, so with --url give a size")
	}
	factor, err := strconv.ParseFloat(value, 64)
	size := factor * float64(resource.AvailableMemory())
	if err == nil && size >= 0 && size < math.MaxInt64 {
		return c.setNodeLimit(fields{"disk_free_limit": int64(size)}, "Setting disk free limit on %s to %s times the total RAM ...", value)
	}
	return failf(exitData, "the factor must be a number from 0, such as 1.5")
}
