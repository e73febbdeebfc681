package perf

import (
	"fmt"
	"time"
)

// A Summary is the figures of a whole run.
type Summary struct {
	// The latency of Published is how long a message waited to be written.
	Published, Confirmed, Received Flow
	// Refused counts the messages that the broker answered with a nack.
	Refused int64
	// Interrupted says that the run did not wait for messages on their way.
	Interrupted bool
}

func (r *run) summary() Summary {
	// A stall after the last message must lower the rate too.
	var span time.Duration
	if r.Count == 0 || r.published.count() < r.Count {
		span = r.now()
		if r.Duration > 0 {
			span = min(span, r.Duration)
		}
	}
	return Summary{
		Published: r.published.total(span), Confirmed: r.confirmed.total(span), Received: r.received.total(span),
		Refused: r.refused.Load(),
	}
}

func (r *run) printf(format string, args ...any) {
	if _, err := fmt.Fprintf(r.out, format, args...); err != nil {
		r.fail(fmt.Errorf("cannot write the report: %w", err))
	}
}

func (r *run) printHeading() {
	r.printf("%s: publishers %d, consumers %d, queues %d (%s*), %d bytes a message\n",
		r.target.name, r.Publishers, r.Consumers, r.Queues, r.prefix, r.Size)
}

func (r *run) printLine() {
	now := r.now()
	line := fmt.Sprintf("%4.0fs  published %7.0f/s", now.Seconds(), r.published.takeRecent(now).Rate())
	add := func(name string, f Flow) {
		line += fmt.Sprintf("  %s %7.0f/s (median %s, p99 %s)", name, f.Rate(), f.show(f.Median), f.show(f.P99))
	}
	if r.Window > 0 {
		add("confirmed", r.confirmed.takeRecent(now))
	}
	if r.Consumers > 0 {
		add("received", r.received.takeRecent(now))
	}
	r.printf("%s%s\n", line, r.blockedNote())
}

func (r *run) blockedNote() string {
	if b := r.blocking.Load(); b != nil && b.Active {
		return fmt.Sprintf("; the broker is blocking publishers: %q", b.Reason)
	}
	return ""
}

func (r *run) printSummary(s Summary) {
	r.printf("\n%-9s %11s %10s %9s %9s %9s %9s %9s\n", "", "messages", "a second", "median", "p95", "p99", "p99.9", "max")
	r.printf("%-9s %11d %10.0f\n", "published", s.Published.Count, s.Published.Rate())
	row := func(name string, f Flow) {
		r.printf("%-9s %11d %10.0f %9s %9s %9s %9s %9s\n", name, f.Count, f.Rate(),
			f.show(f.Median), f.show(f.P95), f.show(f.P99), f.show(f.P999), f.show(f.Max))
	}
	if r.Window > 0 {
		row("confirmed", s.Confirmed)
	}
	if r.Consumers > 0 {
		row("received", s.Received)
	}
	if s.Refused > 0 {
		r.printf("The broker refused %d messages.\n", s.Refused)
	}
	if r.Rate == 0 && r.Consumers > 0 {
		r.printf("With no rate set, latency includes the wait behind any backlog.\n")
	}
	if s.Published.Rate() < 0.95*r.Rate && s.Published.Max > time.Duration(float64(time.Second)/r.Rate) {
		r.printf("The rate of %g a second was not reached. Latency counts from when each message was due.\n", r.Rate)
	}
	if s.Interrupted {
		r.printf("Interrupted: messages still on their way are not counted.\n")
	}
}

// show formats one of f's latencies.
func (f Flow) show(d time.Duration) string {
	switch {
	case f.Count == 0:
		return "-"
	case d < time.Millisecond:
		return fmt.Sprintf("%d µs", d.Microseconds())
	case d < time.Second:
		return fmt.Sprintf("%.1f ms", d.Seconds()*1e3)
	}
	return fmt.Sprintf("%.2f s", d.Seconds())
}
