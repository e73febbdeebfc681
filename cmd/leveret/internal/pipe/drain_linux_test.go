package pipe

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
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
