package mgmt

import (
	"net/http"

	"github.com/leveret/leveret/internal/auth"
	"github.com/leveret/leveret/mgmt/internal/metrics"
)

func metricsHandlers(n Node) map[string]http.HandlerFunc {
	e := metrics.New(metrics.Node{Topology: n.Topology, Server: n.Server, Store: n.Store, Monitor: n.Monitor, Sockets: n.Sockets, Started: n.Started, Cluster: n.Cluster, Links: n.Links})
	usual := e.Aggregated
	if n.PerObjectMetrics {
		usual = e.PerObject
	}
	return map[string]http.HandlerFunc{"GET /metrics": usual, "GET /metrics/per-object": e.PerObject, "GET /metrics/detailed": e.Detailed}
}

func (a *api) metricsRoutes() (all []route) {
	for pattern, h := range metricsHandlers(a.Node) {
		all = append(all, route{pattern: pattern, role: auth.Monitoring, handle: func(*request) (int, any) { return http.StatusOK, h }})
	}
	return all
}

// NewMetricsHandler returns the Prometheus routes alone, with no login and no path prefix.
func NewMetricsHandler(node Node) http.Handler {
	mux := http.NewServeMux()
	for pattern, h := range metricsHandlers(node) {
		mux.Handle(pattern, h)
	}
	mux.Handle("GET /metrics/{$}", http.RedirectHandler("/metrics", http.StatusMovedPermanently))
	return mux
}
