// Package control is the Unix socket in a node's data folder, on which the node
// takes its operator's commands over HTTP. There is no login: the socket has a
// folder that only its owner can enter, which holds on every system and from
// before the socket exists.
package control

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"sync"
)

const (
	// URL starts the address of every request made with Client.
	URL = "http://leveret"
	// Dir is the socket's folder, within the data folder.
	Dir = "control"

	socketName = "socket"
	// maxSocketPath is the limit of macOS and the BSDs, which is the lowest.
	maxSocketPath = 103
)

// Client returns a client of the node that runs in dataDir. It has no timeout.
func Client(dataDir string) *http.Client {
	return &http.Client{Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext: func(ctx context.Context, _, _ string) (conn net.Conn, err error) {
			err = withSocketPath(dataDir, func(path string) (err error) {
				conn, err = new(net.Dialer).DialContext(ctx, "unix", path)
				return err
			})
			return conn, err
		},
	}}
}

// Listen makes the socket, and closing the listener removes it. The caller
// holds the data folder's lock throughout, so a socket that is there is stale.
func Listen(dataDir string) (net.Listener, error) {
	dir := filepath.Join(dataDir, Dir)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	if err := errors.Join(os.Chmod(dir, 0o700), removeSocket(dir)); err != nil {
		return nil, err
	}
	var l *net.UnixListener
	err := withSocketPath(dataDir, func(path string) (err error) {
		l, err = net.ListenUnix("unix", &net.UnixAddr{Net: "unix", Name: path})
		return err
	})
	if err != nil {
		return nil, err
	}
	l.SetUnlinkOnClose(false) // the path may not last
	return listener{l, sync.OnceValue(func() error {
		err := errors.Join(l.Close(), removeSocket(dir))
		_ = os.Remove(dir) // so that a start that is refused leaves nothing behind
		return err
	})}, nil
}

type listener struct {
	net.Listener
	close func() error
}

func (l listener) Close() error { return l.close() }

func removeSocket(dir string) error {
	if err := os.Remove(filepath.Join(dir, socketName)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// withSocketPath lends use a path to the socket that is short enough for an address.
func withSocketPath(dataDir string, use func(path string) error) error {
	dir, err := filepath.Abs(filepath.Join(dataDir, Dir))
	if err != nil {
		return err
	}
	if path := filepath.Join(dir, socketName); len(path) <= maxSocketPath {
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
	return use(filepath.Join(link, socketName))
}
