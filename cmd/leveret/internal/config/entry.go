package config

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/leveret/leveret/internal/textfile"
)

// entry is a line of a file, a variable or a flag.
type entry struct {
	// place is FILE:LINE, or empty.
	place string
	// written is the key as its author knows it, and key today's name for that.
	written, key string
	value        string
	// name is what the * of a pattern stood for, and first is set on the first entry that matched.
	name         string
	first, taken bool
	// isLiteral says that a $(…) in the value is a part of it.
	isLiteral      bool
	inDoubleQuotes bool
}

func (e entry) say(format string, args ...any) string {
	text := printable(e.written) + " " + fmt.Sprintf(format, args...)
	if e.place != "" {
		return e.place + ": " + text
	}
	return text
}

// entries holds each key once.
type entries []entry

// match returns what a pattern's final * stands for in key.
func match(pattern, key string) (name string, matches bool) {
	prefix, isFamily := strings.CutSuffix(pattern, "*")
	name, matches = strings.CutPrefix(key, prefix)
	return strings.ReplaceAll(name, `\.`, "."), matches && isFamily == (name != "")
}

// take returns the entries that match, and marks them as known.
func (all entries) take(pattern string) (taken []entry) {
	for i := range all {
		if name, matches := match(pattern, all[i].key); matches {
			all[i].name = name
			all[i].taken = true
			taken = append(taken, all[i])
		}
	}
	return taken
}

func (all entries) find(key string) (entry, bool) {
	if i := slices.IndexFunc(all, func(e entry) bool { return e.key == key }); i >= 0 {
		return all[i], true
	}
	return entry{}, false
}

func (all entries) value(key string) (string, bool) {
	e, found := all.find(key)
	return e.value, found
}

// modernize renames the keys of management.listener, which is from before 3.7.9.
func (all entries) modernize() {
	const old = "management.listener."
	side := "management.tcp."
	if secure, _ := all.value(old + "ssl"); isTrue(secure) {
		side = "management.ssl."
	}
	names := strings.NewReplacer(old+"ssl_opts.", "management.ssl.", old+"server.", side, old+"port", side+"port", old+"ip", side+"ip")
	for i := range all {
		if side == "management.ssl." || !strings.HasPrefix(all[i].key, old+"ssl_opts") {
			all[i].key = names.Replace(all[i].key)
		}
	}
}

var reference = regexp.MustCompile(`\$\([^()]+\)`)

// expand replaces $(KEY), $(VARIABLE) and $(<FILE) in a value, and reports whether it is fit to use.
func (s *Settings) expand(e *entry, secret bool, all entries, env environment) (ok bool) {
	if e.isLiteral {
		return true
	}
	failed := len(s.failures)
	e.value = reference.ReplaceAllStringFunc(e.value, func(whole string) string {
		name := whole[len("$(") : len(whole)-len(")")]
		text, found := resolve(strings.TrimSpace(name), all, env)
		if !found && secret {
			s.fail(*e, "has a $(…) that is no plain key, variable or readable file")
		} else if !found {
			s.fail(*e, "has %q, which is no plain key, variable or readable file", whole)
		}
		return text
	})
	if strings.HasPrefix(e.value, "encrypted:") {
		s.fail(*e, "is encrypted, which Leveret cannot undo: give it as $(VARIABLE) or $(<FILE)")
	}
	return len(s.failures) == failed
}

// resolve does not follow a key whose own value has a reference, so none can lead in a circle.
func resolve(name string, all entries, env environment) (text string, found bool) {
	if path, isFile := strings.CutPrefix(name, "<"); isFile {
		content, err := textfile.Read(strings.TrimSpace(path), maxFileBytes)
		return strings.TrimSpace(string(content)), err == nil
	}
	if text, found := all.value(name); found && !reference.MatchString(text) {
		return text, true
	}
	text, found = env[name]
	return text, found
}
