package view

import (
	"slices"
	"time"

	"github.com/leveret/leveret/amqp/tablejson"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost"
	"github.com/leveret/leveret/vhost/backend"
	"github.com/leveret/leveret/vhost/setting"
)

type queueField struct {
	name string
	of   func(*queueRow) any
}

// absent is the value of a field that a queue does not have.
type absent struct{}

var queueFields = slices.Concat(listedQueueFields, detailedQueueFields)

var listedQueueFields = []queueField{
	{"name", func(r *queueRow) any { return r.Name() }},
	{"vhost", func(r *queueRow) any { return r.Queue.VHost().Name() }},
	{"type", func(r *queueRow) any { return string(r.info().Type) }},
	{"node", (*queueRow).home},
	{"state", (*queueRow).state},
	{"durable", func(r *queueRow) any { return r.Durable() }},
	{"auto_delete", func(r *queueRow) any { return r.info().AutoDelete }},
	{"exclusive", func(r *queueRow) any { return r.info().Owner != 0 }},
	{"internal", func(*queueRow) any { return false }},
	{"arguments", func(r *queueRow) any { return tablejson.Plain(r.info().Arguments) }},
	{"policy", func(r *queueRow) any { return policyName(r.info().Policy) }},
	{"operator_policy", func(r *queueRow) any { return policyName(r.info().OperatorPolicy) }},
	{"effective_policy_definition", func(r *queueRow) any { return tablejson.Plain(effectiveDefinition(*r.info())) }},
	{"consumers", func(r *queueRow) any { return r.status().Consumers }},
	{"consumer_capacity", (*queueRow).keepingUp},
	{"consumer_utilisation", (*queueRow).keepingUp},
	{"memory", func(r *queueRow) any { return r.status().Memory }},
	{"message_bytes", func(r *queueRow) any {
		return r.status().ReadyBytes + r.status().UnackedBytes + r.status().DelayedBytes
	}},
	{"message_bytes_ready", func(r *queueRow) any { return r.status().ReadyBytes }},
	{"message_bytes_unacknowledged", func(r *queueRow) any { return r.status().UnackedBytes }},
	{"message_bytes_ram", func(r *queueRow) any { return r.status().Memory }},
	{"message_bytes_persistent", func(r *queueRow) any { return r.onDisk().Persistent.Bytes }},
	{"message_bytes_paged_out", func(r *queueRow) any { return r.onDisk().OnlyOnDisk.Bytes }},
	{"messages_persistent", func(r *queueRow) any { return r.onDisk().Persistent.Live }},
	{"messages_paged_out", func(r *queueRow) any { return r.onDisk().OnlyOnDisk.Live }},
	{"messages_dlx", func(r *queueRow) any { return r.status().Dead }},
	{"messages_parked", func(r *queueRow) any { return r.status().Parked }},
	{"messages_unexplained", func(r *queueRow) any { return r.status().Unexplained }},
	{"messages_left", func(r *queueRow) any { return exits(r.Queue) }},
	{"messages_ram", func(r *queueRow) any { return r.readyInMemory() + r.status().Unacked }},
	{"messages_ready_ram", func(r *queueRow) any { return r.readyInMemory() }},
	{"messages_unacknowledged_ram", func(r *queueRow) any { return r.status().Unacked }},
	{"message_stats", func(r *queueRow) any { return r.meter().add(nil, queueTraffic, r.messageRates) }},
	{"messages", func(r *queueRow) any { return r.status().Ready + r.status().Unacked + r.status().Delayed }},
	{"messages_details", func(r *queueRow) any { return r.lengthDetails(allMessages) }},
	{"messages_ready", func(r *queueRow) any { return r.status().Ready }},
	{"messages_ready_details", func(r *queueRow) any { return r.lengthDetails(readyMessages) }},
	{"messages_unacknowledged", func(r *queueRow) any { return r.status().Unacked }},
	{"messages_unacknowledged_details", func(r *queueRow) any { return r.lengthDetails(unackedMessages) }},
	{"messages_delayed", func(r *queueRow) any { return r.status().Delayed }},
	{"messages_delayed_details", func(r *queueRow) any { return r.lengthDetails(delayedMessages) }},
	{"deduplication", func(r *queueRow) any { return deduplication(r.Deduplication()) }},
	{"leader", replicated((*queueRow).leader)},
	{"members", replicated(func(r *queueRow) any { return r.members(false) })},
	{"online", replicated(func(r *queueRow) any { return r.members(true) })},
	{"replicas", replicated((*queueRow).replicas)},
	{"delivery_limit", (*queueRow).deliveryLimit},
	{"owner_pid_details", (*queueRow).ownerDetails},
}

