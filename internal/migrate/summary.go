package migrate

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"

	"github.com/dustin/go-humanize"
)

// statisticsLag is what RabbitMQ may take to show that nothing is unacknowledged any more.
const statisticsLag = 12 * time.Second

// summarize prints a row for each queue that had or has messages.
func (v *mover) summarize(ctx context.Context) error {
	held, heldErr := v.heldAtSource(ctx)
	atTarget := map[place]string{}
	queues, _ := listQueues(v.To) // without them the column shows dashes
	for _, q := range queues {
		atTarget[q.place] = humanize.Comma(q.Messages)
	}
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	row := func(cells ...string) { _, _ = fmt.Fprintln(table, strings.Join(cells, "\t")) }
	row("VHOST", "QUEUE", "MOVED", "AT SOURCE", "AT TARGET", "NOTE")
	var moved, left int64
	rows, hindered := 0, false
	for _, j := range v.jobs {
		stayed, notes := v.leftOf(j, held[j.place])
		if j.moved.Load()+stayed == 0 && j.hindrance == "" {
			continue
		}
		// Even if it shows no messages: the statistics are old, and more may come.
		hindered = hindered || j.hindrance != ""
		rows, moved, left = rows+1, moved+j.moved.Load(), left+stayed
		if atTarget[j.place] == "" {
			atTarget[j.place] = "-"
		}
		row(cell(j.VHost), cell(j.Name), humanize.Comma(j.moved.Load()), humanize.Comma(stayed), atTarget[j.place], notes)
	}
	_ = table.Flush() // into memory
	for line := range strings.Lines(text.String()) {
		if rows > 0 {
			v.out.line("%s", strings.TrimRight(line, " \n"))
		}
	}
	v.out.line("Moved %s. Still at the source: %s.", count(moved, "message"), humanize.Comma(left))
	if heldErr != nil {
		v.out.line("Cannot tell whether clients hold unacknowledged messages at the source: %v.", heldErr)
	}
	for _, x := range v.delayedAtSource() {
		hindered = true
		v.out.line("%s", x)
	}
	for _, folder := range v.strayRescues() {
		v.out.line("Keep %s: it has rescued messages of a queue that this run leaves out, or that the source has no more.", folder)
	}
	if n := v.repeated.Load(); n > 0 {
		v.out.line("A connection failed, so up to %s may arrive twice.", count(n, "message"))
	}
	interrupted := ctx.Err() != nil && !v.Follow
	if v.unsettled && !interrupted && !hindered {
		v.out.line("Messages keep arriving at the source. --follow moves them as they come.")
	}
	if left == 0 && !hindered && !interrupted && !v.unsettled && heldErr == nil {
		return nil
	}
	v.out.line("Run the same command again to go on. Nothing is lost, but what was in flight may be repeated.")
	if cause := context.Cause(ctx); cause != nil && !errors.Is(cause, ctx.Err()) {
		return cause
	}
	return ErrIncomplete
}

func (v *mover) leftOf(j *job, held int64) (left int64, note string) {
	var notes []string
	if left = j.left.Load() + held; j.isStream() {
		notes = append(notes, "copied")
	}
	if j.hindrance != "" {
		notes = append(notes, j.hindrance)
	}
	if held > 0 {
		notes = append(notes, humanize.Comma(held)+" unacknowledged or waiting")
	}
	if files, _ := v.rescuedFiles(j.place); len(files) > 0 {
		left += int64(len(files))
		notes = append(notes, fmt.Sprintf("%d at the delivery limit are only in %s: keep it, and run again from here", len(files), v.rescueFolder(j.place)))
	}
	return left, cell(strings.Join(notes, "; "))
}

// heldAtSource returns the messages that no consumer could get. Only the statistics count those.
func (v *mover) heldAtSource(ctx context.Context) (held map[place]int64, err error) {
	// The wait outlasts Ctrl-C while following, which is how such a run ends.
	interrupted := ctx.Err() != nil && !v.Follow
	for began, tries := time.Now(), 0; ; tries++ {
		queues, err := listQueues(v.From)
		held, maybeOurs := map[place]int64{}, false
		for _, q := range queues {
			if j := v.byPlace[q.place]; j != nil && !q.isStream() {
				doubtful := q.Unacked > 0 && j.hindrance != errConsumed.Error()
				if held[q.place] = q.Dead + q.Delayed; !doubtful || !interrupted {
					held[q.place], maybeOurs = held[q.place]+q.Unacked, maybeOurs || doubtful
				}
			}
		}
		if !maybeOurs || time.Since(began) > min(statisticsLag, v.Patience) {
			return held, err
		} else if tries == 0 {
			v.out.line("Waiting for the source's statistics, which show unacknowledged messages.")
		}
		time.Sleep(time.Second)
	}
}

func (v *mover) delayedAtSource() (lines []string) {
	if !slices.ContainsFunc(v.source.exchanges, func(x exchangeInfo) bool { return x.Delayed > 0 }) && !v.Follow {
		return nil
	}
	exchanges, err := listExchanges(v.From)
	if err != nil {
		exchanges = v.source.exchanges
	}
	for _, x := range exchanges {
		if x.Delayed > 0 && (v.VHost == "" || x.VHost == v.VHost) {
			lines = append(lines, fmt.Sprintf("Not due yet: %s in exchange %s.", count(x.Delayed, "message"), x.place))
		}
	}
	return lines
}

func cell(text string) string {
	if strings.ContainsFunc(text, unicode.IsControl) {
		return strconv.Quote(text)
	}
	return text
}
