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
)

func (b *Broker) serveBackup(w http.ResponseWriter, r *http.Request) {
	to := r.PostFormValue("to")
	if !filepath.IsAbs(to) {
		http.Error(w, fmt.Sprintf("a backup needs an absolute path, not %q", to), http.StatusBadRequest)
		return
	}
	if err := b.backup(to); err != nil {
		b.config.Log.Warn().Err(err).Str("to", to).Msg("a backup failed")
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	b.config.Log.Info().Str("to", to).Msg("made a backup")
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
