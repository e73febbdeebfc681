package config

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const (
	cookie = "hunter2-hunter2-hunter2"

	// operatorConf has the keys that RabbitMQ's cluster operator writes for three nodes.
	operatorConf = `queue_master_locator = min-masters
disk_free_limit.absolute = 2GB
cluster_partition_handling = pause_minority
cluster_formation.peer_discovery_backend = rabbit_peer_discovery_k8s
cluster_formation.k8s.host = kubernetes.default
cluster_formation.k8s.address_type = hostname
cluster_formation.target_cluster_size_hint = 3
cluster_name = shop`

	bitnamiConf = `default_user = user
cluster_formation.peer_discovery_backend = rabbit_peer_discovery_k8s
cluster_formation.node_cleanup.interval = 10
cluster_formation.node_cleanup.only_log_warning = true
cluster_formation.target_cluster_size_hint = 2
loopback_users.user = false`

	format = "leveret store 1\n"
)

// inImage loads the settings of a container with these volumes, variables and files.
func inImage(t *testing.T, volumes string, environ []string, namesAndTexts ...string) (s *Settings, root string, err error) {
	t.Helper()
	mounts := "1 0 0:1 / / rw - overlay overlay rw\n"
	for _, volume := range strings.Fields(volumes + " /var/lib/leveret") {
		mounts += "2 1 0:2 /volume " + volume + " rw - ext4 /dev/sda rw\n"
	}
	save(t, append(namesAndTexts, "proc/self/mountinfo", mounts, "etc/rabbitmq/conf.d/empty.conf", "")...)
	root, err = os.Getwd()
	if err != nil {
		t.Fatal(err)
	}
	image := []string{"LEVERET_IMAGE=true", "LEVERET_PUBLIC=true", "RABBITMQ_CONFIG_FILE=etc/rabbitmq"}
	s, err = Load(Inputs{Environ: append(image, environ...), root: root})
	return s, root, err
}

func peersOf(t *testing.T, s *Settings) string {
	t.Helper()
	if s.Discovery == nil {
		return ""
	}
	peers, err := s.Discovery.Find(t.Context())
	if err != nil || len(peers) < s.Discovery.Size {
		t.Fatalf("%d peers are expected, and these are found: %v, %v", s.Discovery.Size, peers, err)
	}
	return strings.Join(peers, " ")
}

func TestTheOperatorsPodIsAMemberOnItsLastingVolume(t *testing.T) {
	s, root, err := inImage(t, "/var/lib/rabbitmq /var/lib/rabbitmq/mnesia", []string{"RABBITMQ_NODENAME=rabbit@shop-server-1.shop-nodes.prod"},
		"etc/rabbitmq/conf.d/10-operatorDefaults.conf", operatorConf, "etc/rabbitmq/advanced.config", "",
		"etc/rabbitmq/conf.d/11-default_user.conf", "default_user = default_user_x\ndefault_pass = hunter2", "var/lib/rabbitmq/.erlang.cookie", cookie)
	if err != nil {
		t.Fatal(err)
	}
	const want = "shop-server-0.shop-nodes.prod:25672 shop-server-1.shop-nodes.prod:25672 shop-server-2.shop-nodes.prod:25672"
	if got := peersOf(t, s); got != want || s.ClusterListen != ":25672" || s.ClusterSecret != cookie {
		t.Errorf("it listens on %q, with the secret %q, for %s", s.ClusterListen, s.ClusterSecret, got)
	}
	if s.DataDir != filepath.Join(root, "var/lib/rabbitmq/mnesia/leveret") || s.Seed.Refusal != nil || len(s.Concerns) > 0 {
		t.Errorf("its folder is %s, with %v and %q", s.DataDir, s.Seed.Refusal, s.Concerns)
	}
}

