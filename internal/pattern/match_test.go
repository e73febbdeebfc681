package pattern

import (
	"flag"
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/dlclark/regexp2"
)

var patternCount = flag.Int("patterns", 10_000, "how many random patterns to compare with regexp2")

func TestAnswerDoesNotDependOnTime(t *testing.T) {
	match, err := Compile(`^(?!amq\.)(a|aa)*b|.*c$`)
	if err != nil {
		t.Fatal(err)
	}
	for _, length := range []int{28, 254, 100_000} {
		name := strings.Repeat("a", length)
		if !match(name+"c") || !match(name+"b") || match(name+"d") {
			t.Errorf("wrong after %d a's", length)
		}
	}
}

func TestWhatHasNoBoundIsAcceptedAndMatchesNothing(t *testing.T) {
	for _, pattern := range []string{
		`(?=a)\Q((a*b?)*c?)*\E`, `(?=a)\Q(((a?){1000}){1000}){1000}\E`, `(?=a)\Q(?>a|b)\E`, `(?=a)\Q(?(a)a|b)\E`, `(?=a)\Q(a)(?(1)a)\E`, `(?=a)(a)\<1>`,
	} {
		if match, err := Compile(pattern); err != nil || match("aa") {
			t.Errorf("%s: %v", pattern, err)
		}
	}
}

func pick(d *rand.Rand, from ...string) string { return from[d.IntN(len(from))] }

func randomPattern(d *rand.Rand, depth int) (pattern string) {
	for range d.IntN(4) {
		if depth > 0 && d.IntN(5) < 2 {
			pattern += pick(d, "(", "(?:", "(?i:", "(?=", "(?!", "(?<=", "(?<!") + randomPattern(d, depth-1) + ")"
		} else {
			pattern += pick(d, "a", "a", "b", "ab", "ba", "A", "é", ".", `\.`, "[ab]", "[^a]", "[A-Z]", `\w`, `\W`, `\d`, `\s`, `\pL`, "[[:upper:]]",
				"^", "$", `\b`, `\B`, `\A`, `\z`, "(?i)", "(?m)", "(?s)", "|", "|")
		}
		if d.IntN(4) == 0 {
			pattern += pick(d, "*", "+", "?", "*?", "+?", "??", "{2}", "{0}", "{2,}", "{1,3}", "{0,2}?")
		}
	}
	return pattern
}

// The first release matched with regexp2, and a stored pattern must mean what it did.
func TestAgreesWithRegexp2(t *testing.T) {
	const seed = 1
	d, compared := rand.New(rand.NewPCG(seed, 0)), 0
	for range *patternCount {
		pattern := randomPattern(d, 3)
		match, err := Compile(pattern)
		if err != nil || lookArounds.Replace(pattern) == pattern {
			continue
		}
		compared++
		reference := regexp2.MustCompile(pattern, regexp2.RE2)
		for range 20 {
			name := ""
			for range d.IntN(7) {
				name += pick(d, "a", "a", "b", "b", "A", "É", "é", ".", "1", "\n", "\xff")
			}
			if want, _ := reference.MatchString(name); match(name) != want {
				t.Errorf("seed %d: %s on %q: want %t", seed, pattern, name, want)
				break
			}
		}
	}
	if compared < *patternCount/10 {
		t.Errorf("only %d patterns were compared", compared)
	}
}

func FuzzCompile(f *testing.F) {
	for _, seed := range []string{`^(?!amq\.).*`, `(?<=a|bc)(?i)[a-z-[b]]{2,}\b`, `(?=a)\Q(?(?=a)a|b)\E`, `(?!(?<!x)y)(?P<n>a)\12`} {
		f.Add(seed, "abc")
	}
	f.Fuzz(func(t *testing.T, pattern, name string) {
		match, err := Compile(pattern)
		if _, notGos := regexp.Compile(pattern); err != nil || notGos == nil {
			return
		}
		parsed, _ := parse(pattern)
		_, supported := parsed.root.(sequence)
		reference := regexp2.MustCompile(pattern, regexp2.RE2)
		reference.MatchTimeout = time.Second
		got := match(name)
		if want, err := reference.MatchString(name); supported && err == nil && got != want {
			t.Errorf("%s on %q: want %t", pattern, name, want)
		}
	})
}
