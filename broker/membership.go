package broker

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"time"

	"github.com/rs/zerolog"

	"github.com/leveret/leveret/cluster"
	"github.com/leveret/leveret/persist"
)

const joinPatience = 20 * time.Second

// Detach makes the stopped member in dataDir a single node, with what its own replicas hold.
func Detach(dataDir string) error {
	// Open would make a store where there is none.
	files, err := os.ReadDir(dataDir)
	if err != nil {
		return err
	}
	if len(files) == 0 {
		return fmt.Errorf("data folder %s is empty", dataDir)
	}
	return detach(persist.Options{Dir: dataDir, Log: zerolog.Nop()})
}

func detach(storage persist.Options) error {
	store, err := persist.Open(storage)
	if err != nil {
		return err
	}
	if !store.IsMember() {
		return errors.Join(fmt.Errorf("data folder %s is not that of a cluster's member", storage.Dir), store.Close())
	}
	return errors.Join(cluster.Detach(store), store.Close())
}

func (b *Broker) serveJoin(w http.ResponseWriter, r *http.Request) {
	var body struct{ Address string }
	if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, 1<<10)).Decode(&body); err != nil {
		writeProblem(w, http.StatusBadRequest, "bad_request", err.Error())
		return
	}
	b.serveCommand("join_cluster", func() error { return b.join(body.Address) })(w, r)
}

// join moves a node that is alone in its cluster into that of the member at
// address. If it cannot, the node founds its own again, and has lost nothing.
func (b *Broker) join(address string) error {
	b.lifecycle.Lock()
	defer b.lifecycle.Unlock()
	if b.config.ClusterListen == "" {
		return errors.New("to join a cluster, the node must run with --cluster-listen and --cluster-secret-file")
	}
	if _, port, err := net.SplitHostPort(address); err != nil || port == "" {
		return fmt.Errorf("%q is not the HOST:PORT on which a member listens for its peers", address)
	}
	// RabbitMQ's scripts send stop_app first.
	if err := b.startApp(); err != nil {
		return err
	}
	a := b.app.Load()
	if err := a.checkCanJoin(); err != nil {
		return err
	}
	b.app.Store(nil)
	if err := a.stop(); err != nil {
		return err
	}
	if err := detach(b.storage); err != nil {
		return err
	}
	if err := b.startWithPeer(address); err != nil {
		return errors.Join(err, b.startApp())
	}
	if b.app.Load().founded {
		return fmt.Errorf("%s is this node's own address", address)
	}
	return nil
}

// checkCanJoin refuses a node that has anything to lose.
func (a *app) checkCanJoin() error {
	if len(a.cluster.Members()) > 1 {
		return errors.New("this node is in a cluster with others already")
	}
	for _, v := range a.topology.VHosts() {
		if placed := v.Placed(); len(placed) > 0 {
			return fmt.Errorf("this node has queues, or exchanges that store messages or keys, such as %s: only one with none can join a cluster", placed[0])
		}
	}
	return nil
}

// startWithPeer needs b.lifecycle held.
func (b *Broker) startWithPeer(address string) error {
	ctx, cancel := context.WithTimeout(b.ctx, joinPatience)
	defer cancel()
	b.config.ClusterPeers = address
	err := b.startAppUntil(ctx)
	b.config.ClusterPeers = ""
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("no member at %s took this node in within %v; the node's log says why", address, joinPatience)
	}
	return err
}
