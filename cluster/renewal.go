package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/cluster/mesh"
	"github.com/leveret/leveret/cluster/replica"
	"github.com/leveret/leveret/internal/wire"
	"github.com/leveret/leveret/persist"
)

// A renewal gives a member a new replica of the topology, in place of one that
// is damaged. The new one has another id, so nothing votes as one that it has
// forgotten. The member keeps its own id, and with it its replicas of queues.
//
// A member asks for one at each start on a damaged topology. One that finds the
// damage while it runs asks at once, while its vote can still help to commit that.

const (
	renewalPause = time.Second
	// A renewal puts its generation above so many bits of the boot number and the
	// promise count, and so passes any earlier value that the member has forgotten.
	generationShift = 40
)

// renewal is void unless it is the member's next, as it may be applied long after its sender has given up.
type renewal struct {
	Node       mesh.NodeID
	Generation uint64
}

type renewalRequest struct {
	renewal
	// Start is what a member that starts has stored, unless that is in doubt.
	Start *mesh.PromiseCount `cbor:",omitempty"`
	// ByName says that the asker has lost its identity, and knows no more than its name.
	ByName bool `cbor:",omitempty"`
}

// unreadableError is why a stored topology cannot be restored.
type unreadableError struct{ error }

func (e unreadableError) Unwrap() error { return e.error }

// loadIdentity first renews the topology, if that or the identity is damaged.
func (n *Node) loadIdentity(ctx context.Context, unreadable error) error {
	store := n.options.Store
	var lost error
	if wire.Decode(store.Identity(), &n.identity) != nil {
		n.identity = identity{}
		lost = errors.New("the record of which member this is, is lost")
	}
	// The store knows of a bad block only once it has been read.
	addresses := n.storedAddresses()
	ofLog := replica.CheckTopology(store)
	ofBlock := store.Damaged(persist.TopologyGroup)
	damage := cmp.Or(ofBlock, lost, ofLog, unreadable)
	if damage == nil {
		return nil
	}
	if err := n.claim(n.options.Name, n.options.Listen); err != nil {
		return err
	}
	if len(addresses) == 0 {
		return fmt.Errorf("the cluster's own records are damaged: %w. Give another member's address in --cluster-peers; "+
			"if there is none, see leveret check --help", damage)
	}
	n.reportTopology(damage)

	var block *persist.DamageError
	countIsSure := lost == nil && (!errors.As(ofBlock, &block) || !block.OfIdentity)
	request := renewalRequest{ByName: lost != nil}
	if countIsSure {
		request.Start = new(n.loadCounts())
	}
	granted, err := n.awaitRenewal(ctx, addresses, request)
	if err != nil {
		return err
	}
	n.adopt(granted, countIsSure)
	store.Write(func(w persist.ReplicaWriter) {
		w.Wipe(persist.TopologyGroup)
		w.SetIdentity(wire.Encode(n.identity))
	})
	store.Mended(persist.TopologyGroup, ofBlock)
	return nil
}

// storedAddresses returns all at which another member may be. It reads every definition.
func (n *Node) storedAddresses() []string {
	addresses := slices.Clone(n.options.Peers)
	for id, address := range n.Contacts {
		if id != n.Self {
			addresses = append(addresses, address)
		}
	}
	_ = n.options.Store.Definitions(func(key string, value []byte) error { // only this function could fail
		var m Member
		if strings.HasPrefix(key, memberKind) && wire.Decode(value, &m) == nil && m.Name != n.options.Name {
			addresses = append(addresses, m.Address)
		}
		return nil
	})
	slices.Sort(addresses)
	return slices.Compact(addresses)
}

// adopt takes what a renewal says. A count that is sure stays, so that an older copy of the folder is still known for one.
func (n *Node) adopt(granted identity, countIsSure bool) {
	n.Cluster = granted.Cluster
	n.Self = granted.Self
	n.Contacts = granted.Contacts
	n.Generation = granted.Generation
	n.Boot = granted.Generation << generationShift
	if !countIsSure {
		n.Counts = cmp.Or(n.Counts, new(promiseCounts))
		n.Counts.Own = granted.Generation << generationShift
	}
}

