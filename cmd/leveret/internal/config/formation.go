package config

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/leveret/leveret/broker"
	"github.com/leveret/leveret/internal/textfile"
)

const (
	classicBackend = "classic_config"
	dnsBackend     = "dns"
	k8sBackend     = "k8s"

	backendKey  = "cluster_formation.peer_discovery_backend"
	nodesKey    = "cluster_formation.classic_config.nodes"
	hostnameKey = "cluster_formation.dns.hostname"
	sizeKey     = "cluster_formation.target_cluster_size_hint"
	seedNodeKey = "cluster_formation.k8s.seed_node"

	usualClusterPort = 25672
	maxClusterSize   = 100
	leastCookieBytes = 16
	maxCookieBytes   = 4 << 10
)

// backends has RabbitMQ's names for each.
var backends = map[string]string{
	"classic_config": classicBackend, "classic": classicBackend, "config": classicBackend, "rabbit_peer_discovery_classic_config": classicBackend,
	"dns": dnsBackend, "rabbit_peer_discovery_dns": dnsBackend,
	"k8s": k8sBackend, "kubernetes": k8sBackend, "rabbit_peer_discovery_k8s": k8sBackend,
}

// formation is how RabbitMQ's keys describe a cluster.
type formation struct {
	backend      string
	nodes        []string // for classic_config
	hostname     string   // for dns
	firstOrdinal int      // for k8s, like seedNode
	seedNode     string
	size         int // 0 if it is not given
	ip           string
	port         int
}

func (s *Settings) formationSettings() []*setting {
	f := &s.formation
	f.backend = classicBackend
	f.port = usualClusterPort
	backend := parsed(&f.backend, "classic_config, dns or k8s, as Leveret has no other way to find its peers", func(name string) (string, bool) {
		backend, ok := backends[strings.ToLower(name)]
		return backend, ok
	})
	const aNode = "a node's name, such as rabbit@host"
	isNode := func(name string) (string, bool) { return name, isNodeName(name) }
	nodes := list[string]{&f.nodes, aNode, isNode, itself}
	ip := parsed(&f.ip, "an IP address", func(given string) (string, bool) { return given, net.ParseIP(given) != nil })
	all := []*setting{
		{value: backend, keys: keys(backendKey)},
		{value: nodes.value(), keys: []key{nodes.at(nodesKey + ".*")}},
		{value: text(&f.hostname), keys: keys(hostnameKey)},
		{value: upTo(&f.size, maxClusterSize), keys: keys(sizeKey)},
		{value: parsed(&f.firstOrdinal, "a whole number from 0", parseIndex), keys: keys("cluster_formation.k8s.ordinal_start")},
		{value: parsed(&f.seedNode, aNode, isNode), keys: keys(seedNodeKey)},
		{value: ip, keys: keys("distribution.listener.interface")},
		{value: upTo(&f.port, 1<<16-1), keys: keys("distribution.listener.port_range.min")},
	}
	for _, setting := range all {
		setting.ignoredByFirstRelease = true
	}
	return all
}

func upTo(into *int, most int) value {
	return parsed(into, wanted(fmt.Sprintf("a whole number from 1 to %d", most)), func(given string) (int, bool) {
		n, err := strconv.Atoi(given)
		return n, err == nil && n >= 1 && n <= most
	})
}

// entryFor returns an entry that stands for a setting in a message.
func (s *Settings) entryFor(label string) entry {
	return entry{place: s.find(label).source, written: label}
}

// formCluster makes the node a member, if RabbitMQ's keys describe a cluster. Our own settings win over them.
func (s *Settings) formCluster(env environment) {
	f := &s.formation
	if f.backend == classicBackend && len(f.nodes) == 0 {
		if f.size > 1 && s.ClusterPeers == "" {
			s.fail(s.entryFor(sizeKey), "asks for %d nodes, but nothing says how to find them: set %s", f.size, backendKey)
		}
		return
	}
	cause := s.entryFor(backendKey)
	if cause.place == "" {
		cause = s.entryFor(nodesKey)
	}
	if s.ClusterPeers != "" {
		s.warn(cause, "has no effect, as --cluster-peers names the peers")
		return
	}
	if e, given := env.lookup("RABBITMQ_DIST_PORT"); given {
		s.apply(s.find("distribution.listener.port_range.min"), nil, e)
	}
	if listen := s.find("cluster-listen"); listen.source == "" {
		s.ClusterListen = net.JoinHostPort(f.ip, strconv.Itoa(f.port))
		listen.source = cause.place
	}
	if s.ClusterSecretFile == "" {
		s.takeCookie(cause, env)
	}
	s.Discovery = s.discovery(cause)
}

