package main

import "fmt"

// A rule says how a figure is judged.
type rule int

const (
	unjudged rule = iota
	under
	atMost
	atLeast
	// These are held against the other broker's figure, if there is one.
	higher
	lower
	timesOther
)

type figure struct {
	name  string
	value float64
	unit  string
	rule  rule
	limit float64
}

func (t *trial) want(name string, value float64, unit string, r rule, limit float64) {
	t.figures = append(t.figures, figure{name, value, unit, r, limit})
}

func (t *trial) note(name string, value float64, unit string) { t.want(name, value, unit, unjudged, 0) }

// judge returns an empty target if there is none. other may be nil.
func (f figure) judge(other *figure) (target string, met bool) {
	switch {
	case f.rule == under:
		return fmt.Sprintf("< %g", f.limit), f.value < f.limit
	case f.rule == atMost:
		return fmt.Sprintf("<= %g", f.limit), f.value <= f.limit
	case f.rule == atLeast:
		return fmt.Sprintf(">= %g", f.limit), f.value >= f.limit
	case f.rule == higher && other != nil:
		return "ratio > 1", f.value > other.value
	case f.rule == lower && other != nil:
		return "ratio < 1", f.value < other.value
	case f.rule == timesOther && other != nil:
		return fmt.Sprintf("ratio >= %g", f.limit), f.value >= f.limit*other.value
	}
	return "", true
}

func (f figure) String() string {
	if f.value >= 1000 || f.value == float64(int64(f.value)) {
		return fmt.Sprintf("%.0f %s", f.value, f.unit)
	}
	return fmt.Sprintf("%.2f %s", f.value, f.unit)
}