// tickRenewal asks for one, once, for a node that runs. It needs the lock.
func (n *Node) tickRenewal() {
	if !n.topologyIsDamaged || n.isRenewing || n.mesh.Level() < mesh.SecondLevel {
		return
	}
	n.isRenewing = true
	addresses := slices.Collect(maps.Values(n.Contacts))
	for _, m := range n.members {
		addresses = append(addresses, m.Address)
	}
	n.working.Go(func() {
		_, _ = n.awaitRenewal(n.ctx, addresses, renewalRequest{}) // it fails only if the node stops, or is removed
	})
}

// awaitRenewal asks each address in turn, until one grants it or the cluster has no place for this node.
func (n *Node) awaitRenewal(ctx context.Context, addresses []string, request renewalRequest) (identity, error) {
	for logged := time.Now(); ; {
		var reasons []string
		for _, address := range addresses {
			granted, err := n.askToRenew(ctx, address, request)
			if err == nil || mesh.IsExpulsion(err) {
				return granted, err
			}
			reasons = append(reasons, err.Error())
		}
		if time.Since(logged) >= waitingLogged {
			logged = time.Now()
			n.options.Log.Warn().Str("reason", strings.Join(reasons, "; ")).Msg("waiting for the other members to replace this node's damaged topology. " +
				"If they can have no majority without it, see leveret detach --help")
		}
		if err := sleep(ctx, renewalPause); err != nil {
			return identity{}, err
		}
	}
}

func (n *Node) askToRenew(ctx context.Context, address string, request renewalRequest) (identity, error) {
	s, err := n.ask(ctx, address, enquiry{})
	if err != nil {
		return identity{}, err
	}
	own := slices.IndexFunc(s.Members, func(m Member) bool { return m.ID == n.Self || request.ByName && m.Name == n.options.Name })
	switch {
	case s.Cluster == "" || s.Cluster != n.Cluster && !request.ByName:
		return identity{}, fmt.Errorf("%s is not in this node's cluster", address)
	case s.Members == nil:
		return identity{}, fmt.Errorf("%s is not at cluster level %d, below which this node can start only on an empty folder", address, mesh.SecondLevel)
	case own < 0 && !request.ByName && n.Self <= s.LastNode:
		return identity{}, mesh.ErrRemoved
	case own < 0:
		return identity{}, fmt.Errorf("%s knows no member named %s", address, n.options.Name)
	}
	request.renewal = renewal{Node: s.Members[own].ID, Generation: s.Members[own].Generation + 1}
	s, err = n.ask(ctx, address, enquiry{Renew: &request})
	switch {
	case err != nil:
		return identity{}, err
	case s.Outdated:
		return identity{}, mesh.ErrOutdated
	case !s.Renewed:
		return identity{}, fmt.Errorf("%s: %s", address, s.Refusal)
	}
	granted := identity{Cluster: s.Cluster, Self: request.Node, Generation: request.Generation, Contacts: map[mesh.NodeID]string{}}
	for _, m := range s.Members {
		granted.Contacts[m.ID] = m.Address
	}
	return granted, nil
}

// answerRenewal grants one only on a sound copy, as the asker will give up its own.
func (n *Node) answerRenewal(request renewalRequest, answer *standing) {
	switch {
	case n.options.Store.Damaged(persist.TopologyGroup) != nil:
		answer.Refusal = "its own topology is damaged"
	case !n.hasLease():
		answer.Refusal = "it is not in touch with a majority"
	case request.ByName && n.mesh.Up(request.Node):
		answer.Refusal = "a member of that name is up"
	case request.Start != nil && n.isOutdated(request.Node, *request.Start):
		answer.Outdated = true
	default:
		err := n.submit(proposal{Renewal: &request.renewal}).err
		answer.Renewed = err == nil
		if err != nil {
			answer.Refusal = err.Error()
		}
	}
}

// applyRenewal needs the lock.
func (n *Node) applyRenewal(r renewal) error {
	m := n.members[r.Node]
	if m == nil || r.Generation != m.Generation+1 {
		return amqp.Errorf(amqp.PreconditionFailed, "the member has changed since it asked")
	}
	m.Generation = r.Generation
	n.store(storedKey(memberKind, uint64(m.ID)), m)
	n.after = append(n.after, n.followMembers)
	return nil
}
