package ctl

import (
	"cmp"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/leveret/leveret/cmd/leveret/internal/ctl/remote"
)

func checkVerbs() []verb {
	all := []verb{
		{name: "ping", about: "check that the node's process answers", run: ping},
		{name: "check_running", about: "check that it serves clients", run: checkRunning},
		{name: "is_running", about: "say whether it does, and succeed either way", run: isRunning},
		{name: "check_alarms", about: "check that no memory or disk alarm stands", run: checkAlarms("alarms, local or clusterwide", true)},
		{name: "check_local_alarms", about: "the same, on this node alone", run: checkAlarms("local alarms", false)},
		{name: "node_health_check", about: "the same, under its old name", run: checkAlarms("alarms", false)},
		{name: "check_port_connectivity", about: "check that every listener takes a TCP connection", run: checkPortConnectivity,
			options: []option{{"address", "a", "HOST", "connect to this host instead"}}},
		{name: "check_port_listener", args: "PORT", about: "check that the node listens on a port", run: checkPortListener},
		{name: "check_protocol_listener", args: "PROTOCOL", about: "check that it listens for a protocol", run: checkProtocolListener,
			words: []string{"amqp", "amqps", "http", "https", "http/prometheus"}},
		{name: "check_virtual_hosts", about: "check that every vhost runs", run: checkVirtualHosts},
		{name: "check_certificate_expiration", about: "check that no listener's certificate expires soon", run: checkCertificates,
			options: []option{{"within", "", "N", "how soon (default: 4)"}, {"unit", "", "UNIT", "days, weeks, months or years (default: weeks)"}}},
	}
	for i := range all {
		all[i].readOnly = true
	}
	return all
}

// passed reports a check that has passed, unless only its status is wanted.
func (c *call) passed(format string, args ...any) error {
	if c.on("silent") {
		return nil
	}
	return c.result(fields{}, fmt.Sprintf(format, args...))
}

func ping(c *call) error {
	c.banner("Will ping %s. This only checks that the process answers. Timeout: %d ms.", c.node.Where, c.timeout.Milliseconds())
	if _, err := c.node.Running(); err != nil {
		return err
	}
	return c.say("Ping succeeded")
}

// running describes whether the node serves clients. Like ping it needs no
// login, so a node that is reached by URL goes by that.
func (c *call) running(banner string) (running bool, sentence string, err error) {
	running, err = c.node.Running()
	if err != nil {
		return false, "", err
	}
	name := c.node.Where
	if c.node.IsLocal() {
		name, err = c.node.Name()
	}
	c.banner(banner, name)
	if running {
		return true, "RabbitMQ on node " + name + " is fully booted and running", err
	}
	return false, "RabbitMQ on node " + name + " is not running or has not fully booted yet", err
}

func checkRunning(c *call) error {
	running, sentence, err := c.running("Checking if RabbitMQ is running on node %s ...")
	if err != nil {
		return err
	}
	if !running {
		return failf(exitUnavailable, "%s", sentence)
	}
	return c.say("%s", sentence)
}

func isRunning(c *call) error {
	running, sentence, err := c.running("Asking node %s for its status ...")
	if err != nil {
		return err
	}
	return c.answer(fields{"result": running, "message": sentence}, sentence)
}

func checkAlarms(what string, clusterWide bool) func(*call) error {
	return func(c *call) error {
		node, lines, others, err := c.alarms("Asking node %s to report any local resource alarms ...")
		if err != nil {
			return err
		}
		if clusterWide {
			lines = append(lines, others...)
		}
		if len(lines) > 0 {
			return failf(exitUnavailable, "%s", strings.Join(lines, "; "))
		}
		return c.passed("Node %s reported no %s", node, what)
	}
}

func (o overview) ports() string {
	var ports []int
	for _, l := range o.Listeners {
		ports = append(ports, l.Port)
	}
	slices.Sort(ports)
	return strings.ReplaceAll(strings.Trim(fmt.Sprint(ports), "[]"), " ", ", ")
}

func checkPortConnectivity(c *call) error {
	o, err := c.listeners("Testing TCP connections to all active listeners on node %s ...")
	if err != nil {
		return err
	}
	var failures []string
	for _, l := range o.Listeners {
		// For a wildcard address, Dial connects to this machine.
		address := net.JoinHostPort(cmp.Or(c.options["address"], c.node.Host, l.Address), strconv.Itoa(l.Port))
		conn, err := net.DialTimeout("tcp", address, c.timeout/time.Duration(len(o.Listeners)))
		if err != nil {
			failures = append(failures, fmt.Sprintf("%s (%v)", l.Protocol, err))
			continue
		}
		_ = conn.Close()
	}
	if len(failures) > 0 {
		return failf(exitUnavailable, "Connection to ports of the following listeners on node %s failed: %s", o.Node, strings.Join(failures, "; "))
	}
	objects, _ := o.describeListeners()
	return c.result(fields{"listeners": objects}, fmt.Sprintf("Successfully connected to ports %s on node %s", o.ports(), o.Node))
}

func checkPortListener(c *call) error {
	port, err := strconv.Atoi(c.args[0])
	if err != nil {
		return failf(exitData, "the port must be a whole number")
	}
	o, err := c.listeners("Asking node %s if there's an active listener on port %d ...", port)
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(o.Listeners, func(l listener) bool { return l.Port == port }) {
		return failf(exitUnavailable, "No listener for port %d is active on node %s. Found listeners that use the following ports: %s", port, o.Node, o.ports())
	}
	return c.result(fields{"port": port}, fmt.Sprintf("A listener for port %d is running on node %s.", port, o.Node))
}

// checkProtocolListener leaves it to the node to know a protocol's other names.
func checkProtocolListener(c *call) error {
	protocol := c.args[0]
	o, err := c.listeners("Asking node %s if there's an active listener for protocol %s ...", protocol)
	if err != nil {
		return err
	}
	err = c.node.Get(remote.API("health", "checks", "protocol-listener", protocol), nil)
	if remote.Status(err) == http.StatusServiceUnavailable {
		var found []string
		for _, l := range o.Listeners {
			found = append(found, l.Protocol)
		}
		return failf(exitUnavailable, "No listener for protocol %s is active on node %s. Found listeners for the following protocols: %s",
			protocol, o.Node, strings.Join(slices.Sorted(slices.Values(found)), ", "))
	}
	if err != nil {
		return err
	}
	return c.result(fields{"protocol": protocol}, fmt.Sprintf("A listener for protocol %s is running on node %s.", protocol, o.Node))
}

func checkVirtualHosts(c *call) error {
	node, err := c.nodeBanner("Checking if all vhosts are running on node %s ...")
	if err != nil {
		return err
	}
	if err := c.node.Get(remote.API("health", "checks", "virtual-hosts"), nil); err != nil {
		return err
	}
	return c.passed("Node %s reported all vhosts as running", node)
}

func checkCertificates(c *call) error {
	within := c.number("within", 4)
	unit := strings.ToLower(c.option("unit", "weeks"))
	if !slices.Contains([]string{"days", "weeks", "months", "years"}, unit) || within < 0 {
		return c.misused("--within cannot be negative, and --unit must be days, weeks, months or years")
	}
	if _, err := c.nodeBanner("Checking certificate expiration for all certificates on node %s ..."); err != nil {
		return err
	}
	err := c.node.Get(remote.API("health", "checks", "certificate-expiration", strconv.Itoa(within), unit), nil)
	if err != nil {
		return err
	}
	if within == 1 {
		unit = strings.TrimSuffix(unit, "s")
	}
	return c.passed("No certificates are expiring within %d %s.", within, unit)
}
