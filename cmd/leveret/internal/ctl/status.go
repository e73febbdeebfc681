package ctl

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/leveret/leveret/cmd/leveret/internal/ctl/remote"
)

func statusVerbs() []verb {
	return []verb{
		{name: "status", about: "describe the node", run: status, readOnly: true},
		{name: "server_version", about: "print the RabbitMQ version that the node follows", run: serverVersion, readOnly: true},
		{name: "listeners", about: "list the node's listeners", run: listeners, readOnly: true},
		{name: "alarms", about: "list the alarms that stand", run: alarms, readOnly: true},
	}
}

// overview is the part of /api/overview that the verbs use.
type overview struct {
	Node            string
	ClusterName     string                              `json:"cluster_name"`
	RabbitMQVersion string                              `json:"rabbitmq_version"`
	Product         string                              `json:"product_name"`
	ProductVersion  string                              `json:"product_version"`
	Totals          struct{ Connections, Queues int64 } `json:"object_totals"`
	Listeners       []listener
}

type listener struct {
	Node, Protocol string
	Address        string `json:"ip_address"`
	Port           int
}

var purposes = map[string]string{
	"amqp": "AMQP 0-9-1", "amqp/ssl": "AMQP 0-9-1 over TLS", "http": "HTTP API", "https": "HTTP API over TLS (HTTPS)",
	"http/prometheus": "Prometheus exporter API over HTTP", "https/prometheus": "Prometheus exporter API over TLS (HTTPS)",
}

// of keeps one node's listeners, as the API gives the whole cluster's.
func (o overview) of(node string) overview {
	elsewhere := func(l listener) bool { return l.Node != "" && l.Node != node }
	o.Node = node
	o.Listeners = slices.DeleteFunc(slices.Clone(o.Listeners), elsewhere)
	return o
}

func (o overview) describeListeners() (objects []fields, lines []string) {
	objects = []fields{}
	for _, l := range o.Listeners {
		address := l.Address
		if strings.Contains(address, ":") {
			address = "[" + address + "]"
		}
		objects = append(objects, fields{"node": o.Node, "interface": address, "port": l.Port, "protocol": l.Protocol, "purpose": purposes[l.Protocol]})
		lines = append(lines, fmt.Sprintf("Interface: %s, port: %d, protocol: %s, purpose: %s", address, l.Port, l.Protocol, purposes[l.Protocol]))
	}
	return objects, lines
}

// nodeState is the part of /api/nodes/{name} that the verbs use.
type nodeState struct {
	Name          string
	PID           string `json:"os_pid"`
	UptimeMillis  int64  `json:"uptime"`
	Processors    int
	DataDir       string `json:"db_dir"`
	Memory        int64  `json:"mem_used"`
	MemoryLimit   int64  `json:"mem_limit"`
	MemoryAlarm   bool   `json:"mem_alarm"`
	DiskFree      int64  `json:"disk_free"`
	DiskFreeLimit int64  `json:"disk_free_limit"`
	DiskAlarm     bool   `json:"disk_free_alarm"`
	Files         int64  `json:"fd_used"`
	FileLimit     int64  `json:"fd_total"`

	Running         bool
	Drained         bool   `json:"being_drained"`
	InMajority      bool   `json:"in_majority"`
	RabbitMQVersion string `json:"rabbitmq_version"`
	Applications    []struct{ Version string }
	Membership      membership
}

func (n nodeState) describeAlarms() (objects []fields, lines []string) {
	objects = []fields{}
	lines = []string{}
	add := func(stands bool, resource, title string) {
		if stands {
			objects = append(objects, fields{"type": "resource_limit", "resource": resource, "node": n.Name})
			lines = append(lines, title+" alarm on node "+n.Name)
		}
	}
	add(n.MemoryAlarm, "memory", "Memory")
	add(n.DiskAlarm, "disk", "Free disk space")
	return objects, lines
}

// overview prints a banner as nodeBanner does, and fetches the overview.
func (c *call) overview(banner string, args ...any) (o overview, err error) {
	if _, err := c.nodeBanner(banner, args...); err != nil {
		return o, err
	}
	err = c.node.Get(remote.API("overview"), &o)
	return o, err
}

// listeners is overview for a verb that needs those. The API hides them from
// a user who may not monitor, and a running node has at least one.
func (c *call) listeners(banner string, args ...any) (overview, error) {
	o, err := c.overview(banner, args...)
	if err == nil && len(o.Listeners) == 0 && !c.node.IsLocal() {
		err = failf(exitNoPermission, "the user in the URL needs the monitoring tag to see the listeners")
	}
	return o.of(o.Node), err
}

func (c *call) nodeState() (n nodeState, err error) {
	name, err := c.node.Name()
	if err == nil {
		err = c.node.Get(remote.API("nodes", name), &n)
	}
	return n, err
}

