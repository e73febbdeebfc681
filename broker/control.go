package broker

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"path/filepath"
	"strings"

	"github.com/leveret/leveret/broker/control"
	"github.com/leveret/leveret/persist"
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

func (b *Broker) serveBackup(w http.ResponseWriter, r *http.Request) {
	to := r.PostFormValue("to")
	if !filepath.IsAbs(to) {
		http.Error(w, fmt.Sprintf("a backup needs an absolute path, not %q", to), http.StatusBadRequest)
	} else if err := b.backup(to); err != nil {
		b.config.Log.Warn().Err(err).Str("to", to).Msg("a backup failed")
		http.Error(w, err.Error(), http.StatusInternalServerError)
	} else {
		b.config.Log.Info().Str("to", to).Msg("made a backup")
	}
}

func (b *Broker) backup(to string) error {
	b.lifecycle.Lock()
	defer b.lifecycle.Unlock()
	if b.closed {
		return errClosed
	}
	if a := b.app.Load(); a != nil {
		return a.store.Backup(to)
	}
	return b.storage.Claim.Backup(to)
}

// Backup copies the node in dataDir, running or not, into the folder to, which
// must be new or empty. The copy holds all that was confirmed before the call.
// Within one file system it shares its larger files with the node, as hard links.
func Backup(dataDir, to string) error {
	to, err := filepath.Abs(to)
	if err != nil {
		return err
	}
	if err := persist.BackupStopped(dataDir, to); !errors.Is(err, persist.ErrRunning) {
		return err
	}
	response, err := control.Client(dataDir).PostForm(control.URL+"/backup", url.Values{"to": {to}})
	if err != nil {
		return fmt.Errorf("the node in %s does not answer on its control socket: %w", dataDir, errors.Unwrap(err))
	}
	text, err := io.ReadAll(response.Body)
	if err := errors.Join(err, response.Body.Close()); err != nil || response.StatusCode == http.StatusOK {
		return err
	}
	return errors.New(strings.TrimSpace(string(text)))
}
