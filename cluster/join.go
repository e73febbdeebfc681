package cluster

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/leveret/leveret/cluster/mesh"
	"github.com/leveret/leveret/cluster/replica"
	"github.com/leveret/leveret/persist"
	"github.com/leveret/leveret/topology"
)

const (
	enquiryInterval = 200 * time.Millisecond
	waitingLogged   = 5 * time.Second
)

// What a node has, that is in no cluster. The one that has most founds it.
const (
	hasNothing = iota
	hasDefinitions
	hasQueues
)

// enquiry asks what a node is, or with Join to be let in.
type enquiry struct {
	Join  *joining
	Renew *renewalRequest `cbor:",omitempty"`
}

// joining may be applied long after its sender has given up, and has joined
// through another member. So it replaces no member that came after LastNode.
type joining struct {
	Name, Address string
	LastNode      mesh.NodeID
	Knows         mesh.Level `cbor:",omitempty"`
}

type standing struct {
	Instance string // tells a node which of the addresses is its own
	Cluster  string
	Has      int
	LastNode mesh.NodeID
	Refusal  string
	Final    bool // asking again will not help
	Joined   *identity
	// These are for a renewal, from the second level on.
	Members           []Member `cbor:",omitempty"`
	Renewed, Outdated bool     `cbor:",omitempty"`

	address string
}

// enter joins the cluster that any peer is in. If all peers answer, and none is
// in one, one of them founds it: a majority would not do, as the absent one
// may have the data. enter returns the member that this node is if it founds.
func (n *Node) enter(ctx context.Context) (founder *Member, err error) {
	o, own := n.options, standing{Instance: rand.Text()}
	if err := o.Store.Definitions(func(key string, _ []byte) error {
		if own.Has = max(own.Has, hasDefinitions); topology.NamesQueue(key) {
			own.Has = hasQueues
		}
		return nil
	}); err != nil {
		return nil, err
	}
	n.mesh.Handle(mesh.ForJoining, func(conn net.Conn, _ mesh.NodeID) {
		if mesh.Receive(mesh.Patient{Conn: conn, Limit: mesh.Silence}, new(enquiry)) == nil {
			_ = mesh.Send(mesh.Patient{Conn: conn, Limit: mesh.Silence}, own)
		}
	})
	for logged := time.Now().Add(time.Second - waitingLogged); ; {
		peers, waitsFor := n.enquire(ctx)
		self, listed := Member{Name: o.Name, Address: ownAddress(o.Listen)}, len(o.Peers) == 0
		if i := slices.IndexFunc(peers, func(p standing) bool { return p.Instance == own.Instance }); i >= 0 {
			self.Address, listed = peers[i].address, true
		}
		founded := slices.DeleteFunc(slices.Clone(peers), func(p standing) bool { return p.Cluster == "" })
		switch {
		case len(founded) > 0 && own.Has == hasQueues:
			return nil, errors.New("this node has queues of its own, so it cannot join a cluster: move their messages, and start it on an empty data folder")
		case len(founded) > 0:
			if waitsFor, err = n.askToJoin(ctx, founded, self); err != nil || waitsFor == nil {
				return nil, err
			}
		case waitsFor != nil:
		case !listed:
			waitsFor = errors.New("the peers have no cluster yet, and this node is not among them")
		default:
			first, err := chooseFounder(peers)
			if err != nil {
				return nil, err
			} else if first.Instance == own.Instance || len(peers) == 0 {
				return &self, n.found()
			}
			waitsFor = fmt.Errorf("%s is to found it", first.address)
		}
		if time.Since(logged) >= waitingLogged {
			logged = time.Now()
			o.Log.Warn().Str("reason", strings.ReplaceAll(waitsFor.Error(), "\n", "; ")).Msg("waiting to form or join the cluster")
		}
		if err := sleep(ctx, enquiryInterval); err != nil {
			return nil, err
		}
	}
}

// ownAddress is for a node that its peers' list does not have.
func ownAddress(listen string) string {
	host, port, _ := net.SplitHostPort(listen)
	if ip := net.ParseIP(host); host == "" || ip != nil && ip.IsUnspecified() {
		host, _ = os.Hostname()
	}
	return net.JoinHostPort(host, port)
}

func chooseFounder(peers []standing) (first standing, err error) {
	slices.SortFunc(peers, func(a, b standing) int { return cmp.Or(b.Has-a.Has, strings.Compare(a.address, b.address)) })
	if len(peers) > 1 && peers[1].Has == hasQueues {
		return first, fmt.Errorf("both %s and %s have queues, and a cluster can grow from only one node", peers[0].address, peers[1].address)
	} else if len(peers) > 0 {
		first = peers[0]
	}
	return first, nil
}

