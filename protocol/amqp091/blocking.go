package amqp091

import (
	"time"

	"github.com/leveret/leveret/amqp"
)

// probeInterval is how often a blocked connection is sent a heartbeat. Nothing
// is read from it, so only a failed write can show that its client has gone.
const probeInterval = time.Second

type alarm struct {
	reason  string
	cleared chan struct{}
}

// SetAlarm blocks each connection at its next publish, until it is called with
// an empty reason. Calls must not overlap.
func (s *Server) SetAlarm(reason string) {
	switch old := s.alarm.Load(); {
	case old == nil && reason != "":
		s.alarm.Store(&alarm{reason, make(chan struct{})})
	case old != nil && reason == "":
		s.alarm.Store(nil)
		close(old.cleared)
	case old != nil && reason != old.reason:
		s.alarm.Store(&alarm{reason, old.cleared})
	}
}

// Alarm returns the reason for which publishers are blocked, or nothing.
func (s *Server) Alarm() string {
	if a := s.alarm.Load(); a != nil {
		return a.reason
	}
	return ""
}

// mustHoldBack reports whether holdBack has anything to wait for.
func (c *conn) mustHoldBack() bool { return len(c.congested) > 0 || c.server.alarm.Load() != nil }

// holdBack is all the back-pressure there is: the connection is not read while
// its queues are behind with their writes, or an alarm stands. Its deliveries
// and confirms go on, and any of its channels may be closing afterwards.
func (c *conn) holdBack() error {
	c.flush()
	if c.interrupted != nil {
		return c.interrupted
	}
	c.heldBack.Store(true)
	defer c.heldBack.Store(false)
	for len(c.congested) > 0 {
		relieved := c.congested[0]
		if err := c.await(relieved, nil); err != nil {
			return err
		}
		c.congested = c.congested[1:]
	}
	c.congested = nil
	a := c.server.alarm.Load()
	if a == nil {
		return nil
	}
	if c.wantsBlocked {
		c.send(0, &amqp.ConnectionBlocked{Reason: a.reason})
	}
	err := c.awaitProbing(a.cleared)
	if err == nil && c.wantsBlocked {
		c.send(0, &amqp.ConnectionUnblocked{})
	}
	return err
}

// awaitProbing is await for what may take long.
func (c *conn) awaitProbing(done <-chan struct{}) error {
	probe := time.NewTicker(probeInterval)
	defer probe.Stop()
	return c.await(done, probe.C)
}

// await runs what is posted while it waits for done.
func (c *conn) await(done <-chan struct{}, probe <-chan time.Time) error {
	for {
		if err := c.runPosts(); err != nil {
			return err
		}
		if c.writeFailure != nil {
			return c.writeFailure
		}
		select {
		case <-done:
			return nil
		case <-c.posted:
		case <-probe:
			c.replyBytes(amqp.AppendHeartbeat(nil))
		}
	}
}
