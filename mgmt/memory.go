package mgmt

import (
	"bufio"
	"io"
	"math"
	"net/http"
	"time"

	"github.com/leveret/leveret/mgmt/internal/share"
)

// What a request is taken to hold.
const (
	// A JSON body is read, decoded and copied, with garbage at each step.
	memoryPerBodyByte = 6
	// A stream of messages, in either direction, has a batch or a run in hand.
	streamMemory = 2 << 20
	pageMemory   = 24 << 20
	// allMemory is for an answer that grows with the topology, until its size is known.
	allMemory = math.MaxInt32
)

// RequestMemory is the memory that a node's HTTP requests share, whichever listener they come by.
type RequestMemory = share.Share

// NewRequestMemory returns a RequestMemory of so many bytes.
func NewRequestMemory(bytes int64) *RequestMemory { return share.New(bytes) }

// usualBodyBytes bounds a request unless its route says otherwise.
const usualBodyBytes = 1 << 20

// streamedBodyBytes is what a streamed request may hold beside the largest message.
const streamedBodyBytes = 64 << 20

func (a *api) bodyLimit(route route) int64 {
	switch {
	case route.largeBody:
		return a.MaxBodyBytes
	case route.streamed:
		return int64(a.Hub.Limits.MessageSize) + streamedBodyBytes
	}
	return usualBodyBytes
}

// memoryFor estimates what a request will hold, before its body is read.
func (a *api) memoryFor(route route, r *http.Request) int64 {
	if route.streamed {
		return streamMemory
	}
	length := r.ContentLength
	if length < 0 {
		length = measureShortBody(r)
	}
	return route.holds + a.listMemory(route) + min(length, a.bodyLimit(route), math.MaxInt32)*memoryPerBodyByte
}

// measureShortBody reads ahead in a body that comes in chunks, as some clients
// send every body so. For one that is not short it returns the largest length.
func measureShortBody(r *http.Request) int64 {
	const short = 8 << 10
	ahead := bufio.NewReaderSize(r.Body, short)
	r.Body = io.NopCloser(ahead)
	if start, err := ahead.Peek(short); err != nil {
		return int64(len(start))
	}
	return math.MaxInt64
}

// handleWithin handles a request once it has its part of the node's memory. serve gives that back.
func (a *api) handleWithin(route route, r *request) (int, any) {
	cost := a.memoryFor(route, r.Request)
	if cost == 0 {
		return route.handle(r)
	}
	control := http.NewResponseController(r.writer)
	part, err := a.RequestMemory.Take(r.Context(), cost, func(writing bool) { interrupt(control, writing) })
	if err != nil {
		_, _ = io.Copy(io.Discard, r.Body) // a client that is still sending would see a reset instead of the answer
		r.answer.Set("Retry-After", "1")
		return unavailable(err.Error())
	}
	r.memory = part
	r.Body = part.Body(r.Body)
	r.writer = part.Writer(r.writer)
	return route.handle(r)
}

// interrupt breaks off a read or a write. That fails only on a closed connection.
func interrupt(control *http.ResponseController, writing bool) {
	if writing {
		_ = control.SetWriteDeadline(time.Now())
	} else {
		_ = control.SetReadDeadline(time.Now())
	}
}

// keepMemory gives back what the request holds beyond so many bytes, which its answer needs.
// It keeps no more than a list may, so that its reader holds up no one.
func (r *request) keepMemory(bytes int64) {
	if r.memory != nil {
		r.memory.Keep(min(bytes, r.api.RequestMemory.Half()))
	}
}

// encodedAnswer takes a whole answer in one write, as a json.Encoder gives it.
type encodedAnswer struct{ *request }

func (e encodedAnswer) Write(answer []byte) (int, error) {
	e.keepMemory(int64(cap(answer)))
	return e.writer.Write(answer)
}

func (r *request) returnMemory() {
	if r.memory != nil {
		r.memory.Return()
	}
}
