package shovel

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/rabbitmq/amqp091-go"

	"github.com/leveret/leveret/internal/link"
	"github.com/leveret/leveret/internal/link/pump"
	"github.com/leveret/leveret/internal/link/spec"
	"github.com/leveret/leveret/internal/topology"
)

const (
	checkpointInterval = 250 * time.Millisecond
	// maxRecent is more acknowledgements than a source that crashes forgets.
	maxRecent = 1 << 16
)

// quota counts down the messages of a shovel that deletes itself. Where a
// failure leaves doubt, it moves too many rather than too few.
type quota struct {
	topology  *topology.Topology
	parameter topology.Parameter
	// left is spec.QueueLength until the queue has been measured.
	left atomic.Int64

	// recent is a ring of the digests of what was counted on this connection. If that breaks, their
	// acknowledgements may be lost, so they become doubtful: one that comes again is not counted twice.
	recent   []uint64
	counted  int
	doubtful map[uint64]int
	digests  map[*pump.Message]uint64 // of what is in flight
}

func newQuota(t *topology.Topology, p topology.Parameter, deleteAfter int64) *quota {
	if deleteAfter == spec.Never {
		return nil
	}
	q := &quota{topology: t, parameter: p, doubtful: map[uint64]int{}}
	q.left.Store(cmp.Or(p.Left, deleteAfter))
	return q
}

// store keeps the count for another start, perhaps on another node. At 0 it deletes the shovel.
func (q *quota) store(left int64) error {
	p := q.parameter
	if _, err := q.topology.Do("", topology.CountDown{VHost: p.VHost, Name: p.Name, Value: p.Value, Left: left}); err != nil {
		return fmt.Errorf("cannot store the count of src-delete-after: %w", err)
	}
	return nil
}

func digest(d *amqp091.Delivery) uint64 {
	return xxhash.Sum64(d.Body) ^ xxhash.Sum64String(d.MessageId+"\x00"+d.RoutingKey)
}

// attach has a pump take no more than is left.
func (q *quota) attach(p *pump.Pump) {
	route := p.Route
	q.recent, q.counted, q.digests = q.recent[:0], 0, map[*pump.Message]uint64{}
	p.Wants = func() bool { return int64(len(q.digests)) < q.left.Load() }
	p.Route = func(d *amqp091.Delivery, m *pump.Message) bool {
		sum := digest(d)
		if q.digests[m] = sum; d.Redelivered && q.doubtful[sum] > 0 {
			q.doubtful[sum]--
			q.left.Add(1)
		}
		return route(d, m)
	}
	p.Settled = func(m *pump.Message) {
		if len(q.recent) < maxRecent {
			q.recent = append(q.recent, 0)
		}
		q.recent[q.counted%maxRecent] = q.digests[m]
		delete(q.digests, m)
		q.counted++
		q.left.Add(-1)
	}
}

func (q *quota) doubtRecent() {
	if len(q.doubtful) > 2*maxRecent {
		clear(q.doubtful)
	}
	for _, sum := range q.recent {
		q.doubtful[sum]++
	}
}

func (t *task) runQuota(ctx context.Context, r *link.Run, p pump.Pump, queue amqp091.Queue) error {
	q := t.quota
	if q.left.CompareAndSwap(spec.QueueLength, int64(queue.Messages)) {
		if err := q.store(q.left.Load()); err != nil || queue.Messages == 0 {
			return err
		}
	}
	if err := t.consume(&p, queue.Name, q.left.Load()); err != nil {
		return err
	}
	q.attach(&p)
	r.Running()
	var watching sync.WaitGroup
	var emptied bool
	watch, stopWatching := context.WithCancel(ctx)
	watching.Go(func() { emptied = t.watchQuota(watch, r, p, queue.Name) })
	err := p.Run(ctx)
	stopWatching()
	if p.From.Close() != nil {
		q.doubtRecent()
	}
	if watching.Wait(); emptied && errors.Is(err, pump.ErrSourceEnded) {
		q.left.Store(0)
		err = nil
	}
	if cause := context.Cause(ctx); errors.Is(cause, link.ErrRemoved) || errors.Is(cause, link.ErrChanged) {
		return err // a shovel of this name is another, even if it has the same value
	}
	return cmp.Or(err, q.store(q.left.Load()))
}

// watchQuota stores the count an interval late, by when the source has the
// acknowledgements safe. It cancels the consumer of a queue-length shovel that
// finds the queue empty, since what has expired or gone to others will never come.
func (t *task) watchQuota(ctx context.Context, r *link.Run, p pump.Pump, queue string) (emptied bool) {
	q := t.quota
	ch, err := p.From.Channel()
	for stored, earlier := q.left.Load(), q.left.Load(); err == nil; {
		var state amqp091.Queue
		if state, err = ch.QueueDeclarePassive(queue, false, false, false, false, nil); err != nil {
			break
		}
		r.SetLag(int64(state.Messages))
		r.SetDetail("remaining", fmt.Sprint(q.left.Load()))
		// Another consumer may be this link's last connection, whose messages will come back.
		if t.DeleteAfter == spec.QueueLength && state.Messages == 0 && state.Consumers == 1 {
			_ = p.Source.Cancel(t.consumerTag(), false) // if it fails, so does the pump
			return true
		}
		select {
		case <-time.After(checkpointInterval):
		case <-ctx.Done():
			return false
		}
		if earlier != stored && earlier > 0 && q.store(earlier) == nil {
			stored = earlier
		}
		earlier = q.left.Load()
	}
	return false
}
