package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode"

	"github.com/dustin/go-humanize"
)

// outcome is a queue's row in the summary.
type outcome struct {
	place
	moved, left int64
	// uncounted says that more than left may be at the source.
	uncounted bool
	// hindered holds even if it has no messages, as more may come.
	hindered bool
	notes    []string
}

func (o *outcome) note(format string, args ...any) {
	o.notes = append(o.notes, fmt.Sprintf(format, args...))
}

// summarize returns nil only if nothing that the run has chosen is at the source.
func (v *mover) summarize(ctx context.Context, c census) error {
	interrupted := v.interrupted(ctx)
	outcomes := v.outcomes(c, interrupted)
	v.printTable(outcomes)
	var moved, left int64
	var hindered bool
	uncounted := c.fault != nil || interrupted && v.lags(c)
	for _, o := range outcomes {
		moved += o.moved
		left += o.left
		hindered = hindered || o.hindered
		uncounted = uncounted || o.uncounted
	}
	for _, x := range c.exchanges {
		if x.Delayed > 0 && (v.VHost == "" || x.VHost == v.VHost) {
			left += x.Delayed
			v.out.line("Not due yet: %s in exchange %s.", count(x.Delayed, "message"), x.place)
		}
	}
	v.out.line("Moved %s. Still at the source: %s.", count(moved, "message"), showLeft(left, uncounted))
	if c.fault != nil {
		v.out.line("Cannot count what is at the source: %v.", c.fault)
	}
	v.printTTLs()
	v.printLeftOut(c)
	v.printLiftedLimits()
	stranded := v.printStrayRescues()
	if n := v.repeated.Load(); n > 0 {
		v.out.line("A connection failed, so up to %s may arrive twice.", count(n, "message"))
	}
	if v.unsettled && !interrupted && !hindered {
		v.out.line("Messages keep arriving at the source. --follow moves them as they come.")
	}
	if left == 0 && !uncounted && !hindered && !stranded && !interrupted && !v.unsettled {
		return nil
	}
	v.out.line("Run the same command again to go on. What was in flight may be repeated.")
	if cause := context.Cause(ctx); cause != nil && !errors.Is(cause, ctx.Err()) {
		return cause
	}
	return ErrIncomplete
}

func showLeft(left int64, uncounted bool) string {
	if !uncounted {
		return humanize.Comma(left)
	}
	if left == 0 {
		return "unknown"
	}
	return humanize.Comma(left) + " or more"
}

// outcomes has each chosen queue that had or has messages, or was held back.
func (v *mover) outcomes(c census, interrupted bool) (all []outcome) {
	listed := map[place]*queueInfo{}
	for i := range c.queues {
		listed[c.queues[i].place] = &c.queues[i]
	}
	keep := func(o outcome) {
		if o.moved+o.left > 0 || o.hindered || o.uncounted {
			all = append(all, o)
		}
	}
	for _, j := range v.jobs {
		o := outcome{place: j.place, moved: j.moved.Load(), left: j.left.Load(), hindered: j.hindrance != ""}
		if o.hindered {
			o.note("%s", j.hindrance)
		}
		if c.fault == nil {
			v.addCounts(&o, j, listed[j.place], interrupted)
		}
		if n := j.dated[byStatistics]; n > 0 {
			o.note("%s have the age that the source's statistics prove", humanize.Comma(n))
		}
		if n := j.dated[byTheMove]; n > 0 {
			o.note("%s with no time of arrival began their TTL again", humanize.Comma(n))
		}
		if files, _ := v.rescuedFiles(j.place); len(files) > 0 {
			o.left += int64(len(files))
			o.note("%d at the delivery limit are only in %s: keep it, and run again from here", len(files), v.rescueFolder(j.place))
		}
		keep(o)
	}
	for _, q := range c.queues {
		if v.byPlace[q.place] != nil || !v.chooses(q.place) {
			continue
		}
		o := outcome{place: q.place, left: q.Messages, uncounted: !q.counted}
		if q.staysBecause() == "" {
			o.note("it was declared during this run")
		} else {
			o.note("no such queue can move: let its consumers at the source empty it")
		}
		keep(o)
	}
	return all
}

// addCounts puts the census's word in place of what the run last saw. q is nil if the census lacks the queue.
func (v *mover) addCounts(o *outcome, j *job, q *queueInfo, interrupted bool) {
	switch {
	case q == nil && (j.gone || v.isDeleted(j)):
		o.left = 0
	case q == nil || !q.counted:
		o.uncounted = true
		o.note("the source cannot count it just now")
	case q.lags && interrupted: // what the run last saw is more recent
	case q.isStream():
		if j.stream == nil { // no part of it is known to be copied
			o.left = max(o.left, q.Messages)
		}
		if o.left == 0 && !o.hindered {
			o.note("copied")
		}
	default:
		if q.lags && !o.hindered { // the run has looked since
			o.left = max(o.left, q.Messages)
		} else {
			o.left = q.Messages
		}
		if held := q.Messages - q.Ready; held > 0 {
			o.note("%s unacknowledged or waiting", humanize.Comma(held))
		}
	}
}

func (v *mover) printTable(outcomes []outcome) {
	if len(outcomes) == 0 {
		return
	}
	atTarget := map[place]string{}
	queues, _ := listQueues(v.To) // without them the column shows dashes
	for _, q := range queues {
		atTarget[q.place] = humanize.Comma(q.Messages)
	}
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	row := func(cells ...string) { _, _ = fmt.Fprintln(table, strings.Join(cells, "\t")) }
	row("VHOST", "QUEUE", "MOVED", "AT SOURCE", "AT TARGET", "NOTE")
	for _, o := range outcomes {
		notes := cell(strings.Join(o.notes, "; "))
		row(cell(o.VHost), cell(o.Name), humanize.Comma(o.moved), showLeft(o.left, o.uncounted), cmp.Or(atTarget[o.place], "-"), notes)
	}
	_ = table.Flush() // into memory
	for line := range strings.Lines(text.String()) {
		v.out.line("%s", strings.TrimRight(line, " \n"))
	}
}

func (v *mover) printTTLs() {
	var kept, aged, late int64
	for _, j := range v.jobs {
		kept += j.dated[byOwnTime]
		aged += j.dated[byStatistics]
		late += j.dated[byTheMove]
	}
	if kept > 0 {
		v.out.line("TTLs: %s kept the deadline.", count(kept, "message"))
	}
	if aged > 0 {
		v.out.line("TTLs: %s kept as much age as the source's statistics prove, and will expire no sooner than there.", count(aged, "message"))
	}
	if late > 0 {
		v.out.line("TTLs: %s had no time of arrival that could be trusted, and will expire later than at the source, by the time spent there.", count(late, "message"))
	}
}

func (v *mover) printLeftOut(c census) {
	var messages, queues int64
	for _, q := range c.queues {
		if !v.chooses(q.place) && q.Messages > 0 {
			messages += q.Messages
			queues++
		}
	}
	if queues > 0 {
		v.out.line("Left out by --vhost or --queues: %s in %s.", count(messages, "message"), count(queues, "queue"))
	}
}

func cell(text string) string {
	if strings.ContainsFunc(text, unicode.IsControl) {
		return strconv.Quote(text)
	}
	return text
}
