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
	"github.com/leveret/leveret/internal/clock"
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

// unreadableError is why a stored topology cannot be restored.
type unreadableError struct{ error }

func (e unreadableError) Unwrap() error { return e.error }

// loadIdentity first renews the topology, if that or the identity is damaged.
func (n *Node) loadIdentity(ctx context.Context, unreadable error) error {
	store := n.options.Store
	var lost error
	if err := wire.Decode(store.Identity(), &n.identity); err != nil {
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
	if err := n.keepNameAndPort(n.options.Name, n.options.Listen); err != nil {
		return err
	}
	if len(addresses) == 0 {
		return fmt.Errorf("the cluster's own records are damaged: %w. Give another member's address in --cluster-peers; "+
			"if there is none, see leveret check --help", damage)
	}
	n.reportTopology(damage)

	block, isBlock := errors.AsType[*persist.DamageError](ofBlock)
	mayBeOlder := isBlock && block.OfIdentity // an earlier record of the identity may show through
	countIsSure := lost == nil && !mayBeOlder
	request := renewalRequest{ByName: lost != nil}
	if countIsSure {
		request.Start = new(n.loadPromiseCounts())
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
	peers, _ := n.findPeers(n.ctx) // any one will do
	addresses := slices.Clone(peers)
	for id, address := range n.Contacts {
		if id != n.Self {
			addresses = append(addresses, address)
		}
	}
	_ = n.options.Store.Definitions(func(key string, value []byte) error { // only this function could fail
		if !strings.HasPrefix(key, memberKind) {
			return nil
		}
		var m Member
		if err := wire.Decode(value, &m); err == nil && m.Name != n.options.Name {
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

// renewIfDamaged asks for a renewal, once, for a node that runs. It needs n.mu.
func (n *Node) renewIfDamaged() {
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
	logged := time.Now()
	for {
		var reasons []string
		for _, address := range addresses {
			granted, err := n.askToRenew(ctx, address, request)
			if err == nil || mesh.IsExpulsion(err) {
				return granted, err
			}
			reasons = append(reasons, err.Error())
		}
		if time.Since(logged) >= waitingLogInterval {
			logged = time.Now()
			n.options.Log.Warn().Str("reason", strings.Join(reasons, "; ")).Msg("waiting for the other members to replace this node's damaged topology. " +
				"If they can have no majority without it, see leveret detach --help")
		}
		if !clock.Sleep(ctx, renewalPause) {
			return identity{}, ctx.Err()
		}
	}
}

func (n *Node) askToRenew(ctx context.Context, address string, request renewalRequest) (identity, error) {
	answer, err := n.enquire(ctx, address, enquiry{})
	if err != nil {
		return identity{}, err
	}
	own := slices.IndexFunc(answer.Members, func(m Member) bool {
		return m.ID == n.Self || (request.ByName && m.Name == n.options.Name)
	})
	switch {
	case answer.Cluster == "", answer.Cluster != n.Cluster && !request.ByName:
		return identity{}, fmt.Errorf("%s is not in this node's cluster", address)
	case answer.Members == nil:
		return identity{}, fmt.Errorf("%s is not at cluster level %d, below which this node can start only on an empty folder", address, mesh.SecondLevel)
	case own < 0 && !request.ByName && n.Self <= answer.LastNode:
		return identity{}, mesh.ErrRemoved
	case own < 0:
		return identity{}, fmt.Errorf("%s knows no member named %s", address, n.options.Name)
	}
	request.renewal = renewal{Node: answer.Members[own].ID, Generation: answer.Members[own].Generation + 1}
	answer, err = n.enquire(ctx, address, enquiry{Renew: &request})
	switch {
	case err != nil:
		return identity{}, err
	case answer.Outdated:
		return identity{}, mesh.ErrOutdated
	case !answer.Renewed:
		return identity{}, fmt.Errorf("%s: %s", address, answer.Refusal)
	}
	granted := identity{Cluster: answer.Cluster, Self: request.Node, Generation: request.Generation, Contacts: map[mesh.NodeID]string{}}
	for _, m := range answer.Members {
		granted.Contacts[m.ID] = m.Address
	}
	return granted, nil
}

// answerRenewal grants one only on a sound copy, as the asker will give up its own.
func (n *Node) answerRenewal(request renewalRequest, answer *enquiryAnswer) {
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

// applyRenewal needs n.mu.
func (n *Node) applyRenewal(r renewal) error {
	m := n.members[r.Node]
	if m == nil || r.Generation != m.Generation+1 {
		return amqp.Errorf(amqp.PreconditionFailed, "the member has changed since it asked")
	}
	m.Generation = r.Generation
	n.storeMember(m)
	return nil
}
