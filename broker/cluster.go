package broker

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"

	"github.com/leveret/leveret/cluster"
	"github.com/leveret/leveret/cluster/mesh"
	"github.com/leveret/leveret/internal/textfile"
	"github.com/leveret/leveret/topology"
)

const (
	maxSecretBytes = 4 << 10
	// goodSecretBytes is the least that is not warned of.
	goodSecretBytes = 16
)

func (c *Config) peers() []string {
	return strings.FieldsFunc(c.ClusterPeers, func(r rune) bool { return r == ',' || r == ' ' })
}

func (c *Config) checkCluster() error {
	if c.ClusterListen == "" {
		if c.ClusterPeers != "" || c.ClusterSecretFile != "" || c.Discovery != nil {
			return errors.New("a node in a cluster needs --cluster-listen")
		}
		return nil
	}
	if c.ClusterSecretFile == "" && c.ClusterSecret == "" {
		return errors.New("a node in a cluster needs --cluster-secret-file")
	}
	if d := c.Discovery; d != nil && (d.Find == nil || d.Size < 1) {
		return errors.New("the discovery of peers needs a function that finds them, and their number")
	}
	peers := c.peers()
	for i, address := range peers {
		if err := checkClusterAddress(address); err != nil {
			return err
		}
		if slices.Contains(peers[:i], address) {
			return fmt.Errorf("the cluster peer %s is listed twice", address)
		}
	}
	return checkClusterAddress(c.ClusterListen)
}

func checkClusterAddress(address string) error {
	_, port, err := net.SplitHostPort(address)
	if err != nil || port == "" || port == "0" {
		return fmt.Errorf("the cluster address %q is not HOST:PORT with a fixed port", address)
	}
	return nil
}

func (a *app) clusterNetwork() (mesh.Network, error) {
	if a.rig.ClusterNetwork != nil {
		return a.rig.ClusterNetwork, nil
	}
	c := a.config
	secret, err := c.clusterSecret()
	if err != nil {
		return nil, err
	}
	if len(secret) < goodSecretBytes {
		c.Log.Warn().Msg("the cluster secret is short: whoever can reach the cluster port can try to guess it. Use 16 random characters or more")
	}
	return mesh.Secure(c.ClusterListen, secret)
}

func (c *Config) clusterSecret() (string, error) {
	if c.ClusterSecretFile == "" {
		return c.ClusterSecret, nil
	}
	text, err := textfile.Read(c.ClusterSecretFile, maxSecretBytes)
	if err != nil {
		return "", fmt.Errorf("cannot read the cluster secret: %w", err)
	}
	secret := strings.TrimSpace(string(text))
	if secret == "" {
		return "", fmt.Errorf("the cluster secret in %s is empty", c.ClusterSecretFile)
	}
	return secret, nil
}

// openTopology is that of a single node, or of a member.
func (a *app) openTopology(ctx context.Context, o topology.Options) error {
	c := a.config
	if a.store.IsCopy() {
		return fmt.Errorf("data folder %s is a copy of a cluster's member, which would undo what that member has promised since. "+
			"If the cluster runs, start on an empty folder; if it is lost, see leveret detach --help", c.DataDir)
	}
	if c.ClusterListen == "" {
		return a.openSingle(o)
	}
	return a.startMember(ctx, o)
}

func (a *app) openSingle(o topology.Options) (err error) {
	dir := a.config.DataDir
	if a.store.IsMember() {
		return fmt.Errorf("data folder %s is that of a cluster's member: give --cluster-listen and --cluster-secret-file, or see leveret detach --help", dir)
	}
	o.Stored = a.store.Definitions
	a.topology, err = topology.Open(o)
	if err != nil {
		return fmt.Errorf("data folder %s: %w", dir, err)
	}
	return nil
}

func (a *app) startMember(ctx context.Context, o topology.Options) error {
	c := a.config
	network, err := a.clusterNetwork()
	if err != nil {
		return err
	}
	options := cluster.Options{
		Name: c.NodeName, Network: network, Listen: c.ClusterListen, Peers: c.peers(), Store: a.store, Log: c.Log, Topology: o,
		DiskFreeLimit: c.DiskFreeLimit, Seed: a.seedFounder, Restart: func() { go a.restart() }, Removed: func() { go a.leave() },
		LogForTheAbsent: a.rig.LogForTheAbsent,
	}
	if c.ClusterPeers == "" && c.Discovery != nil {
		waiting := &lobby{app: a}
		defer waiting.close()
		options.Discovery = c.Discovery
		options.Waiting = waiting.wait
	}
	a.cluster, err = cluster.Start(ctx, options)
	if err != nil {
		a.topology = nil // seedFounder may have set one, which the cluster has closed
		return err
	}
	a.topology = a.cluster.Topology()
	return nil
}

// seedFounder names the cluster, as each node would otherwise give its own name.
func (a *app) seedFounder(single *topology.Topology) error {
	a.topology = single
	a.founded = true
	if err := a.seed(); err != nil || single.GlobalText(topology.ClusterName) != "" {
		return err
	}
	return single.DoAll("", topology.GlobalTextParameter(topology.ClusterName, a.config.NodeName))
}

// seedOnce lets a member start that has no majority yet, or no one could be the first.
func (a *app) seedOnce() error {
	switch {
	case a.founded:
		return nil
	case a.cluster == nil || a.cluster.InMajority():
		return a.seed()
	case a.config.Definitions != "":
		a.config.Log.Warn().Str("file", a.config.Definitions).Msg("the definitions are not imported, as the node is not in touch with a majority")
	}
	return nil
}

// restartApp acts only on the app that asked.
func (b *Broker) restartApp(a *app, again bool) {
	b.lifecycle.Lock()
	defer b.lifecycle.Unlock()
	if !b.app.CompareAndSwap(a, nil) {
		return
	}
	err := a.stop()
	if again && err == nil {
		err = b.startApp()
	}
	if err != nil && b.ctx.Err() == nil {
		b.config.Log.Error().Err(err).Msg("the node cannot start again")
	}
}