func TestBitnamisPodIsAMemberWithItsPassword(t *testing.T) {
	s, root, err := inImage(t, "/bitnami/rabbitmq/conf /bitnami/rabbitmq/mnesia", []string{
		"RABBITMQ_NODE_NAME=rabbit@mq-0.mq-headless.prod.svc.cluster.local", "RABBITMQ_ERL_COOKIE=" + cookie, "RABBITMQ_USERNAME=user",
		"RABBITMQ_PASSWORD_FILE=secret", "RABBITMQ_LOAD_DEFINITIONS=no", "RABBITMQ_ENABLE_LDAP=no",
		"RABBITMQ_MNESIA_DIR=/bitnami/rabbitmq/mnesia/rabbit@mq-0",
	}, "bitnami/rabbitmq/conf/rabbitmq.conf", bitnamiConf, "secret", "$(hunter2) #1\n")
	if err != nil {
		t.Fatal(err)
	}
	const want = "mq-0.mq-headless.prod.svc.cluster.local:25672 mq-1.mq-headless.prod.svc.cluster.local:25672"
	if got := peersOf(t, s); got != want || s.ClusterSecret != cookie || s.DataDir != filepath.Join(root, "bitnami/rabbitmq/mnesia/leveret") {
		t.Errorf("it has the secret %q and the folder %s, for %s", s.ClusterSecret, s.DataDir, got)
	}
	if s.Seed.User != "user" || s.Seed.Password != "$(hunter2) #1" || s.Seed.Refusal != nil {
		t.Errorf("its user is %+v", s.Seed)
	}
}

func TestPeersFromRabbitMQsKeys(t *testing.T) {
	const (
		two = nodesKey + ".1 = rabbit@a; " + nodesKey + ".2 = rabbit@b"
		k8s = backendKey + " = k8s; " + sizeKey + " = 2"
	)
	for _, tc := range []struct{ rule, lines, variable, listen, peers string }{
		{"a cookie alone opens no port", "", "", "", ""},
		{"nor does a backend without nodes", backendKey + " = classic_config", "", "", ""},
		{"nodes need no backend", two, "", ":25672", "a:25672 b:25672"},
		{"interface and port", two + "; distribution.listener.interface = ::1; distribution.listener.port_range.min = 7", "", "[::1]:7", "a:7 b:7"},
		{"the port's variable", two, "RABBITMQ_DIST_PORT=8", ":8", "a:8 b:8"},
		{"our listener wins", two, "LEVERET_CLUSTER_LISTEN=10.0.0.1:9", "10.0.0.1:9", "a:9 b:9"},
		{"our peers win", two + "; leveret.cluster.listen = :1; leveret.cluster.peers = c:1", "", ":1", ""},
		{"the first ordinal", k8s + "; cluster_formation.k8s.ordinal_start = 5", "RABBITMQ_NODENAME=r@a-1-5.b-2", ":25672", "a-1-5.b-2:25672 a-1-6.b-2:25672"},
		{"a pod that is newer than the size", k8s, "RABBITMQ_NODENAME=r@a-2.b", ":25672", "a-0.b:25672 a-1.b:25672 a-2.b:25672"},
	} {
		s, err := load(t, tc.lines, "RABBITMQ_ERLANG_COOKIE="+cookie, tc.variable)
		if err != nil {
			t.Errorf("%s: %v", tc.rule, err)
		} else if got := peersOf(t, s); got != tc.peers || s.ClusterListen != tc.listen {
			t.Errorf("%s: it listens on %q for %q", tc.rule, s.ClusterListen, got)
		}
	}
}

