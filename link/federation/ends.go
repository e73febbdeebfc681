package federation

import (
	"context"
	"crypto/sha256"
	"fmt"
	"strings"
	"sync"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/link"
	"github.com/leveret/leveret/link/dial"
	"github.com/leveret/leveret/topology/linkspec"
)

// ends are a link's two connections.
type ends struct {
	target, source *dial.Conn
}

// connectHome connects to this broker. With lasting, that keeps transient messages too.
func (d definition) connectHome(ctx context.Context, r *link.Run, lasting bool) (*dial.Conn, error) {
	home := linkspec.Local(d.VHost)
	home.Lasting = lasting
	return r.Dial(ctx, "", []linkspec.URI{home})
}

// watch fails when a connection does, which a link with nothing to do would not notice.
func (e ends) watch(ctx context.Context) error {
	select {
	case <-ctx.Done():
		return nil
	case <-e.source.Done():
		return fmt.Errorf("the connection to the upstream was closed: %w", e.source.Err())
	case <-e.target.Done():
		return fmt.Errorf("the link's connection to this broker was closed: %w", e.target.Err())
	}
}

// together runs tasks until one returns, stops the others, and gives the first one's error.
func together(ctx context.Context, tasks ...func(context.Context) error) (first error) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var running sync.WaitGroup
	var once sync.Once
	for _, task := range tasks {
		running.Go(func() {
			err := task(ctx)
			once.Do(func() { first = err })
			stop()
		})
	}
	running.Wait()
	return first
}

// place is a vhost of a broker, as headers name it.
type place struct{ cluster, vhost string }

func exists(c *dial.Conn, check amqp.Method) (bool, error) {
	err := c.Do(check)
	if dial.IsMissing(err) {
		return false, nil
	}
	return err == nil, err
}

func checkExchange(name string) amqp.Method {
	return &amqp.ExchangeDeclare{Exchange: name, Type: "direct", Passive: true}
}

func checkQueue(name string) amqp.Method { return &amqp.QueueDeclare{Queue: name, Passive: true} }

// ensure declares only what is missing, so that what is there may differ.
func ensure(c *dial.Conn, check, declare amqp.Method) error {
	found, err := exists(c, check)
	if found || err != nil {
		return err
	}
	return c.Do(declare)
}

// shorten keeps names apart by a hash, where it has to cut.
func shorten(name string, limit int) string {
	if len(name) <= limit {
		return name
	}
	sum := sha256.Sum256([]byte(name))
	tail := fmt.Sprintf("~%x", sum[:8])
	return strings.ToValidUTF8(name[:limit-len(tail)], "") + tail
}
