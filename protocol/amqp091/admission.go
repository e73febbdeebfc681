package amqp091

import (
	"fmt"
	"sync"
	"time"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/auth"
	"github.com/leveret/leveret/internal/stats"
	"github.com/leveret/leveret/topology"
)

// census knows the connections that are past their handshake, and holds users
// and vhosts to their limits.
type census struct {
	// Lock order: mu, then the topology's.
	mu                                  sync.Mutex
	open                                map[*conn]struct{}
	vhostConns, userConns, userChannels counter
}

type counter map[string]int

func (c counter) add(name string, n int) {
	if c[name] += n; c[name] == 0 {
		delete(c, name)
	}
}

// rights is what a connection's user may do, as of an epoch of the topology.
type rights struct {
	epoch   uint64
	account *auth.User
	grant   *auth.Grant
}

// rights is for the reading goroutine.
func (c *conn) rights() *rights {
	if c.unrestricted != nil {
		return c.unrestricted
	}
	t := c.server.Topology
	if epoch := t.Epoch(); c.known.grant == nil || c.known.epoch != epoch {
		c.known = rights{epoch, t.User(c.user), t.Grant(c.user, c.vhost.Name())}
		if c.known.account == nil { // it was deleted, and the connection is about to end
			c.known.account = &auth.User{Name: c.user}
		}
	}
	return &c.known
}

// admit looks the vhost and the user up under the census's lock, so that a
// deletion of either is seen here or else finds the connection.
func (s *Server) admit(c *conn, name string) error {
	s.census.mu.Lock()
	defer s.census.mu.Unlock()
	settings, exists := s.Topology.VHostSettings(name)
	if c.vhost = s.Topology.VHost(name); c.vhost == nil || !exists {
		return amqp.Errorf(amqp.NotAllowed, "vhost %s not found", name)
	}
	refused := fmt.Sprintf("access to vhost '%s' refused for user '%s'", name, c.user)
	user := c.rights().account
	switch _, permitted := c.rights().grant.Permission(); {
	case len(s.census.open) >= s.Limits.Connections:
		return amqp.Errorf(amqp.NotAllowed, "connection refused: node connection limit (%d) is reached", s.Limits.Connections)
	case settings.Limits.Reached(auth.MaxConnections, s.census.vhostConns[name]):
		return amqp.Errorf(amqp.NotAllowed, "%s: connection limit (%d) is reached", refused, settings.Limits[auth.MaxConnections])
	case user.Limits.Reached(auth.MaxConnections, s.census.userConns[c.user]):
		return amqp.Errorf(amqp.NotAllowed, "connection refused for user '%s': user connection limit (%d) is reached",
			c.user, user.Limits[auth.MaxConnections])
	case !permitted:
		return amqp.Errorf(amqp.NotAllowed, "%s", refused)
	}
	c.channels, c.openedAt, c.meter = map[uint16]*channel{}, s.Clock.Now(), c.vhost.ConnectionMeter(&c.octets)
	c.octets.meter.Store(c.meter)
	s.census.open[c] = struct{}{}
	s.census.vhostConns.add(name, 1)
	s.census.userConns.add(c.user, 1)
	s.Topology.Meters().Churn.Add(stats.ConnectionOpened, 1)
	return nil
}

func (s *Server) dismiss(c *conn) {
	s.census.mu.Lock()
	defer s.census.mu.Unlock()
	delete(s.census.open, c)
	s.census.vhostConns.add(c.vhost.Name(), -1)
	s.census.userConns.add(c.user, -1)
	s.Topology.Meters().Churn.Add(stats.ConnectionClosed, 1)
}

func (s *Server) admitChannel(user *auth.User) error {
	s.census.mu.Lock()
	defer s.census.mu.Unlock()
	if user.Limits.Reached(auth.MaxChannels, s.census.userChannels[user.Name]) {
		return amqp.Errorf(amqp.NotAllowed, "number of channels opened for user '%s' has reached the maximum allowed user limit of (%d)",
			user.Name, user.Limits[auth.MaxChannels])
	}
	s.census.userChannels.add(user.Name, 1)
	s.Topology.Meters().Churn.Add(stats.ChannelOpened, 1)
	return nil
}

func (s *Server) dismissChannel(user string) {
	s.census.mu.Lock()
	defer s.census.mu.Unlock()
	s.census.userChannels.add(user, -1)
	s.Topology.Meters().Churn.Add(stats.ChannelClosed, 1)
}

func (s *Server) revoke(r topology.Revocation) {
	for _, c := range s.Connections() {
		if r.CutOff {
			c.Close("the node was cut off from its cluster, and its transient queues are gone")
		} else if c.conn.user == r.User {
			c.Close(fmt.Sprintf("user '%s' is deleted", r.User))
		} else if c.conn.vhost.Name() == r.VHost {
			c.Close(fmt.Sprintf("vhost '%s' is deleted", r.VHost))
		}
	}
}

// Close ends the connection with 320, even if its client reads nothing.
func (h Connection) Close(reason string) {
	c := h.conn
	if c.evicted.CompareAndSwap(false, true) {
		_ = c.sock.SetWriteDeadline(time.Now().Add(closeTimeout)) // fails only on a closed socket
		c.post(func() error { return refuse(amqp.Errorf(amqp.ConnectionForced, "%s", reason), 0) })
	}
}
