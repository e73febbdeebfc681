package ctl

import (
	"net"
	"os"
	"strings"

	"github.com/leveret/leveret/cmd/leveret/internal/ctl/remote"
)

// connect picks the node. An option beats a variable, and LEVERET_URL beats LEVERET_DATA_DIR.
func (c *call) connect() (err error) {
	if c.has("url") && c.has("data-dir") {
		return failf(exitUsage, "give --url or --data-dir, not both")
	}
	if c.has("data-dir") {
		if c.options["data-dir"] == "" {
			return failf(exitUsage, "--data-dir needs a value")
		}
		c.node = remote.Local(c.options["data-dir"], c.timeout)
		return nil
	}
	if c.has("url") || c.Getenv("LEVERET_URL") != "" {
		address := c.option("url", c.Getenv("LEVERET_URL"))
		caFile := c.option("ca-file", c.Getenv("LEVERET_CA_FILE"))
		c.node, err = remote.At(address, caFile, c.timeout)
		if err != nil {
			return failf(exitUsage, "%v", err)
		}
		return nil
	}
	dir, err := c.DataDir()
	if err != nil {
		return failf(exitUsage, "cannot tell the data folder, so give --data-dir: %v", err)
	}
	c.node = remote.Local(dir, c.timeout)
	return nil
}

// checkNodeOption keeps a command that was meant for another node from this
// one. Scripts name the local node "rabbit", whatever it is called.
func (c *call) checkNodeOption() error {
	wanted := c.options["node"]
	name, host, _ := strings.Cut(wanted, "@")
	here := host == "" || sameHost(host, c.node.Host)
	if c.node.IsLocal() {
		own, _ := os.Hostname()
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
	a = strings.ToLower(a) + "."
	b = strings.ToLower(b) + "."
	return strings.HasPrefix(a, b) || strings.HasPrefix(b, a)
}