// discovery returns nil after a failure.
func (s *Settings) discovery(cause entry) *broker.Discovery {
	f := &s.formation
	_, port, _ := net.SplitHostPort(s.ClusterListen) // the broker refuses one that is no address
	if f.backend != classicBackend && f.size == 0 {
		s.fail(cause, "needs %s: a node founds a cluster only when that many have answered that they are in none", sizeKey)
		return nil
	}
	nodes := f.nodes
	size := len(nodes)
	switch f.backend {
	case classicBackend:
		if size < f.size {
			s.fail(cause, "lists %d of the %d nodes, which could found a second cluster after losing their disks: list them all", size, f.size)
		}
	case dnsBackend:
		if f.hostname == "" {
			s.fail(cause, "needs %s", hostnameKey)
		}
		find := func(ctx context.Context) ([]string, error) {
			return lookUpPeers(ctx, net.DefaultResolver, f.hostname, port)
		}
		return &broker.Discovery{Find: find, Size: f.size}
	case k8sBackend:
		nodes = s.podNames(cause)
		size = f.size // so a pod beyond it can only join
	}

	var peers []string
	for _, node := range nodes {
		_, host, _ := strings.Cut(node, "@")
		peer := net.JoinHostPort(host, port)
		if slices.Contains(peers, peer) {
			s.fail(cause, "has two nodes on the host %s, whose ports their names do not tell: give --cluster-listen and --cluster-peers", host)
			return nil
		}
		peers = append(peers, peer)
	}
	return &broker.Discovery{Find: func(context.Context) ([]string, error) { return peers, nil }, Size: size}
}

// podName takes apart the name of a StatefulSet's node, such as rabbit@shop-server-0.shop-nodes.default.
var podName = regexp.MustCompile(`^([^@]+@[^.]+-)(\d{1,9})(\..*)?$`)

// podNames returns the names of the StatefulSet's nodes. They reach as far as this one, which may be newer than the size.
func (s *Settings) podNames(cause entry) (names []string) {
	f := &s.formation
	parts := podName.FindStringSubmatch(s.NodeName)
	if parts == nil {
		s.fail(cause, "needs a node name with its pod's ordinal, such as rabbit@shop-0.shop-nodes.default, not %s: set RABBITMQ_NODENAME", s.NodeName)
		return nil
	}
	ordinal, _ := strconv.Atoi(parts[2]) // it is a few digits
	place := ordinal - f.firstOrdinal
	if place < 0 || place >= maxClusterSize {
		s.fail(cause, "counts %d pods from %d, and this one is %d: set cluster_formation.k8s.ordinal_start", maxClusterSize, f.firstOrdinal, ordinal)
		return nil
	}
	for i := range max(f.size, place+1) {
		names = append(names, parts[1]+strconv.Itoa(f.firstOrdinal+i)+parts[3])
	}
	if f.seedNode != "" && !slices.Contains(names, f.seedNode) {
		s.fail(s.entryFor(seedNodeKey), "names a node of another StatefulSet: to join that, give --cluster-listen and --cluster-peers")
	}
	return names
}

// resolver is a part of net.Resolver.
type resolver interface {
	LookupHost(ctx context.Context, host string) ([]string, error)
	LookupAddr(ctx context.Context, address string) ([]string, error)
}

// lookUpPeers returns the peers by their names, as RabbitMQ does. Their IP addresses may change at a restart.
func lookUpPeers(ctx context.Context, dns resolver, hostname, port string) (peers []string, _ error) {
	ips, err := dns.LookupHost(ctx, hostname)
	for _, ip := range ips {
		names, noName := dns.LookupAddr(ctx, ip)
		err = errors.Join(err, noName)
		names = slices.DeleteFunc(names, func(name string) bool { return strings.TrimSuffix(name, ".") == hostname }) // that is any peer's
		if len(names) > 0 {
			// A pod also has a short name, which only it can resolve.
			longest := slices.MaxFunc(names, func(a, b string) int { return cmp.Or(cmp.Compare(len(a), len(b)), strings.Compare(a, b)) })
			peers = append(peers, net.JoinHostPort(strings.TrimSuffix(longest, "."), port))
		}
	}
	slices.Sort(peers)
	return slices.Compact(peers), err
}

// takeCookie makes the Erlang cookie the cluster's secret.
func (s *Settings) takeCookie(cause entry, env environment) {
	cookie, given := env.lookup("RABBITMQ_ERLANG_COOKIE")
	if !given {
		cookie, given = s.bitnamiVariable("RABBITMQ_ERL_COOKIE", env)
	}
	if !given {
		cookie, given = s.readCookieFile(env)
	}
	s.ClusterSecret = strings.TrimSpace(cookie.value)
	if !given {
		s.fail(cause, "needs the secret that all nodes share: set RABBITMQ_ERLANG_COOKIE, put it in .erlang.cookie, or give --cluster-secret-file")
	} else if len(s.ClusterSecret) < leastCookieBytes {
		s.fail(cookie, "has under %d characters, and whoever guesses it can read every message: give all nodes a longer one", leastCookieBytes)
	}
}

func (s *Settings) readCookieFile(env environment) (cookie entry, found bool) {
	usualHome := s.rooted(rabbitMQHome)
	for _, home := range []string{cmp.Or(env["HOME"], usualHome), usualHome} {
		path := filepath.Join(home, ".erlang.cookie")
		text, err := textfile.Read(path, maxCookieBytes)
		if err == nil {
			return entry{written: path, value: string(text)}, true
		}
		if !errors.Is(err, fs.ErrNotExist) {
			s.failures = append(s.failures, err)
		}
	}
	return entry{}, false
}
