package broker

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/rs/zerolog"

	"github.com/leveret/leveret/auth"
	"github.com/leveret/leveret/topology"
)

func (n *diskNode) wantUsers(want ...string) {
	n.t.Helper()
	var got []string
	for _, u := range n.app.Load().topology.Users() {
		got = append(got, u.Name)
	}
	if !slices.Equal(got, want) {
		n.t.Fatalf("the users are %v, want %v", got, want)
	}
}

func TestOnlyANewNodeIsSeeded(t *testing.T) {
	seed := seedOf("app")
	seed.VHost = "shop"
	config := Config{DataDir: t.TempDir(), Seed: seed, PasswordAlgorithm: "sha512", ClusterName: "first"}
	n := startDiskNode(t, config)
	if top := n.app.Load().topology; top.User("app").Password.Algorithm != auth.SHA512 || top.VHost("/") != nil || top.VHost("shop") == nil {
		t.Errorf("the user is %+v, and the vhosts %v", top.User("app"), top.VHosts())
	}
	noError(t, n.Close())
	config.Seed, config.ClusterName = nil, "second"
	n = startDiskNode(t, config)
	if n.wantUsers("app"); n.app.Load().hub.ClusterName() != "second" {
		t.Error("the cluster's name does not follow the configuration")
	}
}

func TestDefinitionsAtTheStart(t *testing.T) {
	dir := t.TempDir()
	write := func(name, text string) { noError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600)) }
	config := Config{DataDir: t.TempDir(), Definitions: dir}
	_, err := tryDiskNode(t, config)
	wantError(t, err, "holds no .json file")
	write("1.json", `{"users":[{"name":"app","password":"secret","tags":""}],"queues":[{"name":"q","vhost":"absent"}]}`)
	_, err = tryDiskNode(t, config)
	wantError(t, err, "1.json")
	t.Run("a failed import leaves the node new", func(t *testing.T) {
		other := Config{DataDir: t.TempDir(), Definitions: dir}
		_, err = tryDiskNode(t, other)
		wantError(t, err, "cannot import")
		other.Definitions = ""
		startDiskNode(t, other).wantUsers("guest")
	})

	write("1.json", "\uFEFF"+`{"users":[{"name":"app","password":"secret","tags":""}],"vhosts":[{"name":"/"}]}`)
	write("2.json", `{"permissions":[{"user":"app","vhost":"/","configure":"","write":"","read":""}]}`)
	write("README", "not JSON")
	restart := func(skip bool, want ...string) {
		t.Helper()
		config.SkipUnchangedDefinitions = skip
		n := startDiskNode(t, config)
		if n.wantUsers(want...); slices.Contains(want, "app") {
			n.dial("app:secret")
		}
		noError(t, errors.Join(n.app.Load().topology.DoAll("", topology.DeleteUser{Name: "app"}), n.Close()))
	}
	restart(true, "app")
	restart(true)
	restart(false, "app")
	restart(true, "app")
	write("3.json", `{"users":[{"name":"other","password":"secret","tags":""}]}`)
	restart(true, "app", "other")
}

func TestAGuestWhoCanComeFromAnywhereIsWarnedOf(t *testing.T) {
	changed := DefaultConfig().Seed
	changed.Password = "another"
	for name, c := range map[string]struct {
		Config
		warns bool
	}{
		"open":             {Config{AMQPListen: ":0", LoopbackUsers: []string{}}, true},
		"on loopback":      {Config{AMQPListen: "127.0.0.1:0", LoopbackUsers: []string{}}, false},
		"kept to loopback": {Config{AMQPListen: ":0"}, false},
		"another password": {Config{AMQPListen: ":0", LoopbackUsers: []string{}, Seed: changed}, false},
	} {
		var log bytes.Buffer
		c.DataDir, c.HTTPListen, c.Log = t.TempDir(), None, zerolog.New(zerolog.SyncWriter(&log))
		node, err := Start(c.Config)
		noError(t, err)
		if noError(t, node.Close()); strings.Contains(log.String(), "can log in as guest") != c.warns {
			t.Errorf("%s: %s", name, &log)
		}
	}
}
