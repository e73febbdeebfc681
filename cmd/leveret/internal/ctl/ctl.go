// Package ctl is the command line that manages a running node. It has the
// verbs, output and exit statuses of RabbitMQ's tools, and does all its work
// through the management API.
package ctl

import (
	"cmp"
	"io"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// Tool is a name under which the program manages a node.
type Tool string

// Ctl is the program's own name for the tool that is also rabbitmqctl.
const (
	Ctl         Tool = "leveret ctl"
	rabbitmqctl Tool = "rabbitmqctl"
	diagnostics Tool = "rabbitmq-diagnostics"
	plugins     Tool = "rabbitmq-plugins"
)

// ToolNamed reports which of RabbitMQ's tools a program at this path stands in for.
func ToolNamed(path string) (Tool, bool) {
	t := Tool(strings.TrimSuffix(strings.ToLower(filepath.Base(path)), ".exe"))
	return t, t == rabbitmqctl || t == diagnostics || t == plugins
}

// Environment is what a run has besides its arguments.
type Environment struct {
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	Getenv         func(string) string
	// DataDir finds the folder as serve would. It is asked only if nothing else names a node.
	DataDir func() (string, error)
}

// verb is one command.
type verb struct {
	name string
	// args is the synopsis, which also decides how many are taken: a word in
	// brackets is optional, and one with dots may be repeated.
	args    string
	about   string
	options []option
	// words are the fixed values that its arguments may have, for help and completion.
	words []string
	run   func(*call) error
	// timeout replaces usualTimeout.
	timeout time.Duration

	readOnly bool // rabbitmq-diagnostics has it too
	offline  bool // it needs no node
}

const (
	usualTimeout = time.Minute
	longTimeout  = 5 * time.Minute
)

// section is a heading in the help, and its verbs.
type section struct {
	title string
	verbs []verb
}

func (t Tool) sections() []section {
	if t == plugins {
		return []section{{"Plugins", append(pluginVerbs(), versionVerb())}}
	}
	all := []section{
		{"Node", append(nodeVerbs(), statusVerbs()...)},
		{"Cluster", clusterVerbs()},
		{"Health checks", checkVerbs()},
		{"Users", userVerbs()},
		{"Permissions", permissionVerbs()},
		{"Virtual hosts", vhostVerbs()},
		{"Policies and parameters", parameterVerbs()},
		{"Limits", limitVerbs()},
		{"Queues, exchanges and bindings", queueVerbs()},
		{"Messages", slices.Concat(messageVerbs(), repairVerbs())},
		{"Streams", offsetVerbs()},
		{"Shovels and federation", append(linkVerbs(), federationVerbs()...)},
		{"Connections", connectionVerbs()},
		{"Diagnosis", diagnosisVerbs()},
		{"Definitions", definitionVerbs()},
	}
	if t == diagnostics {
		for i := range all {
			all[i].verbs = slices.DeleteFunc(all[i].verbs, func(v verb) bool { return !v.readOnly })
		}
	}
	return slices.DeleteFunc(all, func(s section) bool { return len(s.verbs) == 0 })
}

func (t Tool) verbs() (all []verb) {
	for _, s := range t.sections() {
		all = append(all, s.verbs...)
	}
	return all
}

func (t Tool) verb(name string) (verb, bool) {
	all := t.verbs()
	if i := slices.IndexFunc(all, func(v verb) bool { return v.name == name }); i >= 0 {
		return all[i], true
	}
	return verb{}, false
}

// Run carries out a command line, less the program's name, and returns the exit status.
func (t Tool) Run(args []string, env Environment) int {
	c := &call{Environment: env, tool: t}
	err := c.dispatch(args)
	err = cmp.Or(err, c.writeErr)
	if err != nil {
		return c.report(err)
	}
	return 0
}

func (c *call) dispatch(args []string) error {
	words, given, err := c.tool.split(args)
	if err != nil {
		return err
	}
	wantsHelp := slices.ContainsFunc(given, func(g givenOption) bool { return helpOption.spelled(g.spelling) })
	switch {
	case len(words) > 0 && words[0] == "help":
		return c.help(words[1:])
	case wantsHelp:
		return c.help(words)
	case len(words) == 0 && slices.Contains(args, "--version"):
		words = []string{"version"}
		given = nil
	case len(words) == 0:
		return c.tool.unknownVerb("")
	}
	var known bool
	c.verb, known = c.tool.verb(words[0])
	if !known {
		return c.tool.unknownVerb(words[0])
	}
	if err := c.accept(words[1:], given); err != nil {
		return err
	}
	if !c.verb.offline {
		if err := c.connect(); err != nil {
			return err
		}
		defer c.node.Close()
		if err := c.checkNodeOption(); err != nil {
			return err
		}
	}
	if err := c.verb.run(c); err != nil {
		return err
	}
	if c.json() && !c.answered { // a script gets an object also from a verb that has nothing to say
		return c.result(fields{})
	}
	return nil
}
