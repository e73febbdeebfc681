package metrics

import (
	"fmt"
	"strings"
	"unicode/utf8"

	dto "github.com/prometheus/client_model/go"
)

type labels []*dto.LabelPair

// newLabels takes names and values in turn.
func newLabels(pairs ...string) labels {
	all := make(labels, 0, len(pairs)/2)
	for i := 0; i < len(pairs); i += 2 {
		pairs[i+1] = validText(pairs[i+1])
		all = append(all, &dto.LabelPair{Name: &pairs[i], Value: &pairs[i+1]})
	}
	return all
}

// validText spells out each byte that is not UTF-8, for which Prometheus would
// refuse the whole scrape, so that two such names still differ.
func validText(text string) string {
	if utf8.ValidString(text) {
		return text
	}
	var valid strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		valid.WriteRune(r)
		if r == utf8.RuneError && size == 1 {
			fmt.Fprintf(&valid, "%02X", text[0])
		}
		text = text[size:]
	}
	return valid.String()
}

// metric gathers the series of one name.
type metric struct{ *dto.MetricFamily }

// newMetric tells the type from the name, as RabbitMQ's names allow. The name
// has no prefix, unless it is one of Leveret's own.
func (s *scrape) newMetric(name, help string) metric {
	kind := dto.MetricType_GAUGE
	switch {
	case strings.HasSuffix(name, "_total"):
		kind = dto.MetricType_COUNTER
	case name == "identity_info" || name == "build_info" || strings.HasPrefix(name, "alarms_"):
		kind = dto.MetricType_UNTYPED
	}
	prefix := "rabbitmq_"
	if own, isOwn := strings.CutPrefix(name, ownPrefix); isOwn {
		prefix = ownPrefix
		name = own
	}
	if s.detailed && kind != dto.MetricType_UNTYPED {
		prefix += "detailed_"
	}
	return metric{&dto.MetricFamily{Name: new(prefix + name), Help: &help, Type: &kind}}
}

const ownPrefix = "leveret_"

func (m metric) add(l labels, value float64) {
	series := &dto.Metric{Label: l}
	switch m.GetType() {
	case dto.MetricType_COUNTER:
		series.Counter = &dto.Counter{Value: &value}
	case dto.MetricType_UNTYPED:
		series.Untyped = &dto.Untyped{Value: &value}
	default:
		series.Gauge = &dto.Gauge{Value: &value}
	}
	m.Metric = append(m.Metric, series)
}

// one writes a metric that has one series.
func (s *scrape) one(name, help string, value float64, labelPairs ...string) {
	m := s.newMetric(name, help)
	m.add(newLabels(labelPairs...), value)
	s.encode(m.MetricFamily)
}

// row is one object as it was read, or in a summed scrape all of its kind.
type row[T any] struct {
	labels labels
	object T
}

// column is a metric of each row, in one of RabbitMQ's families.
type column[T any] struct {
	family, name, help string
	value              func(*T) int64
}

func familiesOf[T any](columns []column[T]) (families []string) {
	for _, c := range columns {
		families = append(families, c.family)
	}
	return families
}

func writeTable[T any](s *scrape, columns []column[T], rows []row[T]) {
	written := map[string]bool{} // a metric may be in two families
	for _, c := range columns {
		if !s.wants(c.family) || written[c.name] || s.stopped() {
			continue
		}
		m := s.newMetric(c.name, c.help)
		for i := range rows {
			m.add(rows[i].labels, float64(c.value(&rows[i].object)))
		}
		s.encode(m.MetricFamily)
		written[c.name] = true
	}
}

func oneIf(holds bool) float64 {
	if holds {
		return 1
	}
	return 0
}
