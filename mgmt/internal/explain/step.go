package explain

import (
	"fmt"
	"slices"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/amqp/tablejson"
	"github.com/leveret/leveret/mgmt/internal/words"
	"github.com/leveret/leveret/vhost"
)

// Step is an exchange on the message's way.
type Step struct {
	Exchange     string    `json:"exchange"`
	Type         string    `json:"type"`
	Via          string    `json:"via"`
	From         *string   `json:"from"`
	Delayed      bool      `json:"delayed"`
	Certain      bool      `json:"certain"`
	Outcome      string    `json:"outcome"`
	Summary      string    `json:"summary"`
	BindingCount int       `json:"binding_count"`
	Bindings     []Binding `json:"bindings"`
}

// Binding is one of an exchange's, and the verdict on it.
type Binding struct {
	Destination     string          `json:"destination"`
	DestinationType string          `json:"destination_type"`
	RoutingKey      string          `json:"routing_key"`
	Arguments       tablejson.Table `json:"arguments"`
	Verdict
}

// Verdict says whether a binding matches, and why.
type Verdict struct {
	Matched  bool   `json:"matched"`
	NearMiss bool   `json:"near_miss"`
	Reason   string `json:"reason"`
}

func match(format string, args ...any) Verdict {
	return Verdict{Matched: true, Reason: fmt.Sprintf(format, args...)}
}

func nearMiss(format string, args ...any) Verdict {
	return Verdict{NearMiss: true, Reason: fmt.Sprintf(format, args...)}
}

func miss(format string, args ...any) Verdict { return Verdict{Reason: fmt.Sprintf(format, args...)} }

func explainWaypoint(waypoint vhost.Waypoint, keys [][]byte, delay int64) Step {
	step := Step{
		Exchange: waypoint.Exchange, Type: waypoint.Type, Via: waypoint.Via, Delayed: waypoint.Delayed, Certain: !waypoint.ByChance,
		BindingCount: waypoint.BindingCount, Bindings: []Binding{},
	}
	if waypoint.Via != vhost.ViaPublish {
		step.From = &waypoint.From
	}
	judge := judgeFor(waypoint, keys)
	matched := 0
	for _, b := range waypoint.Bindings {
		verdict := judge(b)
		kind := "queue"
		if b.ToExchange {
			kind = "exchange"
		}
		if verdict.Matched {
			matched++
		}
		// Of the default exchange's, one to each queue, only the likely ones tell anything.
		if waypoint.Exchange != "" || verdict.Matched || verdict.NearMiss {
			step.Bindings = append(step.Bindings, Binding{b.Destination, kind, b.Key, tablejson.Table(b.Arguments), verdict})
		}
	}
	slices.SortFunc(step.Bindings, usefulFirst)
	step.BindingCount = max(step.BindingCount, len(step.Bindings))
	step.Bindings = step.Bindings[:min(len(step.Bindings), maxShown)]
	step.Outcome, step.Summary = outcomeOf(waypoint, matched, delay)
	return step
}

func outcomeOf(waypoint vhost.Waypoint, matched int, delay int64) (outcome, summary string) {
	bindings := words.Count(waypoint.BindingCount, "binding")
	switch {
	case waypoint.Holds:
		return "delayed", fmt.Sprintf("It holds the message for %s, as the header x-delay asks, and routes it then.", words.Span(delay))
	case waypoint.PicksAtRandom:
		return "random", fmt.Sprintf("It picks one of its %s at random.", bindings)
	case waypoint.Matches > 0 && waypoint.Exchange == "":
		return "matched", "It routes to the queue that a key names."
	case waypoint.Matches > 0 && len(waypoint.Bindings) < waypoint.BindingCount:
		return "matched", fmt.Sprintf("Of its %s, at least %d %s.", bindings, max(matched, 1), words.Plural(max(matched, 1), "matches", "match"))
	case waypoint.Matches > 0:
		return "matched", fmt.Sprintf("Of its %s, %d %s.", bindings, matched, words.Plural(matched, "matches", "match"))
	case waypoint.Exchange == "":
		summary = "No queue has the key as its name."
	case waypoint.BindingCount == 0:
		summary = "It has no bindings."
	default:
		summary = words.Plural(waypoint.BindingCount, "Its one binding does not match.", "None of its "+bindings+" matches.")
	}
	if waypoint.AlternateExists {
		return "alternate", fmt.Sprintf("%s The message goes to its alternate exchange %q.", summary, waypoint.Alternate)
	}
	if waypoint.Alternate != "" {
		summary += fmt.Sprintf(" Its alternate exchange %q does not exist.", waypoint.Alternate)
	}
	return "unmatched", summary
}

func judgeFor(waypoint vhost.Waypoint, keys [][]byte) func(vhost.Candidate) Verdict {
	switch waypoint.Routing {
	case "direct":
		return byKeys(keys, judgeDirect)
	case "topic":
		return byKeys(keys, judgeTopic)
	case "headers":
		return newHeaderSet(waypoint.Properties.Headers).judge
	case "fanout":
		return func(vhost.Candidate) Verdict { return match("Every binding matches here, whatever the key.") }
	case "x-federation-upstream":
		return func(b vhost.Candidate) Verdict {
			if b.Chosen {
				return match("The message may cross this federation link.")
			}
			return miss("By its header x-received-from, the message has made its hops, or has been where this federation link leads.")
		}
	case "x-random", "x-local-random":
		return func(vhost.Candidate) Verdict {
			return match("The exchange picks one binding at random: this one, 1 time in %d.", waypoint.BindingCount)
		}
	}
	hashed := hashedPart(waypoint.Routing, waypoint.Arguments)
	return func(b vhost.Candidate) Verdict {
		if b.Chosen {
			return match("The hash of %s picks this destination.", hashed)
		}
		return miss("The hash of %s picks another destination.", hashed)
	}
}

func hashedPart(routing string, arguments amqp.Table) string {
	for _, part := range []string{"header", "property"} {
		if name, given := arguments.Get("hash-" + part); given && routing == "x-consistent-hash" {
			return fmt.Sprintf("the %s %q", part, name)
		}
	}
	return "the key"
}

// byKeys gives the best verdict among the message's keys, and the first of equals.
func byKeys(keys [][]byte, judge func(subject, key, bound string) Verdict) func(vhost.Candidate) Verdict {
	return func(b vhost.Candidate) (best Verdict) {
		for i, key := range keys {
			subject := words.Plural(i+1, "The key", "The CC or BCC key")
			verdict := judge(fmt.Sprintf("%s %q", subject, key), string(key), b.Key)
			if verdict.Matched {
				return verdict
			}
			if i == 0 || verdict.NearMiss && !best.NearMiss {
				best = verdict
			}
		}
		return best
	}
}
