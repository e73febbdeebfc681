package migrate

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/leveret/leveret/internal/migrate/source"
)

const (
	// maxPasses ends a run whose source is still being published to.
	maxPasses = 5
	// While following, followPause comes between passes, a queue has followTurn
	// of each, and the source's queues are listed every listInterval.
	followPause, followTurn, listInterval = 250 * time.Millisecond, 2 * time.Second, 10 * time.Second
)

// job is one queue's part in a run. One worker has it at a time.
type job struct {
	queueInfo
	// moved and left are also read for the progress bar.
	moved, left atomic.Int64
	// hindrance says why messages stayed at the last visit.
	hindrance string
	// givenUp is a hindrance that another visit would only meet again.
	givenUp error

	window int64
	// needsBytes is the body of the message that last found no room.
	needsBytes int64
	// consumedAt is when another consumer was last seen at the source.
	consumedAt time.Time
	rescued    bool
	stream     *streamNote
}

// mover takes turns through the queues, with a few workers.
type mover struct {
	*migration
	jobs    []*job
	byPlace map[place]*job
	// shown is jobs, for the progress bar.
	shown atomic.Pointer[[]*job]
	// repeated counts the messages that were sent again, or acknowledged in vain.
	repeated atomic.Int64
	// unsettled says that the last pass still found something to do.
	unsettled bool
	// abort ends the run, as an interruption does.
	abort context.CancelCauseFunc
}

// worker has at most one connection to the source.
type worker struct {
	*mover
	conn  *source.Conn
	vhost string
	// dialFaults spares each of a vhost's queues the same failure, for one pass.
	dialFaults map[string]error
	buffer     []byte
}

// errTargetGone ends a run that does not follow.
var errTargetGone = errors.New("the target takes no messages")

func (m *migration) moveMessages(ctx context.Context) error {
	v := &mover{migration: m, byPlace: map[place]*job{}}
	ctx, v.abort = context.WithCancelCause(ctx)
	defer v.abort(nil)
	v.update(m.source.queues)
	workers := make([]*worker, m.Parallel)
	for i := range workers {
		workers[i] = &worker{mover: v}
	}
	stop := make(chan struct{})
	var showing sync.WaitGroup
	showing.Go(func() { m.out.showProgress(v.counts, stop) })
	if m.Follow {
		m.out.line("Following the source until Ctrl-C.")
		v.follow(ctx, workers)
	} else {
		// Messages may pass from queue to queue at the source, as dead letters do.
		v.unsettled = true
		for passes := 0; v.unsettled && passes < maxPasses && ctx.Err() == nil; passes++ {
			v.unsettled = v.pass(ctx, workers)
		}
	}
	close(stop)
	showing.Wait()
	for _, w := range workers {
		w.hangUp()
	}
	return v.summarize(ctx)
}

// update takes in a new list of the source's queues.
func (v *mover) update(queues []queueInfo) {
	listed := map[place]bool{}
	for _, q := range queues {
		if q.staysBecause() != "" || !v.chooses(q.place) {
			continue
		}
		j := v.byPlace[q.place]
		if listed[q.place] = true; j == nil {
			j = &job{window: 1}
			j.left.Store(q.Ready)
			v.jobs, v.byPlace[q.place] = append(v.jobs, j), j
		}
		j.queueInfo = q
	}
	jobs := slices.DeleteFunc(slices.Clone(v.jobs), func(j *job) bool {
		gone := !listed[j.place] && j.moved.Load() == 0 && !j.rescued
		if gone {
			delete(v.byPlace, j.place)
		}
		return gone
	})
	v.jobs = slices.Clip(jobs)
	v.shown.Store(&jobs)
}

func (v *mover) counts() (moved, left int64) {
	for _, j := range *v.shown.Load() {
		moved, left = moved+j.moved.Load(), left+j.left.Load()
	}
	return moved, left
}

func (v *mover) follow(ctx context.Context, workers []*worker) {
	for listed := time.Now(); ctx.Err() == nil; {
		if !v.pass(ctx, workers) {
			pause(ctx, followPause)
		}
		if time.Since(listed) > min(listInterval, v.Patience) && ctx.Err() == nil {
			if err := v.findNewQueues(); err != nil {
				v.out.line("Cannot look for new queues just now: %v", err)
			}
			listed = time.Now()
		}
	}
}

func (v *mover) findNewQueues() error {
	queues, err := listQueues(v.From)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(queues, func(q queueInfo) bool {
		return v.byPlace[q.place] == nil && q.staysBecause() == "" && v.chooses(q.place)
	}) {
		all, err := readDefinitions(v.From)
		if err != nil {
			return err
		}
		p, err := v.plan(all, false)
		if err == nil {
			err = v.importDefinitions(p)
		}
		if err != nil {
			return err
		}
		for _, change := range p.Changes {
			v.out.line("  %s", change)
		}
	}
	v.update(queues)
	return nil
}

// pass visits each queue, and reports whether another pass could move more.
func (v *mover) pass(ctx context.Context, workers []*worker) bool {
	var next atomic.Int64
	var again atomic.Bool
	var working sync.WaitGroup
	for _, w := range workers {
		working.Go(func() {
			w.dialFaults = map[string]error{}
			for i := next.Add(1) - 1; i < int64(len(v.jobs)) && ctx.Err() == nil; i = next.Add(1) - 1 {
				if w.attend(ctx, v.jobs[i]) {
					again.Store(true)
				}
			}
		})
	}
	working.Wait()
	return again.Load()
}

func (w *worker) attend(ctx context.Context, j *job) (again bool) {
	before, err := j.moved.Load(), j.givenUp
	if err == nil {
		err = w.visit(ctx, j)
	}
	if w.conn != nil && w.conn.Broken() {
		w.hangUp()
		again = !w.Follow
	}
	if errors.Is(err, errTargetGone) && !w.Follow {
		w.abort(err)
	}
	hindrance := ""
	if err != nil && !errors.Is(err, context.Canceled) {
		hindrance = err.Error()
	}
	if w.Follow && hindrance != j.hindrance && ctx.Err() == nil {
		if hindrance == "" {
			w.out.line("Queue %s is no longer held back.", j.place)
		} else {
			w.out.line("Queue %s waits: %s.", j.place, hindrance)
		}
	}
	j.hindrance = hindrance
	return again || j.moved.Load() > before
}

func (w *worker) connect(ctx context.Context, vhost string) (err error) {
	if w.conn != nil && w.vhost == vhost {
		return nil
	} else if err := w.dialFaults[vhost]; err != nil {
		return err
	}
	w.hangUp()
	if w.conn, err = source.Dial(ctx, w.source.amqp, vhost); err != nil {
		w.dialFaults[vhost] = fmt.Errorf("the source: %w", err)
	}
	w.vhost = vhost
	return w.dialFaults[vhost]
}

func (w *worker) hangUp() {
	if w.conn != nil {
		w.conn.Close()
		w.conn = nil
	}
}

// pause reports whether it lasted.
func pause(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return true
	case <-ctx.Done():
		return false
	}
}