func (n *Node) enquire(ctx context.Context) (answers []standing, _ error) {
	answers, errs := make([]standing, len(n.options.Peers)), make([]error, len(n.options.Peers))
	var asking sync.WaitGroup
	for i, address := range n.options.Peers {
		asking.Go(func() { answers[i], errs[i] = n.ask(ctx, address, enquiry{}) })
	}
	asking.Wait()
	return slices.DeleteFunc(answers, func(s standing) bool { return s.address == "" }), errors.Join(errs...)
}

func (n *Node) ask(ctx context.Context, address string, e enquiry) (s standing, err error) {
	conn, err := n.mesh.OpenToJoin(ctx, address)
	if err == nil {
		defer func() { _ = conn.Close() }()
		defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
		patient := mesh.Patient{Conn: conn, Limit: submitPatience + mesh.Silence}
		if err = mesh.Send(patient, e); err == nil {
			err = mesh.Receive(patient, &s)
		}
	}
	if err != nil {
		return standing{}, fmt.Errorf("%s: %w", address, err)
	}
	s.address = address
	return s, nil
}

// askToJoin gives up the users and policies that the node had by itself.
func (n *Node) askToJoin(ctx context.Context, members []standing, self Member) (waitsFor, err error) {
	for _, m := range members {
		s, err := n.ask(ctx, m.address, enquiry{Join: &joining{self.Name, self.Address, m.LastNode, n.options.knows}})
		switch {
		case s.Final:
			return nil, fmt.Errorf("%s refuses this node: %s", m.address, s.Refusal)
		case s.Joined == nil:
			waitsFor = cmp.Or(err, fmt.Errorf("%s: %s", m.address, s.Refusal))
			continue
		}
		n.identity = *s.Joined
		damage := n.options.Store.Damaged(persist.TopologyGroup)
		n.options.Store.Write(func(w persist.ReplicaWriter) { w.Wipe(persist.TopologyGroup) })
		n.options.Store.Mended(persist.TopologyGroup, damage)
		n.options.Log.Info().Str("through", m.address).Msg("joined the cluster")
		return nil, nil
	}
	return waitsFor, nil
}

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

// admit answers a node that is not a member, or that asks for a renewal.
func (n *Node) admit(raw net.Conn, _ mesh.NodeID) {
	conn := mesh.Patient{Conn: raw, Limit: mesh.Silence}
	var e enquiry
	if mesh.Receive(conn, &e) != nil {
		return
	}
	n.mu.Lock()
	s := standing{Cluster: n.Cluster, LastNode: n.lastNode}
	if n.level >= mesh.SecondLevel {
		for _, m := range n.members {
			s.Members = append(s.Members, *m)
		}
	}
	n.mu.Unlock()
	if e.Renew != nil {
		n.answerRenewal(*e.Renew, &s)
	}
	if e.Join != nil {
		s.Refusal, s.Final = n.objection(*e.Join)
	}
	if e.Join != nil && s.Refusal == "" {
		if out := n.submit(proposal{Join: e.Join}); out.err != nil {
			s.Refusal = out.err.Error()
		} else {
			s.Joined = &identity{Cluster: n.Cluster, Self: out.joined, Contacts: map[mesh.NodeID]string{}}
			for _, m := range n.Members() {
				s.Joined.Contacts[m.ID] = m.Address
			}
		}
	}
	_ = mesh.Send(conn, s)
}

const maxNodeID = 1<<16 - 1

func (n *Node) objection(joiner joining) (text string, final bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for id, m := range n.members {
		// A member that has only just lost its disk seems up for a moment, at the same address.
		if m.Name == joiner.Name && m.Address != joiner.Address && n.mesh.Up(id) {
			return fmt.Sprintf("the member at %s is named %s too: give each node its own --node name", m.Address, m.Name), true
		} else if m.Address == joiner.Address && n.mesh.Up(id) {
			return fmt.Sprintf("the member %s has the address %s too", m.Name, m.Address), false
		}
	}
	switch {
	case n.lastNode >= maxNodeID:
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
	var own []string
	if err := store.Definitions(func(key string, _ []byte) error {
		if strings.HasPrefix(key, persist.ClusterKind) {
			own = append(own, key)
		}
		return nil
	}); err != nil {
		return err
	}
	replica.Flatten(store)
	store.Write(func(w persist.ReplicaWriter) {
		for _, key := range own {
			w.Define(key, nil)
		}
		w.SetIdentity(nil)
	})
	return nil
}
