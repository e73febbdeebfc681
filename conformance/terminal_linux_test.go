package conformance

import (
	"bufio"
	"encoding/json"
	"errors"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func TestLogsOnATerminal(t *testing.T) {
	t.Parallel()
	needsOwnNode(t)
	fd, err := unix.Open("/dev/ptmx", unix.O_RDWR|unix.O_NOCTTY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		t.Skip("this machine has no pseudo-terminals:", err)
	}
	screen := os.NewFile(uintptr(fd), "screen")
	defer func() { must(t, screen.Close()) }()
	must(t, unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetUint32(fd, unix.TIOCGPTN)
	must(t, err)
	terminal, err := os.OpenFile("/dev/pts/"+strconv.Itoa(int(number)), os.O_RDWR|syscall.O_NOCTTY, 0)
	must(t, err)

	cmd := leveret(serveArgs(t.TempDir())...)
	cmd.Stdout, cmd.Stderr = terminal, terminal
	must(t, errors.Join(cmd.Start(), terminal.Close()))
	defer func() {
		must(t, cmd.Process.Kill())
		_ = cmd.Wait() // which reports the kill
	}()

	must(t, screen.SetReadDeadline(time.Now().Add(patience)))
	var shown string
	for lines := bufio.NewReader(screen); !strings.Contains(shown, startupComplete); {
		line, err := lines.ReadString('\n')
		if shown += line; err != nil {
			t.Fatalf("%v after %q", err, shown)
		}
		if json.Valid([]byte(line)) {
			t.Errorf("the terminal shows JSON: %s", line)
		}
	}
	wantMentions(t, shown, "started TCP listener on ", "127.0.0.1:")
}