func TestADeploymentThatCannotComeUpAsItWasIsRefused(t *testing.T) {
	const (
		one      = nodesKey + ".1 = rabbit@a"
		k8s      = backendKey + " = k8s; " + sizeKey + " = 3"
		secret   = "RABBITMQ_ERLANG_COOKIE=" + cookie
		inItsSet = " RABBITMQ_NODENAME=r@a-0.b"
	)
	for _, tc := range []struct{ lines, variables, want string }{
		{backendKey + " = consul", secret, "must be classic_config, dns or k8s"},
		{"cluster_formation.peer_discovery_backnd = k8s", secret, "the nearest is " + backendKey},
		{one, "", "needs the secret that all nodes share"},
		{one, "RABBITMQ_ERLANG_COOKIE=hunter2", "RABBITMQ_ERLANG_COOKIE has under 16 characters"},
		{one + "; " + nodesKey + ".2 = hare@a", secret, "two nodes on the host a"},
		{nodesKey + ".1 = a", secret, "must be a node's name"},
		{one + "; " + sizeKey + " = 3", secret, "lists 1 of the 3 nodes"},
		{sizeKey + " = 3", secret, "nothing says how to find them"},
		{backendKey + " = k8s", secret + inItsSet, "needs " + sizeKey},
		{backendKey + " = dns; " + hostnameKey + " = mq", secret, "needs " + sizeKey},
		{backendKey + " = dns; " + sizeKey + " = 3", secret, "needs " + hostnameKey},
		{k8s, secret + " RABBITMQ_NODENAME=r@a.b-0", "with its pod's ordinal"},
		{k8s + "; cluster_formation.k8s.ordinal_start = 1", secret + inItsSet, "this one is 0"},
		{k8s + "; " + seedNodeKey + " = r@other-0.b", secret + inItsSet, "another StatefulSet"},
		{"", "RABBITMQ_ENABLE_LDAP=yes", "security setting"},
		{"", "RABBITMQ_VHOSTS=a", "put those vhosts in the definitions"},
		{"", "RABBITMQ_CLUSTER_NODE_NAME=rabbit@a", "would run alone"},
		{"", "RABBITMQ_PASSWORD_FILE=absent", "cannot be read"},
	} {
		conf := strings.ReplaceAll(tc.lines, "; ", "\n")
		_, _, err := inImage(t, "", strings.Fields(tc.variables), "etc/rabbitmq/rabbitmq.conf", conf)
		wantFailure(t, tc.lines+" "+tc.variables, err, tc.want)

		s, _, err := inImage(t, "", strings.Fields(tc.variables), "etc/rabbitmq/rabbitmq.conf", conf, "var/lib/leveret/FORMAT", format)
		if err != nil || s.ClusterListen != "" || len(s.Concerns) == 0 {
			t.Errorf("%s %s: on the first release's folder, %+v, %v", tc.lines, tc.variables, s, err)
		}
	}
}

func TestTheFirstReleasesNodeStartsAsBefore(t *testing.T) {
	s, root, err := inImage(t, "/var/lib/rabbitmq/mnesia", []string{"RABBITMQ_NODE_NAME=rabbit@a-0.b", "RABBITMQ_ERL_COOKIE=" + cookie, "RABBITMQ_PASSWORD=hunter2"},
		"etc/rabbitmq/rabbitmq.conf", operatorConf+"\ndefault_user = ann", "bitnami/rabbitmq/conf/rabbitmq.conf", "mistake = 1", "var/lib/leveret/FORMAT", format)
	if err != nil {
		t.Fatal(err)
	}
	if s.Discovery != nil || s.ClusterListen != "" || s.NodeName == "rabbit@a-0.b" || s.DataDir != filepath.Join(root, "var/lib/leveret") {
		t.Errorf("it starts with %+v", s.Config)
	}
	concerns := strings.Join(s.Concerns, "\n")
	for _, phrase := range []string{backendKey, "RABBITMQ_PASSWORD", "would get the password guest", "conf has no effect", "may not last"} {
		if !strings.Contains(concerns, phrase) || !strings.Contains(strings.Join(s.Warnings, "\n"), phrase) || strings.Contains(concerns, "hunter2") {
			t.Errorf("no concern and warning say %q:\n%s", phrase, concerns)
		}
	}
}

