package migrate

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/leveret/leveret/internal/version"
	"github.com/leveret/leveret/vhost/setting"
)

type heading int

const (
	carries heading = iota
	stays
	attention
)

var headings = []string{"Carries over", "Does not carry over", "Needs attention"}

// report is findings, each a sentence and the things that it is about.
type report struct {
	from, to string
	findings []*finding
}

type finding struct {
	heading  heading
	sentence string
	things   []string
}

func (r *report) add(h heading, sentence string, things ...string) {
	i := slices.IndexFunc(r.findings, func(f *finding) bool { return f.sentence == sentence })
	if i < 0 {
		i = len(r.findings)
		r.findings = append(r.findings, &finding{heading: h, sentence: sentence})
	}
	r.findings[i].things = append(r.findings[i].things, things...)
}

func (r *report) print(out *printer, verbose bool) {
	out.line("From  %s", r.from)
	out.line("To    %s", r.to)
	for h, title := range headings {
		out.line("")
		out.line("%s", title)
		for _, f := range r.findings {
			if f.heading == heading(h) {
				f.print(out, verbose)
			}
		}
	}
	out.line("")
}

func (f *finding) print(out *printer, verbose bool) {
	const usualThings = 20
	if len(f.things) == 0 {
		out.line("  %s.", f.sentence)
		return
	}
	out.line("  %s:", f.sentence)
	for i, thing := range f.things {
		if i == usualThings && !verbose {
			out.line("      and %d more, which --verbose lists", len(f.things)-i)
			return
		}
		out.line("    - %s", thing)
	}
}

func (m *migration) report(target overview, p *plan) *report {
	s := m.source
	r := &report{
		from: fmt.Sprintf("%s %s, cluster %q, at %s", cmp.Or(s.Product, "RabbitMQ"), cmp.Or(s.Version, s.RabbitVersion), s.Cluster, m.From.Where),
		to:   fmt.Sprintf("Leveret %s at %s", target.Version, m.To.Where),
	}
	if s.amqpFault != nil {
		r.add(attention, "No message can move", s.amqpFault.Error())
	} else {
		r.from += " and " + s.amqp.String()
	}
	r.addDefinitions(p, m.Reimport)
	m.addQueues(r)
	r.addNodes(s, target)
	r.addPlugins(s)
	r.addClients(s, target)
	r.add(stays, "The settings in rabbitmq.conf, which the API does not show, such as limits, TLS files and loopback_users. "+
		"`leveret config --config FILE` says which of them Leveret reads")
	r.add(attention, "After a run that is cut short, the next may repeat the messages that were in flight")
	return r
}

func (r *report) addDefinitions(p *plan, again bool) {
	var counts []string
	for _, s := range sections {
		if n := len(p.sections[s.name]); n > 0 {
			counts = append(counts, count(n, s.noun))
		}
	}
	if counts != nil {
		r.add(carries, "Definitions, with the users' passwords: "+strings.Join(counts, ", "))
	}
	if p.earlier > 0 {
		r.add(carries, count(p.earlier, "definition")+" came with an earlier run. They stay as the target has them now, and links stay paused or running")
	} else if again && len(p.ledger) > 0 {
		r.add(attention, "--reimport brings back what was deleted at the target, and undoes what was changed there. Links that exist stay paused or running")
	}
	for _, e := range p.changed {
		r.add(stays, "What has changed at the source since it was imported. --reimport imports everything again", e.String())
	}
	for _, e := range p.sections["parameters"] {
		if e.isLink() {
			r.add(attention, "Links arrive paused, with their URIs unchanged. Remove each at the source and check its URIs before you resume it", e.String())
		}
	}
	for _, e := range p.sections["queues"] {
		arguments, _ := e.fields["arguments"].(map[string]any)
		for _, name := range slices.Sorted(maps.Keys(arguments)) {
			if strings.HasPrefix(name, "x-") && name != "x-internal-purpose" && !setting.IsQueueArgument(name) {
				r.add(stays, "Arguments that are kept, but mean nothing to Leveret", fmt.Sprintf("%q of %s", name, e))
			}
		}
	}
	for _, reason := range p.refused {
		r.add(stays, "What the target refuses", reason)
	}
	for _, notice := range p.Notices {
		if strings.Contains(notice, " is skipped") {
			r.add(stays, "What the import skips", notice)
		} else if !strings.HasSuffix(notice, "is paused until it is resumed") {
			r.add(attention, "The import's notices", notice)
		}
	}
	for _, change := range p.Changes {
		if what, replaces := strings.CutPrefix(change, "change "); replaces {
			r.add(attention, "The import changes what the target has", what)
		}
	}
	for _, loss := range p.losses {
		r.add(attention, "The import's policies remove messages or queues that the target has, which needs --even-with-loss", loss)
	}
	if p.keptLogin != nil {
		r.add(stays, fmt.Sprintf("The password and tags of %s, as this run logs in to the target with that name and would be locked out. "+
			"A run with --data-dir, or as another administrator, imports them", p.keptLogin))
	}
}

