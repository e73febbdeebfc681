package conformance

import (
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

var onCluster = flag.Bool("cluster", false, "use a node of a cluster whose other nodes lead the durable queues")

func runAgainstCluster(m *testing.M, dir string) (err error) {
	secret := filepath.Join(dir, "secret")
	if err := os.WriteFile(secret, []byte(rand.Text()), 0o600); err != nil {
		return err
	}
	peers := make([]string, 3)
	for i := range peers {
		free, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return err
		}
		if peers[i], err = free.Addr().String(), free.Close(); err != nil {
			return err
		}
	}
	var nodes []*process
	defer func() {
		for _, p := range nodes {
			err = errors.Join(err, p.stop())
		}
	}()
	for i, address := range peers {
		name := fmt.Sprint("n", i)
		p, err := launch(leveret(serveArgs(filepath.Join(dir, name),
			"--node", name, "--cluster-listen", address, "--cluster-peers", strings.Join(peers, ","), "--cluster-secret-file", secret)...))
		if err != nil {
			return err
		}
		nodes = append(nodes, p)
	}
	for _, p := range nodes {
		if err := p.awaitStartup(); err != nil {
			return err
		}
	}
	if out, err := leveret("ctl", "--data-dir", filepath.Join(dir, "n0"), "drain").CombinedOutput(); err != nil {
		return fmt.Errorf("draining the clients' node: %w\n%s", err, out)
	}
	shared = nodes[0].broker
	m.Run()
	return nil
}

func TestTheClientsNodeLeadsNoDurableQueue(t *testing.T) {
	if !*onCluster {
		t.Skip("it needs -cluster")
	}
	c := connect(t)

	leader, _ := shared.wantStatus(t, http.StatusOK, http.MethodGet, shared.queuePath(c.queue()), nil)["leader"].(string)
	if leader == "" || strings.HasPrefix(leader, "n0") {
		t.Errorf("the queue is led by %q", leader)
	}
}
