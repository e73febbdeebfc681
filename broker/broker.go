// Package broker assembles a Leveret node from its parts, starts it and stops it.
package broker

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"sync"
	"time"

	"github.com/leveret/leveret/internal/auth"
	"github.com/leveret/leveret/internal/clock"
	"github.com/leveret/leveret/internal/resource"
	"github.com/leveret/leveret/internal/server"
	"github.com/leveret/leveret/internal/topology"
	"github.com/leveret/leveret/internal/version"
	"github.com/leveret/leveret/mgmt"
	"github.com/leveret/leveret/persist"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost"
)

const (
	httpTimeout         = 30 * time.Second
	httpShutdownTimeout = 3 * time.Second
)

// Broker is a running node.
type Broker struct {
	config       Config
	store        *persist.Store
	topology     *topology.Topology
	amqp         *server.Server
	http         *http.Server
	amqpListener net.Listener
	httpListener net.Listener
	sockets      resource.Sockets
	monitor      *resource.Monitor
	stopControl  func() error
	close        func() error
}

// Start returns a node that is ready for clients.
func Start(config Config) (*Broker, error) { return start(config, persist.Options{}) }

func start(config Config, storage persist.Options) (_ *Broker, err error) {
	b := &Broker{}
	if b.config, err = config.complete(); err != nil {
		return nil, err
	}
	b.close = sync.OnceValue(b.stop)
	defer func() {
		if err != nil {
			err = errors.Join(err, b.Close())
		}
	}()
	b.shareFiles(&storage)
	if err := b.openStore(storage); err != nil {
		return nil, err
	}
	if b.amqpListener, err = b.listen("AMQP", b.config.AMQPListen); err != nil {
		return nil, err
	}
	if b.httpListener, err = b.listen("HTTP", b.config.HTTPListen); err != nil {
		return nil, err
	}
	if storage.FS == nil {
		b.stopControl = startControl(b.config.DataDir, b.store, b.config.Log)
	}
	b.config.Log.Info().Str("version", version.Leveret()).Str("data_dir", b.config.DataDir).Msg("starting Leveret")
	b.serveAMQP()
	b.serveHTTP()
	b.config.Log.Info().Msg("Server startup complete")
	return b, nil
}

func (b *Broker) openStore(storage persist.Options) (err error) {
	c := &b.config
	storage.Dir, storage.Log, storage.OnFailure = c.DataDir, c.Log, c.OnFailure
	if b.store, err = persist.Open(storage); err != nil {
		return err
	}
	b.topology, err = topology.Open(topology.Options{
		Queues: &queue.Env{Journal: b.store, Store: b.store, Clock: clock.System{}, Budget: queue.NewBudget(c.QueueMemory)},
		Log:    c.Log, DefaultQueueType: vhost.QueueType(c.DefaultQueueType), Stored: b.store.Definitions,
		EventVHost: "/", LoopbackUsers: []string{auth.Guest},
	})
	if err == nil && b.topology.IsNew() {
		everything := auth.Permission{User: auth.Guest, VHost: "/", Configure: ".*", Write: ".*", Read: ".*"}
		err = b.topology.DoAll("", topology.Seed(everything, auth.NewPassword(auth.SHA256, auth.Guest), []string{auth.Administrator})...)
	}
	if err != nil {
		return fmt.Errorf("data folder %s: %w", c.DataDir, err)
	}
	return nil
}

func (b *Broker) listen(protocol, address string) (net.Listener, error) {
	l, err := net.Listen("tcp", address)
	if failed := (*net.OpError)(nil); errors.As(err, &failed) {
		err = failed.Err
	}
	if err != nil {
		return nil, fmt.Errorf("cannot listen for %s on %s: %w", protocol, address, err)
	}
	return b.sockets.Listener(l.(*net.TCPListener)), nil
}

// shareFiles divides the process's descriptors between the store and the sockets.
func (b *Broker) shareFiles(storage *persist.Options) {
	const leastTables, mostTables, otherFiles, leastSockets = 74, 512, 32, 4
	files := resource.FileLimit()
	storage.MaxOpenFiles = min(max(files/8, leastTables), mostTables)
	b.sockets.Limit, b.sockets.Log = int64(max(files-storage.MaxOpenFiles-otherFiles, leastSockets)), b.config.Log
}

func (b *Broker) announce(protocol string, l net.Listener) {
	b.config.Log.Info().Str("protocol", protocol).Stringer("address", l.Addr()).Msgf("started TCP listener on %s", l.Addr())
}

func (b *Broker) serveAMQP() {
	c := &b.config
	host, err := os.Hostname()
	if err != nil {
		host = "localhost"
	}
	b.amqp = server.New(server.Options{
		Topology: b.topology, Store: b.store, Clock: clock.System{}, Log: c.Log, NodeName: "leveret@" + host,
		Limits: c.limits(b.sockets.Limit),
	})
	b.startMonitor()
	b.amqp.Serve(b.amqpListener)
	b.announce("amqp", b.amqpListener)
}

func (b *Broker) serveHTTP() {
	b.http = &http.Server{
		Handler: mgmt.NewHandler(mgmt.Node{
			Topology: b.topology, Server: b.amqp, Store: b.store, Monitor: b.monitor, Sockets: &b.sockets, Log: b.config.Log,
			Started: time.Now(), DataDir: b.config.DataDir, Listeners: b.listeners, MaxBodyBytes: 20 << 20, PasswordAlgorithm: auth.SHA256,
		}),
		ErrorLog:    log.New(b.config.Log, "", 0),
		ReadTimeout: httpTimeout, WriteTimeout: httpTimeout,
	}
	go func() {
		if err := b.http.Serve(b.httpListener); !errors.Is(err, http.ErrServerClosed) {
			b.config.Log.Error().Err(err).Msg("the HTTP listener has stopped")
		}
	}()
	b.announce("http", b.httpListener)
}

func (b *Broker) listeners() []mgmt.Listener {
	return []mgmt.Listener{{Protocol: "amqp", Address: b.AMQPAddr().(*net.TCPAddr)}, {Protocol: "http", Address: b.HTTPAddr().(*net.TCPAddr)}}
}

// AMQPAddr returns the address on which the node takes AMQP connections.
func (b *Broker) AMQPAddr() net.Addr { return b.amqpListener.Addr() }

// HTTPAddr returns the address on which the node takes HTTP requests.
func (b *Broker) HTTPAddr() net.Addr { return b.httpListener.Addr() }

// Close finishes what is being synced, closes the clients' connections with
// 320 and releases the data folder. Further calls return the same result.
func (b *Broker) Close() error { return b.close() }

// stop also undoes a start that failed halfway.
func (b *Broker) stop() (err error) {
	if b.amqp != nil {
		ctx, cancel := context.WithTimeout(context.Background(), httpShutdownTimeout)
		defer cancel()
		b.monitor.Stop()
		if err = b.amqp.Shutdown(); b.http.Shutdown(ctx) != nil {
			err = errors.Join(err, b.http.Close())
		}
	} else if b.amqpListener != nil {
		err = b.amqpListener.Close()
	}
	if b.stopControl != nil {
		err = errors.Join(err, b.stopControl())
	}
	if b.topology != nil {
		b.topology.Close()
	}
	if b.store != nil {
		err = errors.Join(err, b.store.Close())
	}
	return err
}