func TestTheImagesDataFolder(t *testing.T) {
	for _, tc := range []struct{ rule, volumes, variable, stores, want string }{
		{rule: "with no volume of RabbitMQ's", want: "var/lib/leveret"},
		{rule: "a mounted cookie is no volume", volumes: "/var/lib/rabbitmq/.erlang.cookie", want: "var/lib/leveret"},
		{rule: "a Compose file's volume", volumes: "/var/lib/rabbitmq", want: "var/lib/rabbitmq/leveret"},
		{rule: "Bitnami's", volumes: "/bitnami", want: "bitnami/leveret"},
		{rule: "the deepest", volumes: "/bitnami /bitnami/rabbitmq/mnesia", want: "bitnami/rabbitmq/mnesia/leveret"},
		{rule: "not one that only lies in a volume", volumes: "/opt/bitnami /bitnami/rabbitmq/mnesia", want: "bitnami/rabbitmq/mnesia/leveret"},
		{rule: "one that RabbitMQ's variable names", volumes: "/var/lib/rabbitmq /data", variable: "RABBITMQ_MNESIA_BASE=/data/mq", want: "data/mq/leveret"},
		{rule: "beside a node's folder, which may be deleted", volumes: "/data", variable: "RABBITMQ_MNESIA_DIR=/data/rabbit@a", want: "data/leveret"},
		{rule: "but within one that is the volume", volumes: "/data", variable: "RABBITMQ_MNESIA_DIR=/data", want: "data/leveret"},
		{rule: "also with no variable", volumes: "/var/lib/rabbitmq/mnesia/rabbit@a", want: "var/lib/rabbitmq/mnesia/rabbit@a/leveret"},
		{rule: "a volume above RabbitMQ's home", volumes: "/var/lib", want: "var/lib/rabbitmq/leveret"},
		{rule: "not a named one that is on no volume", variable: "RABBITMQ_MNESIA_BASE=/data/mq", want: "var/lib/leveret"},
		{rule: "a store wins", volumes: "/var/lib/rabbitmq /var/lib/rabbitmq/mnesia", stores: "var/lib/rabbitmq/leveret", want: "var/lib/rabbitmq/leveret"},
		{rule: "also one in the volume itself", volumes: "/var/lib/rabbitmq", stores: "var/lib/rabbitmq", want: "var/lib/rabbitmq"},
		{rule: "a name wins", volumes: "/bitnami", variable: "LEVERET_DATA_DIR=mine", stores: "var/lib/leveret bitnami/leveret", want: "mine"},
	} {
		var files []string
		for _, dir := range strings.Fields(tc.stores) {
			files = append(files, dir+"/FORMAT", format, dir+"/ORIGIN", "")
		}
		s, root, err := inImage(t, tc.volumes, []string{tc.variable}, files...)
		if err != nil {
			t.Errorf("%s: %v", tc.rule, err)
			continue
		}
		if got := strings.TrimPrefix(filepath.ToSlash(s.DataDir), filepath.ToSlash(root)+"/"); got != tc.want {
			t.Errorf("%s: it is %s, want %s", tc.rule, got, tc.want)
		}
		if ofTools, err := DataDir(Inputs{Environ: []string{"LEVERET_IMAGE=true", tc.variable}, root: root}); ofTools != s.DataDir {
			t.Errorf("%s: the tools look in %s: %v", tc.rule, ofTools, err)
		}
	}

	_, _, err := inImage(t, "/bitnami", nil, "var/lib/leveret/FORMAT", format, "var/lib/leveret/ORIGIN", "", "bitnami/leveret/FORMAT", format)
	wantFailure(t, "two stores", err, "holds a store, and so does")

	s, _, err := inImage(t, "/var/lib/rabbitmq", nil, "var/lib/rabbitmq/mnesia/rabbit@old/cluster_nodes.config", "")
	if err != nil || len(s.Concerns) != 1 || !strings.Contains(s.Concerns[0], "leveret migrate") {
		t.Errorf("beside RabbitMQ's data: %+v, %v", s, err)
	}
}

