package migrate

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/leveret/leveret/internal/clock"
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
	// hindrance says why messages stayed at the last attempt.
	hindrance string
	// givenUp is a hindrance that another attempt would only meet again.
	givenUp error

	// window is how many messages the next round asks for.
	window int64
	// needsBytes is the body of the message that last found no room.
	needsBytes int64
	// consumedAt is when another consumer was last seen at the source.
	consumedAt time.Time
	// gone says that the source has deleted the queue.
	gone bool
	// hasFolder says that its rescue folder exists, and folderNoted that the target knows.
	hasFolder, folderNoted bool
	arrivals               arrivals
	// dated counts the moved messages by what their TTL counts from.
	dated   [datings]int64
	history history
	lift    lift
	stream  *streamNote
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
	// policyMu lets one worker at a time change a policy at the source, where two changes could undo each other.
	policyMu sync.Mutex
}

// worker has at most one connection to the source.
type worker struct {
	*mover
	conn  *sourceConn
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
	v.adoptFolders()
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
	c := v.takeCensus(ctx, workers)
	v.restoreLimits(ctx, workers)
	for _, w := range workers {
		w.hangUp()
	}
	return v.summarize(ctx, c)
}

func (v *mover) addJob(q place) *job {
	j := &job{queueInfo: queueInfo{place: q}, window: 1}
	v.jobs = append(v.jobs, j)
	v.byPlace[q] = j
	return j
}

// update takes in a new list of the source's queues.
func (v *mover) update(queues []queueInfo) {
	listed := map[place]bool{}
	for _, q := range queues {
		if q.staysBecause() != "" || !v.chooses(q.place) {
			continue
		}
		j := v.byPlace[q.place]
		listed[q.place] = true
		if j == nil {
			j = v.addJob(q.place)
			j.left.Store(q.Ready)
			if q.PolicyName == v.liftPolicyName(q.place) { // an earlier run was cut short
				j.lift = lift{exists: true, strays: true}
			}
		}
		j.queueInfo = q
	}
	var jobs []*job
	for _, j := range v.jobs {
		if listed[j.place] || j.moved.Load() > 0 || j.hasFolder || j.lift.exists {
			jobs = append(jobs, j)
		} else {
			delete(v.byPlace, j.place)
		}
	}
	v.jobs = slices.Clip(jobs) // so that no append writes into what the progress bar reads
	v.shown.Store(&jobs)
}

func (v *mover) counts() (moved, left int64) {
	for _, j := range *v.shown.Load() {
		moved += j.moved.Load()
		left += j.left.Load()
	}
	return moved, left
}

func (v *mover) follow(ctx context.Context, workers []*worker) {
	listed := time.Now()
	for ctx.Err() == nil {
		if !v.pass(ctx, workers) {
			clock.Sleep(ctx, followPause)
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
	queues, err := v.source.listQueues(v.From)
	if err != nil {
		return err
	}
	isNew := func(q queueInfo) bool {
		return v.byPlace[q.place] == nil && q.staysBecause() == "" && v.chooses(q.place)
	}
	if slices.ContainsFunc(queues, isNew) {
		if err := v.importWhatIsNew(); err != nil {
			return err
		}
	}
	v.update(queues)
	return nil
}

func (v *mover) importWhatIsNew() error {
	if err := v.source.readTopology(v.From); err != nil {
		return err
	}
	p, err := v.plan(v.source.definitions, false)
	if err != nil {
		return err
	}
	if err := v.importDefinitions(p); err != nil {
		return err
	}
	for _, change := range p.Changes {
		v.out.line("  %s", change)
	}
	return nil
}

// pass attempts each queue, and reports whether another pass could move more.
func (v *mover) pass(ctx context.Context, workers []*worker) bool {
	var again atomic.Bool
	v.eachJob(ctx, workers, func(w *worker, j *job) {
		if w.attend(ctx, j) {
			again.Store(true)
		}
	})
	return again.Load()
}

// eachJob shares the jobs among the workers, and returns when those are done or ctx has ended.
func (v *mover) eachJob(ctx context.Context, workers []*worker, do func(*worker, *job)) {
	var next atomic.Int64
	var working sync.WaitGroup
	for _, w := range workers {
		working.Go(func() {
			w.dialFaults = map[string]error{}
			for ctx.Err() == nil {
				i := next.Add(1) - 1
				if i >= int64(len(v.jobs)) {
					return
				}
				do(w, v.jobs[i])
			}
		})
	}
	working.Wait()
}

// attend attempts a queue, notes what held it back, and reports whether another attempt could move more.
func (w *worker) attend(ctx context.Context, j *job) (again bool) {
	before := j.moved.Load()
	err := j.givenUp
	if err == nil {
		err = w.attempt(ctx, j)
		w.tidyFolder(j)
	}
	// A change of policy is costly at the source, so a queue that is being followed keeps its own for a while.
	if !w.Follow || errors.Is(err, errConsumed) || time.Since(j.lift.neededAt) > listInterval {
		w.restoreLimit(ctx, j)
	}
	if w.conn != nil && w.conn.broken() {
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
	if w.conn != nil && w.vhost == vhost && !w.conn.broken() {
		return nil
	}
	if err := w.dialFaults[vhost]; err != nil {
		return err
	}
	w.hangUp()
	w.conn, err = w.source.amqp.dial(ctx, vhost)
	if err != nil {
		w.dialFaults[vhost] = fmt.Errorf("the source: %w", err)
	}
	w.vhost = vhost
	return w.dialFaults[vhost]
}

func (w *worker) hangUp() {
	if w.conn != nil {
		w.conn.hangUp()
		w.conn = nil
	}
}
