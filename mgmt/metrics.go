package mgmt

import (
	"net/http"

	"github.com/leveret/leveret/auth"
	"github.com/leveret/leveret/mgmt/internal/metrics"
)

func (a *api) metricsRoutes() []route {
	n := a.Node
	e := metrics.New(metrics.Node{Topology: n.Topology, Hub: n.Hub, Store: n.Store, Monitor: n.Monitor, Sockets: n.Sockets, Started: n.Started, Cluster: n.Cluster, Links: n.Links})
	scrape := func(pattern string, h http.HandlerFunc, lists func(*api) int64) route {
		return route{pattern: pattern, role: auth.Monitoring, handle: func(*request) (int, any) { return http.StatusOK, h }, lists: lists}
	}
	usual := scrape("GET /metrics", e.Aggregated, totals)
	if n.PerObjectMetrics {
		usual = scrape("GET /metrics", e.PerObject, allSeries)
	}
	return []route{usual, scrape("GET /metrics/per-object", e.PerObject, allSeries), scrape("GET /metrics/detailed", e.Detailed, allSeries)}
}

// NewMetricsHandler returns the Prometheus routes alone, with no login and no path prefix.
func NewMetricsHandler(node Node) http.Handler {
	a := &api{Node: node}
	mux := http.NewServeMux()
	for _, open := range a.metricsRoutes() {
		open.role = anyone
		mux.HandleFunc(open.pattern, func(w http.ResponseWriter, r *http.Request) { a.serve(open, w, r) })
	}
	mux.Handle("GET /metrics/{$}", http.RedirectHandler("/metrics", http.StatusMovedPermanently))
	return mux
}
