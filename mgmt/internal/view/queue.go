package view

import (
	"strings"
	"time"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/internal/server"
	"github.com/leveret/leveret/internal/stats"
	"github.com/leveret/leveret/internal/tablejson"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost"
)

// queueFields is room for all of a queue's names and values.
const queueFields = 112

// Queue is a queue as a list shows it.
func (v *View) Queue(q *vhost.Queue) Object {
	info, status, placed, meter := q.Info(), q.Status(), q.Placement(), read(q.Meter())
	// One look at the queue gives all its lengths, so that they add up.
	meter.Counts[stats.Ready], meter.Counts[stats.Unacked] = status.Ready, status.Unacked
	state, keepingUp := "running", 0.0
	if info.Type == vhost.Stream {
		state = inactive
	}
	if status.Consumers > 0 && status.Ready == 0 {
		keepingUp = 1
	}
	messages := status.Ready + status.Unacked
	o := append(make(Object, 0, queueFields),
		"name", q.Name(), "vhost", q.VHost().Name(), "type", string(info.Type), "node", v.node, "state", state,
		"durable", info.Durable, "auto_delete", info.AutoDelete, "exclusive", info.Owner != 0, "internal", false,
		"arguments", tablejson.Plain(info.Arguments), "policy", policyName(info.Policy), "operator_policy", policyName(info.OperatorPolicy),
		"effective_policy_definition", tablejson.Plain(effectiveDefinition(info)),
		"consumers", status.Consumers, "consumer_capacity", keepingUp, "consumer_utilisation", keepingUp, "memory", status.Memory,
		"message_bytes", status.ReadyBytes+status.UnackedBytes, "message_bytes_ready", status.ReadyBytes,
		"message_bytes_unacknowledged", status.UnackedBytes, "message_bytes_ram", status.Memory,
		"message_bytes_persistent", placed.Persistent.Bytes, "message_bytes_paged_out", placed.OnlyOnDisk.Bytes,
		"messages_persistent", placed.Persistent.Live, "messages_paged_out", placed.OnlyOnDisk.Live, "messages_dlx", status.Dead,
		"messages_ram", max(messages-placed.OnlyOnDisk.Live, 0), "messages_ready_ram", max(status.Ready-placed.OnlyOnDisk.Live, 0),
		"messages_unacknowledged_ram", status.Unacked, "message_stats", meter.add(nil, queueTraffic, v.messageRates),
	)
	o = meter.add(o, lengths, v.lengths)
	if info.Type != vhost.Classic {
		o = append(o, "leader", v.node, "members", []string{v.node}, "online", []string{v.node})
	}
	if info.Type == vhost.Quorum {
		o = append(o, "delivery_limit", q.Settings()["delivery-limit"].Value)
	}
	if owner, open := v.owner(info.Owner); open {
		o = append(o, "owner_pid_details", connectionDetails(owner))
	}
	return o
}

// DetailFields are those that only QueueDetail gives.
var DetailFields = []string{
	"consumer_details", "exclusive_consumer_tag", "single_active_consumer_tag", "head_message_timestamp", "oldest_message_age", "settings",
}

// QueueDetail adds what takes a look at every channel, or a read from the disk.
func (v *View) QueueDetail(q *vhost.Queue) Object {
	var exclusive, single, arrived, age any
	var consumers []Object
	for _, c := range v.consumersOf(q) {
		consumers = append(consumers, v.Consumer(c))
		if c.Exclusive {
			exclusive = c.Tag
		}
		if active, isSingle := c.Active(); active && isSingle {
			single = c.Tag
		}
	}
	if oldest := q.Oldest(); oldest != queue.Unlimited {
		arrived, age = oldest/1000, max(time.Now().UnixMilli()-oldest, 0)
	}
	settings := map[string]any{}
	for key, s := range q.Settings() {
		settings[key] = Object{"value", tablejson.Plain(s.Value), "source", string(s.Source)}
	}
	return append(v.Queue(q),
		"consumer_details", consumers, "exclusive_consumer_tag", exclusive, "single_active_consumer_tag", single,
		"head_message_timestamp", arrived, "oldest_message_age", age, "settings", settings, "incoming", []Object{}, "deliveries", []Object{},
		"garbage_collection", zeros("fullsweep_after", "max_heap_size", "min_bin_vheap_size", "min_heap_size", "minor_gcs"),
	)
}

// QueueNumber returns what reads one of a queue's numeric fields, or nil.
func QueueNumber(field string) func(*vhost.Queue) float64 {
	if of := statusNumbers[field]; of != nil {
		return func(q *vhost.Queue) float64 { return float64(of(q.Status())) }
	}
	of := numberOf(lengths, field)
	if inner, isTraffic := strings.CutPrefix(field, "message_stats."); isTraffic {
		of = numberOf(queueTraffic, inner)
	}
	if of == nil {
		return nil
	}
	return func(q *vhost.Queue) float64 { return of(q.Meter()) }
}

var statusNumbers = map[string]func(queue.Status) int64{
	"messages":                func(s queue.Status) int64 { return s.Ready + s.Unacked },
	"messages_ready":          func(s queue.Status) int64 { return s.Ready },
	"messages_unacknowledged": func(s queue.Status) int64 { return s.Unacked },
	"message_bytes":           func(s queue.Status) int64 { return s.ReadyBytes + s.UnackedBytes },
	"consumers":               func(s queue.Status) int64 { return int64(s.Consumers) },
	"memory":                  func(s queue.Status) int64 { return s.Memory },
}

func policyName(p *vhost.Policy) any {
	if p == nil {
		return nil
	}
	return p.Name
}

// effectiveDefinition lays the operator policy over the policy. Of two limits, the lower holds.
func effectiveDefinition(info vhost.QueueInfo) (merged amqp.Table) {
	if info.Policy != nil {
		merged = info.Policy.Definition
	}
	if info.OperatorPolicy == nil {
		return merged
	}
	for _, field := range info.OperatorPolicy.Definition {
		value, _ := merged.Get(field.Name)
		own, isLimit := amqp.Integer(value)
		if limit, _ := amqp.Integer(field.Value); !isLimit || own < 0 || limit >= 0 && limit < own {
			merged = merged.With(field.Name, field.Value)
		}
	}
	return merged
}

func (v *View) owner(id vhost.Owner) (c server.Connection, open bool) {
	if id != 0 && v.owners == nil {
		v.owners = map[vhost.Owner]server.Connection{}
		for _, c := range v.server.Connections() {
			v.owners[c.ID()] = c
		}
	}
	c, open = v.owners[id]
	return c, open
}

func (v *View) consumersOf(q *vhost.Queue) []Consumer {
	if v.consumers == nil && q.Status().Consumers > 0 {
		v.consumers = map[*vhost.Queue][]Consumer{}
		for _, c := range Consumers(Channels(v.server.Connections())) {
			v.consumers[c.Queue] = append(v.consumers[c.Queue], c)
		}
	}
	return v.consumers[q]
}
