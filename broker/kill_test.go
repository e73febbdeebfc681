package broker

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/leveret/leveret/crashtest"
)

var (
	killRounds = flag.Int("kill.rounds", 0, "how many times TestKill kills a node under load")
	killSeed   = flag.Uint64("kill.seed", 1, "the seed of TestKill")
)

// killsPerStore bounds the backlog that each audit copies and reads.
const killsPerStore = 5

func TestKill(t *testing.T) {
	k := killer{program: program(t), rand: rand.New(rand.NewPCG(*killSeed, 0))}
	for left := effort(*killRounds, 2); left > 0 && !t.Failed(); left -= killsPerStore {
		t.Run("store", func(t *testing.T) {
			dir, ledger := t.TempDir(), crashtest.NewLedger(k.rand.Uint64(), crashtest.Choose(k.rand, len(crashtest.Rows), true), false)
			for round := range min(left, killsPerStore) {
				noError(t, k.killUnderLoad(dir, ledger, round == 0))
				noError(t, k.killStartups(dir))
				noError(t, k.audit(dir, t.TempDir(), ledger))
			}
			t.Logf("%d promises kept", ledger.Promises())
		})
	}
	if t.Failed() {
		t.Logf("the seed was -kill.seed %d", *killSeed)
	}
}

type killer struct {
	program string
	rand    *rand.Rand
	startup time.Duration // how long the last one took
}

func (k *killer) killUnderLoad(dir string, ledger *crashtest.Ledger, isNew bool) error {
	return k.withNode(dir, func(p *victim, site crashtest.Site) error {
		if isNew {
			if err := ledger.Declare(site); err != nil {
				return err
			}
		}
		goal := ledger.Promises() + 1 + k.rand.IntN(4000)
		load := ledger.Start(site, 0)
		reached, err := crashtest.Await(func() (bool, error) { return ledger.Promises() >= goal, nil })
		if !reached {
			err = errors.New("the confirms have stopped")
		}
		ledger.Cut()
		_ = p.kill() // withNode reports it
		return errors.Join(err, load.Stop())
	})
}

// killStartups may kill the node during recovery, and again during the next.
func (k *killer) killStartups(dir string) error {
	for k.rand.IntN(3) == 0 {
		p, err := k.launch(dir)
		if err != nil {
			return err
		}
		time.Sleep(time.Duration(k.rand.Float64() * float64(k.startup)))
		if err := p.kill(); err != nil {
			return err
		}
	}
	return nil
}

func (k *killer) audit(dir, spare string, ledger *crashtest.Ledger) error {
	// The rest of the folder, such as a socket, is not data.
	if err := os.CopyFS(filepath.Join(spare, "store"), os.DirFS(filepath.Join(dir, "store"))); err != nil {
		return err
	}
	format, err := os.ReadFile(filepath.Join(dir, "FORMAT"))
	if err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(spare, "FORMAT"), format, 0o600); err != nil {
		return err
	}
	return k.withNode(spare, func(_ *victim, site crashtest.Site) error { return ledger.Audit(site) })
}

func (k *killer) withNode(dir string, use func(p *victim, site crashtest.Site) error) error {
	began := time.Now()
	p, err := k.launch(dir)
	if err != nil {
		return err
	}
	select {
	case node := <-p.ready:
		k.startup = time.Since(began)
		err = use(p, crashtest.Loopback(node))
	case <-p.ended:
	case <-time.After(crashtest.Patience):
		err = errors.New("the node does not start")
	}
	return errors.Join(err, p.kill())
}

// victim is a process that must run until it is killed.
type victim struct {
	ready chan crashtest.Node
	ended chan struct{}
	kill  func() error
}

func (k *killer) launch(dir string) (*victim, error) {
	cmd := exec.Command(k.program, "serve", "--data-dir", dir, "--amqp-listen", "127.0.0.1:0", "--http-listen", "127.0.0.1:0",
		"--memory-budget", fmt.Sprint([]int{32 << 20, 512 << 20}[k.rand.IntN(2)]))
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "LEVERET_") })
	var stderr, errorLines bytes.Buffer
	cmd.Stderr = &stderr
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	p := &victim{ready: make(chan crashtest.Node, 1), ended: make(chan struct{})}
	go func() {
		defer close(p.ended)
		var node crashtest.Node
		for lines := bufio.NewScanner(stdout); lines.Scan(); {
			var line struct{ Level, Protocol, Address string }
			switch err := json.Unmarshal(lines.Bytes(), &line); {
			case err != nil: // the kill has cut it short
			case line.Protocol == "amqp" && line.Address != "":
				node.AMQP = line.Address
			case line.Protocol == "http" && line.Address != "": // it comes second
				node.HTTP = line.Address
				p.ready <- node
			case line.Level == "error" || line.Level == "fatal":
				fmt.Fprintln(&errorLines, lines.Text())
			}
		}
	}()
	p.kill = sync.OnceValue(func() error {
		err := cmd.Process.Kill()
		<-p.ended
		// A node that ends by itself says why.
		if exit := cmd.Wait(); exit == nil || stderr.Len()+errorLines.Len() > 0 {
			return fmt.Errorf("the node has failed (%v):\n%s%s", cmd.ProcessState, &errorLines, &stderr)
		}
		return err
	})
	return p, nil
}
