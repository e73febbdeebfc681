package broker

import (
	"crypto/rand"
	"fmt"
	"slices"

	"github.com/leveret/leveret/auth"
	"github.com/leveret/leveret/topology"
)

// seed stores what the configuration says that the node must have. On a new
// node the first commit is the one that brings its users, so that a start that
// fails or is cut short leaves it new.
func (a *app) seed() error {
	c := a.config
	t := a.topology
	var commands []topology.Command
	if c.Definitions != "" {
		if err := a.importDefinitions(); err != nil {
			return fmt.Errorf("cannot import the definitions: %w", err)
		}
	} else if t.IsNew() {
		s := c.Seed
		if s.Refusal != nil {
			return s.Refusal
		}
		rights := auth.Permission{User: s.User, VHost: s.VHost, Configure: s.Configure, Write: s.Write, Read: s.Read}
		commands = topology.Seed(rights, auth.NewPassword(auth.Algorithm(c.PasswordAlgorithm), s.Password), s.Tags)
	}
	if t.GlobalText(topology.ClusterID) == "" {
		commands = append(commands, topology.GlobalTextParameter(topology.ClusterID, "rabbitmq-cluster-id-"+rand.Text()))
	}
	if c.ClusterName != "" && c.ClusterName != t.GlobalText(topology.ClusterName) {
		commands = append(commands, topology.GlobalTextParameter(topology.ClusterName, c.ClusterName))
	}
	if len(commands) == 0 {
		return nil
	}
	if err := t.DoAll("", commands...); err != nil {
		return fmt.Errorf("cannot store the default user, vhost and cluster name: %w", err)
	}
	return nil
}

func (a *app) warnOfGuest() {
	guest := a.topology.User(auth.Guest)
	reachable := slices.ContainsFunc(a.endpoints, func(e *endpoint) bool { return !e.bound.IP.IsLoopback() })
	if reachable && guest != nil && guest.Password.Matches(auth.Guest) && !slices.Contains(a.config.LoopbackUsers, auth.Guest) {
		a.config.Log.Warn().Msg("anyone who reaches this node can log in as guest, with the password guest: change that password, or give a new node RABBITMQ_DEFAULT_USER and RABBITMQ_DEFAULT_PASS")
	}
}