func (m *migration) addQueues(r *report) {
	var messages, bytes int64
	var backlogs []string
	mayRead := m.source.mayRead()
	for i := range m.source.queues {
		q := &m.source.queues[i]
		holding := fmt.Sprintf("%s, with %s", q.place, count(q.Messages, "message"))
		if !q.counted {
			r.add(attention, "Queues that the source cannot count, as they have no leader or do not answer. Their messages move once they do", q.String())
			holding = q.String()
		}
		if q.policyAtTarget != "" {
			r.add(attention, "Queues that get a policy which the source does not apply to them. Narrow its pattern or apply-to if that is not wanted",
				fmt.Sprintf("%s gets %q", q.place, q.policyAtTarget))
		}
		switch {
		case q.staysBecause() != "":
			r.add(stays, q.staysBecause(), holding)
		case !m.chooses(q.place):
			if q.Messages > 0 {
				r.add(stays, "The messages of queues that --vhost or --queues leaves out", holding)
			}
		case !mayRead(q.place):
			r.add(stays, fmt.Sprintf("The messages of queues that user %q may not read. Give it that permission at the source", m.source.amqp.user), holding)
		case m.refused[idOf("queues", q.VHost, q.Name)] != "":
			r.add(stays, "The messages of queues and streams that the target refuses", holding)
		case m.rehashedBy(q.place) != "":
			r.add(stays, "The messages behind a hash exchange, which will send their keys to other queues at the target. For each queue, "+rehashAdvice, holding)
		case m.limitHoldsBack(q):
			r.add(stays, "The messages of queues whose delivery limit no policy can lift, so that a kill could lose one. For each queue, "+limitAdvice, holding)
		default:
			messages += q.Messages
			bytes += q.Bytes
			if q.Messages > 0 {
				backlogs = append(backlogs, holding)
			}
			r.addQueue(q, &m.Options)
		}
	}
	total := count(messages, "message")
	if bytes > 0 {
		total += fmt.Sprintf(" (%s)", humanize.Bytes(uint64(bytes)))
	}
	r.add(carries, total+", by the source's last count", backlogs...)
	for _, x := range m.source.exchanges {
		if x.Delayed > 0 {
			r.add(stays, "Messages that wait in a delayed exchange. They can move once they are due, so use --follow until then",
				fmt.Sprintf("%s, with %s", x.place, count(x.Delayed, "message")))
		}
	}
}

func (r *report) addQueue(q *queueInfo, o *Options) {
	note := func(applies bool, sentence, detail string) {
		if applies {
			r.add(attention, sentence, q.String()+detail)
		}
	}
	if q.isStream() {
		note(true, "Streams are copied and stay at the source. A copy counts offsets from 0 and ages from its arrival, and consumers' stored offsets stay behind", "")
		note(q.has(setting.MaxLengthBytes), "Leveret keeps to a stream's size limit exactly, where RabbitMQ drops whole segments, so the copy may lack the oldest messages", "")
		return
	}
	consumers := ", with " + count(q.Consumers, "consumer")
	note(q.Consumers > 0 && !o.EvenWithConsumers, "Queues with consumers at the source, shovels too, keep their messages until those have left", consumers)
	note(q.Consumers > 0 && o.EvenWithConsumers, "Queues with consumers at the source share their messages with them, so order is not kept", consumers)
	note(q.Unacked > 0, "Unacknowledged messages move only if their client gives them back", ", with "+count(q.Unacked, "message"))
	note(q.waiting() > 0, "Messages that wait to be dead-lettered or retried move only after that", ", with "+count(q.waiting(), "message"))
	mayHaveMessages := q.Messages > 0 || q.lags
	note(mayHaveMessages && q.needsLift() && q.limitFixedBy() == "",
		"While it is read, each of these queues has a policy of its own at the source, which lifts its delivery limit and keeps its other settings", "")
	if mayHaveMessages {
		note(q.has(setting.MessageTTL), "Messages expire at the target whether or not consumers have come. Their TTL counts "+o.ttlRule(),
			fmt.Sprintf(", after %d ms", q.limit(setting.MessageTTL)))
		note(q.has(setting.Expires), "Queues that expire, with their messages, unless the target sees them used", fmt.Sprintf(", within %d ms", q.limit(setting.Expires)))
		note(q.limitFixedBy() != "",
			"Each kill of a run counts towards the delivery limit of the messages in flight. Ctrl-C does not", fmt.Sprintf(", with a limit of %d", q.deliveryLimit()))
	}
}

