package pipe

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// watchPipe returns nil unless out is a pipe. Until restore, the pipe holds one
// page, so that the kernel's "writable" means "empty", for which it has no event.
func watchPipe(out io.Writer) (drained func(context.Context) error, restore func()) {
	file, isFile := out.(*os.File)
	if !isFile {
		return nil, nil
	}
	fd := file.Fd()
	size, err := unix.FcntlInt(fd, unix.F_GETPIPE_SZ, 0)
	if err != nil {
		return nil, nil
	}
	resize := func(size int) { _, _ = unix.FcntlInt(fd, unix.F_SETPIPE_SZ, size) } // a wider pipe is only slower to watch
	resize(os.Getpagesize())
	return func(ctx context.Context) error { return awaitEmpty(ctx, int(fd)) }, func() { resize(size) }
}

func awaitEmpty(ctx context.Context, fd int) error {
	const lookAgainMillis = 50
	for {
		state := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLOUT}}
		if _, err := unix.Poll(state, lookAgainMillis); err != nil && !errors.Is(err, unix.EINTR) {
			return err
		}
		switch unread, err := unix.IoctlGetUint32(fd, unix.TIOCINQ); {
		case err != nil || unread == 0:
			return err
		case ctx.Err() != nil || state[0].Revents&unix.POLLERR != 0:
			return cmp.Or[error](ctx.Err(), unix.EPIPE)
		case state[0].Revents&unix.POLLOUT != 0:
			time.Sleep(time.Millisecond)
		}
	}
}
