package ctl

import (
	"cmp"
	"encoding/json"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/leveret/leveret/cmd/leveret/internal/ctl/render"
)

// The options are parsed here and not by urfave/cli, which stops at a line's first
// argument: rabbitmqctl's stand anywhere, and "list_queues name -p shop" would
// list the default vhost. It also takes -1 for a flag, and --if_empty for none.

// option is a flag. Within a tool, a spelling either always takes a value or
// never does, so that a line can be split before its verb is known.
type option struct {
	name, short string
	// value names the value that it takes. A switch has none, and "N" is a whole number.
	value string
	// about is empty for one that is taken only so that old scripts run.
	about string
}

var helpOption = option{name: "help", short: "?", about: "describe a command"}

var commonOptions = []option{
	{"data-dir", "", "DIR", "manage the node that runs on this folder [$LEVERET_DATA_DIR]"},
	{"url", "", "URL", "manage the node at http[s]://USER:PASSWORD@HOST:PORT[/PREFIX] [$LEVERET_URL]"},
	{"ca-file", "", "FILE", "trust these PEM certificates for an https URL [$LEVERET_CA_FILE]"},
	{"vhost", "p", "VHOST", "the virtual host (default: /)"},
	{"quiet", "q", "", "print no banner"},
	{"silent", "s", "", "print no banner and no header row"},
	{"no-table-headers", "", "", "print no header row"},
	{"formatter", "", "FORMAT", strings.Join(render.Formats, ", ")},
	{"timeout", "t", "SECONDS", "give up on the node after this long"},
	{"node", "n", "NODE", "fail unless this is the node's name, or rabbit on the node's host"},
	helpOption,
	{name: "table-headers"}, {name: "longnames", short: "l"}, {name: "erlang-cookie", value: "COOKIE"},
}

func (o option) spelled(s string) bool {
	return s == "--"+o.name || o.short != "" && s == "-"+o.short || o == helpOption && s == "-h"
}

func findOption(among []option, spelling string) (option, bool) {
	if i := slices.IndexFunc(among, func(o option) bool { return o.spelled(spelling) }); i >= 0 {
		return among[i], true
	}
	return option{}, false
}

func (t Tool) options() []option {
	all := slices.Clone(commonOptions)
	for _, v := range t.verbs() {
		all = append(all, v.options...)
	}
	return all
}

type givenOption struct {
	spelling, value string
	hasValue        bool
}

// split separates words from options, which may stand anywhere before a "--".
func (t Tool) split(args []string) (words []string, given []givenOption, err error) {
	known := t.options()
	for i := 0; i < len(args); i++ {
		arg := args[i]
		if arg == "--" {
			return append(words, args[i+1:]...), given, nil
		}
		if !isOption(arg) {
			words = append(words, arg)
			continue
		}
		var g givenOption
		g.spelling, g.value, g.hasValue = strings.Cut(arg, "=")
		g.spelling = strings.ReplaceAll(g.spelling, "_", "-")
		o, _ := findOption(known, g.spelling)
		if o.value != "" && !g.hasValue {
			i++
			if i == len(args) {
				return words, given, failf(exitUsage, "%s needs a value", g.spelling)
			}
			g.value = args[i]
			g.hasValue = true
		}
		given = append(given, g)
	}
	return words, given, nil
}

// isOption is false of "-", which names standard input, and of a negative number.
func isOption(arg string) bool {
	_, err := strconv.ParseFloat(arg, 64)
	return len(arg) > 1 && arg[0] == '-' && err != nil
}

// accept checks the arguments and options against the verb, and keeps them.
func (c *call) accept(args []string, given []givenOption) error {
	c.args = args
	c.options = map[string]string{}
	c.repeated = map[string][]string{}
	for _, g := range given {
		if err := c.acceptOption(g); err != nil {
			return err
		}
	}
	synopsis := strings.Fields(c.verb.args)
	if len(args) < len(synopsis)-strings.Count(c.verb.args, "[") {
		return c.misused("not enough arguments")
	}
	if len(args) > len(synopsis) && !strings.Contains(c.verb.args, "...") {
		return c.misused("too many arguments")
	}
	// JSON would put U+FFFD in its place, and so set another password or pattern.
	for i, arg := range args {
		if !utf8.ValidString(arg) && !strings.Contains(c.verb.args, "FILE") {
			return failf(exitData, "argument %d is not UTF-8", i+1)
		}
	}
	if !slices.Contains(render.Formats, string(c.format())) {
		return c.misused("--formatter must be one of %s", strings.Join(render.Formats, ", "))
	}
	return c.acceptTimeout()
}

func (c *call) acceptTimeout() error {
	c.timeout = cmp.Or(c.verb.timeout, usualTimeout)
	if text, isSet := c.options["timeout"]; isSet && text != "infinity" {
		seconds, err := strconv.ParseInt(text, 10, 32)
		if err != nil {
			return c.misused("--timeout must be a whole number of seconds")
		}
		if seconds > 0 {
			c.timeout = time.Duration(seconds) * time.Second
		}
	}
	return nil
}

func (c *call) acceptOption(g givenOption) error {
	o, known := findOption(slices.Concat(c.verb.options, commonOptions), g.spelling)
	switch {
	case !known && strings.Contains(c.verb.args, "PASSWORD"): // it may be the password, so it is not quoted
		return c.misused("invalid option; put -- before a password that starts with a dash")
	case !known:
		return c.misused("invalid option %s; put -- before an argument that starts with a dash", g.spelling)
	case o.value == "N":
		if _, err := strconv.Atoi(g.value); err != nil {
			return c.misused("%s must be a whole number", g.spelling)
		}
	case o.value == "" && !g.hasValue:
		g.value = "true"
	case o.value == "" && g.value != "true" && g.value != "false":
		return c.misused("%s takes no value", g.spelling)
	}
	c.options[o.name] = g.value
	c.repeated[o.name] = append(c.repeated[o.name], g.value)
	return nil
}

func (c *call) has(name string) bool {
	_, isSet := c.options[name]
	return isSet
}

func (c *call) on(name string) bool { return c.options[name] == "true" }

// option returns an empty value as it is: "-p $UNSET" must not mean the default vhost.
func (c *call) option(name, fallback string) string {
	if !c.has(name) {
		return fallback
	}
	return c.options[name]
}

func (c *call) number(name string, fallback int) int {
	if n, err := strconv.Atoi(c.options[name]); err == nil {
		return n
	}
	return fallback
}

func (c *call) vhost() string { return c.option("vhost", "/") }

// parseJSON checks an argument, and keeps its numbers as they were written.
func parseJSON(text string) (raw json.RawMessage, err error) {
	if err := json.Unmarshal([]byte(text), &raw); err != nil {
		return nil, failf(exitUnavailable, "JSON decoding error: %v", err).advise(`Quote it for the shell, as in '{"max-length": 1000}'.`)
	}
	return raw, nil
}
