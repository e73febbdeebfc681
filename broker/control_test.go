package broker

import (
	"bytes"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rs/zerolog"
)

func TestControlSocketIsPrivateAndReplacesAStaleOne(t *testing.T) {
	for _, dir := range []string{t.TempDir(), filepath.Join(t.TempDir(), strings.Repeat("long", 40))} {
		stale, err := listenControl(dir)
		if err != nil || stale.Close() != nil || os.Chmod(filepath.Join(dir, controlDir), 0o755) != nil {
			t.Fatalf("cannot leave a stale socket: %v", err)
		}
		stop := startControl(dir, nil, zerolog.Nop())
		if err := callControl(dir, "backup", url.Values{"to": {"here"}}); err == nil || !strings.Contains(err.Error(), "absolute path") {
			t.Fatalf("the node's answer is %v", err)
		}
		if info, err := os.Stat(filepath.Join(dir, controlDir)); err != nil || info.Mode().Perm() != 0o700 {
			t.Errorf("others can reach the socket: %v, %v", info, err)
		}
		if err := stop(); err != nil {
			t.Fatal(err)
		}
		if _, err := os.Stat(filepath.Join(dir, controlDir, controlSocket)); err == nil {
			t.Error("the socket is left behind")
		}
	}
}

func TestNoControlSocketIsOnlyAWarning(t *testing.T) {
	dir := filepath.Join(t.TempDir(), strings.Repeat("long", 40))
	t.Setenv("TMPDIR", filepath.Join(dir, "absent"))
	var log bytes.Buffer
	if startControl(dir, nil, zerolog.New(&log)) != nil || !strings.Contains(log.String(), "too long a path") {
		t.Errorf("the log says %s", &log)
	}
}
