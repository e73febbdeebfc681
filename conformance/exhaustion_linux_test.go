package conformance

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// smallDisk mounts a file system that the test may fill.
func smallDisk(t *testing.T) string {
	needsOwnNode(t)
	dir := t.TempDir()
	if err := syscall.Mount("tmpfs", dir, "tmpfs", 0, "size=256m"); err != nil {
		t.Skip("cannot mount a tmpfs:", err)
	}
	t.Cleanup(func() { must(t, syscall.Unmount(dir, syscall.MNT_DETACH)) })
	return dir
}

// flood publishes numbered bodies until stop closes or a confirm fails. It
// returns the publishes, of which it has waited for all but the last few.
func flood(c *client, queue string, size int, stop <-chan struct{}) (confirms []*amqp.DeferredConfirmation) {
	const window = 16
	must(c.t, c.Confirm(false))
	for {
		confirm, err := c.PublishWithDeferredConfirm("", queue, false, false, text(floodBody(len(confirms), size)))
		if err != nil {
			return confirms
		}
		if confirms = append(confirms, confirm); len(confirms) >= window {
			select {
			case <-confirms[len(confirms)-window].Done():
			case <-stop:
				return confirms
			}
		}
	}
}

func awaitClosed(t *testing.T, c <-chan struct{}, what string) {
	t.Helper()
	select {
	case <-c:
	case <-time.After(patience):
		t.Fatal("still waiting for", what)
	}
}

var floodNoise = string(noise(2 << 20))

func floodBody(i, size int) string { return fmt.Sprintf("%08d", i) + floodNoise[i%1000:][:size] }

func TestFillingDisk(t *testing.T) {
	for _, size := range []int{20_000, 1_200_000} {
		t.Run(fmt.Sprint("draining unblocks publishers of ", size, " bytes"), func(t *testing.T) {
			p := startNode(t, smallDisk(t))
			publisher, c := p.connect(t), p.connect(t)
			q := c.queue()
			notices, blocked := publisher.conn.NotifyBlocked(make(chan amqp.Blocking, 64)), make(chan struct{})
			var first amqp.Blocking
			go func() {
				first = <-notices
				close(blocked)
			}()
			// A blocked publisher may be stuck in a write.
			flooded := make(chan []*amqp.DeferredConfirmation, 1)
			go func() { flooded <- flood(publisher, q, size, blocked) }()
			awaitClosed(t, blocked, "connection.blocked")
			equal(t, "notice", first, amqp.Blocking{Active: true, Reason: "low on disk"})

			// The last few come only once the publisher is unblocked.
			must(t, c.Qos(16, 0, false))
			queued := c.inspect(q).Messages
			s := c.consume(q)
			drain := func(from, to int) {
				for i := from; i < to; i++ {
					must(t, s.want(floodBody(i, size)).Ack(false))
				}
			}
			drain(0, queued)
			confirms := receive(t, flooded, "the end of the flood")
			drain(queued, len(confirms))
			publisher.awaitConfirms(confirms...)
			equal(t, "notice", receive(t, notices, "connection.unblocked").Active, false)
			eventually(t, func() error {
				var disk syscall.Statfs_t
				must(t, syscall.Statfs(p.cmd.Args[3], &disk))
				if free := int64(disk.Bavail) * disk.Bsize; free < 150<<20 {
					return fmt.Errorf("only %d MB are free", free>>20)
				}
				return nil
			})
		})
	}

	t.Run("a full disk loses nothing, and the node starts again on it", func(t *testing.T) {
		const size = 20_000
		disk := smallDisk(t)
		dir := filepath.Join(disk, "data")
		p, err := launch(leveret(serveArgs(dir, "--disk-free-limit", "1")...))
		must(t, err)
		t.Cleanup(func() { _ = p.cmd.Process.Kill() }) // it has usually stopped by itself
		must(t, p.awaitStartup())
		c := p.connect(t)
		q := c.queue()
		blocked := make(chan struct{})
		notices := c.conn.NotifyBlocked(make(chan amqp.Blocking, 64))
		go func() {
			<-notices // or its close
			// The node has met the end of the disk: it has stopped, or is blocked.
			_ = p.cmd.Process.Kill()
			close(blocked)
		}()
		confirms := flood(c, q, size, blocked)
		awaitClosed(t, p.exited, "the exit")
		if log := p.stdout.String(); !strings.Contains(log, "stopping, because") && !strings.Contains(log, "disk alarm set") {
			t.Fatalf("the node neither stopped nor blocked its publishers: %s", log)
		}
		confirmed := 0
		for i, confirm := range confirms {
			if awaitClosed(t, confirm.Done(), "a confirm or the close"); confirm.Acked() {
				confirmed = i + 1
			}
		}
		if confirmed*size < 64<<20 {
			t.Fatalf("only %d messages were confirmed: %s", confirmed, p.stdout.String())
		}
		if err := os.WriteFile(filepath.Join(disk, "rest"), make([]byte, 200<<20), 0o600); !errors.Is(err, syscall.ENOSPC) {
			t.Fatalf("taking the last bytes gave %v, want a full disk", err)
		}

		p = startNode(t, dir)
		c = p.connect(t)
		must(t, c.Qos(16, 0, false))
		s := c.consume(q)
		for i := range confirmed {
			must(t, s.want(floodBody(i, size)).Ack(false))
		}
		must(t, c.Close())
		c = p.connect(t)
		c.fill(c.queue(), "room again")
	})
}

func TestOutOfFileDescriptors(t *testing.T) {
	t.Parallel()
	cmd := leveret(serveArgs(t.TempDir(), "--handshake-timeout", "1h")...) // the silent sockets must stay
	limited := exec.Command("sh", append([]string{"-c", `ulimit -n 200 && exec "$@"`, "sh"}, cmd.Args...)...)
	limited.Env = cmd.Env
	p := start(t, limited)
	c := p.connect(t)
	q := c.queue()
	scraper := &http.Client{Timeout: patience, Transport: &http.Transport{}} // it keeps its connection
	defer scraper.CloseIdleConnections()
	alarm := func() float64 { return p.scrapeWith(t, scraper, "/metrics")["rabbitmq_alarms_file_descriptor_limit"] }
	equal(t, "the alarm", alarm(), 0)
	var strangers []*raw
	for range 250 {
		strangers = append(strangers, p.socket(t))
	}
	strangers[len(strangers)-1].wantHangUp()
	p.awaitLog(t, "out of file descriptors")
	equal(t, "the alarm", alarm(), 1)

	// Enough to make the store open new logs and tables.
	for i := range 40 {
		c.fill(q, floodBody(i, 1_000_000))
	}
	c.take(q, floodBody(0, 1_000_000))
	for _, r := range strangers {
		must(t, r.conn.Close())
	}
	eventually(t, func() error {
		conn, err := amqp.Dial(p.uri.String())
		if err != nil {
			return err
		}
		return conn.Close()
	})
}
