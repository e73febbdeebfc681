package broker

import (
	"github.com/leveret/leveret/link"
	"github.com/leveret/leveret/link/dial"
	"github.com/leveret/leveret/link/federation"
	"github.com/leveret/leveret/link/shovel"
)

func (a *app) startLinks() {
	c := a.config
	a.links = link.Start(link.Options{
		Topology: a.topology, Cluster: a.cluster, NodeName: c.NodeName, Log: c.Log, RaiseFormat: a.store.RaiseFormat,
		InFirstFormat: a.store.OpenedInFirstFormat(), Alarm: a.hub.Alarm,
		FinishTime: a.rig.LinkFinishTime,
		LastPump:   federation.LastPump(a.hub.ClusterName),
		Dialer:     dial.Dialer{Network: c.DialLink, InProcess: a.amqp.ConnectInProcess},
		Kinds: []link.Kind{
			shovel.Kind(a.topology, a.hub.ClusterName),
			federation.Kind(a.topology, a.hub.ClusterName),
		},
	})
}
