package federation

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"
	"sync"

	"github.com/rabbitmq/amqp091-go"

	"github.com/leveret/leveret/internal/link"
	"github.com/leveret/leveret/internal/link/dial"
	"github.com/leveret/leveret/internal/link/spec"
)

// ends are a link's two connections.
type ends struct {
	target, source *dial.Conn
}

func (d definition) connect(ctx context.Context, r *link.Run) (e ends, err error) {
	if e.target, err = r.Dial(ctx, "", []spec.URI{spec.Local(d.VHost)}); err == nil {
		e.source, err = r.Dial(ctx, DetailURI, d.URIs)
	}
	return e, err
}

// watch fails when a connection does, which a link with nothing to do would not notice.
func (e ends) watch(ctx context.Context) error {
	select {
	case <-ctx.Done():
		return nil
	case reason := <-e.source.NotifyClose(make(chan *amqp091.Error, 1)):
		return closed("the connection to the upstream", reason)
	case reason := <-e.target.NotifyClose(make(chan *amqp091.Error, 1)):
		return closed("the link's connection to this broker", reason)
	}
}

func closed(what string, reason *amqp091.Error) error {
	if reason == nil {
		return errors.New(what + " was closed")
	}
	return fmt.Errorf("%s was closed: %w", what, reason)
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

func placeOf(c *dial.Conn) place {
	cluster, _ := c.Properties["cluster_name"].(string)
	return place{cluster, c.URI.VHost}
}

func exists(c *dial.Conn, check func(*amqp091.Channel) error) (bool, error) {
	err := c.Request(check)
	if dial.RefusedWith(err, amqp091.NotFound) {
		return false, nil
	}
	return err == nil, err
}

func checkExchange(name string) func(*amqp091.Channel) error {
	return func(ch *amqp091.Channel) error {
		return ch.ExchangeDeclarePassive(name, amqp091.ExchangeDirect, false, false, false, false, nil)
	}
}

func checkQueue(name string) func(*amqp091.Channel) error {
	return func(ch *amqp091.Channel) error {
		_, err := ch.QueueDeclarePassive(name, false, false, false, false, nil)
		return err
	}
}

// ensure declares only what is missing, so that what is there may differ.
func ensure(c *dial.Conn, check, declare func(*amqp091.Channel) error) error {
	if found, err := exists(c, check); found || err != nil {
		return err
	}
	return c.Request(declare)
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
