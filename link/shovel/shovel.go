// Package shovel is the kind of link that moves the messages of one queue or
// exchange to another, as a shovel parameter says.
package shovel

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/link"
	"github.com/leveret/leveret/link/dial"
	"github.com/leveret/leveret/link/pump"
	"github.com/leveret/leveret/topology"
	"github.com/leveret/leveret/topology/linkspec"
	"github.com/leveret/leveret/vhost/setting"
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
	newTask := func() *task {
		return &task{
			ShovelSettings: settings,
			invalid:        invalid,
			topology:       t,
			parameter:      p,
			clusterName:    clusterName,
			quota:          newQuota(t, p, settings.DeleteAfter),
		}
	}
	s := link.Spec{
		ID:             link.ID{Kind: link.Shovel, VHost: p.VHost, Name: p.Name},
		Settings:       fmt.Sprint(p.Revision),
		Paused:         p.Paused,
		ReconnectDelay: settings.ReconnectDelay,
		Details:        map[string]string{"ack_mode": string(settings.AckMode)},
		New:            func() link.Task { return newTask() },
		HasBuffer:      settings.Source.HasExchange,
		FirstBuffer:    func() link.Buffer { return newTask().firstBuffer("") },
	}
	describeEnd(s.Details, "src", settings.Source)
	describeEnd(s.Details, "dest", settings.Target)
	return s
}

func describeEnd(details map[string]string, side string, e linkspec.End) {
	details[side+"_protocol"] = e.Protocol
	if len(e.URIs) > 0 {
		details[side+"_uri"] = e.URIs[0].String()
	}
	if e.Queue != "" {
		details[side+"_queue"] = e.Queue
	}
	if e.HasExchange {
		details[side+"_exchange"] = e.Exchange
	}
	if e.HasKey {
		details[side+"_exchange_key"] = e.Key
	}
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
	if t.quota != nil && t.quota.left.Load() == 0 && !r.IsBehind() {
		return t.quota.store(0)
	}
	source, err := r.Dial(ctx, "src_uri", t.Source.URIs)
	if err != nil {
		return err
	}
	queue, err := t.sourceQueue(ctx, r, source)
	if err != nil {
		return fmt.Errorf("at the source: %w", err)
	}
	r.SetLag(int64(queue.MessageCount))
	kind, err := t.sourceType(source)
	if err != nil {
		return fmt.Errorf("at the source: %w", err)
	}
	if err := t.findPosition(r, source, queue, kind); err != nil {
		return fmt.Errorf("at the source: %w", err)
	}
	target, err := r.Dial(ctx, "dest_uri", t.targetURIs(kind))
	if err != nil {
		return err
	}
	if err := t.prepareTarget(r, source, target); err != nil {
		return err
	}
	from := func(source *dial.Conn) pump.Pump { return t.pump(r, source, target) }
	ctx, err = r.CatchUp(ctx, source, from)
	if err != nil {
		return err
	}

	p := from(source)
	if t.stream.position != nil {
		stopFollowing := t.stream.follow(r, &p)
		defer stopFollowing()
	}
	if t.quota != nil {
		return t.runQuota(ctx, r, p, queue.Queue)
	}
	transfer, err := t.consume(ctx, p, queue.Queue)
	if err != nil {
		return err
	}
	r.Running()
	r.WatchLag(source, queue.Queue)
	return transfer.Run(ctx)
}

// sourceType asks on each connection, as a queue may be declared anew with another type.
func (t *task) sourceType(c *dial.Conn) (setting.QueueType, error) {
	if t.Source.HasExchange {
		return setting.TypeOf(t.Source.QueueArguments), nil
	}
	// Asking this broker's own topology spares its log a refusal.
	if v := t.topology.VHost(c.URI.VHost); v != nil && c.URI.InProcess() {
		if q := v.FindQueue(t.Source.Queue); q != nil {
			return q.Info().Type, nil
		}
	}
	return c.TypeOf(t.Source.Queue)
}

// targetURIs have a message last at the target if it did at the source, unless the shovel gives it a delivery mode.
func (t *task) targetURIs(source setting.QueueType) []linkspec.URI {
	_, setsMode := t.Properties["delivery_mode"]
	uris := slices.Clone(t.Target.URIs)
	for i := range uris {
		uris[i].Lasting = link.KeepsTransient(source) && !setsMode
	}
	return uris
}

// pump has a prefetch in every mode, as all acknowledge.
func (t *task) pump(r *link.Run, source, target *dial.Conn) pump.Pump {
	p := r.Pump(source, target, t.AckMode, cmp.Or(t.Prefetch, math.MaxUint16))
	p.Mandatory = true
	p.Route = router{&t.ShovelSettings, t.hop(source.URI, target.URI)}.route
	if t.quota != nil {
		p.Settled = t.quota.settled
	}
	return p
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

func (t *task) consume(ctx context.Context, p pump.Pump, queue string) (*pump.Transfer, error) {
	return p.Consume(ctx, amqp.BasicConsume{
		Queue:       queue,
		ConsumerTag: cmp.Or(t.ConsumerName, "shovel"),
		Arguments:   t.stream.arguments(t.ConsumerArguments),
	})
}

// ensureQueue takes a queue that is there as it is.
func ensureQueue(c *dial.Conn, e linkspec.End) (*amqp.QueueDeclareOk, error) {
	q, err := c.Inspect(e.Queue)
	if e.Predeclared || !dial.IsMissing(err) {
		return q, err
	}
	return c.Declare(&amqp.QueueDeclare{Queue: e.Queue, Durable: true, Arguments: e.QueueArguments})
}
