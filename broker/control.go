package broker

import (
	"net/http"

	"github.com/leveret/leveret/broker/control"
	"github.com/leveret/leveret/protocol/socket"
)

// startControl only warns if there can be no socket, which is no reason not to serve.
func (b *Broker) startControl() {
	c := &b.config
	l, err := control.Listen(c.DataDir)
	if err != nil {
		c.Log.Warn().Err(err).Msg("there is no control socket, so leveret ctl needs --url, and leveret backup works only once this node has stopped")
		return
	}
	own := map[string]http.HandlerFunc{
		"GET /ping": func(w http.ResponseWriter, _ *http.Request) {
			writeJSON(w, http.StatusOK, map[string]any{"name": c.NodeName, "running": b.app.Load() != nil})
		},
		"POST /backup":       b.serveBackup,
		"POST /join_cluster": b.serveJoin,
		"POST /stop_app":     b.serveCommand("stop_app", b.StopApp),
		"POST /start_app":    b.serveCommand("start_app", b.StartApp),
	}
	// No ServeMux, which would redirect a path that names the vhost "/".
	route := func(w http.ResponseWriter, r *http.Request) {
		if handle := own[r.Method+" "+r.URL.Path]; handle != nil {
			handle(w, r)
		} else if a := b.app.Load(); a != nil {
			a.trusted.ServeHTTP(w, r)
		} else {
			notRunning(w)
		}
	}
	b.control = socket.ServeHTTP(l, nil, http.HandlerFunc(route), c.httpLimits(), c.Log)
}

func (b *Broker) serveCommand(name string, run func() error) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		b.config.Log.Info().Str("command", name).Msg("took a command on the control socket")
		if err := run(); err != nil {
			b.config.Log.Error().Err(err).Str("command", name).Msg("a command failed")
			writeProblem(w, http.StatusInternalServerError, name+"_failed", err.Error())
			return
		}
		w.WriteHeader(http.StatusNoContent)
	}
}
