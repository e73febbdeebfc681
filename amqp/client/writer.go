package client

import (
	"net"
	"sync"
	"time"
)

const (
	// maxUnsent is how many bytes may gather while a write is under way.
	maxUnsent = 256 << 10
	// lastWordTimeout is how long the answer to the broker's close has to leave.
	lastWordTimeout = time.Second
)

// writer gathers frames while a write is under way, so that many messages share
// a system call. It sets no deadline: a broker under an alarm reads nothing for
// as long as that lasts, and the reader notices one that has died.
type writer struct {
	sock net.Conn
	fail func(error)

	mu      sync.Mutex
	changed sync.Cond
	err     error
	unsent  []byte // whole frames
	spare   []byte
	writing bool
}

func (w *writer) init(sock net.Conn, fail func(error)) {
	w.sock = sock
	w.fail = fail
	w.changed.L = &w.mu
}

// awaitRoom returns when more frames may be added, or nothing can be sent any more.
func (w *writer) awaitRoom() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for len(w.unsent) >= maxUnsent && w.err == nil {
		w.changed.Wait()
	}
}

// add has build append whole frames. It never waits, and reports whether the socket still works.
func (w *writer) add(build func(frames []byte) []byte) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.err != nil {
		return false
	}
	w.unsent = build(w.unsent)
	if !w.writing {
		w.writing = true
		go w.send()
	}
	return true
}

func (w *writer) post(frame []byte) {
	w.add(func(frames []byte) []byte { return append(frames, frame...) })
}

func (w *writer) send() {
	for batch := w.nextBatch(nil); batch != nil; batch = w.nextBatch(batch) {
		if _, err := w.sock.Write(batch); err != nil {
			// The reader ends the connection, as it may yet find the broker's reason for hanging up.
			w.stop(err)
			time.AfterFunc(lastWordTimeout, func() { w.fail(err) })
		}
	}
}

// nextBatch takes back the buffer that was written, and returns nil if there is no more to write.
func (w *writer) nextBatch(written []byte) []byte {
	w.mu.Lock()
	defer w.mu.Unlock()
	defer w.changed.Broadcast()
	if written != nil {
		w.spare = written[:0]
	}
	if len(w.unsent) == 0 || w.err != nil {
		w.writing = false
		return nil
	}
	batch := w.unsent
	w.unsent = w.spare
	w.spare = nil
	return batch
}

func (w *writer) idle() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return !w.writing
}

// flush gives what is unsent a moment to leave.
func (w *writer) flush() {
	patience := time.AfterFunc(lastWordTimeout, func() { w.stop(ErrClosed) })
	defer patience.Stop()
	w.mu.Lock()
	defer w.mu.Unlock()
	for w.writing && w.err == nil {
		w.changed.Wait()
	}
}

func (w *writer) stop(cause error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.err == nil {
		w.err = cause
	}
	w.changed.Broadcast()
}
