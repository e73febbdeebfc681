package pipe

import (
	"context"
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// lookAgainMillis is how long a wait in the kernel may keep an interruption unseen.
const lookAgainMillis = 50

// watchReader returns a way to wait until the reader of out has read all that
// is written. It returns nil unless out is a pipe or a local socket.
func watchReader(out *os.File) (drained func(context.Context) error, restore func()) {
	fd := int(out.Fd())
	if isLocalSocket(fd) {
		return func(ctx context.Context) error { return awaitEmptySocket(ctx, fd) }, func() {}
	}
	size, err := unix.FcntlInt(uintptr(fd), unix.F_GETPIPE_SZ, 0)
	if err != nil {
		return nil, nil
	}
	// While the pipe holds one page, the kernel's "writable" means "empty", for which it has no event.
	resizePipe(fd, os.Getpagesize())
	return func(ctx context.Context) error { return awaitEmptyPipe(ctx, fd) }, func() { resizePipe(fd, size) }
}

func isLocalSocket(fd int) bool {
	domain, err := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_DOMAIN)
	return err == nil && domain == unix.AF_UNIX
}

func resizePipe(fd, size int) {
	_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETPIPE_SZ, size) // a wider pipe is only slower to watch
}

// poll returns the events that fd has within the time.
func poll(fd int, events int16, millis int) (int16, error) {
	state := []unix.PollFd{{Fd: int32(fd), Events: events}}
	_, err := unix.Poll(state, millis)
	if errors.Is(err, unix.EINTR) {
		return 0, nil
	}
	return state[0].Revents, err
}

func awaitEmptyPipe(ctx context.Context, fd int) error {
	for {
		events, err := poll(fd, unix.POLLOUT, lookAgainMillis)
		if err != nil {
			return err
		}
		unread, err := unix.IoctlGetUint32(fd, unix.TIOCINQ)
		switch {
		case err != nil || unread == 0:
			return err
		case ctx.Err() != nil:
			return ctx.Err()
		case events&unix.POLLERR != 0:
			return unix.EPIPE
		case events&unix.POLLOUT != 0:
			time.Sleep(time.Millisecond)
		}
	}
}

// awaitEmptySocket has no event to wait for. A reader that leaves something
// unread also empties the socket, but gives it an error before that.
func awaitEmptySocket(ctx context.Context, fd int) error {
	for wait := 20 * time.Microsecond; ; wait = min(2*wait, lookAgainMillis*time.Millisecond) {
		unread, err := unix.IoctlGetUint32(fd, unix.SIOCOUTQ)
		if err != nil {
			return err
		}
		fault, err := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_ERROR)
		switch {
		case err != nil:
			return err
		case fault != 0:
			return unix.EPIPE
		case unread == 0:
			return nil
		case ctx.Err() != nil:
			return ctx.Err()
		}
		time.Sleep(wait)
	}
}
