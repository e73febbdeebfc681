package pipe

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/leveret/leveret/amqp"

	"github.com/leveret/leveret/broker/brokertest"
)

// into runs a consumer on a pipe, of which it returns the other end.
func into(ctx context.Context, t *testing.T, c Consumer) (*os.File, <-chan error) {
	t.Helper()
	reader, writer, err := os.Pipe()
	must(t, err)
	must(t, reader.SetReadDeadline(time.Now().Add(time.Minute)))
	t.Cleanup(func() { _ = reader.Close() })
	done := make(chan error, 1)
	go func() { done <- errors.Join(c.Run(ctx, writer), writer.Close()) }()
	return reader, done
}

// Each reader takes all that the pipe holds and uses one line, as head -1 does.
// There are more readers than a quorum queue's delivery limit.
func TestAReaderThatEndsEarlyLosesNothing(t *testing.T) {
	for _, count := range []int{0, 1000} {
		t.Run(fmt.Sprint("count ", count), func(t *testing.T) { readOneEach(t, count) })
	}
}

func readOneEach(t *testing.T, count int) {
	const readers = 25
	q := Place{URL: brokertest.Start(t).URL(), Queue: "q"}
	declare(t, q, amqp.Table{{Name: "x-queue-type", Value: "quorum"}})
	var lines []string
	for i := range 2 * readers {
		lines = append(lines, fmt.Sprintln(i))
	}
	fill(t, q, strings.Join(lines, ""))
	for _, want := range lines[:readers] {
		reader, done := into(t.Context(), t, Consumer{Place: q, Count: count, Idle: time.Minute})
		got, err := bufio.NewReader(reader).ReadString('\n')
		must(t, errors.Join(err, reader.Close()))
		if err := <-done; got != want || !errors.Is(err, syscall.EPIPE) {
			t.Fatalf("got %q and %v, want %q and a broken pipe", got, err, want)
		}
	}
	equal(t, take(t, Consumer{Place: q, Count: readers}), strings.Join(lines[readers:], ""))
}

func TestAnInterruptKeepsWhatIsHalfRead(t *testing.T) {
	q := Place{URL: brokertest.Start(t).URL(), Queue: "q"}
	long := strings.Repeat("x", 100_000) + "\n"
	fill(t, q, long+"half\n")
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	reader, done := into(ctx, t, Consumer{Place: q})
	got := make([]byte, len(long)+2)
	_, err := io.ReadFull(reader, got)
	must(t, err)
	equal(t, string(got), long+"ha")
	interrupt()
	must(t, <-done)
	equal(t, take(t, Consumer{Place: q, Count: 1}), "half\n")
}

func socketPair() (reader, writer *os.File, err error) {
	ends, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, err
	}
	return os.NewFile(uintptr(ends[0]), "reader"), os.NewFile(uintptr(ends[1]), "writer"), nil
}

func TestPublishThatFailsLeavesTheRestWithConsume(t *testing.T) {
	t.Run("pipe", func(t *testing.T) { failToPublishThrough(t, os.Pipe) })
	t.Run("socket", func(t *testing.T) { failToPublishThrough(t, socketPair) })
}

func failToPublishThrough(t *testing.T, connect func() (reader, writer *os.File, err error)) {
	url := brokertest.Start(t).URL()
	from, to := Place{URL: url, Queue: "from", JSON: true}, Place{URL: url, Queue: "to", JSON: true}
	declare(t, to, amqp.Table{{Name: "x-max-length", Value: int64(2)}, {Name: "x-overflow", Value: "reject-publish"}})
	// Some are longer than the pipe.
	long := strings.Repeat("x", 100_000)
	taken, left := "a\n"+long+"\n", long+"y\nb\nc\n"
	fill(t, Place{URL: url, Queue: "from"}, taken+left)

	reader, writer, err := connect()
	must(t, err)
	done := make(chan error, 1)
	go func() { done <- errors.Join(Consumer{Place: from, Count: 5}.Run(t.Context(), writer), writer.Close()) }()
	published, err := Publisher{Place: to, Patience: time.Minute}.Run(t.Context(), reader)
	if published != 2 || err == nil || !strings.Contains(err.Error(), "line 3 is not confirmed") {
		t.Fatalf("%d published, %v", published, err)
	}
	must(t, reader.Close())
	if err := <-done; !errors.Is(err, syscall.EPIPE) {
		t.Fatalf("consume ended with %v", err)
	}
	equal(t, take(t, Consumer{Place: Place{URL: url, Queue: "to"}, Count: 2}), taken)
	equal(t, take(t, Consumer{Place: Place{URL: url, Queue: "from"}, Count: 3}), left)
}

func TestAPipeIsPublishedToItsEnd(t *testing.T) {
	q := Place{URL: brokertest.Start(t).URL(), Queue: "q"}
	var lines strings.Builder
	for i := range 3 * window {
		fmt.Fprintf(&lines, "%0100d\n", i)
	}
	reader, writer, err := os.Pipe()
	must(t, err)
	defer func() { _ = reader.Close() }()
	go func() {
		_, _ = writer.WriteString(lines.String() + "no newline") // the count shows a failure
		_ = writer.Close()
	}()
	published, err := Publisher{Place: q, Patience: time.Minute}.Run(t.Context(), reader)
	if published != 3*window+1 || err != nil {
		t.Fatalf("%d published, %v", published, err)
	}
	equal(t, take(t, Consumer{Place: q, Count: published}), lines.String()+"no newline\n")
}

// Node.js and some shells give a child a local socket where others give a pipe.
func TestASocketsReaderThatEndsEarlyLosesNothing(t *testing.T) {
	q := Place{URL: brokertest.Start(t).URL(), Queue: "q"}
	fill(t, q, "one\ntwo\nthree\n")
	reader, writer, err := socketPair()
	must(t, err)
	done := make(chan error, 1)
	go func() { done <- errors.Join(Consumer{Place: q}.Run(t.Context(), writer), writer.Close()) }()
	got := make([]byte, len("one\nt"))
	_, err = io.ReadFull(reader, got)
	must(t, errors.Join(err, reader.Close()))
	if err := <-done; !errors.Is(err, syscall.EPIPE) {
		t.Fatalf("consume ended with %v", err)
	}
	equal(t, take(t, Consumer{Place: q, Count: 2}), "two\nthree\n")
}

// A TCP socket is to Linux what any pipe is to other systems.
func TestAReaderThatCannotBeWatchedIsRefused(t *testing.T) {
	q := Place{URL: brokertest.Start(t).URL(), Queue: "q"}
	fill(t, q, "kept\n")
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer func() { _ = listener.Close() }()
	near, err := net.Dial("tcp", listener.Addr().String())
	must(t, err)
	out, err := near.(*net.TCPConn).File()
	must(t, errors.Join(err, near.Close()))
	if err := (Consumer{Place: q, Count: 1}).Run(t.Context(), out); !errors.Is(err, errUnwatched) {
		t.Fatalf("consume ended with %v", err)
	}

	must(t, Consumer{Place: q, Count: 1, AckOnWrite: true}.Run(t.Context(), out))
	must(t, out.Close())
	far, err := listener.Accept()
	must(t, err)
	got, err := io.ReadAll(far)
	must(t, errors.Join(err, far.Close()))
	equal(t, string(got), "kept\n")
}
