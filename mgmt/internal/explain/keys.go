package explain

import (
	"slices"
	"strings"

	"github.com/leveret/leveret/exchange"
)

func judgeDirect(subject, key, bound string) Verdict {
	switch how := slip(key, bound); {
	case key == bound:
		return match("%s is the binding's.", subject)
	case how != "":
		return nearMiss("%s differs from %q only %s.", subject, bound, how)
	case strings.ContainsAny(bound, "*#") && exchange.TopicMatches(bound, key):
		return nearMiss("%s would match %q on a topic exchange, but here * and # are plain characters.", subject, bound)
	}
	return miss("%s is not %q.", subject, bound)
}

func judgeTopic(subject, key, bound string) Verdict {
	pattern, parts := wordsOf(bound), wordsOf(key)
	switch {
	case exchange.TopicMatches(bound, key):
		return match("%s fits the pattern %q.", subject, bound)
	case fits(pattern, parts, strings.EqualFold):
		return nearMiss("%s differs from the pattern %q only in case.", subject, bound)
	case exchange.TopicMatches(strings.TrimSpace(bound), strings.TrimSpace(key)):
		return nearMiss("%s differs from the pattern %q only in white space.", subject, bound)
	case exchange.TopicMatches(dotted(bound), dotted(key)):
		return nearMiss("%s differs from the pattern %q only in its separators: dots alone part words.", subject, bound)
	case fits(pattern, parts, asGlob):
		return nearMiss("%s does not fit %q, as * and # are wildcards only as whole words between dots.", subject, bound)
	case strings.ContainsAny(key, "*#") && exchange.TopicMatches(key, bound):
		return nearMiss("%s does not fit %q, as * and # are wildcards only in a binding.", subject, bound)
	case oneSlipFits(pattern, parts):
		return nearMiss("%s differs from the pattern %q only by one letter.", subject, bound)
	case len(parts) > 1 && fits(pattern, parts[:len(parts)-1], equal):
		return nearMiss("%s has one word too many for %q: * stands for one word, and # for any number.", subject, bound)
	case len(parts) > 0 && len(pattern) > 1 && pattern[len(pattern)-1] == "*" && fits(pattern[:len(pattern)-1], parts, equal):
		return nearMiss("%s has one word too few for %q: * needs a word, and # does not.", subject, bound)
	}
	for i, word := range pattern[:min(len(pattern), len(parts))] {
		if word == "#" {
			break
		}
		if word != "*" && word != parts[i] {
			return miss("%s does not fit %q: word %d is %q, not %q.", subject, bound, i+1, parts[i], word)
		}
	}
	if !slices.Contains(pattern, "#") {
		return miss("%s does not fit %q: its number of words is %d, not %d.", subject, bound, len(parts), len(pattern))
	}
	return miss("%s does not fit %q.", subject, bound)
}

func wordsOf(key string) []string {
	if key == "" {
		return nil
	}
	return strings.Split(key, ".")
}

func equal(a, b string) bool { return a == b }

// asGlob takes a word such as "order*" as its author may have meant it.
func asGlob(want, got string) bool {
	at := strings.IndexAny(want, "*#")
	return want == got || at >= 0 && strings.HasPrefix(got, want[:at]) && strings.HasSuffix(got[at:], want[at+1:])
}

// fits is for near misses: it matches a topic pattern under some idea of equal words. Going back only
// to the last # is enough, and keeps the time quadratic at worst.
func fits(pattern, parts []string, same func(want, got string) bool) bool {
	p := 0
	lastHash := -1
	resume := 0 // the word at which the last # stopped taking
	for w := 0; w < len(parts); {
		switch {
		case p < len(pattern) && pattern[p] == "#":
			lastHash = p
			resume = w
			p++
		case p < len(pattern) && (pattern[p] == "*" || same(pattern[p], parts[w])):
			p++
			w++
		case lastHash >= 0:
			resume++
			p = lastHash + 1
			w = resume
		default:
			return false
		}
	}
	return !slices.ContainsFunc(pattern[p:], func(word string) bool { return word != "#" })
}

// oneSlipFits forgives a slip in one word of the pattern.
func oneSlipFits(pattern, parts []string) bool {
	forgiven := ""
	return fits(pattern, parts, func(want, got string) bool {
		if want != got && (forgiven == "" || forgiven == want) && oneLetterApart(want, got) {
			forgiven = want
			return true
		}
		return want == got
	})
}

var separators = strings.NewReplacer("_", ".", "-", ".", ":", ".", "/", ".")

func dotted(key string) string { return separators.Replace(key) }

// slip says how two texts that are nearly the same differ, or returns "".
func slip(a, b string) string {
	switch {
	case a == b:
	case strings.EqualFold(a, b):
		return "in case"
	case strings.TrimSpace(a) == strings.TrimSpace(b):
		return "in white space"
	case dotted(a) == dotted(b):
		return "in its separators"
	case oneLetterApart(a, b):
		return "by one letter"
	}
	return ""
}

// oneLetterApart allows for one that is added, lost, changed or swapped. Short
// words and numbered ones, such as "eu" and "shard-2", differ so by design.
func oneLetterApart(a, b string) bool {
	const shortest = 4
	if max(len(a), len(b)) < shortest {
		return false
	}
	for a != "" && b != "" && a[0] == b[0] {
		a, b = a[1:], b[1:]
	}
	for a != "" && b != "" && a[len(a)-1] == b[len(b)-1] {
		a, b = a[:len(a)-1], b[:len(b)-1]
	}
	swapped := len(a) == 2 && len(b) == 2 && a[0] == b[1] && a[1] == b[0]
	return (swapped || max(len(a), len(b)) == 1) && !strings.ContainsAny(a+b, "0123456789")
}

// variants are the keys that may have been meant, to be looked up in a table too large to read.
func variants(key string) (all [][]byte) {
	for _, variant := range []string{strings.ToLower(key), strings.ToUpper(key), strings.TrimSpace(key), dotted(key)} {
		all = append(all, []byte(variant))
	}
	return all
}
