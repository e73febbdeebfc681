// Package shovel is the kind of link that moves the messages of one queue or
// exchange to another, as a shovel parameter says.
package shovel

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/amqp/client"
	"github.com/leveret/leveret/link"
	"github.com/leveret/leveret/link/dial"
	"github.com/leveret/leveret/link/pump"
	"github.com/leveret/leveret/topology"
	"github.com/leveret/leveret/topology/linkspec"
)

// Kind returns a topology's shovels. The cluster's name goes into their forwarding headers.
func Kind(t *topology.Topology, clusterName func() string) link.Kind {
	return func() (all []link.Spec) {
		for _, p := range t.Parameters() {
			if p.Component == linkspec.Shovel {
				all = append(all, describe(t, p, clusterName))
			}
		}
		return all
	}
}

func describe(t *topology.Topology, p topology.Parameter, clusterName func() string) link.Spec {
	settings, invalid := linkspec.ParseShovel(p.Value)
	s := link.Spec{
		ID: link.ID{Kind: link.Shovel, VHost: p.VHost, Name: p.Name}, Settings: fmt.Sprint(p.Revision), Paused: p.Paused,
		ReconnectDelay: settings.ReconnectDelay, HasBuffer: settings.Source.HasExchange, Details: map[string]string{"ack_mode": string(settings.AckMode)},
	}
	for side, e := range map[string]linkspec.End{"src": settings.Source, "dest": settings.Target} {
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
	linkspec.ShovelSettings
	invalid     error // for what an earlier release has stored
	topology    *topology.Topology
	parameter   topology.Parameter
	clusterName func() string
	quota       *quota // nil if the shovel goes on for ever
	stream      stream
}

// Run consumes last, so that a target which is down costs no message a delivery.
func (t *task) Run(ctx context.Context, r *link.Run) error {
	if t.invalid != nil {
		return t.invalid
	}
	if t.quota != nil && t.quota.left.Load() == 0 && len(r.FormerBuffers()) == 0 {
		return t.quota.store(0)
	}
	source, err := r.Dial(ctx, "src_uri", t.Source.URIs)
	if err != nil {
		return err
	}
	queue, err := t.sourceQueue(r, source)
	if err != nil {
		return fmt.Errorf("at the source: %w", err)
	}
	r.SetLag(int64(queue.MessageCount))
	if err := t.findPosition(r, source, queue); err != nil {
		return fmt.Errorf("at the source: %w", err)
	}
	target, err := r.Dial(ctx, "dest_uri", t.Target.URIs)
	if err != nil {
		return err
	}
	if err := t.prepareTarget(r, source, target); err != nil {
		return err
	}
	from := func(source *dial.Conn) pump.Pump {
		p := r.Pump(source, target, t.AckMode)
		p.Mandatory = true
		p.Route = t.router(source.URI, target.URI)
		if t.quota != nil {
			p.Settled = t.quota.settled
		}
		return p
	}
	ctx, err = r.CatchUp(ctx, source, t.prefetch(), from)
	if err != nil {
		return err
	}
	p := from(source)
	if t.stream.position != nil {
		defer t.stream.follow(r, &p)()
	}
	if t.quota != nil {
		return t.runQuota(ctx, r, p, queue.Queue)
	}
	in, err := t.consume(p, queue.Queue, math.MaxInt64)
	if err != nil {
		return err
	}
	r.Running()
	r.WatchLag(ctx, source, queue.Queue)
	err = p.Run(ctx, in)
	if errors.Is(err, pump.ErrSourceEnded) {
		t.stream.isNone = false // it may be declared anew
	}
	return err
}

func (t *task) prepareTarget(r *link.Run, source, target *dial.Conn) error {
	// Two addresses may lead to one broker, which could not be seen when the shovel was set.
	if r.Stores() && t.NamesItsSource() && source.Broker() == target.Broker() {
		if same, sure := source.IsSameVHost(target, t.Source.Queue); same && sure {
			return linkspec.ErrFeedsItself
		}
	}
	if t.Target.Queue == "" {
		return nil
	}
	if _, err := ensureQueue(target, t.Target); err != nil {
		return fmt.Errorf("at the target: %w", err)
	}
	return nil
}

func (t *task) consumerTag() string { return cmp.Or(t.ConsumerName, "shovel") }

// prefetch is set in every mode, as all acknowledge.
func (t *task) prefetch() int { return cmp.Or(t.Prefetch, math.MaxUint16) }

func (t *task) consume(p pump.Pump, queue string, most int64) (*client.Channel, error) {
	request := &amqp.BasicConsume{Queue: queue, ConsumerTag: t.consumerTag(), Arguments: t.stream.arguments(t.ConsumerArguments)}
	in, err := p.Source.Consume(request, p.Shelf.Prefetch(int(min(int64(t.prefetch()), most))))
	if err != nil {
		return nil, fmt.Errorf("cannot consume at the source: %w", err)
	}
	return in, nil
}

// ensureQueue takes a queue that is there as it is.
func ensureQueue(c *dial.Conn, e linkspec.End) (*amqp.QueueDeclareOk, error) {
	q, err := c.Inspect(e.Queue)
	if e.Predeclared || !dial.IsMissing(err) {
		return q, err
	}
	return c.Declare(&amqp.QueueDeclare{Queue: e.Queue, Durable: true, Arguments: e.QueueArguments})
}
