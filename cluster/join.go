package cluster

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/leveret/leveret/cluster/mesh"
	"github.com/leveret/leveret/cluster/replica"
	"github.com/leveret/leveret/internal/clock"
	"github.com/leveret/leveret/persist"
	"github.com/leveret/leveret/topology"
)

const (
	enquiryInterval = 200 * time.Millisecond
	// A node that waits for its peers says so after firstWaitingLog, and then at every waitingLogInterval.
	firstWaitingLog    = time.Second
	waitingLogInterval = 5 * time.Second
)

// Discovery finds a node's peers anew at each try.
type Discovery struct {
	// Find returns their addresses, as HOST:PORT and with the node's own. With an error it may return some.
	Find func(context.Context) ([]string, error)
	// Size is how many nodes must answer before a cluster is founded. While Find returns more or fewer, a node can only join one.
	Size int
}

// findPeers returns an error if those are not all that must answer before a cluster is founded.
func (n *Node) findPeers(ctx context.Context) ([]string, error) {
	d := n.options.Discovery
	if d == nil {
		return n.options.Peers, nil
	}
	addresses, err := d.Find(ctx)
	if err == nil && len(addresses) != d.Size {
		err = fmt.Errorf("%d peers are found, and a new cluster is to have %d", len(addresses), d.Size)
	}
	return addresses, err
}

// notYet is why a node must go on waiting to found or join a cluster.
type notYet struct{ reason error }

func (e notYet) Error() string { return strings.ReplaceAll(e.reason.Error(), "\n", "; ") }

// foundOrJoin sets the node's identity. It returns the member that this node is if it founds the cluster.
func (n *Node) foundOrJoin(ctx context.Context) (founder *Member, err error) {
	own := enquiryAnswer{Instance: rand.Text()}
	if n.options.Discovery != nil {
		own.Name = n.options.Name
	}
	own.Has, err = ownedDataOf(n.options.Store)
	if err != nil {
		return nil, err
	}
	n.mesh.Handle(mesh.ForJoining, func(raw net.Conn, _ mesh.NodeID) {
		conn := mesh.Patient{Conn: raw, Limit: mesh.Silence}
		if err := mesh.Receive(conn, new(enquiry)); err == nil {
			_ = mesh.Send(conn, own) // the asker tries again
		}
	})

	logAt := time.Now().Add(firstWaitingLog)
	for {
		founder, err := n.tryToFoundOrJoin(ctx, own)
		waiting, mustWait := errors.AsType[notYet](err)
		if !mustWait {
			return founder, err
		}
		if n.options.Waiting != nil {
			n.options.Waiting(waiting.reason)
		}
		if !time.Now().Before(logAt) {
			logAt = time.Now().Add(waitingLogInterval)
			n.options.Log.Warn().Str("reason", err.Error()).Msg("waiting to form or join the cluster")
		}
		if !clock.Sleep(ctx, enquiryInterval) {
			return nil, ctx.Err()
		}
	}
}

func ownedDataOf(store *persist.Store) (ownedData, error) {
	has := hasNothing
	err := store.Definitions(func(key string, _ []byte) error {
		has = max(has, hasDefinitions)
		if topology.NamesQueue(key) {
			has = hasQueues
		}
		return nil
	})
	return has, err
}

// tryToFoundOrJoin joins the cluster that any peer is in. If all peers answer, and none
// is in one, one of them founds it: a majority would not do, as the absent one may have the data.
func (n *Node) tryToFoundOrJoin(ctx context.Context, own enquiryAnswer) (founder *Member, _ error) {
	o := n.options
	peers, unanswered := n.enquireOfPeers(ctx)
	self := Member{Name: o.Name, Address: ownAddress(o.Listen)}
	ownIndex := slices.IndexFunc(peers, func(p enquiryAnswer) bool { return p.Instance == own.Instance })
	if ownIndex >= 0 {
		self.Address = peers[ownIndex].address
	}

	members := slices.DeleteFunc(slices.Clone(peers), func(p enquiryAnswer) bool { return p.Cluster == "" })
	switch {
	case len(members) > 0 && own.Has == hasQueues:
		return nil, errors.New("this node has queues of its own, so it cannot join a cluster: move their messages, and start it on an empty data folder")
	case ownIndex < 0 && o.Discovery != nil: // it would join under an address that it has only guessed
		return nil, notYet{errors.Join(errors.New("this node has not found itself among its peers"), unanswered)}
	case len(members) > 0:
		return nil, n.askToJoin(ctx, members, self)
	case unanswered != nil:
		return nil, notYet{unanswered}
	case n.TargetSize() == 0:
		return &self, n.found()
	case ownIndex < 0:
		return nil, notYet{errors.New("the peers have no cluster yet, and this node is not among them")}
	}

	chosen, err := chooseFounder(peers)
	if err != nil {
		return nil, err
	}
	if chosen.Instance != own.Instance {
		return nil, notYet{fmt.Errorf("%s is to found it", chosen.address)}
	}
	return &self, n.found()
}

