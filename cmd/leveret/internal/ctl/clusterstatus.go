package ctl

import (
	"fmt"
	"strings"

	"github.com/leveret/leveret/cmd/leveret/internal/ctl/remote"
)

// clusterReport gathers cluster_status in both its forms: the fields are for JSON, and the lines for text.
type clusterReport struct {
	overview     overview
	all, running []string
	allCores     int

	versions, cores, maintenance, listeners, members fields
	alarms                                           []fields
	flags                                            []remote.Object

	versionLines, maintenanceLines, alarmLines, listenerLines, memberLines, flagLines []string
}

func clusterStatus(c *call) error {
	o, err := c.overview("Cluster status of node %s ...")
	if err != nil {
		return err
	}
	var nodes []nodeState
	if err := c.node.Get(remote.API("nodes"), &nodes); err != nil {
		return err
	}
	r := &clusterReport{
		overview: o,
		versions: fields{}, cores: fields{}, maintenance: fields{}, listeners: fields{}, members: fields{},
		alarms: []fields{}, flags: []remote.Object{},
	}
	if err := c.node.Each(remote.API("feature-flags"), r.addFlag); err != nil {
		return err
	}
	for _, n := range nodes {
		r.addNode(n)
	}
	return c.answer(r.object(), r.lines()...)
}

func (r *clusterReport) addFlag(f remote.Object) {
	r.flags = append(r.flags, f)
	r.flagLines = append(r.flagLines, "Flag: "+f.Text("name")+", state: "+f.Text("state"))
}

func (r *clusterReport) addNode(n nodeState) {
	prefix := "Node: " + n.Name + ", "
	r.all = append(r.all, n.Name)
	if n.Membership.State != "" {
		r.members[n.Name] = n.Membership
		r.memberLines = append(r.memberLines, prefix+n.describeMembership())
	}
	if !n.Running {
		return
	}
	r.running = append(r.running, n.Name)
	r.cores[n.Name] = n.Processors
	r.allCores += n.Processors

	product := r.overview.Product
	r.versions[n.Name] = fields{"rabbitmq_name": product, "rabbitmq_version": n.RabbitMQVersion}
	for _, program := range n.Applications {
		r.versionLines = append(r.versionLines, fmt.Sprintf("%s: RabbitMQ %s (%s %s)", n.Name, n.RabbitMQVersion, product, program.Version))
	}

	status := "not under maintenance"
	if n.Drained {
		status = "marked for maintenance"
	}
	r.maintenance[n.Name] = status
	r.maintenanceLines = append(r.maintenanceLines, prefix+"status: "+status)

	alarms, alarmLines := n.describeAlarms()
	r.alarms = append(r.alarms, alarms...)
	r.alarmLines = append(r.alarmLines, alarmLines...)

	listeners, listenerLines := r.overview.of(n.Name).describeListeners()
	r.listeners[n.Name] = listeners
	for _, line := range listenerLines {
		r.listenerLines = append(r.listenerLines, prefix+strings.Replace(line, "Interface", "interface", 1))
	}
}

func (n nodeState) describeMembership() string {
	reach := "down"
	if n.InMajority {
		reach = "up"
	} else if n.Running {
		reach = "up without a majority"
	}
	m := n.Membership
	return fmt.Sprintf("address: %s, %s, %s, queues led: %d, replicas: %d", m.Address, reach, m.State, m.Leads, m.Replicas)
}

func (r *clusterReport) object() fields {
	object := fields{
		"cluster_name": r.overview.ClusterName, "disk_nodes": r.all, "running_nodes": r.running, "ram_nodes": []string{},
		"versions": r.versions, "cpu_cores": r.cores, "maintenance_status": r.maintenance, "alarms": r.alarms,
		"partitions": fields{}, "listeners": r.listeners, "feature_flags": r.flags,
	}
	if len(r.members) > 0 {
		object["members"] = r.members
	}
	return object
}

func (r *clusterReport) lines() []string {
	var members []string
	if len(r.members) > 0 {
		members = paragraph("Members", r.memberLines...)
	}
	return joinParagraphs(
		paragraph("Basics", "Cluster name: "+r.overview.ClusterName, fmt.Sprint("Total CPU cores available cluster-wide: ", r.allCores)),
		paragraph("Disk Nodes", r.all...),
		paragraph("Running Nodes", r.running...),
		members,
		paragraph("Versions", r.versionLines...),
		paragraph("Maintenance status", r.maintenanceLines...),
		paragraph("Alarms", r.alarmLines...),
		paragraph("Network Partitions"),
		paragraph("Listeners", r.listenerLines...),
		paragraph("Feature flags", r.flagLines...),
	)
}
