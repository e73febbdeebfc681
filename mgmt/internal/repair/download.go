package repair

import (
	"bufio"
	"cmp"
	"context"
	"io"

	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost"
	"github.com/leveret/leveret/vhost/transfer"
)

const downloadBuffer = 64 << 10

// Download lists a job, and returns what runs it in the caller's goroutine,
// writing each message as a line. That must be called, once.
func (all *Jobs) Download(ctx context.Context, j *Job) (write func(to io.Writer) error, err error) {
	all.mu.Lock()
	defer all.mu.Unlock()
	ctx, err = all.admit(ctx, j)
	if err != nil {
		return nil, err
	}
	return func(to io.Writer) error {
		out := bufio.NewWriterSize(to, downloadBuffer)
		j.act = func(ctx context.Context, _ vhost.Actor, batch []queue.Browsed) error {
			return cmp.Or(j.writeLines(ctx, out, batch), out.Flush())
		}
		err := j.run(ctx)
		all.end(j, err)
		return err
	}, nil
}

func (j *Job) writeLines(ctx context.Context, out *bufio.Writer, batch []queue.Browsed) error {
	for i := range batch {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		written, err := j.source.Reader.WriteLine(out, &batch[i])
		if err != nil {
			return err
		}
		fate := transfer.Transferred
		if !written {
			fate = transfer.Gone
		}
		j.record(batch[i:], []transfer.Outcome{{Fate: fate}})
	}
	return nil
}
