// Package preview describes what a change would do to settings and messages, and does none of it.
package preview

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/amqp/tablejson"
	"github.com/leveret/leveret/mgmt/internal/words"
	"github.com/leveret/leveret/vhost"
	"github.com/leveret/leveret/vhost/forecast"
	"github.com/leveret/leveret/vhost/setting"
)

// maxItems bounds each list in an answer.
const maxItems = 500

// Preview is the effect on one vhost.
type Preview struct {
	VHost   string `json:"vhost"`
	Summary string `json:"summary"`
	Changed int    `json:"changed"`
	Losing  int    `json:"losing"`
	Total   int    `json:"total"`
	Items   []Item `json:"items"`
	Loss    Losses `json:"loss"`

	// Digest stands for the settings that change and the queues that lose
	// messages. It leaves out counts, and queues that come and go with clients.
	Digest uint64 `json:"-"`
}

// Item is the effect on a queue or an exchange.
type Item struct {
	Kind           string    `json:"kind"`
	Name           string    `json:"name"`
	PolicyBefore   *string   `json:"policy_before"`
	PolicyAfter    *string   `json:"policy_after"`
	OperatorBefore *string   `json:"operator_policy_before"`
	OperatorAfter  *string   `json:"operator_policy_after"`
	Settings       []Change  `json:"settings"`
	Ignored        []Ignored `json:"ignored"`

	loses bool
}

// Change is a setting before and after. Nil is unset.
type Change struct {
	Key    string   `json:"key"`
	Before *Setting `json:"before"`
	After  *Setting `json:"after"`
}

// Setting is a value in force.
type Setting struct {
	Value  any            `json:"value"`
	Source setting.Source `json:"source"`
}

// Ignored is a key of a new policy that would not hold.
type Ignored struct {
	Key    string `json:"key"`
	Reason string `json:"reason"`
}

// Act is a change to a vhost's policies.
type Act struct {
	Set     []vhost.SetPolicy
	Deleted []vhost.DeletePolicy
	// Rewired are the exchanges that an import declares or binds to beside it. Adding a queue binds to the default exchange.
	Rewired []string
}

// Policies previews an act.
func Policies(v *vhost.VHost, act Act, ask Forecaster) (Preview, error) {
	effects, err := v.PreviewPolicies(act.Set, act.Deleted)
	if err != nil {
		return Preview{}, err
	}
	p := Preview{VHost: v.Name(), Items: []Item{}}
	rewired := map[string]bool{}
	for _, name := range act.Rewired {
		rewired[name] = true
	}
	var prospects []*forecast.Prospect
	changedQueues := 0
	for e := range effects {
		item := describe(e)
		p.add(item)
		if len(item.Settings) == 0 {
			continue
		}
		if !e.Fleeting() {
			p.digest(item.Kind, item.Name, item.Settings)
		}
		if !e.IsExchange {
			changedQueues++
			if prospect := forecast.ProspectOfChange(e.Queue, e.Before.Settings, e.After.Settings); prospect.Matters() {
				prospects = append(prospects, &prospect)
			}
		} else if slices.ContainsFunc(item.Settings, Change.reroutes) {
			rewired[e.Name] = true
		}
	}
	p.trim()
	p.Summary = p.summary(changedQueues, p.Changed-changedQueues)
	p.Loss = lossesOf(v, follow(v, prospects, rewired, ask))
	for _, q := range p.Loss.Queues {
		if q.AtOnce() > 0 {
			p.digest(q.Name, q.Destroyed > 0)
		}
	}
	p.Loss.trim()
	return p, nil
}

func (c Change) reroutes() bool { return c.Key == setting.AlternateExchange }

func (p *Preview) add(item Item) {
	p.Total++
	if len(item.Settings) > 0 {
		p.Changed++
	}
	if item.loses {
		p.Losing++
	}
	p.Items = append(p.Items, item)
	if len(p.Items) == 4*maxItems {
		p.trim()
	}
}

