package link

import (
	"context"
	"errors"

	"github.com/leveret/leveret/link/dial"
	"github.com/leveret/leveret/topology/linkspec"
)

// Backlog is what deleting a link's parameter would take with it.
type Backlog struct {
	ID
	// Ready counts the messages that wait in its buffers. Those that it has taken from there are in its status.
	Ready int64
	// Deletes is false if no queue goes with the link.
	Deletes bool
	// Shelf names the queue of this broker that has messages of the link, if any. It is not deleted.
	Shelf string
	// Err says why some could not be counted.
	Err error
}

// Backlogs asks the sources of the chosen links, also of paused ones and of those that are gone.
func (s *Supervisor) Backlogs(ctx context.Context, chosen func(Spec) bool) (all []Backlog) {
	counter := counter{dialer: s.options.Dialer, conns: map[string]*dial.Conn{}, failures: map[string]error{}}
	defer counter.close()
	for _, link := range s.specs(chosen) {
		all = append(all, s.backlogOf(ctx, link, &counter))
	}
	return all
}

func (s *Supervisor) backlogOf(ctx context.Context, link Spec, counter *counter) Backlog {
	backlog := Backlog{ID: link.ID}
	if s.hasShelf(link.ID) {
		backlog.Shelf = link.shelfName()
	}
	buffers := s.notes.buffers(link.ID).Buffers
	if len(buffers) == 0 && link.HasBuffer && !s.notes.stores() {
		backlog.Deletes = true
		backlog.Err = errOnAnotherNode
	}
	for _, b := range buffers {
		uris, keep := s.notes.access(link.ID, b)
		if keep {
			continue
		}
		backlog.Deletes = true
		ready, err := counter.count(ctx, uris, b)
		backlog.Ready += ready
		if err != nil {
			backlog.Err = err
		}
	}
	return backlog
}

var errOnAnotherNode = errors.New("until all nodes are upgraded, only the link's own node knows its queue")

// counter connects once for each definition, as an upstream may have thousands of links.
type counter struct {
	dialer   dial.Dialer
	conns    map[string]*dial.Conn
	failures map[string]error
}

func (c *counter) count(ctx context.Context, uris []linkspec.URI, b Buffer) (ready int64, err error) {
	at := c.conns[b.Definition]
	err = c.failures[b.Definition]
	if at == nil && err == nil {
		at, err = c.dialer.Dial(ctx, "Counting a link's backlog", uris)
		c.conns[b.Definition] = at
		c.failures[b.Definition] = err
	}
	if isVHostGone(err) {
		return 0, nil
	}
	if err != nil {
		return 0, err
	}
	stopCutting := context.AfterFunc(ctx, at.Cut)
	defer stopCutting()
	found, err := b.count(at)
	return found.ready, err
}

func (c *counter) close() {
	for _, at := range c.conns {
		if at != nil {
			_ = at.Close() // it holds nothing
		}
	}
}