var detailedQueueFields = []queueField{
	{"consumer_details", (*queueRow).consumerDetails},
	{"exclusive_consumer_tag", tagOf("exclusive", true)},
	{"single_active_consumer_tag", tagOf("activity_status", "single_active")},
	{"head_message_timestamp", ofOldest(func(arrived int64) int64 { return arrived / 1000 })},
	{"oldest_message_age", ofOldest(func(arrived int64) int64 { return max(time.Now().UnixMilli()-arrived, 0) })},
	{"settings", (*queueRow).settings},
	{"incoming", func(*queueRow) any { return []Object{} }},
	{"deliveries", func(*queueRow) any { return []Object{} }},
	{"garbage_collection", func(*queueRow) any {
		return zeros("fullsweep_after", "max_heap_size", "min_bin_vheap_size", "min_heap_size", "minor_gcs")
	}},
}

func exits(q *vhost.Queue) []Object {
	all := []Object{}
	for _, e := range q.Exits() {
		o := Object{"reason", e.Reason.String(), "dead_letter", e.Fate.String(), "count", e.Count, "unexpected", e.Unexpected()}
		if e.LastAt != 0 {
			o = append(o, "last_at", e.LastAt)
		}
		all = append(all, o)
	}
	return all
}

func deduplication(counts backend.Deduplication, on bool) any {
	if !on {
		return absent{}
	}
	return Object{"keys", counts.Keys, "dropped", counts.Dropped}
}

func (r *queueRow) keepingUp() any {
	if r.status().Consumers > 0 && r.status().Ready == 0 {
		return 1.0
	}
	return 0.0
}

func (r *queueRow) readyInMemory() int64 {
	return max(r.status().Ready-r.onDisk().OnlyOnDisk.Live, 0)
}

func (r *queueRow) lengthDetails(m measure) Object {
	return r.meter().details(m, r.meter().history(r.lengths))
}

func (r *queueRow) ownerDetails() any {
	if owner, open := r.owner(r.info().Owner); open {
		return connectionDetails(owner)
	}
	return r.ownerElsewhere()
}

func (r *queueRow) consumerDetails() any { return *r.described.get(r.allConsumers) }

// tagOf finds the consumer whose field has a value.
func tagOf(field string, value any) func(*queueRow) any {
	return func(r *queueRow) any {
		for _, c := range *r.described.get(r.allConsumers) {
			if c.Get(field) == value {
				return c.Text("consumer_tag")
			}
		}
		return nil
	}
}

func (r *queueRow) deliveryLimit() any {
	if r.info().Type == setting.Classic {
		return absent{}
	}
	return r.Settings()[setting.DeliveryLimit].Value
}

func ofOldest(of func(arrivedMillis int64) int64) func(*queueRow) any {
	return func(r *queueRow) any {
		if arrived := *r.oldest.get(r.Oldest); arrived != queue.Unlimited {
			return of(arrived)
		}
		return nil
	}
}

func (r *queueRow) settings() any {
	all := map[string]any{}
	for key, s := range r.Settings() {
		all[key] = Object{"value", tablejson.Plain(s.Value), "source", string(s.Source)}
	}
	return all
}
