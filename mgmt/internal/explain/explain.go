// Package explain tells where a message would go, and why. The queues come from
// the vhost's router; only the reasons are worked out here.
package explain

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/amqp/tablejson"
	"github.com/leveret/leveret/message"
	"github.com/leveret/leveret/mgmt/internal/words"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/vhost"
)

const (
	maxQueues      = 10_000
	maxSteps       = 100
	maxShown       = 100    // bindings of one step
	maxComparisons = 20_000 // of a binding with a key
	maxKeys        = 100
)

// Question is the body of a request.
type Question struct {
	RoutingKey string          `json:"routing_key"`
	Headers    tablejson.Table `json:"headers"`
	Properties tablejson.Table `json:"properties"`
}

// Answer is where the message would go.
type Answer struct {
	Routed     bool     `json:"routed"`
	Queues     []string `json:"queues"`
	QueueCount int      `json:"queue_count"`
	Delayed    []string `json:"delayed_queues"`
	Possible   []string `json:"possible_queues"`
	Delay      int64    `json:"delay"`
	Refused    *string  `json:"refused"`
	Truncated  bool     `json:"truncated"`
	Summary    string   `json:"summary"`
	Steps      []Step   `json:"steps"`
}

// Route explains a publish to an exchange by who.
func Route(v *vhost.VHost, who vhost.Actor, exchange string, q Question, nesting amqp.Nesting) (Answer, error) {
	c, keys, err := q.message(exchange, nesting)
	if err != nil {
		return Answer{}, err
	}
	r, err := v.Rehearse(who, c, vhost.Scope{Waypoints: maxSteps + 1, Bindings: maxComparisons / keys, Similar: variants(q.RoutingKey)})
	if err != nil {
		return Answer{}, err
	}
	a := Answer{Delay: r.Delay, Truncated: len(r.Waypoints) > maxSteps}
	if r.Refusal != nil {
		a.Refused = new(r.Refusal.Error())
	}
	a.listQueues(r.Queues)
	for _, waypoint := range r.Waypoints[:min(len(r.Waypoints), maxSteps)] {
		step := explainWaypoint(waypoint, r.Keys, r.Delay)
		a.Steps = append(a.Steps, step)
		a.Truncated = a.Truncated || !waypoint.Holds && len(step.Bindings) < step.BindingCount
	}
	a.Summary = a.summary()
	return a, nil
}

// message prepares what a publish would, and counts its keys.
func (q Question) message(exchange string, nesting amqp.Nesting) (c record.Content, keys int, err error) {
	table := amqp.Table(q.Properties)
	if _, twice := table.Get("headers"); twice && len(q.Headers) > 0 {
		return c, 0, errors.New("headers are given both on their own and among the properties")
	}
	if len(q.Headers) > 0 {
		table = table.With("headers", amqp.Table(q.Headers))
	}
	p, err := amqp.PropertiesFromTable(table)
	if err != nil {
		return c, 0, err
	}
	c = record.Content{Exchange: []byte(exchange), RoutingKey: []byte(q.RoutingKey), Properties: p.Append(nil)}
	if err := nesting.ParseProperties(&p, c.Properties); err != nil {
		return c, 0, err
	}
	keys = 1
	longest := len(q.RoutingKey)
	for name, value := range p.Headers.All() {
		if (string(name) == "CC" || string(name) == "BCC") && value.Tag == 'A' {
			for key := range value.Elements() {
				keys++
				longest = max(longest, len(key.Data))
			}
		}
	}
	if keys > maxKeys || longest > amqp.MaxShortString {
		return c, 0, fmt.Errorf("with CC and BCC, there may be %d routing keys of %d bytes each", maxKeys, amqp.MaxShortString)
	}
	err = message.Make(&c, message.Published(&p, 0))
	return c, keys, err
}

func (a *Answer) listQueues(reached []vhost.Reached) {
	certain, delayed, possible := map[string]bool{}, map[string]bool{}, map[string]bool{}
	for _, q := range reached { // those by chance come last
		if !q.ByChance {
			certain[q.Name] = true
			if q.Delayed {
				delayed[q.Name] = true
			}
		} else if !certain[q.Name] {
			possible[q.Name] = true
		}
	}
	list := func(set map[string]bool) []string {
		a.Truncated = a.Truncated || len(set) > maxQueues
		return append([]string{}, slices.Sorted(maps.Keys(set))[:min(len(set), maxQueues)]...)
	}
	a.Queues = list(certain)
	a.Delayed = list(delayed)
	a.Possible = list(possible)
	a.QueueCount = len(certain)
	a.Routed = len(reached) > 0
}

func (a *Answer) summary() string {
	var sentences []string
	say := func(format string, args ...any) { sentences = append(sentences, fmt.Sprintf(format, args...)) }
	switch {
	case a.QueueCount == 1:
		say("It reaches queue %q.", a.Queues[0])
	case a.QueueCount > 1:
		say("It reaches %s.", words.Count(a.QueueCount, "queue"))
	case !a.Routed:
		say("It reaches no queue.")
	}
	if len(a.Delayed) > 0 {
		say("For %s it first waits %s.", words.Count(len(a.Delayed), "queue"), words.Span(a.Delay))
	}
	if len(a.Possible) > 0 {
		say("It may reach %s by chance.", words.Count(len(a.Possible), "queue"))
	}
	if !a.Routed {
		say("%s", a.likeliestFault())
	}
	if a.Refused != nil {
		say("A publish by this user would be refused: %s.", *a.Refused)
	}
	return strings.Join(sentences, " ")
}

func (a *Answer) likeliestFault() string {
	for _, step := range a.Steps {
		if i := slices.IndexFunc(step.Bindings, func(b Binding) bool { return b.NearMiss }); i >= 0 {
			b := step.Bindings[i]
			return fmt.Sprintf("The binding of %s to %s %q is a near miss. %s", words.Exchange(step.Exchange), b.DestinationType, b.Destination, b.Reason)
		}
	}
	last := a.Steps[len(a.Steps)-1]
	return fmt.Sprintf("It ends at %s. %s", words.Exchange(last.Exchange), last.Summary)
}

func usefulFirst(a, b Binding) int {
	rank := func(b Binding) int { return slices.Index([]bool{b.Matched, b.NearMiss, true}, true) }
	return cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(a.Destination, b.Destination), cmp.Compare(a.RoutingKey, b.RoutingKey), cmp.Compare(a.Reason, b.Reason))
}