// paragraph is a title and its lines, as the reports lay them out.
func paragraph(title string, lines ...string) []string {
	if len(lines) == 0 {
		lines = []string{"(none)"}
	}
	return append([]string{"", title, ""}, lines...)
}

// joinParagraphs leaves out the empty line before the first.
func joinParagraphs(paragraphs ...[]string) []string { return slices.Concat(paragraphs...)[1:] }

func gigabytes(n int64) string { return fmt.Sprintf("%.4f gb", float64(n)/1e9) }

func status(c *call) error {
	o, err := c.overview("Status of node %s ...")
	if err != nil {
		return err
	}
	n, err := c.nodeState()
	if err != nil {
		return err
	}
	vhosts, err := c.vhostNames()
	if err != nil {
		return err
	}
	alarms, alarmLines := n.describeAlarms()
	listeners, listenerLines := o.of(o.Node).describeListeners()
	pluginLines := []string{"Enabled plugins:", ""}
	for _, name := range builtIn {
		pluginLines = append(pluginLines, " * "+name)
	}
	pid, _ := strconv.Atoi(n.PID)
	uptime := n.UptimeMillis / 1000
	return c.answer(fields{
		"pid": pid, "uptime": uptime, "is_under_maintenance": n.Drained, "active_plugins": builtIn, "data_directory": n.DataDir,
		"rabbitmq_version": o.RabbitMQVersion, "product_name": o.Product, "product_version": o.ProductVersion,
		"alarms": alarms, "listeners": listeners, "memory": fields{"total": fields{"rss": n.Memory}, "strategy": "rss"},
		"vm_memory_high_watermark_limit": n.MemoryLimit, "disk_free": n.DiskFree, "disk_free_limit": n.DiskFreeLimit,
		"file_descriptors": fields{"total_used": n.Files, "total_limit": n.FileLimit},
		"totals":           fields{"connection_count": o.Totals.Connections, "queue_count": o.Totals.Queues, "virtual_host_count": len(vhosts)},
	}, joinParagraphs(
		paragraph("Runtime", "OS PID: "+n.PID, fmt.Sprint("Uptime (seconds): ", uptime), fmt.Sprint("Is under maintenance?: ", n.Drained),
			"Product name: "+o.Product, "Product version: "+o.ProductVersion, "RabbitMQ version: "+o.RabbitMQVersion, "Node name: "+o.Node),
		paragraph("Plugins", pluginLines...),
		paragraph("Data directory", "Node data directory: "+n.DataDir),
		paragraph("Alarms", alarmLines...),
		paragraph("Memory", "Total memory used: "+gigabytes(n.Memory), "Memory high watermark setting: "+gigabytes(n.MemoryLimit)),
		paragraph("File Descriptors", fmt.Sprintf("Total: %d, limit: %d", n.Files, n.FileLimit)),
		paragraph("Free Disk Space", "Low free disk space watermark: "+gigabytes(n.DiskFreeLimit), "Free disk space: "+gigabytes(n.DiskFree)),
		paragraph("Totals", fmt.Sprint("Connection count: ", o.Totals.Connections), fmt.Sprint("Queue count: ", o.Totals.Queues),
			fmt.Sprint("Virtual host count: ", len(vhosts))),
		paragraph("Listeners", listenerLines...),
	)...)
}

func serverVersion(c *call) error {
	o, err := c.overview("Asking node %s for its RabbitMQ version...")
	if err != nil {
		return err
	}
	return c.result(fields{"value": o.RabbitMQVersion}, o.RabbitMQVersion)
}

func listeners(c *call) error {
	o, err := c.listeners("Asking node %s to report its protocol listeners ...")
	if err != nil {
		return err
	}
	objects, lines := o.describeListeners()
	return c.result(fields{"listeners": objects}, lines...)
}

// alarms prints a banner as nodeBanner does, and describes the alarms that stand on the node and on the others.
func (c *call) alarms(banner string) (node string, own, others []string, err error) {
	node, err = c.nodeBanner(banner)
	if err != nil {
		return "", nil, nil, err
	}
	var nodes []nodeState
	if err := c.node.Get(remote.API("nodes"), &nodes); err != nil {
		return "", nil, nil, err
	}
	own = []string{}
	others = []string{} // not null in JSON
	for _, n := range nodes {
		_, lines := n.describeAlarms()
		if n.Name == node {
			own = lines
		} else {
			others = append(others, lines...)
		}
	}
	return node, own, others, nil
}

func alarms(c *call) error {
	node, own, others, err := c.alarms("Asking node %s to report any known resource alarms ...")
	if err != nil {
		return err
	}
	lines := append(own, others...)
	if len(lines) == 0 {
		return c.result(fields{"alarms": lines}, "Node "+node+" reported no alarms, local or clusterwide")
	}
	return c.result(fields{"local": own, "global": others, "message": "Node " + node + " reported alarms"}, lines...)
}