func (o *Options) ttlRule() string {
	switch {
	case o.RestartTTL:
		return "from the move"
	case o.TrustTimestamps:
		return "from their timestamp, so they expire early if that is older than their publishing"
	}
	return "from their arrival as far as the source shows it, and else from the move. Add --trust-timestamps if publishers stamp messages as they publish"
}

func (r *report) addNodes(s *survey, target overview) {
	for _, n := range s.nodes {
		if !n.Running {
			r.add(attention, "Nodes of the source that are down", n.Name)
		}
	}
	if s.NoStatistics {
		r.add(attention, "The source keeps no statistics, so this report lacks its plugins and the sizes of messages")
	}
	if s.DefaultType == "quorum" && target.DefaultType != s.DefaultType {
		r.add(attention, "The source's default queue type is quorum. Start the target with --default-queue-type quorum, or it refuses the declarations that name no type")
	}
}

func (r *report) addPlugins(s *survey) {
	var all, known []string
	for _, n := range s.nodes {
		all = append(all, n.Plugins...)
	}
	slices.Sort(all)
	for _, plugin := range slices.Compact(all) {
		name := strings.TrimPrefix(plugin, "rabbitmq_")
		switch {
		case name == "sharding":
			r.add(stays, "Plugins", plugin+": its exchange type x-modulus-hash is built in, but no shards are made or consumed as one")
		case slices.Contains(version.Plugins(), plugin):
			known = append(known, name)
		case name == "shovel_prometheus" || name == "federation_prometheus":
			r.add(stays, "Plugins", plugin+": links have metrics under other names, which start with leveret_link_")
		case strings.HasPrefix(name, "auth_backend_"):
			r.add(stays, "Plugins", plugin+": its users need a password or a certificate at the target")
		default:
			r.add(stays, "Plugins", plugin)
		}
	}
	if known != nil {
		r.add(carries, "Plugins that are built in: "+strings.Join(known, ", "))
	}
}

func (r *report) addClients(s *survey, target overview) {
	// These count connections.
	protocols := map[string]int{}
	strangers := map[string]int{}
	certified := 0
	for _, c := range s.connections {
		if strings.HasPrefix(c.Protocol, "Direct") || c.User == "rmq-internal" { // the source's own links
			continue
		}
		if c.Protocol != "" && !strings.HasPrefix(c.Protocol, "AMQP 0-9") {
			protocols[c.Protocol]++
		}
		if c.User != "" && s.definitions.find("users", c.User) == nil {
			strangers[c.User]++
		}
		if c.Mechanism == "EXTERNAL" {
			certified++
		}
	}
	for _, name := range slices.Sorted(maps.Keys(protocols)) {
		r.add(stays, "Clients of protocols other than AMQP 0-9-1", name+": "+count(protocols[name], "connection"))
	}
	for _, name := range slices.Sorted(maps.Keys(strangers)) {
		r.add(stays, "Users who are connected, but come from another backend", fmt.Sprintf("%q: %s", name, count(strangers[name], "connection")))
	}
	if certified > 0 {
		r.add(attention, "Logins by certificate need EXTERNAL among the target's auth_mechanisms: "+count(certified, "connection"))
	}
	seen := map[string]bool{"clustering": true}
	for _, l := range s.Listeners {
		if !seen[l.Protocol] && !target.listens(l.Protocol) {
			r.add(stays, "Listeners that the target lacks", l.String())
		}
		seen[l.Protocol] = true
	}
}
