package ctl

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/xrash/smetrics"

	"github.com/leveret/leveret/cmd/leveret/internal/ctl/render"
)

func (t Tool) synopsis(v verb) string {
	return strings.TrimSpace(fmt.Sprintf("%s [OPTIONS] %s %s", t, v.name, v.args))
}

func (t Tool) overview() []string {
	lines := []string{fmt.Sprintf("Usage: %s [OPTIONS] COMMAND [ARGUMENTS]", t)}
	for _, s := range t.sections() {
		lines = append(lines, "", s.title+":")
		for _, v := range s.verbs {
			lines = append(lines, fmt.Sprintf("  %-33s %s", v.name, v.about))
		}
	}
	lines = append(lines, describeOptions("Options:", commonOptions)...)
	return append(lines, "", fmt.Sprintf("'%s help COMMAND' describes one command.", t))
}

func describeOptions(title string, options []option) (lines []string) {
	for _, o := range options {
		spelling := "--" + o.name + " " + o.value
		if o.short != "" {
			spelling = "-" + o.short + ", " + spelling
		}
		if o.about != "" {
			lines = append(lines, fmt.Sprintf("  %-33s %s", spelling, o.about))
		}
	}
	if len(lines) == 0 {
		return nil
	}
	return append([]string{"", title}, lines...)
}

func (c *call) help(words []string) error {
	if len(words) == 0 {
		return c.answer(nil, c.tool.overview()...)
	}
	v, known := c.tool.verb(words[0])
	if !known {
		return c.tool.unknownVerb(words[0])
	}
	lines := []string{"Usage: " + c.tool.synopsis(v), "", strings.ToUpper(v.about[:1]) + v.about[1:] + "."}
	if len(v.words) > 0 {
		lines = append(lines, "", "Values:")
		for row := range slices.Chunk(v.words, 4) {
			lines = append(lines, "  "+strings.Join(row, ", "))
		}
	}
	return c.answer(nil, slices.Concat(lines, describeOptions("Options:", v.options), describeOptions("Common options:", commonOptions))...)
}

// whyAbsent explains RabbitMQ's verbs that scripts are likely to try.
func whyAbsent(name string) string {
	switch name {
	case "eval", "eval_file", "exec", "remote_shell":
		return "Leveret is not written in Erlang, and runs no code that it is sent"
	case "stop", "shutdown":
		return "send the process SIGTERM, or use stop_app to keep it"
	case "reset", "force_reset":
		return "stop the node and remove its data folder"
	case "change_cluster_node_type":
		return "every node keeps its data on disk"
	case "force_boot":
		return "nodes start in any order; for a majority that is lost for good, see leveret detach --help"
	}
	return ""
}

// verbLike keeps a misplaced URL, and its password, out of an error.
var verbLike = regexp.MustCompile(`^[\w-]{1,64}$`)

func (t Tool) unknownVerb(name string) error {
	if why := whyAbsent(name); why != "" {
		return failf(exitUsage, "%s is not supported: %s", name, why)
	}
	if !verbLike.MatchString(name) {
		return failf(exitUsage, "no command was given").advise("").advise(t.overview()...)
	}
	f := failf(exitUsage, "Command '%s' not found.", name)
	if _, elsewhere := t.manager().verb(name); elsewhere {
		return f.advise(fmt.Sprintf("It is a command of %s.", t.manager()))
	}
	distance := func(v verb) int { return smetrics.WagnerFischer(name, v.name, 1, 1, 1) }
	nearest := slices.MinFunc(t.verbs(), func(a, b verb) int { return distance(a) - distance(b) })
	if distance(nearest) <= len(name)/3 {
		return f.advise(fmt.Sprintf("Did you mean '%s'?", nearest.name))
	}
	return f.advise(fmt.Sprintf("'%s help' lists the commands.", t))
}

// Complete returns what may follow args, for a shell to pick from: options if
// the next word starts with a dash. It asks no node. Nothing means a file's name.
func (t Tool) Complete(args []string, wantOption bool) (candidates []string) {
	words, _, err := t.split(args)
	if err != nil { // the last one waits for its value
		if args[len(args)-1] == "--formatter" {
			return render.Formats
		}
		return nil
	}
	var v verb
	if len(words) > 0 {
		v, _ = t.verb(words[0])
	}
	switch {
	case wantOption:
		for _, o := range slices.Concat(v.options, commonOptions) {
			if o.about != "" {
				candidates = append(candidates, "--"+o.name)
			}
		}
		return candidates
	case len(words) == 0:
		candidates = []string{"help"}
	case len(words) > 1 || words[0] != "help":
		return v.words
	}
	for _, v := range t.verbs() {
		candidates = append(candidates, v.name)
	}
	return candidates
}
