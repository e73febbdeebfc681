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

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/amqp/client"
	"github.com/leveret/leveret/internal/clock"
	"github.com/leveret/leveret/link"
	"github.com/leveret/leveret/link/dial"
	"github.com/leveret/leveret/link/pump"
	"github.com/leveret/leveret/topology"
	"github.com/leveret/leveret/topology/linkspec"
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
	// left is linkspec.QueueLength until the queue has been measured.
	left atomic.Int64

	// recent is a ring of the digests of what was counted on this connection. If that breaks, their
	// acknowledgements may be lost, so they become doubtful: one that comes again is not counted twice.
	recent   []uint64
	counted  int
	doubtful map[uint64]int
}

func newQuota(t *topology.Topology, p topology.Parameter, deleteAfter int64) *quota {
	if deleteAfter == linkspec.Never {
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

// digest tells a message from others by what no broker changes between two deliveries.
func digest(m *client.Message) uint64 {
	var p amqp.Properties
	_ = p.Parse(m.Properties) // what is malformed has no id
	return xxhash.Sum64(m.Body) ^ xxhash.Sum64String(string(p.MessageID)+"\x00"+m.RoutingKey) ^ p.Timestamp
}

// settled counts a message that is moved.
func (q *quota) settled(d *client.Event) {
	sum := digest(&d.Message)
	if len(q.recent) < maxRecent {
		q.recent = append(q.recent, 0)
	}
	q.recent[q.counted%maxRecent] = sum
	q.counted++
	if d.Redelivered && q.doubtful[sum] > 0 {
		q.doubtful[sum]--
	} else if q.left.Load() > 0 {
		q.left.Add(-1)
	}
}

// endConnection makes what was counted on it doubtful, unless the source is known to have had the acknowledgements.
func (q *quota) endConnection(acknowledged bool) {
	if !acknowledged {
		if len(q.doubtful) > 2*maxRecent {
			clear(q.doubtful)
		}
		for _, sum := range q.recent {
			q.doubtful[sum]++
		}
	}
	q.recent = q.recent[:0]
	q.counted = 0
}

// runQuota has the pump take no more than is left.
func (t *task) runQuota(ctx context.Context, r *link.Run, p pump.Pump, queue string) error {
	q := t.quota
	if q.left.Load() == linkspec.QueueLength {
		state, err := p.Source.Inspect(queue)
		if err != nil {
			return fmt.Errorf("at the source: %w", err)
		}
		length := int64(state.MessageCount)
		q.left.Store(length)
		if err := q.store(length); err != nil || length == 0 {
			return err
		}
	}
	if q.left.Load() == 0 {
		return q.store(0)
	}
	p.Left = q.left.Load
	transfer, err := t.consume(ctx, p, queue)
	if err != nil {
		return err
	}
	r.Running()

	var watching sync.WaitGroup
	var emptied bool
	watch, stopWatching := context.WithCancel(ctx)
	watching.Go(func() {
		emptied = t.watchQuota(watch, r, p.Source, queue)
		if emptied {
			transfer.Finish()
		}
	})
	err = transfer.Run(ctx)
	stopWatching()
	acknowledged := p.Source.Close() == nil
	q.endConnection(acknowledged)
	watching.Wait()

	if emptied && errors.Is(err, pump.ErrSourceEnded) {
		q.left.Store(0)
		err = nil
	}
	cause := context.Cause(ctx)
	if errors.Is(cause, link.ErrRemoved) || errors.Is(cause, link.ErrChanged) {
		return err // a shovel of this name is another, even if it has the same value
	}
	return cmp.Or(err, q.store(q.left.Load()))
}

// watchQuota stores the count an interval late, by when the source has the
// acknowledgements safe. It returns true when a queue-length shovel finds the
// queue empty, since what has expired or gone to others will never come.
func (t *task) watchQuota(ctx context.Context, r *link.Run, source *dial.Conn, queue string) (emptied bool) {
	q := t.quota
	ch, err := source.Channel()
	if err != nil {
		return false
	}
	stored := q.left.Load()
	earlier := stored
	for {
		state, err := ch.DeclareQueue(&amqp.QueueDeclare{Queue: queue, Passive: true})
		if err != nil {
			return false
		}
		r.SetLag(int64(state.MessageCount))
		r.SetDetail("remaining", fmt.Sprint(q.left.Load()))
		// Another consumer may be this link's last connection, whose messages will come back.
		if t.DeleteAfter == linkspec.QueueLength && state.MessageCount == 0 && state.ConsumerCount == 1 {
			return true
		}
		if !clock.Sleep(ctx, checkpointInterval) {
			return false
		}
		if earlier != stored && earlier > 0 {
			if err := q.store(earlier); err == nil {
				stored = earlier
			}
		}
		earlier = q.left.Load()
	}
}
