package migrate

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"strconv"
	"strings"

	"github.com/leveret/leveret/cmd/leveret/internal/ctl/remote"
	"github.com/leveret/leveret/vhost/setting"
)

// queueInfo is what a broker says of a queue.
type queueInfo struct {
	place
	Type, State string
	AutoDelete  bool `json:"auto_delete"`
	Exclusive   bool
	Arguments   settings
	// Policy is nil while it is not known. It has the operator policy laid over it.
	Policy     settings `json:"effective_policy_definition"`
	PolicyName string   `json:"policy"`
	// InForce is Leveret's own verdict, which knows of edits.
	InForce map[string]struct {
		Value  json.RawMessage
		Source setting.Source
	} `json:"settings"`
	// RabbitMQ has these two only in its statistics.
	Consumers int
	Bytes     int64 `json:"message_bytes"`
	// Messages also counts those that wait where no consumer gets them, once the survey has had it.
	Messages int64
	Ready    int64 `json:"messages_ready"`
	Unacked  int64 `json:"messages_unacknowledged"`
	Dead     int64 `json:"messages_dlx"`
	Parked   int64 `json:"messages_parked"`

	// counted says that the counts are the queue's own, and lags that they may be a tick old.
	counted, lags bool
	onRabbitMQ3   bool
	// operatorLimits says that an operator policy gives it a delivery limit.
	operatorLimits bool
	// policyAtTarget is set if Leveret will choose another policy than the source does.
	policyAtTarget string
}

// settings also reads [], as which RabbitMQ 3 writes an empty object.
type settings map[string]json.RawMessage

func (s *settings) UnmarshalJSON(text []byte) error {
	if string(text) == "[]" {
		*s = settings{}
		return nil
	}
	return json.Unmarshal(text, (*map[string]json.RawMessage)(s))
}

func listQueues(n *remote.Node) (all []queueInfo, err error) {
	const columns = "vhost,name,type,state,auto_delete,exclusive,arguments,policy,effective_policy_definition,settings,consumers," +
		"messages,messages_ready,messages_unacknowledged,message_bytes,messages_dlx,messages_parked"
	err = n.Get(remote.API("queues").With("columns", columns), &all)
	slices.SortFunc(all, func(a, b queueInfo) int { return cmp.Or(cmp.Compare(a.VHost, b.VHost), cmp.Compare(a.Name, b.Name)) })
	return all, err
}

// listQueues gives counts and policies that do not come from RabbitMQ's statistics, which lag or are off.
func (s *survey) listQueues(from *remote.Node) ([]queueInfo, error) {
	all, err := listQueues(from)
	if err != nil {
		return nil, err
	}
	policies, err := readPolicies(from)
	if err != nil {
		return nil, err
	}
	if s.Product == leveret {
		for i := range all {
			q := &all[i]
			q.Messages += q.Dead + q.Parked
			q.counted = isUp(q.State)
			q.operatorLimits = lowest(policies.operatorDefinition(q)[setting.DeliveryLimit]) != none
		}
		return all, nil
	}
	// RabbitMQ leaves out the queues that take over a second to answer.
	const tries = 3
	for range tries {
		if err := askQueues(from, all); err != nil {
			return nil, err
		}
		if !slices.ContainsFunc(all, func(q queueInfo) bool { return !q.counted && isUp(q.State) }) {
			break
		}
	}
	for i := range all {
		q := &all[i]
		q.lags = q.Type == "quorum" || q.isStream()
		q.onRabbitMQ3 = !s.isAtLeast(4, 0)
		policies.complete(q)
	}
	return all, nil
}

// queueAnswer is what one of RabbitMQ's queues says of itself.
type queueAnswer struct {
	place
	State, Policy string
	// Messages is nil if the queue has given no counts.
	Messages *int64
	Ready    int64 `json:"messages_ready"`
	Unacked  int64 `json:"messages_unacknowledged"`
}

// askingQueues has RabbitMQ ask the queues themselves, which it does only for a request that turns the statistics off.
func askingQueues(path remote.Path) remote.Path {
	return path.With("disable_stats", "true").With("enable_queue_totals", "true").
		With("columns", "vhost,name,state,policy,messages,messages_ready,messages_unacknowledged")
}

// askQueues fills in what each queue says of itself.
func askQueues(from *remote.Node, all []queueInfo) error {
	var answers []queueAnswer
	if err := from.Get(askingQueues(remote.API("queues")), &answers); err != nil {
		return err
	}
	byPlace := map[place]queueAnswer{}
	for _, a := range answers {
		byPlace[a.place] = a
	}
	for i := range all {
		q := &all[i]
		a, answered := byPlace[q.place]
		if !answered || !isUp(a.State) || !isUp(q.State) {
			continue
		}
		q.PolicyName = a.Policy
		if a.Messages != nil {
			q.Messages = *a.Messages
			q.Ready = a.Ready
			q.Unacked = a.Unacked
		}
		// A stream answers without counts. A run measures it over AMQP.
		q.counted = a.Messages != nil || q.isStream()
	}
	return nil
}

