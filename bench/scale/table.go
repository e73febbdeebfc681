package main

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
)

// A result has a case's figures for each round, on our broker and on the other.
type result struct {
	name       string
	own, other [][]figure
	err        error
}

// printTable reports whether every case ran to its end and met its targets.
func printTable(out io.Writer, o options, results []result) (passed bool) {
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	row := func(name, figure, value, other, ratio, target, verdict string) {
		cells := []string{name, figure, value, other, ratio, target, verdict}
		if o.binary == "" || o.other == nil {
			cells = slices.Delete(cells, 3, 5)
		}
		_, _ = fmt.Fprintln(w, strings.Join(cells, "\t")) // buffered until Flush
	}
	row("CASE", "FIGURE", "VALUE", "OTHER", "RATIO", "TARGET", "RESULT")
	passed = true
	var failures []string
	for _, r := range results {
		own, others := medians(r.own), medians(r.other)
		if o.binary == "" { // the targets are Leveret's alone
			for _, f := range others {
				row(r.name, f.name, f.String(), "", "", "", "")
			}
		}
		for _, f := range own {
			var other *figure
			var otherValue, ratio, verdict string
			if i := slices.IndexFunc(others, func(g figure) bool { return g.name == f.name }); i >= 0 {
				other = &others[i]
				otherValue = other.String()
				ratio = fmt.Sprintf("%.3g", f.value/other.value)
			}
			target, met := f.judge(other)
			if !met {
				verdict = "MISS"
				passed = false
			} else if target != "" {
				verdict = "pass"
			}
			row(r.name, f.name, f.String(), otherValue, ratio, target, verdict)
		}
		if r.err != nil {
			row(r.name, "ran to its end", "no", "", "", "yes", "MISS")
			failures = append(failures, fmt.Sprintf("\n%s failed %v\n", r.name, r.err))
			passed = false
		}
	}
	if o.scale != 1 {
		failures = append(failures, fmt.Sprintf("\nSizes were scaled by %g; the targets are those of the full size.\n", o.scale))
	}
	if w.Flush() != nil {
		return false
	}
	_, err := io.WriteString(out, strings.Join(failures, ""))
	return passed && err == nil
}

// medians relies on every round giving the same figures in the same order,
// though one that failed gives fewer.
func medians(rounds [][]figure) (figures []figure) {
	if len(rounds) == 0 {
		return nil
	}
	for i, f := range rounds[0] {
		var values []float64
		for _, round := range rounds {
			if i < len(round) {
				values = append(values, round[i].value)
			}
		}
		slices.Sort(values)
		f.value = (values[len(values)/2] + values[(len(values)-1)/2]) / 2
		figures = append(figures, f)
	}
	return figures
}
