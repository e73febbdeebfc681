package control

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestSocketIsPrivateAndReplacesAStaleOne(t *testing.T) {
	for _, dataDir := range []string{t.TempDir(), filepath.Join(t.TempDir(), strings.Repeat("long", 40))} {
		dir := filepath.Join(dataDir, Dir)
		stale, err := Listen(dataDir)
		if err != nil || stale.(listener).Listener.Close() != nil || os.Chmod(dir, 0o755) != nil {
			t.Fatalf("cannot leave a stale socket: %v", err)
		}
		l, err := Listen(dataDir)
		if err != nil {
			t.Fatal(err)
		}
		go func() { _ = http.Serve(l, http.NotFoundHandler()) }()
		answer, err := Client(dataDir).Get(URL + "/ping")
		if err != nil || answer.Body.Close() != nil || answer.StatusCode != http.StatusNotFound {
			t.Fatalf("the answer is %v, %v", answer, err)
		}
		if info, err := os.Stat(dir); err != nil || info.Mode().Perm() != 0o700 {
			t.Errorf("others can reach the socket: %v, %v", info, err)
		}
		if err := l.Close(); err != nil {
			t.Fatal(err)
		}
		if _, err := os.Stat(dir); err == nil {
			t.Error("the socket's folder is left behind")
		}
	}
}
