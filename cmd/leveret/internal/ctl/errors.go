package ctl

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"strings"

	"github.com/leveret/leveret/cmd/leveret/internal/ctl/remote"
	"github.com/leveret/leveret/cmd/leveret/internal/ctl/render"
)

// The exit statuses, from sysexits.h. Which failure gets which follows rabbitmqctl.
const (
	exitUsage        = 64
	exitData         = 65
	exitNoUser       = 67
	exitUnavailable  = 69
	exitSoftware     = 70
	exitTimeout      = 75
	exitNoPermission = 77
)

// failure is an error that knows its exit status.
type failure struct {
	status  int
	message string
	// advice follows the message, a line each.
	advice []string
}

func (f *failure) Error() string { return f.message }

func failf(status int, format string, args ...any) *failure {
	return &failure{status: status, message: fmt.Sprintf(format, args...)}
}

func (f *failure) advise(lines ...string) *failure {
	f.advice = append(f.advice, lines...)
	return f
}

func (c *call) misused(format string, args ...any) error {
	return failf(exitUsage, format, args...).advise("", "Usage: "+c.tool.synopsis(c.verb))
}

// orMissing returns instead if err says that there is no such thing, and else err.
func orMissing(err, instead error) error {
	if remote.IsMissing(err) {
		return instead
	}
	return err
}

func noUser(status int, name string) error { return failf(status, `User "%s" does not exist`, name) }

func noVHost(status int, name string) error {
	return failf(status, "Virtual host '%s' does not exist", name)
}

func (c *call) needUser(status int, name string) error {
	return orMissing(c.node.Get(remote.API("users", name), nil), noUser(status, name))
}

func (c *call) needVHost(status int, name string) error {
	return orMissing(c.node.Get(remote.API("vhosts", name).With("columns", "name"), nil), noVHost(status, name))
}

// report prints an error and returns its exit status.
func (c *call) report(err error) int {
	f := c.explain(err)
	message := redact(f.message)
	if c.json() {
		c.write(c.Stderr, render.JSON(fields{"result": "error", "message": message}))
	} else {
		c.write(c.Stderr, append([]string{"Error: " + message}, f.advice...)...)
	}
	return f.status
}

func (c *call) explain(err error) *failure {
	if f, ok := errors.AsType[*failure](err); ok {
		return f
	}
	if slow, ok := errors.AsType[net.Error](err); ok && slow.Timeout() && c.node != nil {
		return failf(exitTimeout, "%s on the node at %s timed out after %s; it may still take effect", c.verb.name, c.node.Where, c.timeout)
	}
	if _, ok := errors.AsType[*remote.Unreachable](err); ok {
		f := failf(exitUnavailable, "%v", err)
		if errors.Is(err, fs.ErrPermission) {
			return f.advise("Run this as the user who owns the data folder, or use --url.")
		}
		if c.node.IsLocal() {
			return f.advise("Start the node, name its folder with --data-dir, or use --url.")
		}
		return f
	}
	if errors.Is(err, remote.ErrEmptyName) {
		return failf(exitData, "%v", err)
	}
	refusal, ok := errors.AsType[*remote.Refusal](err)
	switch {
	case !ok:
		return failf(exitSoftware, "%v", err)
	case refusal.Kind == "not_running":
		return failf(exitUsage, "this command requires the node to be running (%v)", err).
			advise(fmt.Sprintf("After stop_app, start it with '%s start_app'. Otherwise its log says what it waits for, or why it stopped.", c.tool.manager()))
	case refusal.Status == http.StatusUnauthorized || refusal.Status == http.StatusForbidden:
		return failf(exitNoPermission, "%s refused the request: %v", c.node.Where, err).
			advise("The URL needs the USER:PASSWORD@ of a user who may do this.")
	case refusal.Status == http.StatusInternalServerError:
		return failf(exitSoftware, "%v", err)
	}
	return failf(exitUnavailable, "%s", strings.TrimSpace(err.Error()))
}

// manager returns the tool of the same family that changes things.
func (t Tool) manager() Tool {
	if t == Ctl {
		return Ctl
	}
	return rabbitmqctl
}

func (c *call) noQueue(status int) error {
	return failf(status, "No such queue was found: '%s' in vhost '%s'", c.args[0], c.vhost())
}

// orBadData is for routes that name what is missing or wrong, unless that is the vhost.
func (c *call) orBadData(err error) error {
	if status := remote.Status(err); status != http.StatusBadRequest && status != http.StatusNotFound {
		return err
	}
	if remote.IsMissing(c.node.Get(remote.API("repairs", c.vhost()), nil)) {
		return noVHost(exitData, c.vhost())
	}
	return failf(exitData, "%v", err)
}
