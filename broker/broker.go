// Package broker runs a Leveret node inside a Go program. Many can run in one
// process. For a node in a test, see package brokertest.
package broker

import (
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/leveret/leveret/broker/rig"
	"github.com/leveret/leveret/internal/resource"
	"github.com/leveret/leveret/persist"
	"github.com/leveret/leveret/protocol/socket"
)

const httpShutdownTimeout = 3 * time.Second

var errClosed = errors.New("the node is shutting down")

// Broker is a node. It holds its data folder and its control socket from Start
// to Close, while the rest of it, the app, can stop and start again.
type Broker struct {
	config    Config
	rig       rig.Parts
	storage   persist.Options
	endpoints []*endpoint
	sockets   resource.Sockets
	control   *socket.HTTPServer // or nil
	close     func() error
	ctx       context.Context // ends when the node is to close
	cancel    func()

	// lifecycle is held while the app starts or stops, and during a backup.
	lifecycle longLock
	closed    bool
	app       atomic.Pointer[app] // nil unless it is ready for clients
}

// Start returns a node that is ready for clients.
func Start(config Config) (*Broker, error) { return StartContext(context.Background(), config) }

// StartContext is Start, but stops waiting for a cluster's peers when ctx ends.
func StartContext(ctx context.Context, config Config) (_ *Broker, err error) {
	b := &Broker{rig: rig.From(ctx), lifecycle: newLongLock()}
	b.ctx, b.cancel = context.WithCancel(context.Background())
	defer context.AfterFunc(ctx, b.cancel)()
	b.config, err = config.complete()
	if err != nil {
		return nil, err
	}
	if err := b.config.checkCluster(); err != nil {
		return nil, err
	}
	b.endpoints, err = b.config.endpoints()
	if err != nil {
		return nil, err
	}
	c := &b.config
	b.storage = persist.Options{Dir: c.DataDir, FS: b.rig.Files, Log: c.Log, OnFailure: c.OnFailure, Committing: b.rig.Committing}
	b.shareFiles()
	b.storage.Claim, err = persist.ClaimFolder(b.rig.Files, c.DataDir)
	if err != nil {
		return nil, err
	}
	b.close = sync.OnceValue(b.release)
	if b.rig.Files == nil {
		makePrivate(c.DataDir, c.Log)
		b.startControl()
	}
	if err := b.StartApp(); err != nil {
		return nil, errors.Join(err, b.Close())
	}
	return b, nil
}

// shareFiles divides the process's descriptors between the store and the sockets.
func (b *Broker) shareFiles() {
	const (
		leastTables  = 74 // Pebble's own minimum
		mostTables   = 512
		otherFiles   = 32
		leastSockets = 4
	)
	files := resource.FileLimit()
	b.storage.MaxOpenFiles = min(max(files/8, leastTables), mostTables)
	b.sockets.Limit = int64(max(files-b.storage.MaxOpenFiles-otherFiles, leastSockets))
	b.sockets.Log = b.config.Log
}

// StartApp undoes StopApp, on the same ports. It does nothing to an app that runs.
func (b *Broker) StartApp() error {
	b.lifecycle.Lock()
	defer b.lifecycle.Unlock()
	return b.startApp()
}

// startApp needs b.lifecycle held.
func (b *Broker) startApp() error { return b.startAppUntil(b.ctx) }

// startAppUntil stops waiting for a cluster's peers when ctx ends. It needs b.lifecycle held.
func (b *Broker) startAppUntil(ctx context.Context) error {
	if b.closed {
		return errClosed
	}
	if b.app.Load() != nil {
		return nil
	}
	a := &app{config: &b.config, rig: b.rig, endpoints: b.endpoints, sockets: &b.sockets}
	a.restart = func() { b.restartApp(a, true) }
	a.leave = func() { b.restartApp(a, false) }
	if err := a.start(ctx, b.storage); err != nil {
		return errors.Join(err, a.stop())
	}
	b.app.Store(a)
	b.config.Log.Info().Msg("Server startup complete")
	return nil
}

// StopApp is Close, except that the node keeps its data folder and its control socket.
func (b *Broker) StopApp() error {
	b.lifecycle.Lock()
	defer b.lifecycle.Unlock()
	if a := b.app.Swap(nil); a != nil {
		return a.stop()
	}
	return nil
}

// Close finishes what is being synced, closes the clients' connections with
// 320 and releases the data folder. Further calls return the same result.
func (b *Broker) Close() error { return b.close() }

func (b *Broker) release() error {
	b.cancel()
	b.lifecycle.Lock()
	b.closed = true
	b.lifecycle.Unlock()
	err := b.StopApp()
	if b.control != nil {
		ctx, cancel := context.WithTimeout(context.Background(), httpShutdownTimeout)
		defer cancel()
		err = errors.Join(err, b.control.Shutdown(ctx))
	}
	// Last, or the socket that is removed might be the next node's.
	return errors.Join(err, b.storage.Claim.Close())
}

// Addrs returns the addresses of a protocol: amqp, amqp/ssl, http, https, http/prometheus or https/prometheus.
func (b *Broker) Addrs(protocol string) (all []net.Addr) {
	for _, e := range b.endpoints {
		if e.protocol == protocol {
			all = append(all, e.bound)
		}
	}
	return all
}

// AMQPAddr returns the first address on which the node takes plain AMQP, or nil.
func (b *Broker) AMQPAddr() net.Addr { return first(b.Addrs(amqpProtocol)) }

// HTTPAddr returns the first address on which the node takes plain HTTP, or nil.
func (b *Broker) HTTPAddr() net.Addr { return first(b.Addrs(httpProtocol)) }

func first(addresses []net.Addr) net.Addr {
	if len(addresses) == 0 {
		return nil
	}
	return addresses[0]
}
