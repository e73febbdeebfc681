package broker

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/http"
	"time"

	"github.com/leveret/leveret/auth"
	"github.com/leveret/leveret/auth/internaldb"
	"github.com/leveret/leveret/broker/rig"
	"github.com/leveret/leveret/cluster"
	"github.com/leveret/leveret/internal/resource"
	"github.com/leveret/leveret/internal/version"
	"github.com/leveret/leveret/link"
	"github.com/leveret/leveret/mgmt"
	"github.com/leveret/leveret/persist"
	"github.com/leveret/leveret/protocol/amqp091"
	"github.com/leveret/leveret/protocol/socket"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/session"
	"github.com/leveret/leveret/topology"
	"github.com/leveret/leveret/vhost"
	"github.com/leveret/leveret/vhost/setting"
)

// app is all of a node that lasts from one start to the next stop.
type app struct {
	config    *Config
	rig       rig.Parts
	endpoints []*endpoint
	sockets   *resource.Sockets
	listeners []net.Listener // one for each endpoint
	store     *persist.Store
	budget    *queue.Budget
	topology  *topology.Topology
	cluster   *cluster.Node // nil on a single node
	founded   bool          // this start has founded the cluster
	// The cluster asks for these.
	restart, leave func()
	hub            *session.Hub
	clients        *socket.Server // of all protocols but HTTP
	amqp           *amqp091.Server
	monitor        *resource.Monitor
	http           []*socket.HTTPServer
	trusted        http.Handler
	cutPeers       func() // ends other members' HTTP requests; may be nil
	links          *link.Supervisor
	repairs        mgmt.Repairs
	requests       requests
}

func (a *app) start(ctx context.Context, storage persist.Options) (err error) {
	c := a.config
	storage.Compression = c.Compression
	storage.Wide = c.hasWideStore()
	a.store, err = persist.Open(storage)
	if err != nil {
		return err
	}
	a.budget = newBudget(cmp.Or(a.rig.QueueMemory, c.spareMemory()/3))
	err = a.openTopology(ctx, topology.Options{
		Queues: &queue.Env{Journal: a.store, Store: a.store, Clock: a.rig.Clock, Budget: a.budget},
		Log:    c.Log, DefaultQueueType: setting.QueueType(c.DefaultQueueType),
		EventVHost: c.EventVHost, StatsInterval: c.StatsInterval,
		IsOfFirstRelease: a.store.OpenedInFirstFormat, RaiseFormat: a.store.RaiseFormat,
	})
	if err != nil {
		return err
	}
	for _, e := range a.endpoints {
		l, err := a.listen(e)
		if err != nil {
			return err
		}
		a.listeners = append(a.listeners, a.rig.Watch(l))
	}
	if err := a.seedOnce(); err != nil {
		return err
	}
	c.Log.Info().Str("version", version.Leveret()).Str("data_dir", c.DataDir).Msg("starting Leveret")
	a.startSessions()
	finished := a.startMonitor()
	if a.cluster != nil {
		a.cluster.Follow(a.monitor)
	}
	a.hub.FinishCommits()
	finished()
	a.startLinks()
	a.serve()
	a.warnOfGuest()
	a.rig.Running(&rig.Insides{Store: a.store, Budget: a.budget, Topology: a.topology, Cluster: a.cluster})
	return nil
}

// startSessions makes the hub, with the login backends, and the protocols on it.
func (a *app) startSessions() {
	c := a.config
	var ownersAfter vhost.Owner
	if a.cluster != nil {
		ownersAfter = a.cluster.OwnersAfter()
	}
	logins := &auth.Chain{Backends: []auth.Backend{internaldb.Backend{Directory: a.topology}}, LoopbackUsers: c.LoopbackUsers}
	a.hub = session.NewHub(session.Options{
		Topology: a.topology, Store: a.store, Clock: a.rig.Clock, Log: *cmp.Or(c.ConnectionLog, &c.Log), NodeName: c.NodeName,
		Limits: c.limits(a.sockets.Limit), Logins: logins, SASL: c.Login, OwnersAfter: ownersAfter,
	})
	a.clients = socket.NewServer(a.hub)
	a.amqp = amqp091.New(a.clients, c.amqpOptions())
}

func (a *app) listen(e *endpoint) (net.Listener, error) {
	if a.rig.Listen != nil {
		l := a.rig.Listen(e.address)
		e.bound = l.Addr().(*net.TCPAddr)
		return l, nil
	}
	l, err := e.listen()
	if err != nil {
		return nil, err
	}
	return a.sockets.Listener(l), nil
}

func (a *app) serve() {
	c := a.config
	api, metrics := a.handlers(time.Now())
	for i, e := range a.endpoints {
		switch l := a.listeners[i]; e.protocol {
		case amqpProtocol, amqpsProtocol:
			a.clients.Serve(l, socket.Prelude{Proxy: c.ProxyProtocol, TLS: e.certificates, Timeout: c.TLSHandshakeTimeout}, a.amqp.Serve)
		case httpProtocol, httpsProtocol:
			a.http = append(a.http, socket.ServeHTTP(l, e.certificates, api, c.httpLimits(), c.Log))
		case metricsProtocol, metricsTLSProtocol:
			a.http = append(a.http, socket.ServeHTTP(l, e.certificates, metrics, c.httpLimits(), c.Log))
		default:
			panic("broker: nothing serves the protocol " + e.protocol)
		}
		e.announce(c.Log)
	}
}

// stopGrace leaves a member time for the rest of its stop within the 30 s that supervisors usually allow.
const stopGrace = 15 * time.Second

// stop also undoes a start that failed halfway.
func (a *app) stop() (err error) {
	a.rig.Running(nil)
	if a.cluster != nil {
		a.cluster.BeginStop(stopGrace)
	}
	a.repairs.Close()
	if a.hub != nil {
		a.links.Close() // while the server can still confirm what they have in flight
		ctx, cancel := context.WithTimeout(context.Background(), httpShutdownTimeout)
		defer cancel()
		a.monitor.Stop()
		err = a.clients.Shutdown()
		for _, s := range a.http {
			err = errors.Join(err, s.Shutdown(ctx))
		}
	} else {
		for _, l := range a.listeners {
			err = errors.Join(err, l.Close())
		}
	}
	if a.cutPeers != nil {
		a.cutPeers()
	}
	a.requests.close()
	if a.cluster != nil {
		a.cluster.Close()
	} else if a.topology != nil {
		a.topology.Close()
	}
	if a.store != nil {
		err = errors.Join(err, a.store.Close())
	}
	return err
}