// ownAddress is for a node that its peers' list does not have.
func ownAddress(listen string) string {
	host, port, _ := net.SplitHostPort(listen)
	if host == "" || net.ParseIP(host).IsUnspecified() {
		host, _ = os.Hostname()
	}
	return net.JoinHostPort(host, port)
}

// chooseFounder takes at least one peer. All of them choose the same.
func chooseFounder(peers []enquiryAnswer) (enquiryAnswer, error) {
	label := func(p enquiryAnswer) string { return p.Name }
	if slices.ContainsFunc(peers, func(p enquiryAnswer) bool { return p.Name == "" }) {
		label = func(p enquiryAnswer) string { return p.address }
	}
	slices.SortFunc(peers, func(a, b enquiryAnswer) int {
		return cmp.Or(cmp.Compare(b.Has, a.Has), strings.Compare(label(a), label(b)))
	})
	for i, p := range peers[1:] {
		if before := peers[i]; label(p) == label(before) { // one node at two addresses, or two that would each choose itself
			return enquiryAnswer{}, notYet{fmt.Errorf("both %s and %s are named %s", before.address, p.address, p.Name)}
		}
	}
	if len(peers) > 1 && peers[1].Has == hasQueues {
		return enquiryAnswer{}, fmt.Errorf("both %s and %s have queues, and a cluster can grow from only one node", peers[0].address, peers[1].address)
	}
	return peers[0], nil
}

// enquireOfPeers returns the answers that came, and why the others did not.
func (n *Node) enquireOfPeers(ctx context.Context) ([]enquiryAnswer, error) {
	addresses, incomplete := n.findPeers(ctx)
	answers := make([]enquiryAnswer, len(addresses))
	errs := make([]error, len(addresses))
	var asking sync.WaitGroup
	for i, address := range addresses {
		asking.Go(func() { answers[i], errs[i] = n.enquire(ctx, address, enquiry{}) })
	}
	asking.Wait()
	answers = slices.DeleteFunc(answers, func(a enquiryAnswer) bool { return a.address == "" })
	return answers, errors.Join(append(errs, incomplete)...)
}

// enquire returns an empty answer with an error.
func (n *Node) enquire(ctx context.Context, address string, e enquiry) (enquiryAnswer, error) {
	raw, err := n.mesh.OpenToJoin(ctx, address)
	if err != nil {
		return enquiryAnswer{}, fmt.Errorf("%s: %w", address, err)
	}
	hangUp := func() { _ = raw.Close() }
	defer hangUp()
	stopFollowing := context.AfterFunc(ctx, hangUp)
	defer stopFollowing()

	conn := mesh.Patient{Conn: raw, Limit: submitPatience + mesh.Silence}
	answer := enquiryAnswer{address: address}
	err = mesh.Send(conn, e)
	if err == nil {
		err = mesh.Receive(conn, &answer)
	}
	if err != nil {
		return enquiryAnswer{}, fmt.Errorf("%s: %w", address, err)
	}
	return answer, nil
}

// askToJoin tries each member in turn. Joining gives up the users and policies that the node had by itself.
func (n *Node) askToJoin(ctx context.Context, members []enquiryAnswer, self Member) error {
	var lastFailure error
	for _, m := range members {
		request := &joining{Name: self.Name, Address: self.Address, LastNode: m.LastNode, Knows: n.options.knows}
		answer, err := n.enquire(ctx, m.address, enquiry{Join: request})
		switch {
		case err != nil:
			lastFailure = err
		case answer.Final:
			return fmt.Errorf("%s refuses this node: %s", m.address, answer.Refusal)
		case answer.Joined == nil:
			lastFailure = fmt.Errorf("%s: %s", m.address, answer.Refusal)
		default:
			n.identity = *answer.Joined
			n.wipeOwnTopology()
			n.options.Log.Info().Str("through", m.address).Msg("joined the cluster")
			return nil
		}
	}
	return notYet{lastFailure}
}

