package broker

import (
	"context"
	"encoding/json"
	"net/http"
	"strings"
	"time"

	"github.com/leveret/leveret/auth"
	"github.com/leveret/leveret/mgmt"
	"github.com/leveret/leveret/protocol/socket"
)

const metricsPath = "/metrics"

func (c *Config) httpLimits() socket.HTTPLimits {
	return socket.HTTPLimits{Header: c.HandshakeTimeout, Stall: 30 * time.Second, Idle: time.Minute, Connections: 4096}
}

// handlers also sets a.trusted.
func (a *app) handlers(started time.Time) (api, metrics http.Handler) {
	c := a.config
	node := mgmt.Node{
		Topology: a.topology, Hub: a.hub, Store: a.store, Monitor: a.monitor, Sockets: a.sockets, Repairs: &a.repairs, Cluster: a.cluster, Links: a.links, Log: c.Log,
		Started: started, DataDir: c.DataDir, Listeners: a.describeListeners, AvailableMemory: c.AvailableMemory,
		PathPrefix: c.PathPrefix, MaxBodyBytes: c.MaxBodyBytes, PasswordAlgorithm: auth.Algorithm(c.PasswordAlgorithm), PerObjectMetrics: c.PerObjectMetrics,
		Concerns: c.Concerns, RequestMemory: mgmt.NewRequestMemory(c.spareMemory() / 5),
	}
	api = mgmt.NewHandler(node)
	a.trusted = a.guard(mgmt.NewTrustedHandler(node))
	if a.cluster != nil {
		var stopping context.Context
		stopping, a.cutPeers = context.WithCancel(context.Background())
		a.cluster.ServeHTTP(a.guard(until(stopping, mgmt.NewPeerHandler(node))))
	}
	node.PathPrefix = "" // the metrics listener has a path of its own
	if c.MetricsLogin {
		metrics = mgmt.NewHandler(node)
	} else {
		metrics = mgmt.NewMetricsHandler(node)
	}
	return a.guard(withHeaders(api, c.HTTPHeaders)), a.guard(metricsAt(c.MetricsPath, metrics))
}

// guard keeps the app from stopping under a request.
func (a *app) guard(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !a.requests.begin() {
			notRunning(w)
			return
		}
		defer a.requests.end()
		next.ServeHTTP(w, r)
	})
}

// until breaks off the requests that are under way when stopping ends.
func until(stopping context.Context, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithCancel(r.Context())
		defer cancel()
		cut := make(chan struct{})
		spare := context.AfterFunc(stopping, func() {
			defer close(cut)
			cancel()
			c := http.NewResponseController(w)
			_ = c.SetReadDeadline(time.Now()) // these fail only on a closed connection
			_ = c.SetWriteDeadline(time.Now())
		})
		defer func() {
			if !spare() {
				<-cut // w must not be used once this handler has returned
			}
		}()
		next.ServeHTTP(w, r.WithContext(ctx))
	})
}

func withHeaders(next http.Handler, headers map[string]string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for name, value := range headers {
			w.Header().Set(name, value)
		}
		next.ServeHTTP(w, r)
	})
}

// metricsAt serves what next has under /metrics at path instead, and nothing else.
func metricsAt(path string, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		rest, found := strings.CutPrefix(r.URL.Path, path)
		if !found || rest != "" && rest[0] != '/' {
			http.NotFound(w, r)
			return
		}
		r = r.Clone(r.Context())
		r.URL.Path = metricsPath + rest
		r.URL.RawPath = ""
		next.ServeHTTP(w, r)
	})
}

func notRunning(w http.ResponseWriter) {
	writeProblem(w, http.StatusServiceUnavailable, "not_running", "the app is stopped, or has not finished starting")
}

func writeProblem(w http.ResponseWriter, status int, kind, reason string) {
	writeJSON(w, status, map[string]string{"error": kind, "reason": reason})
}

func writeJSON(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // fails only if the client has gone
}
