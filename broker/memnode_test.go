package broker

import (
	"context"
	"fmt"
	"net"
	"runtime/debug"
	"runtime/pprof"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/leveret/leveret/broker/rig"
	"github.com/leveret/leveret/crashtest"
)

// memNode is a node on a file system in memory.
type memNode struct {
	*Broker
	failures chan error // what OnFailure is told
}

func startMemNode(files vfs.FS, queueMemory int64) (*memNode, error) {
	n := &memNode{failures: make(chan error, 1)}
	config := Config{
		DataDir: "/data", AMQPListen: "127.0.0.1:0", HTTPListen: "127.0.0.1:0",
		OnFailure: func(err error) {
			select {
			case n.failures <- err:
			default:
			}
		},
	}
	return n, n.watch("starting", func() (err error) {
		n.Broker, err = StartContext(rig.With(context.Background(), rig.Parts{Files: files, QueueMemory: queueMemory}), config)
		return err
	})
}

func (n *memNode) address() string { return n.AMQPAddr().String() }

func (n *memNode) shutDown() error { return n.watch("closing", n.Close) }

// dial returns a client that is dropped when the test ends, or when it has
// taken so long that the node must be hanging.
func (n *memNode) dial(t testing.TB) (*amqp091.Connection, *amqp091.Channel) {
	t.Helper()
	conn, err := amqp091.DialConfig("amqp://guest:guest@"+n.address(), amqp091.Config{
		Dial: func(_, address string) (net.Conn, error) {
			sock, err := dialLoopback(address)
			if err == nil {
				timeout := time.AfterFunc(4*crashtest.Patience, func() { resetSocket(sock) })
				t.Cleanup(func() {
					timeout.Stop()
					resetSocket(sock)
				})
			}
			return sock, err
		},
	})
	noError(t, err)
	ch, err := conn.Channel()
	noError(t, err)
	return conn, ch
}

// watch runs work, which would hang if the node failed.
func (n *memNode) watch(what string, work func() error) (err error) {
	done := make(chan error, 1)
	go func() { done <- work() }()
	timeout := time.NewTimer(3 * crashtest.Patience)
	defer timeout.Stop()
	select {
	case err = <-done:
	case err = <-n.failures:
		err = fmt.Errorf("the node failed: %w", err)
	case <-timeout.C:
		err = fmt.Errorf("the node hangs:\n%s", goroutineStacks())
	}
	if err != nil {
		return fmt.Errorf("%s: %w", what, err)
	}
	return nil
}

func goroutineStacks() string {
	var stacks strings.Builder
	_ = pprof.Lookup("goroutine").WriteTo(&stacks, 1) // a Builder takes anything
	return stacks.String()
}

// effort returns how many rounds to run: those asked for, or else the usual
// number, or a tenth of it under -short or -race.
func effort(asked, usual int) int {
	info, ok := debug.ReadBuildInfo()
	switch {
	case asked > 0:
		return asked
	case testing.Short() || ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}):
		return max(usual/10, 2)
	}
	return usual
}

func noError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
