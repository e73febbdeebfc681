package metrics

import (
	"slices"

	"github.com/leveret/leveret/link"
	"github.com/leveret/leveret/vhost"
)

const linkFamily = "link_metrics"

var linkColumns = []column[link.Status]{
	{linkFamily, ownPrefix + "link_messages_forwarded_total", "Messages that the link has moved.", func(s *link.Status) int64 { return s.Forwarded }},
	{linkFamily, ownPrefix + "link_messages_pending", "Messages that it has taken and not acknowledged.", func(s *link.Status) int64 { return s.Pending }},
	{linkFamily, ownPrefix + "link_lag_messages", "Those, and the ones that wait at its source.", func(s *link.Status) int64 { return s.Lag }},
	{linkFamily, ownPrefix + "link_restarts_total", "Times that it has connected again after a failure.", func(s *link.Status) int64 { return s.Restarts }},
	{linkFamily, ownPrefix + "link_last_error_timestamp_seconds", "When it last had an error, or 0.", func(s *link.Status) int64 { return max(s.ErrorAt.Unix(), 0) }},
}

// links are never summed: they are few, and an alert must name one. A link that no node has is in every node's scrape.
func (s *scrape) links() {
	if !s.wants(linkFamily) {
		return
	}
	var rows []row[link.Status]
	states := s.newMetric(ownPrefix+"link_state", "1 for the state that a shovel or federation link is in.")
	for _, l := range slices.Concat(s.Links.Statuses()) {
		runsElsewhere := l.Node != "" && l.Node != s.Hub.NodeName
		inScrape := slices.ContainsFunc(s.vhosts, func(v *vhost.VHost) bool { return v.Name() == l.VHost })
		if runsElsewhere || !inScrape {
			continue
		}
		named := newLabels("kind", l.Kind, "vhost", l.VHost, "link", l.Name, "target", l.Target)
		rows = append(rows, row[link.Status]{named, l})
		states.add(slices.Concat(named, newLabels("state", string(l.State))), 1)
	}
	s.encode(states.MetricFamily)
	writeTable(s, linkColumns, rows)
}
