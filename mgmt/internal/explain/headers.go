package explain

import (
	"fmt"
	"strings"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/exchange"
	"github.com/leveret/leveret/mgmt/internal/words"
	"github.com/leveret/leveret/vhost"
)

// maxQuoted is how many of a binding's conditions a reason goes into.
const maxQuoted = 3

type header struct {
	name  string
	value amqp.RawValue
	shown string
}

// headerSet is a message's headers, by name and by a sloppy form of it.
type headerSet struct{ exact, sloppy map[string]header }

func sloppy(name string) string { return dotted(strings.ToLower(strings.TrimSpace(name))) }

func newHeaderSet(headers amqp.RawTable) headerSet {
	set := headerSet{map[string]header{}, map[string]header{}}
	for name, value := range headers.All() {
		h := header{string(name), value, words.Value(value.Decode())}
		set.exact[h.name] = h
		set.sloppy[sloppy(h.name)] = h
	}
	return set
}

func (set headerSet) judge(b vhost.Candidate) Verdict {
	rule, _ := exchange.ParseHeaderRule(b.Arguments) // the exchange has taken the binding
	var held, failed, nearly []string
	var note string
	for rawName, want := range amqp.RawTable(b.Arguments.Append(nil)).All() {
		name := string(rawName)
		if name == "x-match" {
			continue
		}
		if !rule.IsCondition(name) {
			note = fmt.Sprintf(" Its argument %q is ignored, as x-match does not end in -with-x.", name)
			continue
		}
		switch verdict := set.check(name, want); {
		case verdict.Matched:
			held = append(held, verdict.Reason)
		case verdict.NearMiss:
			nearly = append(nearly, verdict.Reason)
		default:
			failed = append(failed, verdict.Reason)
		}
	}
	verdict := weigh(rule.All, held, nearly, failed)
	verdict.Reason += note
	return verdict
}

func weigh(needsAll bool, held, nearly, failed []string) Verdict {
	switch wrong := append(nearly, failed...); {
	case len(held)+len(wrong) == 0 && needsAll:
		return match("It has no conditions, so every message matches.")
	case len(held)+len(wrong) == 0:
		return miss("It needs any of its conditions to hold, and has none.")
	case needsAll && len(wrong) == 0:
		return match("All its conditions hold: %s.", some(held))
	case needsAll:
		verdict := miss("It needs all its conditions to hold, but %s.", some(wrong))
		verdict.NearMiss = len(failed) == 0 || len(wrong) == 1 && len(held) > 0
		return verdict
	case len(held) > 0:
		return match("One condition is enough, and %s.", some(held))
	default:
		verdict := miss("It needs any of its conditions to hold, but %s.", some(wrong))
		verdict.NearMiss = len(nearly) > 0
		return verdict
	}
}

func some(clauses []string) string {
	if more := len(clauses) - maxQuoted; more > 0 {
		return fmt.Sprintf("%s; and %d more", strings.Join(clauses[:maxQuoted], "; "), more)
	}
	return strings.Join(clauses, "; ")
}

// check gives a clause as its reason.
func (set headerSet) check(name string, want amqp.RawValue) Verdict {
	got, present := set.exact[name]
	if !present {
		if like, found := set.sloppy[sloppy(name)]; found {
			return nearMiss("the header %q is spelled %q in the message", name, like.name)
		}
		return miss("the header %q is missing", name)
	}
	if exchange.Accepts(want, got.value) {
		return match("%q is %s", name, got.shown)
	}
	wanted := words.Value(want.Decode())
	wantText := strings.Trim(wanted, `"`)
	gotText := strings.Trim(got.shown, `"`)
	if wantText == gotText && !strings.HasSuffix(wanted, "…") {
		return nearMiss("%q is the %s %s, not the %s %s", name, amqp.TypeName(got.value.Decode()), got.shown, amqp.TypeName(want.Decode()), wanted)
	}
	if how := slip(gotText, wantText); how != "" {
		return nearMiss("%q is %s, which differs from %s only %s", name, got.shown, wanted, how)
	}
	return miss("%q is %s, not %s", name, got.shown, wanted)
}
