package repair

import (
	"cmp"
	"context"
	"crypto/rand"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/leveret/leveret/amqp"
)

const (
	maxRunning = 16
	maxEnded   = 100
	idLength   = 10
)

var errStopping = amqp.Errorf(amqp.ConnectionForced, "the node is stopping")

// Jobs is a node's jobs. The zero Jobs is ready.
type Jobs struct {
	mu      sync.Mutex
	running []*Job
	ended   []*Job // the oldest first
	closed  bool
	workers sync.WaitGroup
}

// Start runs a job in the background.
func (all *Jobs) Start(j *Job) error {
	all.mu.Lock()
	defer all.mu.Unlock()
	ctx, err := all.admit(context.Background(), j)
	if err != nil {
		return err
	}
	all.workers.Go(func() { all.end(j, j.run(ctx)) })
	return nil
}

// admit lists a job as running, and returns its context. all.mu must be held.
func (all *Jobs) admit(ctx context.Context, j *Job) (context.Context, error) {
	if all.closed {
		return nil, errStopping
	}
	if len(all.running) >= maxRunning {
		return nil, amqp.Errorf(amqp.ConnectionForced, "%d repairs are running, which is the most: wait for one, or cancel it", maxRunning)
	}
	if err := all.keepToPreview(j); err != nil {
		return nil, err
	}
	ctx, j.cancel = context.WithCancelCause(ctx)
	j.report.ID = strings.ToLower(rand.Text()[:idLength])
	j.report.StartedAt = time.Now().UnixMilli()
	if j.report.Preview {
		j.report.PreviewID = j.report.ID
	}
	all.running = append(all.running, j)
	return ctx, nil
}

func (all *Jobs) end(j *Job, err error) {
	j.cancel(nil)
	j.update(func(r *Report) { r.end(err) })
	if r := j.Report(); !r.Preview {
		j.log.Info().Str("action", string(r.Action)).Str("user", r.User).Str("vhost", r.VHost).Str(r.SourceType, r.Source).
			Str("state", r.State).Int64("done", r.Done).Int64("left", r.Matched-r.Done).Msg("a repair has ended")
	}
	j.work = work{} // its queue and buffers are not to outlast it
	all.mu.Lock()
	defer all.mu.Unlock()
	all.running = slices.DeleteFunc(all.running, func(other *Job) bool { return other == j })
	if len(all.ended) == maxEnded {
		all.ended = slices.Delete(all.ended, 0, 1)
	}
	all.ended = append(all.ended, j)
	all.forgetOldPreviews()
	close(j.ended)
}

// List returns the jobs, the newest first.
func (all *Jobs) List() []*Job {
	all.mu.Lock()
	jobs := slices.Concat(all.ended, all.running)
	all.mu.Unlock()
	slices.SortStableFunc(jobs, func(a, b *Job) int { return cmp.Compare(a.report.StartedAt, b.report.StartedAt) })
	slices.Reverse(jobs)
	return jobs
}

// Close stops all jobs, and returns when those in the background have ended.
func (all *Jobs) Close() {
	all.mu.Lock()
	all.closed = true
	for _, j := range all.running {
		j.cancel(errStopping)
	}
	all.mu.Unlock()
	all.workers.Wait()
}