// digest adds, so that the order does not matter.
func (p *Preview) digest(parts ...any) {
	text, _ := json.Marshal(parts) // they are parts of the answer, which fails if they do
	sum := sha256.Sum256(text)
	p.Digest += binary.BigEndian.Uint64(sum[:])
}

// trim keeps the items that matter most.
func (p *Preview) trim() {
	slices.SortFunc(p.Items, func(a, b Item) int {
		return cmp.Or(cmp.Compare(a.rank(), b.rank()), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Kind, b.Kind))
	})
	p.Items = p.Items[:min(len(p.Items), maxItems)]
}

func (i *Item) rank() int {
	switch {
	case i.loses:
		return 0
	case len(i.Settings) > 0:
		return 1
	}
	return 2
}

func (p *Preview) summary(queues, exchanges int) string {
	changed := words.Count(queues, "queue")
	switch {
	case p.Total == 0:
		return "It touches no queue or exchange."
	case p.Changed == 0:
		return fmt.Sprintf("It touches %s, and changes no setting.", words.Plural(p.Total, "1 queue or exchange", fmt.Sprint(p.Total, " queues or exchanges")))
	case queues == 0:
		changed = words.Count(exchanges, "exchange")
	case exchanges > 0:
		changed += " and " + words.Count(exchanges, "exchange")
	}
	if p.Losing == 0 {
		return fmt.Sprintf("It changes the settings of %s.", changed)
	}
	return fmt.Sprintf("It changes the settings of %s. %d %s a setting.", changed, p.Losing, words.Plural(p.Losing, "loses", "lose"))
}

func nameOf(p *vhost.Policy) *string {
	if p == nil {
		return nil
	}
	return &p.Name
}

func describe(e vhost.Effect) Item {
	item := Item{
		Kind: "queue", Name: e.Name, PolicyBefore: nameOf(e.Before.Policy), PolicyAfter: nameOf(e.After.Policy),
		OperatorBefore: nameOf(e.Before.OperatorPolicy), OperatorAfter: nameOf(e.After.OperatorPolicy), Settings: []Change{}, Ignored: []Ignored{},
	}
	if e.IsExchange {
		item.Kind = "exchange"
	}
	keys := slices.AppendSeq(slices.Collect(maps.Keys(e.Before.Settings)), maps.Keys(e.After.Settings))
	slices.Sort(keys)
	for _, key := range slices.Compact(keys) {
		before, after := e.Before.Settings[key], e.After.Settings[key]
		if before.Source != after.Source || !same(before.Value, after.Value) {
			item.Settings = append(item.Settings, Change{key, plain(before), plain(after)})
			item.loses = item.loses || after.Value == nil || after.Source == setting.FromDefault
		}
	}
	for _, p := range e.Offered {
		for _, field := range p.Definition {
			if reason := whyIgnored(p, field, e.After, item.Kind); reason != "" {
				item.Ignored = append(item.Ignored, Ignored{field.Name, reason})
			}
		}
	}
	return item
}

func plain(s setting.Choice) *Setting {
	if s.Value == nil {
		return nil
	}
	return &Setting{tablejson.Plain(s.Value), s.Source}
}

func same(a, b any) bool {
	x, isInteger := amqp.Integer(a)
	y, alsoInteger := amqp.Integer(b)
	if isInteger && alsoInteger {
		return x == y
	}
	return reflect.DeepEqual(a, b)
}

func whyIgnored(p *vhost.Policy, field amqp.Field, after vhost.Standing, kind string) string {
	winner := after.Policy
	if p.Operator {
		winner = after.OperatorPolicy
	}
	inForce := after.Settings[field.Name]
	switch {
	case winner != p:
		return fmt.Sprintf("The policy %q, of priority %d, holds instead.", winner.Name, winner.Priority)
	case inForce.Value == nil:
		return fmt.Sprintf("It has no effect on this %s.", kind)
	case !same(inForce.Value, field.Value):
		return fmt.Sprintf("The %s's %s holds instead.", inForce.Source, words.Value(inForce.Value))
	}
	return ""
}
