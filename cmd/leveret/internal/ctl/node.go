package ctl

import (
	"errors"
	"net/http"
	"time"

	"github.com/leveret/leveret/cmd/leveret/internal/ctl/remote"
	"github.com/leveret/leveret/internal/version"
)

const (
	startupPoll = 50 * time.Millisecond
	// absentPatience is how long await_startup waits for any answer at all,
	// unless told: enough for a process that was started just before.
	absentPatience = 10 * time.Second
)

var featureFlagColumns = plain("name state stability provided_by desc doc_url")

func nodeVerbs() []verb {
	return []verb{
		{name: "await_startup", about: "wait until the node serves clients", run: awaitStartup, timeout: longTimeout},
		{name: "wait", args: "[PIDFILE]", about: "the same; the process id is not used", run: awaitStartup, timeout: longTimeout,
			options: []option{{name: "pid", short: "P", value: "N"}}},
		{name: "stop_app", about: "close the listeners, connections and store, but keep the process", timeout: longTimeout,
			run: setRunning(false, "Stopping rabbit application on node %s ...")},
		{name: "start_app", about: "undo stop_app", timeout: longTimeout, run: setRunning(true, "Starting node %s ...")},
		{name: "enable_feature_flag", args: "FLAG", about: "check that a feature flag, or all, is enabled", run: enableFeatureFlag, words: []string{"all"},
			options: []option{{name: "opt-in", short: "o"}, {name: "experimental", short: "e"}}},
		listVerb("list_feature_flags", "list feature flags", featureFlagColumns, func(c *call) error {
			return c.list(listing{path: remote.API("feature-flags"), columns: featureFlagColumns, usual: "name state"}, "Listing feature flags ...")
		}),
		versionVerb(),
	}
}

func versionVerb() verb {
	return verb{name: "version", about: "print the RabbitMQ version that this program follows", offline: true, readOnly: true, run: func(c *call) error {
		return c.answer(fields{"version": version.RabbitMQ}, version.RabbitMQ)
	}}
}

func awaitStartup(c *call) error {
	start := time.Now()
	for {
		running, err := c.node.Running()
		_, absent := errors.AsType[*remote.Unreachable](err)
		waited := time.Since(start)
		switch {
		case running:
			return nil
		case absent && waited > absentPatience && !c.has("timeout"):
			return err
		case err != nil && waited > c.timeout:
			return err
		case err != nil && !absent && remote.Status(err) < http.StatusInternalServerError: // a proxy answers 5xx for a node that is not up
			return err
		case waited > c.timeout:
			return failf(exitTimeout, "the node at %s has not started after %s", c.node.Where, c.timeout)
		}
		time.Sleep(startupPoll)
	}
}

func setRunning(running bool, banner string) func(*call) error {
	return func(c *call) error {
		if !c.node.IsLocal() {
			return failf(exitUsage, "%s needs --data-dir, as a stopped node has no HTTP listener", c.verb.name)
		}
		if _, err := c.nodeBanner(banner); err != nil {
			return err
		}
		return c.node.SetRunning(running)
	}
}

// enableFeatureFlag only checks, as a node has every flag that it knows enabled.
func enableFeatureFlag(c *call) error {
	name := c.args[0]
	known := name == "all"
	if known {
		c.banner("Enabling all feature flags ...")
	} else {
		c.banner(`Enabling feature flag "%s" ...`, name)
	}
	err := c.node.Each(remote.API("feature-flags"), func(o remote.Object) {
		known = known || o.Text("name") == name && o.Text("state") == "enabled"
	})
	if err == nil && !known {
		return failf(exitUsage, "This feature flag is not supported by the node at %s", c.node.Where)
	}
	return err
}
