package pipe

import (
	"context"
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// peeker reads a pipe or a local socket, but leaves what it has read in there until
// its next Read. A consume at the other end acknowledges a message only when all
// of it is taken, so it keeps one that publish has read and then fails to publish.
type peeker struct {
	ctx context.Context
	in  *os.File
	// peek does not wait, and returns 0 at the end of the input.
	peek func(fd int, into []byte) (int, error)
	// mayTake waits until what has been read is dealt with, or says why it never will be.
	mayTake func() error
	// peeked counts the bytes that were read and are not taken.
	peeked int
}

// readWithoutTaking returns in as it is, unless that is a pipe or a local socket.
func readWithoutTaking(ctx context.Context, in io.Reader, mayTake func() error) io.Reader {
	file, isFile := in.(*os.File)
	if !isFile {
		return in
	}
	if isLocalSocket(int(file.Fd())) {
		return &peeker{ctx: ctx, in: file, peek: peekAtSocket, mayTake: mayTake}
	}
	if _, err := unix.FcntlInt(file.Fd(), unix.F_GETPIPE_SZ, 0); err == nil {
		return &peeker{ctx: ctx, in: file, peek: peekAtPipe, mayTake: mayTake}
	}
	return in
}

func (p *peeker) Read(into []byte) (int, error) {
	if err := p.mayTake(); err != nil {
		return 0, err
	}
	if _, err := io.CopyN(io.Discard, p.in, int64(p.peeked)); err != nil {
		return 0, err
	}
	p.peeked = 0
	fd := int(p.in.Fd())
	for p.ctx.Err() == nil {
		n, err := p.peek(fd, into)
		switch {
		case errors.Is(err, unix.EAGAIN), errors.Is(err, unix.EINTR):
		case err != nil:
			return 0, err
		case n == 0:
			return 0, io.EOF
		default:
			p.peeked = n
			return n, nil
		}
		if _, err := poll(fd, unix.POLLIN, lookAgainMillis); err != nil {
			return 0, err
		}
	}
	return 0, p.ctx.Err()
}

func peekAtSocket(fd int, into []byte) (int, error) {
	n, _, err := unix.Recvfrom(fd, into, unix.MSG_PEEK|unix.MSG_DONTWAIT)
	return n, err
}

// peekAtPipe goes through a second pipe, as tee copies into nothing else.
func peekAtPipe(fd int, into []byte) (int, error) {
	reader, writer, err := os.Pipe()
	if err != nil {
		return 0, err
	}
	defer func() { _ = errors.Join(reader.Close(), writer.Close()) }()
	n, err := unix.Tee(fd, int(writer.Fd()), len(into), unix.SPLICE_F_NONBLOCK)
	if err != nil {
		return 0, err
	}
	return io.ReadFull(reader, into[:n])
}
