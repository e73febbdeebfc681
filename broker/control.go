package broker

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/rs/zerolog"

	"github.com/leveret/leveret/persist"
)

// A node takes its operator's commands over HTTP on a Unix socket. There is no
// login: the socket has a folder that only its owner can enter, which holds on
// every system and from before the socket exists.
const (
	controlDir    = "control"
	controlSocket = "socket"
	// maxSocketPath is the limit of macOS and the BSDs, which is the lowest.
	maxSocketPath = 103
)

// startControl returns nil if there can be no socket, which is no reason not to serve.
func startControl(dataDir string, store *persist.Store, logger zerolog.Logger) (stop func() error) {
	l, err := listenControl(dataDir)
	if err != nil {
		logger.Warn().Err(err).Msg("there is no control socket, so leveret backup works only once this node has stopped")
		return nil
	}
	mux := http.NewServeMux()
	mux.HandleFunc("POST /backup", func(w http.ResponseWriter, r *http.Request) {
		to := r.PostFormValue("to")
		if !filepath.IsAbs(to) {
			http.Error(w, fmt.Sprintf("a backup needs an absolute path, not %q", to), http.StatusBadRequest)
		} else if err := store.Backup(to); err != nil {
			logger.Warn().Err(err).Str("to", to).Msg("a backup failed")
			http.Error(w, err.Error(), http.StatusInternalServerError)
		} else {
			logger.Info().Str("to", to).Msg("made a backup")
		}
	})
	server := &http.Server{Handler: mux, ErrorLog: log.New(logger, "", 0), ReadTimeout: httpTimeout}
	served := make(chan struct{})
	go func() {
		defer close(served)
		if err := server.Serve(l); !errors.Is(err, http.ErrServerClosed) {
			logger.Error().Err(err).Msg("the control socket has stopped")
		}
	}()
	return func() error {
		// Without a deadline, as the store must outlast a backup.
		err := server.Shutdown(context.Background())
		<-served
		return errors.Join(err, removeSocket(dataDir))
	}
}

func listenControl(dataDir string) (l *net.UnixListener, err error) {
	dir := filepath.Join(dataDir, controlDir)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	// This node holds the folder's lock, so a socket that is there is stale.
	if err := errors.Join(os.Chmod(dir, 0o700), removeSocket(dataDir)); err != nil {
		return nil, err
	}
	err = withSocketPath(dataDir, func(path string) (err error) {
		if l, err = net.ListenUnix("unix", &net.UnixAddr{Net: "unix", Name: path}); err == nil {
			l.SetUnlinkOnClose(false) // the path may not last
		}
		return err
	})
	return l, err
}

func removeSocket(dataDir string) error {
	if err := os.Remove(filepath.Join(dataDir, controlDir, controlSocket)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// withSocketPath lends use a path to the socket that is short enough for an address.
func withSocketPath(dataDir string, use func(path string) error) error {
	dir, err := filepath.Abs(filepath.Join(dataDir, controlDir))
	if err != nil {
		return err
	}
	if path := filepath.Join(dir, controlSocket); len(path) <= maxSocketPath {
		return use(path)
	}
	temp, err := os.MkdirTemp("", "leveret")
	link := filepath.Join(temp, "d")
	if err == nil {
		defer func() { _ = os.RemoveAll(temp) }()
		err = os.Symlink(dir, link)
	}
	if err != nil {
		return fmt.Errorf("%s is too long a path for a socket, and a shorter link to it failed: %w", dir, err)
	}
	return use(filepath.Join(link, controlSocket))
}

// callControl posts a command to the node that runs in dataDir.
func callControl(dataDir, command string, form url.Values) error {
	transport := &http.Transport{
		DisableKeepAlives: true,
		DialContext: func(ctx context.Context, _, _ string) (conn net.Conn, err error) {
			err = withSocketPath(dataDir, func(path string) (err error) {
				conn, err = new(net.Dialer).DialContext(ctx, "unix", path)
				return err
			})
			return conn, err
		},
	}
	response, err := (&http.Client{Transport: transport}).PostForm("http://leveret/"+command, form)
	if err != nil {
		return fmt.Errorf("the node in %s does not answer on its control socket: %w", dataDir, errors.Unwrap(err))
	}
	text, err := io.ReadAll(response.Body)
	if err := errors.Join(err, response.Body.Close()); err != nil || response.StatusCode == http.StatusOK {
		return err
	}
	return errors.New(strings.TrimSpace(string(text)))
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
	return callControl(dataDir, "backup", url.Values{"to": {to}})
}
