package export

import (
	"errors"
	"fmt"
	"hash"
	"reflect"
	"slices"
	"strings"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/topology"
)

// plan gathers the commands that make up the difference between a file and the node.
type plan struct {
	Options
	Report
	topology *topology.Topology
	reader   reader
	digest   hash.Hash

	at      place // the entry in hand
	steps   []step
	limits  []limitsStep
	skipped map[string]bool // queues and exchanges, by their String
	version3
}

type step struct {
	from    place
	command topology.Command
}

// place is an entry and where the file has it.
type place struct {
	section string
	index   int
	name    string // its String
}

func (p place) fault(err error) error {
	if coded, ok := errors.AsType[*amqp.Error](err); ok {
		err = errors.New(coded.Detail)
	}
	return fmt.Errorf("%s[%d], %.600s: %w", p.section, p.index, p.name, err)
}

// build takes the sections so that each finds what it needs. Policies precede
// queues, so that a new queue starts with the replicas that its policy asks for.
func (p *plan) build(d *Document) error {
	p.readVersion(d)
	p.readVersion3(d)
	for _, section := range []func() error{
		func() error { return ofNode(p, "users", d.Users, p.user) },
		func() error { return ofNode(p, "vhosts", d.VHosts, p.virtualHost) },
		func() error { return ofNode(p, "permissions", d.Permissions, p.permission) },
		func() error { return ofNode(p, "topic_permissions", d.TopicPermissions, p.topicPermission) },
		func() error { return ofNode(p, "global_parameters", d.GlobalParameters, p.globalParameter) },
		func() error { return ofVHost(p, "policies", d.Policies, p.policy) },
		func() error { return ofVHost(p, "parameters", d.Parameters, p.parameter) },
		func() error { return ofVHost(p, "exchanges", d.Exchanges, p.exchange) },
		func() error { return ofVHost(p, "queues", d.Queues, p.queue) },
		func() error { return ofVHost(p, "bindings", d.Bindings, p.binding) },
	} {
		if err := section(); err != nil {
			return err
		}
	}
	p.setLimits()
	p.noticeVersion3()
	p.Notices = append(p.Notices, p.reader.unknown...)
	return nil
}

// ofNode takes a section that belongs to no vhost.
func ofNode[E entry](p *plan, section string, entries []E, take func(E) error) error {
	if p.VHost == "" {
		return each(p, section, entries, take)
	}
	if len(entries) > 0 {
		p.notice("the section %s is ignored in an import into one vhost", section)
	}
	return nil
}

// ofVHost takes a section whose entries name their vhost.
func ofVHost[E entry](p *plan, section string, entries []E, take func(E) error) error {
	moved := 0
	for i := range entries {
		vhost := vhostOf(&entries[i])
		switch {
		case p.VHost != "":
			if name := vhost.String(); name != "" && name != p.VHost {
				moved++
			}
			vhost.SetString(p.VHost)
		case vhost.String() == "":
			return place{section, i, entries[i].String()}.fault(errors.New(`"vhost" is missing; the export of one vhost must be imported into a vhost`))
		}
	}
	if moved > 0 {
		p.notice("%d of the %s name another vhost, and go into %q", moved, section, p.VHost)
	}
	return each(p, section, entries, take)
}

func vhostOf[E entry](e *E) reflect.Value { return reflect.ValueOf(e).Elem().FieldByName("VHost") }

// each takes an entry once, however often the file repeats it.
func each[E entry](p *plan, section string, entries []E, take func(E) error) error {
	seen := make(map[string]int, len(entries))
	p.Changes = slices.Grow(p.Changes, len(entries))
	p.steps = slices.Grow(p.steps, len(entries))
	for i, e := range entries {
		name := e.String()
		p.at = place{section, i, name}
		if earlier, repeated := seen[name]; repeated {
			if changed := differences(entries[earlier], e); changed != "" {
				return p.at.fault(fmt.Errorf("%s[%d] defines it otherwise: %s", section, earlier, changed))
			}
			continue
		}
		seen[name] = i
		if err := take(e); err != nil {
			return p.at.fault(err)
		}
	}
	return nil
}

func (p *plan) notice(format string, args ...any) {
	p.Notices = append(p.Notices, fmt.Sprintf(format, args...))
}

// add plans one change, which is one line of the report.
func (p *plan) add(what string, commands ...topology.Command) {
	p.Changes = append(p.Changes, what)
	p.digest.Write([]byte(what + "\n"))
	for _, c := range commands {
		p.steps = append(p.steps, step{p.at, c})
	}
}

// put plans the commands unless the node has what is wanted. Both are structs
// of one type, but that present is nil if the node has no such thing.
func (p *plan) put(present, wanted any, commands ...topology.Command) {
	if present == nil {
		const verb = "add "
		line := verb + p.at.name
		p.at.name = line[len(verb):] // so that the plan holds the text once
		p.add(line, commands...)
	} else if changed := differences(present, wanted); changed != "" {
		p.add(fmt.Sprintf("change %s: %s", p.at.name, changed), commands...)
		p.digest.Write(encode(present)) // the line hides secrets
	}
}

// differences describes the fields that differ as JSON, and is empty if none does.
func differences(present, wanted any) string {
	var all []string
	for _, k := range keysOf(reflect.TypeOf(present)) {
		before := reflect.ValueOf(present).FieldByIndex(k.index).Interface()
		after := reflect.ValueOf(wanted).FieldByIndex(k.index).Interface()
		if reflect.DeepEqual(before, after) {
			continue
		}
		from, to := encode(before), encode(after)
		switch {
		case slices.Equal(from, to):
		case k.secret:
			all = append(all, k.name)
		default:
			all = append(all, fmt.Sprintf("%s %s -> %s", k.name, from, to))
		}
	}
	return strings.Join(all, "; ")
}

func (p *plan) run() (err error) {
	commands := make([]topology.Command, len(p.steps))
	for i, s := range p.steps {
		commands[i] = s.command
	}
	if p.DryRun {
		err = p.topology.Rehearse(commands...)
	} else {
		err = p.topology.DoAll(p.By, commands...)
	}
	if failed, ok := errors.AsType[*topology.CommandError](err); ok {
		return p.steps[failed.Index].from.fault(failed.Err)
	}
	return err
}
