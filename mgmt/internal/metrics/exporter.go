// Package metrics answers Prometheus under RabbitMQ's names, labels and types.
// A scrape reads the node's live counts, so nothing is spent between scrapes.
// What RabbitMQ measures and Leveret does not have is left out, never zero.
package metrics

import (
	"compress/gzip"
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"

	"github.com/leveret/leveret/cluster"
	"github.com/leveret/leveret/internal/resource"
	"github.com/leveret/leveret/link"
	"github.com/leveret/leveret/persist"
	"github.com/leveret/leveret/session"
	"github.com/leveret/leveret/topology"
	"github.com/leveret/leveret/vhost"
)

// Node is what is measured.
type Node struct {
	Topology *topology.Topology
	Hub      *session.Hub
	Store    *persist.Store
	Monitor  *resource.Monitor
	Sockets  *resource.Sockets
	Links    *link.Supervisor
	Started  time.Time
	Cluster  *cluster.Node // nil on a single node
}

// Exporter is safe for concurrent use.
type Exporter struct {
	node     Node
	registry *prometheus.Registry
	oldest   oldestSweep
	led      ledCounts
	// The duplicates that queues have dropped, and those of exchanges.
	queueDrops, exchangeDrops runningTotal
}

// New returns an exporter with a registry of its own.
func New(n Node) *Exporter {
	e := &Exporter{node: n, registry: prometheus.NewRegistry()}
	e.registry.MustRegister(
		collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
		messageSizes(n.Hub), n.Store.SyncTimes())
	return e
}

// Aggregated sums over queues, exchanges, connections and channels.
func (e *Exporter) Aggregated(w http.ResponseWriter, r *http.Request) {
	e.serve(w, r, scrape{endpoint: "aggregated", summed: true})
}

// PerObject gives a series for each of them.
func (e *Exporter) PerObject(w http.ResponseWriter, r *http.Request) {
	e.serve(w, r, scrape{endpoint: "per-object"})
}

// Detailed gives those series, under other names, for the families and the
// vhosts in the query. As on RabbitMQ, an unknown one selects nothing.
func (e *Exporter) Detailed(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	e.serve(w, r, scrape{endpoint: "detailed", detailed: true, families: query["family"], vhostNames: query["vhost"]})
}

// scrape writes one metric at a time. A registry would hold them all at once,
// which with many queues is more memory than the node has.
type scrape struct {
	Node
	ctx      context.Context
	endpoint string
	// summed gives one series for all objects of a kind.
	summed bool
	// detailed gives only the families that are named, and if any are named only those vhosts.
	detailed   bool
	families   []string
	vhostNames []string

	vhosts  []*vhost.VHost
	encoder expfmt.Encoder
	err     error
}

func (e *Exporter) serve(w http.ResponseWriter, r *http.Request, s scrape) {
	var gathered []*dto.MetricFamily
	if !s.detailed {
		var err error
		gathered, err = e.registry.Gather()
		if err != nil {
			http.Error(w, fmt.Sprint("cannot gather metrics: ", err), http.StatusInternalServerError)
			return
		}
	}
	var out io.Writer = w
	w.Header().Set("Content-Type", string(expfmt.FmtText))
	if strings.Contains(r.Header.Get("Accept-Encoding"), "gzip") {
		w.Header().Set("Content-Encoding", "gzip")
		packed, _ := gzip.NewWriterLevel(w, gzip.BestSpeed) // the level is valid
		defer func() { _ = packed.Close() }()               // fails only if the client has gone
		out = packed
	}
	s.Node = e.node
	s.ctx = r.Context()
	s.encoder = expfmt.NewEncoder(out, expfmt.FmtText)
	s.vhosts = slices.DeleteFunc(s.Topology.VHosts(), func(v *vhost.VHost) bool {
		return !s.covers(v.Name())
	})
	e.writeOwn(&s)
	for _, family := range gathered {
		s.encode(family)
	}
}

// writeOwn writes the metrics that are not in the registry.
func (e *Exporter) writeOwn(s *scrape) {
	s.identity()
	s.resources()
	s.churn()
	s.logins()
	s.queues(&e.led)
	s.exchanges()
	s.queueFeatures(&e.queueDrops)
	s.exchangeFeatures(&e.exchangeDrops)
	s.connections()
	s.links()
	if !s.detailed {
		s.alarms()
		s.damage()
		s.cluster()
		s.globalCounters()
		s.deadLetterTotals()
		s.exitTotals()
		s.oldestOfAll(&e.oldest)
	}
}

func (s *scrape) covers(vhost string) bool {
	return len(s.vhostNames) == 0 || slices.Contains(s.vhostNames, vhost)
}

// wants reports whether any of RabbitMQ's families is to be written.
func (s *scrape) wants(families ...string) bool {
	return !s.detailed || slices.ContainsFunc(families, func(f string) bool { return slices.Contains(s.families, f) })
}

func (s *scrape) stopped() bool { return s.err != nil || s.ctx.Err() != nil }

func (s *scrape) encode(family *dto.MetricFamily) {
	if len(family.Metric) > 0 && !s.stopped() {
		s.err = s.encoder.Encode(family)
	}
}