func TestTheDefaultUsersPassword(t *testing.T) {
	for _, tc := range []struct{ lines, variables, user, password, refusal string }{
		{user: "guest", password: "guest"},
		{lines: "default_user = ann", refusal: "would get the password guest"},
		{variables: "RABBITMQ_USERNAME=ann", refusal: "would get the password guest"},
		{lines: "default_user = ann; default_pass = guest", user: "ann", password: "guest"},
		{lines: "default_user = ann; load_definitions = d.json", user: "ann", password: "guest"},
		{lines: `default_pass = "hunter2" # why`, refusal: "r.conf:1: default_pass is in double quotes"},
		{lines: `default_pass = "$(SECRET)"`, variables: "SECRET=hunter2", refusal: "is in double quotes"},
		{lines: `default_pass = "x"`, variables: "RABBITMQ_DEFAULT_PASS=y", user: "guest", password: "y"},
		{lines: `default_pass = 'x'`, user: "guest", password: "x"},
		{lines: `default_pass = '"x"'`, user: "guest", password: `"x"`},
		{lines: "default_user = ann; default_pass = CHANGEME", variables: "RABBITMQ_PASSWORD=x", user: "ann", password: "x"},
		{variables: "RABBITMQ_PASSWORD=x", user: "user", password: "x"},
		{variables: "RABBITMQ_PASSWORD=guest", user: "guest", password: "guest"},
		{variables: "RABBITMQ_PASSWORD=x RABBITMQ_DEFAULT_PASS=y", user: "guest", password: "y"},
	} {
		given := tc.lines + " " + tc.variables
		s, err := load(t, tc.lines, strings.Fields(tc.variables)...)
		switch {
		case err != nil:
			t.Errorf("%s: %v", given, err)
		case tc.refusal != "":
			wantFailure(t, given, s.Seed.Refusal, tc.refusal)
		case s.Seed.Refusal != nil || s.Seed.User != tc.user || s.Seed.Password != tc.password:
			t.Errorf("%s: the user is %+v", given, s.Seed)
		}
	}
}

func TestBitnamisUserStaysLocalIfAsked(t *testing.T) {
	s, _, err := inImage(t, "", []string{"RABBITMQ_PASSWORD=x", "RABBITMQ_MANAGEMENT_ALLOW_WEB_ACCESS=false"})
	if err != nil || !slices.Contains(s.LoopbackUsers, "user") {
		t.Errorf("got %+v, %v", s, err)
	}
}

// zone has each name's addresses, and each address's names.
type zone map[string][]string

func (z zone) LookupHost(_ context.Context, name string) ([]string, error) {
	if z[name] == nil {
		return nil, errors.New("no such host: " + name)
	}
	return slices.Clone(z[name]), nil
}

func (z zone) LookupAddr(ctx context.Context, address string) ([]string, error) {
	return z.LookupHost(ctx, address)
}

func TestPeersFromDNS(t *testing.T) {
	z := zone{"mq": {"10.0.0.2", "10.0.0.1", "fd00::1"}, "10.0.0.1": {"mq.", "a", "z.mq"}, "fd00::1": {"z.mq."}, "10.0.0.2": {"b."}}
	if peers, err := lookUpPeers(t.Context(), z, "mq", "7"); err != nil || !slices.Equal(peers, []string{"b:7", "z.mq:7"}) {
		t.Errorf("the peers are %v, %v", peers, err)
	}
	delete(z, "10.0.0.2")
	if peers, err := lookUpPeers(t.Context(), z, "mq", "7"); err == nil || !slices.Equal(peers, []string{"z.mq:7"}) {
		t.Errorf("with one that has no name, the peers are %v, %v", peers, err)
	}
}
