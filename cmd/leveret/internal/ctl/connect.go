package ctl

import (
	"net"
	"os"
	"strings"

	"github.com/leveret/leveret/cmd/leveret/internal/ctl/remote"
)

// connect picks the node. An option beats a variable, and LEVERET_URL beats LEVERET_DATA_DIR.
func (c *call) connect() (err error) {
	switch dir := c.options["data-dir"]; {
	case c.has("url") && c.has("data-dir"):
		return failf(exitUsage, "give --url or --data-dir, not both")
	case c.has("url") || !c.has("data-dir") && c.Getenv("LEVERET_URL") != "":
		address, caFile := c.option("url", c.Getenv("LEVERET_URL")), c.option("ca-file", c.Getenv("LEVERET_CA_FILE"))
		if c.node, err = remote.At(address, caFile, c.timeout); err != nil {
			return failf(exitUsage, "%v", err)
		}
	case !c.has("data-dir"):
		if dir, err = c.DataDir(); err != nil {
			return failf(exitUsage, "cannot tell the data folder, so give --data-dir: %v", err)
		}
		c.node = remote.Local(dir, c.timeout)
	case dir == "":
		return failf(exitUsage, "--data-dir needs a value")
	default:
		c.node = remote.Local(dir, c.timeout)
	}
	return nil
}

// checkNodeOption keeps a command that was meant for another node from this
// one. Scripts name the local node "rabbit", whatever it is called.
func (c *call) checkNodeOption() error {
	wanted := c.options["node"]
	name, host, _ := strings.Cut(wanted, "@")
	here := host == "" || sameHost(host, c.node.Host)
	if own, _ := os.Hostname(); c.node.IsLocal() {
		here = here || sameHost(host, own) || host == "localhost" || net.ParseIP(host).IsLoopback()
	}
	if wanted == "" || name == "rabbit" && here {
		return nil
	}
	actual, err := c.node.Name()
	if err != nil {
		return err
	}
	actualName, actualHost, _ := strings.Cut(actual, "@")
	if (name == "rabbit" || name == actualName) && (here || sameHost(host, actualHost)) {
		return nil
	}
	return failf(exitUnavailable, "the node at %s is %s, not %s; choose another with --url or --data-dir", c.node.Where, actual, wanted)
}

// sameHost takes a short name for the same as any full name that starts with it.
func sameHost(a, b string) bool {
	a, b = strings.ToLower(a)+".", strings.ToLower(b)+"."
	return strings.HasPrefix(a, b) || strings.HasPrefix(b, a)
}