// lookAtQueues has AMQP tell the report what only statistics would: consumers, and the
// lengths of streams. It leaves out a queue that expires, for which that would count as a use.
func (m *migration) lookAtQueues(ctx context.Context) {
	w := &worker{mover: &mover{migration: m}, dialFaults: map[string]error{}}
	defer w.hangUp()
	for i := range m.source.queues {
		q := &m.source.queues[i]
		if !q.counted || !m.chooses(q.place) || q.staysBecause() != "" || q.has(setting.Expires) || ctx.Err() != nil {
			continue
		}
		ready, consumers, err := w.look(ctx, &job{queueInfo: *q})
		if err != nil {
			continue // a run names the cause
		}
		q.Consumers = consumers
		q.Messages = max(q.Messages, ready)
		q.Ready = max(q.Ready, ready)
	}
}

// isUp is false for a queue that has no leader, which RabbitMQ counts as empty.
func isUp(state string) bool {
	return slices.Contains([]string{"", "running", "live", "idle", "flow", "syncing"}, state)
}

const none = -1

// limit returns the number that is in force, or none.
func (q *queueInfo) limit(key string) int64 {
	if q.InForce != nil {
		return lowest(q.InForce[key].Value)
	}
	return lowest(q.Arguments[setting.Argument(key)], q.Policy[key])
}

// lowest passes over what is absent or negative, and returns none if that is all.
func lowest(values ...json.RawMessage) int64 {
	least := int64(none)
	for _, text := range values {
		n, err := strconv.ParseInt(string(text), 10, 64)
		if err == nil && n >= 0 && (least == none || n < least) {
			least = n
		}
	}
	return least
}

func (q *queueInfo) has(key string) bool {
	return q.Arguments[setting.Argument(key)] != nil || q.Policy[key] != nil
}

func (q *queueInfo) isStream() bool { return q.Type == "stream" }

// waiting counts the messages that wait to be dead-lettered or retried.
func (q *queueInfo) waiting() int64 { return max(q.Messages-q.Ready-q.Unacked, 0) }

// text returns a setting that is a string, for which an argument beats a policy.
func (q *queueInfo) text(key string) (value string, isSet bool) {
	candidates := []json.RawMessage{q.Arguments[setting.Argument(key)], q.Policy[key]}
	if q.InForce != nil {
		candidates = []json.RawMessage{q.InForce[key].Value}
	}
	for _, candidate := range candidates {
		if json.Unmarshal(candidate, &value) == nil {
			return value, true
		}
	}
	return "", false
}

// deliveryLimit returns how often a message may come back, or none.
func (q *queueInfo) deliveryLimit() int64 {
	const defaultOfRabbitMQ4 = 20
	switch {
	case q.InForce != nil:
		return q.limit(setting.DeliveryLimit)
	case q.Type != "quorum":
		return none
	case q.onRabbitMQ3 && bytes.HasPrefix(q.Arguments[setting.Argument(setting.DeliveryLimit)], []byte("-")):
		return 0 // there a negative limit is not none, but passed by any count
	case !q.onRabbitMQ3 && !q.has(setting.DeliveryLimit):
		return defaultOfRabbitMQ4
	}
	return q.limit(setting.DeliveryLimit)
}

// limitFixedBy returns what sets the queue's delivery limit, if that is beyond a policy's reach.
func (q *queueInfo) limitFixedBy() setting.Source {
	if q.deliveryLimit() == none {
		return ""
	}
	switch {
	case q.InForce[setting.DeliveryLimit].Source == setting.FromEdit:
		return setting.FromEdit
	case lowest(q.Arguments[setting.Argument(setting.DeliveryLimit)]) != none, q.onRabbitMQ3 && q.Arguments[setting.Argument(setting.DeliveryLimit)] != nil:
		return setting.FromArgument
	case q.operatorLimits:
		return setting.FromOperatorPolicy
	}
	return ""
}

// needsLift is also true of a quorum queue of RabbitMQ 3 that has no limit, as
// only under a limit does a message that is given back there keep its place.
func (q *queueInfo) needsLift() bool {
	return q.deliveryLimit() != none || q.onRabbitMQ3 && q.Type == "quorum"
}

// staysBecause is empty unless the queue is one that no import makes.
func (q *queueInfo) staysBecause() string {
	switch {
	case q.Exclusive:
		return "Exclusive queues, which their clients declare again when they connect"
	case strings.HasPrefix(q.Name, "amq."):
		return "Queues that the source named, which their clients declare again"
	case string(q.Arguments["x-internal-purpose"]) == `"shovel"`:
		return "Shovels' own queues, whose messages are on their way to a target"
	case string(q.Arguments["x-internal-purpose"]) == `"federation"`:
		return "Federation's own queues, whose messages are on their way downstream"
	}
	return ""
}

func (o *Options) chooses(q place) bool {
	return (o.VHost == "" || q.VHost == o.VHost) && (o.Queues == nil || o.Queues.MatchString(q.Name))
}
