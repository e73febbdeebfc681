package ctl

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/leveret/leveret/internal/version"
)

// builtIn cannot be switched, so these verbs need no node.
var builtIn = version.Plugins()

func pluginVerbs() []verb {
	modes := []option{{name: "offline"}, {name: "online"}}
	withAll := append([]option{{name: "all", about: "every plugin that is built in"}}, modes...)
	all := []verb{
		{name: "enable", args: "[PLUGIN...]", about: "succeed if the plugins are built in", options: withAll, words: builtIn, run: enablePlugins},
		{name: "set", args: "[PLUGIN...]", about: "the same; the others stay on", options: modes, words: builtIn, run: enablePlugins},
		{name: "disable", args: "[PLUGIN...]", about: "succeed if the plugins are not built in", options: withAll, run: disablePlugins},
		{name: "is_enabled", args: "PLUGIN...", about: "check that the plugins are built in", options: modes, words: builtIn, run: arePluginsEnabled},
		{name: "list", args: "[PATTERN]", about: "list the plugins that are built in", run: listPlugins, options: []option{
			{"minimal", "m", "", "print only the names"}, {name: "verbose", short: "v"},
			{name: "enabled", short: "E"}, {name: "implicitly-enabled", short: "e"},
		}},
	}
	for i := range all {
		all[i].offline = true
	}
	return all
}

// needBuiltIn says why for each of the call's plugins that is not.
func (c *call) needBuiltIn(status int) error {
	var reasons []string
	for _, name := range c.args {
		if strings.HasPrefix(name, "rabbitmq_stream") {
			reasons = append(reasons, name+" is for the stream protocol, which Leveret lacks: its streams need no plugin over AMQP")
		} else if !slices.Contains(builtIn, name) {
			reasons = append(reasons, name+" is not built into Leveret, which loads no plugins")
		}
	}
	if len(reasons) > 0 {
		return failf(status, "%s", strings.Join(reasons, "; ")).advise("Built in: " + strings.Join(builtIn, ", "))
	}
	return nil
}

func enablePlugins(c *call) error {
	if len(c.args) == 0 && !c.on("all") && c.verb.name == "enable" {
		return c.misused("not enough arguments")
	}
	if err := c.needBuiltIn(exitSoftware); err != nil {
		return err
	}
	for _, name := range c.args {
		c.banner("%s is built in, and always on.", name)
		if name == "rabbitmq_sharding" {
			c.banner("Of it, Leveret has only the x-modulus-hash exchange: no queues are made for you.")
		}
	}
	return c.result(fields{}, "Plugin configuration unchanged.")
}

// disablePlugins does not pretend: someone who turns a plugin off may count on it.
func disablePlugins(c *call) error {
	if len(c.args) == 0 && !c.on("all") {
		return c.misused("not enough arguments")
	}
	for _, name := range builtIn {
		if c.on("all") || slices.Contains(c.args, name) {
			return failf(exitSoftware, "%s is built into Leveret, and cannot be disabled", name)
		}
	}
	return c.result(fields{}, "Plugin configuration unchanged.")
}

func arePluginsEnabled(c *call) error {
	if err := c.needBuiltIn(exitUnavailable); err != nil {
		return err
	}
	sentence := "Plugin " + c.args[0] + " is enabled"
	if len(c.args) > 1 {
		sentence = "Plugins " + strings.Join(c.args, ", ") + " are enabled"
	}
	return c.result(fields{"message": sentence}, sentence)
}

// listPlugins shows them as implicitly enabled. Ansible disables those that
// are explicitly enabled and not in its play, which would fail.
func listPlugins(c *call) error {
	text := ".*"
	if len(c.args) > 0 && c.args[0] != "" {
		text = c.args[0]
	}
	pattern, err := regexp.Compile(text)
	if err != nil {
		return failf(exitData, "%v", err)
	}
	if !c.on("minimal") {
		c.banner("Listing plugins with pattern \"%s\" ...", text)
		c.banner(" Configured: e = implicitly enabled, as it is built in")
		c.banner(" | Status: * = runs on every node")
		c.banner(" |/")
	}
	objects, lines := []fields{}, []string{}
	for _, name := range builtIn {
		if !pattern.MatchString(name) || c.on("enabled") && !c.on("implicitly-enabled") {
			continue
		}
		line := fmt.Sprintf("[e*] %-33s %s", name, version.RabbitMQ)
		if c.on("minimal") {
			line = name
		}
		objects = append(objects, fields{"name": name, "enabled": "implicit", "running": true, "version": version.RabbitMQ})
		lines = append(lines, line)
	}
	return c.answer(fields{"status": "running", "format": "normal", "plugins": objects}, lines...)
}
