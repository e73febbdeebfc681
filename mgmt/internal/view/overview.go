package view

import (
	"cmp"
	"encoding/json"
	"runtime"

	"github.com/leveret/leveret/internal/stats"
	"github.com/leveret/leveret/internal/version"
	"github.com/leveret/leveret/session"
	"github.com/leveret/leveret/topology"
	"github.com/leveret/leveret/vhost"
	"github.com/leveret/leveret/vhost/meters"
)

// ClusterName is the node's name until someone sets another.
func (v *View) ClusterName() string {
	return cmp.Or(v.topology.GlobalText(topology.ClusterName), v.node)
}

// Overview counts what is in the given vhosts and connections. Its traffic is
// the sum of totals.
func (v *View) Overview(hosts []*vhost.VHost, connections []session.Connection, totals []meters.Totals) Object {
	var queues, exchanges, channels, consumers int
	for _, host := range hosts {
		q, x := host.Size()
		queues += q
		exchanges += x
	}
	for _, c := range connections {
		for _, ch := range c.Channels() {
			channels++
			consumers += len(ch.Consumers)
		}
	}
	var ofChannels, ofQueues []*stats.Meter
	for _, t := range totals {
		ofChannels = append(ofChannels, t.Channels)
		ofQueues = append(ofQueues, t.Queues)
	}
	queued := read(ofQueues...)
	return append(versions(),
		"management_version", version.RabbitMQ, "product_name", "Leveret", "product_version", version.Leveret(),
		"cluster_name", v.ClusterName(), "cluster_tags", v.clusterTags(), "node_tags", Object{},
		"default_queue_type", string(v.topology.DefaultQueueType()), "disable_stats", false, "enable_queue_totals", false,
		"is_op_policy_updating_enabled", true, "statistics_db_event_queue", 0,
		"sample_retention_policies", Object{"global", []int{600, 3600}, "basic", []int{600}, "detailed", []int{600}},
		"object_totals", Object{"connections", len(connections), "channels", channels, "consumers", consumers, "exchanges", exchanges, "queues", queues},
		"queue_totals", queued.add(nil, lengths, v.lengths), "message_stats", v.traffic(read(ofChannels...), queued),
		"churn_rates", read(v.topology.Meters().Churn.Meter).add(nil, churn, v.messageRates),
	)
}

func (v *View) clusterTags() map[string]any {
	tags := map[string]any{}
	for _, p := range v.topology.Parameters() {
		if p.VHost == "" && p.Name == "cluster_tags" && p.Value != "null" {
			_ = json.Unmarshal([]byte(p.Value), &tags) // a value that is no object holds none
		}
	}
	return tags
}

// versions is what the overview and a node have in common.
func versions() Object {
	return Object{
		"rabbitmq_version", version.RabbitMQ, "erlang_version", runtime.Version(),
		"erlang_full_version", runtime.Version() + " " + runtime.GOOS + "/" + runtime.GOARCH, "crypto_lib_version", runtime.Version(),
		"rates_mode", "basic", "exchange_types", enabled(
			"direct", "Routes by equal keys", "fanout", "Routes to every binding", "headers", "Routes by headers",
			"topic", "Routes by patterns of words", "x-consistent-hash", "Spreads keys over weighted bindings",
			"x-local-random", "Routes to one queue at random", "x-modulus-hash", "Spreads keys evenly over bindings",
			"x-random", "Routes to one binding at random", "x-delayed-message", "Routes as its x-delayed-type, after a message's x-delay",
			"x-message-deduplication", "Routes to every binding, and drops repeats"),
	}
}

// enabled takes names and descriptions in turn.
func enabled(things ...string) (all []Object) {
	for i := 0; i < len(things); i += 2 {
		all = append(all, Object{"name", things[i], "description", things[i+1], "enabled", true})
	}
	return all
}
