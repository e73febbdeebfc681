package session

import (
	"fmt"
	"sync"

	"github.com/rs/zerolog"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/auth"
	"github.com/leveret/leveret/internal/stats"
	"github.com/leveret/leveret/topology"
)

// census knows the sessions that are open, and holds users and vhosts to their limits.
type census struct {
	// Lock order: mu, then the topology's.
	mu               sync.Mutex
	open             map[*Session]struct{}
	vhostConnections counter
	userConnections  counter
	userChannels     counter
}

type counter map[string]int

func (c counter) add(name string, n int) {
	c[name] += n
	if c[name] == 0 {
		delete(c, name)
	}
}

// Open lets a client that has logged in into a vhost.
func (s *Session) Open(vhostName string, client Client) error {
	s.client = client
	if err := s.hub.admit(s, vhostName); err != nil {
		return err
	}
	s.watchExpiry()
	s.Log(zerolog.InfoLevel).Msg("connection opened")
	s.announceConnection("connection.created")
	return nil
}

// admit looks the vhost and the rights up under the census's lock, so that a
// deletion of either is seen here or else finds the session.
func (h *Hub) admit(s *Session, vhostName string) error {
	h.census.mu.Lock()
	defer h.census.mu.Unlock()
	settings, exists := h.Topology.VHostSettings(vhostName)
	s.vhost = h.Topology.VHost(vhostName)
	if s.vhost == nil || !exists {
		return amqp.Errorf(amqp.NotAllowed, "vhost %s not found", vhostName)
	}
	if err := h.checkEntry(s, settings.Limits); err != nil {
		return err
	}
	s.channels = map[uint16]*Channel{}
	s.openedAt = h.Clock.Now()
	s.meter = s.vhost.Meters().Connection(&s.octets)
	s.octets.meter.Store(s.meter)

	h.census.open[s] = struct{}{}
	h.census.vhostConnections.add(vhostName, 1)
	h.census.userConnections.add(s.principal.Name, 1)
	h.Topology.Meters().Churn.Add(stats.ConnectionOpened, 1)
	return nil
}

// checkEntry needs census.mu held.
func (h *Hub) checkEntry(s *Session, vhostLimits auth.Limits) error {
	user := s.principal.Name
	userLimits := s.rights().account.Limits
	_, permitted := s.rights().grant.Permission()
	switch name := s.vhost.Name(); {
	case len(h.census.open) >= h.Limits.Connections:
		return amqp.Errorf(amqp.NotAllowed, "connection refused: node connection limit (%d) is reached", h.Limits.Connections)
	case vhostLimits.Reached(auth.MaxConnections, h.census.vhostConnections[name]):
		return amqp.Errorf(amqp.NotAllowed, "access to vhost '%s' refused for user '%s': connection limit (%d) is reached",
			name, user, vhostLimits[auth.MaxConnections])
	case userLimits.Reached(auth.MaxConnections, h.census.userConnections[user]):
		return amqp.Errorf(amqp.NotAllowed, "connection refused for user '%s': user connection limit (%d) is reached",
			user, userLimits[auth.MaxConnections])
	case !permitted:
		return amqp.Errorf(amqp.NotAllowed, "access to vhost '%s' refused for user '%s'", name, user)
	}
	return nil
}

func (h *Hub) dismiss(s *Session) {
	h.census.mu.Lock()
	defer h.census.mu.Unlock()
	delete(h.census.open, s)
	h.census.vhostConnections.add(s.vhost.Name(), -1)
	h.census.userConnections.add(s.principal.Name, -1)
	h.Topology.Meters().Churn.Add(stats.ConnectionClosed, 1)
}

func (h *Hub) admitChannel(s *Session) error {
	user := s.principal.Name
	limits := s.rights().account.Limits
	h.census.mu.Lock()
	defer h.census.mu.Unlock()
	if limits.Reached(auth.MaxChannels, h.census.userChannels[user]) {
		return amqp.Errorf(amqp.NotAllowed, "number of channels opened for user '%s' has reached the maximum allowed user limit of (%d)",
			user, limits[auth.MaxChannels])
	}
	h.census.userChannels.add(user, 1)
	h.Topology.Meters().Churn.Add(stats.ChannelOpened, 1)
	return nil
}

func (h *Hub) dismissChannel(s *Session) {
	h.census.mu.Lock()
	defer h.census.mu.Unlock()
	h.census.userChannels.add(s.principal.Name, -1)
	h.Topology.Meters().Churn.Add(stats.ChannelClosed, 1)
}

// revoke ends the sessions that a deletion has left without a user or a vhost.
func (h *Hub) revoke(r topology.Revocation) {
	deletedUser := auth.Ticket{Backend: auth.InternalBackend, Data: r.User}
	for _, c := range h.Connections() {
		switch s := c.session; {
		case r.CutOff:
			s.evict("the node was cut off from its cluster, and its transient queues are gone")
		case s.principal.Ticket == deletedUser:
			s.evict(fmt.Sprintf("user '%s' is deleted", r.User))
		case s.vhost.Name() == r.VHost:
			s.evict(fmt.Sprintf("vhost '%s' is deleted", r.VHost))
		}
	}
}

// watchExpiry ends the session when its login runs out.
func (s *Session) watchExpiry() {
	expiry := s.principal.Expiry
	if expiry.IsZero() {
		return
	}
	now := s.hub.Clock.Now()
	s.stopExpiry = s.hub.Clock.AfterFunc(now, expiry.Sub(now), func() {
		s.evict(fmt.Sprintf("the login of user '%s' has expired", s.principal.Name))
	})
}

// evict ends the session with CONNECTION_FORCED, even if its client reads nothing. Any goroutine may call it.
func (s *Session) evict(reason string) {
	if !s.evicted.CompareAndSwap(false, true) {
		return
	}
	s.wire.LimitWrites()
	s.Post(func() error { return Refuse(amqp.Errorf(amqp.ConnectionForced, "%s", reason), 0) })
}