func (n *Node) wipeOwnTopology() {
	store := n.options.Store
	damage := store.Damaged(persist.TopologyGroup)
	store.Write(func(w persist.ReplicaWriter) { w.Wipe(persist.TopologyGroup) })
	store.Mended(persist.TopologyGroup, damage)
}

// found seeds the node's own topology, which restore then makes the cluster's.
func (n *Node) found() error {
	o := n.options.Topology
	o.Stored = n.options.Store.Definitions
	single, err := topology.Open(o)
	if err != nil {
		return err
	}
	err = n.options.Seed(single)
	single.Close()
	n.options.Store.Write(func(w persist.ReplicaWriter) { w.Sync() }) // after the queues' last writes
	n.identity = identity{Cluster: rand.Text(), Self: founderID}
	n.options.Log.Info().Msg("founding the cluster")
	return err
}

// The member's side.

// answerEnquiry is for a node that is not a member, or that asks for a renewal.
func (n *Node) answerEnquiry(raw net.Conn, _ mesh.NodeID) {
	conn := mesh.Patient{Conn: raw, Limit: mesh.Silence}
	var e enquiry
	if err := mesh.Receive(conn, &e); err != nil {
		return
	}
	answer := n.describeCluster()
	if e.Renew != nil {
		n.answerRenewal(*e.Renew, &answer)
	}
	if e.Join != nil {
		n.answerJoining(*e.Join, &answer)
	}
	_ = mesh.Send(conn, answer) // the asker tries again
}

func (n *Node) describeCluster() enquiryAnswer {
	n.mu.Lock()
	defer n.mu.Unlock()
	answer := enquiryAnswer{Cluster: n.Cluster, LastNode: n.lastNode}
	if n.level >= mesh.SecondLevel {
		for _, m := range n.members {
			answer.Members = append(answer.Members, *m)
		}
	}
	return answer
}

func (n *Node) answerJoining(j joining, answer *enquiryAnswer) {
	answer.Refusal, answer.Final = n.objection(j)
	if answer.Refusal != "" {
		return
	}
	out := n.submit(proposal{Join: &j})
	if out.err != nil {
		answer.Refusal = out.err.Error()
		return
	}
	answer.Joined = &identity{Cluster: n.Cluster, Self: out.joined, Contacts: map[mesh.NodeID]string{}}
	for _, m := range n.Members() {
		answer.Joined.Contacts[m.ID] = m.Address
	}
}

// objection returns "" if there is none.
func (n *Node) objection(joiner joining) (text string, final bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for id, m := range n.members {
		if !n.mesh.Up(id) {
			continue
		}
		// A member that has only just lost its disk seems up for a moment, at the same address.
		if m.Address == joiner.Address {
			return fmt.Sprintf("the member %s has the address %s too", m.Name, m.Address), false
		}
		if m.Name == joiner.Name {
			return fmt.Sprintf("the member at %s is named %s too: give each node its own --node name", m.Address, m.Name), true
		}
	}
	switch {
	case n.lastNode == math.MaxUint16:
		return "the cluster has used up its node ids", true
	case !n.hasLease():
		return "the member is not in touch with a majority", false
	}
	return "", false
}

// Detach makes a stopped member's store that of a single node, which can found
// a new cluster. It keeps what its replicas have, which may be out of date;
// queues of which it has none are left empty.
func Detach(store *persist.Store) error {
	var clusterKeys []string
	err := store.Definitions(func(key string, _ []byte) error {
		if strings.HasPrefix(key, persist.ClusterKind) {
			clusterKeys = append(clusterKeys, key)
		}
		return nil
	})
	if err != nil {
		return err
	}
	replica.Flatten(store)
	store.Write(func(w persist.ReplicaWriter) {
		for _, key := range clusterKeys {
			w.Define(key, nil)
		}
		w.SetIdentity(nil)
	})
	return nil
}
