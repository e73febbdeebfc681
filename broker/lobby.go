package broker

import (
	"context"
	"errors"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/leveret/leveret/cluster/mesh"
	"github.com/leveret/leveret/protocol/socket"
)

// lobby answers probes for a node that waits for its peers. Kubernetes may start
// those only once this one has passed them. It serves no client, and tells nothing.
type lobby struct {
	app     *app
	opening sync.Once
	closers []func() error
	// hasWrongSecret says that a peer answers, but with another secret. Waiting will not mend that.
	hasWrongSecret atomic.Bool
}

// passedInLobby are the checks of a node's own health.
var passedInLobby = []string{"/healthz", "/api/health/checks/alarms", "/api/health/checks/local-alarms", "/api/health/checks/virtual-hosts"}

// wait is cluster.Options.Waiting.
func (l *lobby) wait(why error) {
	l.hasWrongSecret.Store(errors.Is(why, mesh.ErrWrongSecret))
	l.opening.Do(l.open)
}

func (l *lobby) open() {
	c := l.app.config
	for _, e := range l.app.endpoints {
		listener, err := l.app.listen(e)
		if err != nil {
			c.Log.Warn().Err(err).Msg("a probe of that port will fail")
			continue
		}
		if e.protocol != httpProtocol && e.protocol != httpsProtocol {
			go hangUpOnAll(listener)
			l.closers = append(l.closers, listener.Close)
			continue
		}
		server := socket.ServeHTTP(listener, e.certificates, l, c.httpLimits(), c.Log)
		l.closers = append(l.closers, func() error {
			ctx, cancel := context.WithTimeout(context.Background(), httpShutdownTimeout)
			defer cancel()
			return server.Shutdown(ctx)
		})
	}
}

func hangUpOnAll(listener net.Listener) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		_ = conn.Close() // nothing was written
	}
}

func (l *lobby) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	path := strings.TrimPrefix(r.URL.Path, l.app.config.PathPrefix)
	reason := "the node is waiting to form or join its cluster"
	if l.hasWrongSecret.Load() {
		reason = "the node's peers have another cluster secret"
	} else if slices.Contains(passedInLobby, strings.TrimSuffix(path, "/")) {
		writeJSON(w, http.StatusOK, map[string]string{"status": "ok"})
		return
	}
	writeJSON(w, http.StatusServiceUnavailable, map[string]string{"status": "failed", "error": "not_running", "reason": reason})
}

// close frees the ports for the node itself.
func (l *lobby) close() {
	for _, closeOne := range l.closers {
		_ = closeOne() // a prober that is cut off asks again
	}
}
