// Package shovel is the kind of link that moves the messages of one queue or
// exchange to another, as a shovel parameter says.
package shovel

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"math"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/leveret/leveret/internal/link"
	"github.com/leveret/leveret/internal/link/dial"
	"github.com/leveret/leveret/internal/link/pump"
	"github.com/leveret/leveret/internal/link/spec"
	"github.com/leveret/leveret/internal/topology"
)

// bufferExpiry ends the queue of a shovel from an exchange that was removed while it could not delete that.
const bufferExpiry = 24 * time.Hour

// Kind returns a topology's shovels. The cluster's name goes into their forwarding headers.
func Kind(t *topology.Topology, clusterName func() string) link.Kind {
	return func() (all []link.Spec) {
		for _, p := range t.Parameters() {
			if p.Component == spec.Shovel {
				all = append(all, describe(t, p, clusterName))
			}
		}
		return all
	}
}

func describe(t *topology.Topology, p topology.Parameter, clusterName func() string) link.Spec {
	settings, invalid := spec.ParseShovel(p.Value)
	s := link.Spec{
		ID: link.ID{Kind: link.Shovel, VHost: p.VHost, Name: p.Name}, Settings: fmt.Sprint(p.Revision), Paused: p.Paused,
		ReconnectDelay: settings.ReconnectDelay, Details: map[string]string{"ack_mode": string(settings.AckMode)},
	}
	for side, e := range map[string]spec.End{"src": settings.Source, "dest": settings.Target} {
		if s.Details[side+"_protocol"] = e.Protocol; len(e.URIs) > 0 {
			s.Details[side+"_uri"] = e.URIs[0].String()
		}
		if e.Queue != "" {
			s.Details[side+"_queue"] = e.Queue
		}
		if e.HasExchange {
			s.Details[side+"_exchange"] = e.Exchange
		}
		if e.HasKey {
			s.Details[side+"_exchange_key"] = e.Key
		}
	}
	s.New = func() link.Task {
		return &task{ShovelSettings: settings, invalid: invalid, topology: t, parameter: p, clusterName: clusterName, quota: newQuota(t, p, settings.DeleteAfter)}
	}
	return s
}

type task struct {
	spec.ShovelSettings
	invalid     error // for what an earlier release has stored
	topology    *topology.Topology
	parameter   topology.Parameter
	clusterName func() string
	quota       *quota // nil if the shovel goes on for ever
	// buffer is the durable queue that the task has declared for its source exchange.
	buffer string
}

// Run consumes last, so that a target which is down costs no message a delivery.
func (t *task) Run(ctx context.Context, r *link.Run) error {
	if t.invalid != nil {
		return t.invalid
	}
	if t.quota != nil && t.quota.left.Load() == 0 {
		return t.quota.store(0)
	}
	source, err := r.Dial(ctx, "src_uri", t.Source.URIs)
	if err != nil {
		return err
	}
	queue, err := t.sourceQueue(source)
	if err != nil {
		return fmt.Errorf("at the source: %w", err)
	}
	r.SetLag(int64(queue.Messages))
	target, err := r.Dial(ctx, "dest_uri", t.Target.URIs)
	if err != nil {
		return err
	}
	if t.Target.Queue != "" {
		if _, err := ensureQueue(target, t.Target); err != nil {
			return fmt.Errorf("at the target: %w", err)
		}
	}
	p := pump.Pump{From: source, Target: target, Mode: t.AckMode, Mandatory: true, Route: t.router(source.URI, target.URI), Meter: r.Meter()}
	if t.quota != nil {
		return t.runQuota(ctx, r, p, queue)
	}
	if err := t.consume(&p, queue.Name, math.MaxInt64); err != nil {
		return err
	}
	r.Running()
	r.WatchLag(ctx, source, queue.Name)
	return p.Run(ctx)
}

func (t *task) consumerTag() string { return cmp.Or(t.ConsumerName, "shovel") }

// consume has a prefetch in every mode, as nothing else bounds what waits here.
func (t *task) consume(p *pump.Pump, queue string, most int64) (err error) {
	if p.Source, err = p.From.ConsumingChannel(int(min(int64(cmp.Or(t.Prefetch, math.MaxUint16)), most))); err == nil {
		p.Deliveries, err = p.Source.Consume(queue, t.consumerTag(), false, false, false, false, dial.Table(t.ConsumerArguments))
	}
	if err != nil {
		return fmt.Errorf("cannot consume at the source: %w", err)
	}
	return nil
}

// ensureQueue takes a queue that is there as it is.
func ensureQueue(c *dial.Conn, e spec.End) (amqp091.Queue, error) {
	q, err := c.Inspect(e.Queue)
	if e.Predeclared || !dial.RefusedWith(err, amqp091.NotFound) {
		return q, err
	}
	err = c.Request(func(ch *amqp091.Channel) (err error) {
		q, err = ch.QueueDeclare(e.Queue, true, false, false, false, dial.Table(e.QueueArguments))
		return err
	})
	return q, err
}

// sourceQueue gives an exchange a durable queue, so that nothing is lost while
// the link is down. A user who may not declare that gets RabbitMQ's exclusive one.
func (t *task) sourceQueue(c *dial.Conn) (amqp091.Queue, error) {
	e := t.Source
	if !e.HasExchange {
		return ensureQueue(c, e)
	}
	e.Queue, e.Predeclared = t.bufferName(e), false
	if _, has := e.QueueArguments.Get("x-expires"); !has {
		e.QueueArguments = e.QueueArguments.With("x-expires", bufferExpiry.Milliseconds())
	}
	q, err := ensureQueue(c, e)
	if err == nil {
		t.buffer = q.Name
	} else if dial.RefusedWith(err, amqp091.AccessRefused) {
		err = c.Request(func(ch *amqp091.Channel) (err error) {
			q, err = ch.QueueDeclare("", false, false, true, false, nil)
			return err
		})
	}
	if err != nil {
		return q, err
	}
	return q, c.Request(func(ch *amqp091.Channel) error { return ch.QueueBind(q.Name, e.Key, e.Exchange, false, nil) })
}

// bufferName differs for each cluster, shovel and binding.
func (t *task) bufferName(e spec.End) string {
	p := t.parameter
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", []string{t.topology.GlobalText(topology.ClusterID), p.VHost, p.Name, e.Exchange, e.Key}))
	return fmt.Sprintf("shovel: %.50s (%x)", p.Name, sum[:8])
}

// Cleanup deletes the buffer, unless the shovel's new settings go on with it.
func (t *task) Cleanup(ctx context.Context, r *link.Run) error {
	value, _ := t.topology.Parameter(t.parameter.VHost, spec.Shovel, t.parameter.Name)
	if next, err := spec.ParseShovel(value); t.buffer == "" || err == nil && next.Source.HasExchange && t.bufferName(next.Source) == t.buffer {
		return nil
	}
	source, err := r.Dial(ctx, "", t.Source.URIs)
	if err != nil {
		return err
	}
	return source.DeleteQueue(t.buffer)
}
