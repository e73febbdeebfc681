package crashtest_test

import (
	"bytes"
	"context"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/leveret/leveret/crashtest"
	"github.com/leveret/leveret/exchange"
	"github.com/leveret/leveret/internal/wire"
	"github.com/leveret/leveret/topology"
	"github.com/leveret/leveret/vhost/setting"
)

// TestRowsCoverEverything takes no row's word for what it does. It runs them on
// a cluster, and listens for each name in the commands that the nodes send each other.
func TestRowsCoverEverything(t *testing.T) {
	t.Parallel()
	names := &unheard{encoded: map[string][]byte{}}
	for _, name := range setting.Names() {
		names.add(name, append([]byte{byte(len(name))}, name...)) // as in a field table
	}
	for _, name := range topology.CommandNames() {
		// The first is a part of PutVHost. The second is sent as a DropQueue, and as itself only by the first release.
		if name != "AddEventExchange" && name != "DeleteQueue" {
			names.add(name, wire.Encode(name))
		}
	}
	names.add(exchange.FederationType, wire.Encode(exchange.FederationType))

	// A row chooses by chance between an argument and a policy, so it takes several seeds.
	const mostSeeds = 40
	rows := slices.DeleteFunc(slices.Clone(crashtest.Rows), (*crashtest.Row).IsDear)
	for seed := uint64(1); len(names.left()) > 0; seed++ {
		if seed > mostSeeds {
			t.Fatalf("no row uses %q: see CONTRIBUTING.md", names.left())
		}
		err := simulate(t, plan{seed: seed, nodes: 3, rows: rows}, func(w *world) {
			w.overhear = names.hear
			w.repair()
			w.awaitHealth()
			if seed == 1 {
				for _, name := range w.exchangeTypes() {
					names.add(name, wire.Encode(name))
				}
			}
			w.must(w.ledger.Declare(w.site()))
			w.startLoad()
			time.Sleep(w.pace())
			w.must(w.load.Load().Finish())
		})
		if err != nil {
			t.Fatal(err)
		}
	}
}

// exchangeTypes returns those that a node offers.
func (w *world) exchangeTypes() (names []string) {
	var overview struct {
		Types []struct{ Name string } `json:"exchange_types"`
	}
	api := crashtest.API{Context: context.Background(), Site: w.site(), Node: w.hosts[0].node()}
	_, err := api.Ask(http.MethodGet, "overview", nil, &overview)
	w.must(err)
	for _, kind := range overview.Types {
		names = append(names, kind.Name)
	}
	return append(names, strings.Split(exchange.Types, ", ")...)
}

// unheard are the names that are yet to be seen on the wire.
type unheard struct {
	mu      sync.Mutex
	encoded map[string][]byte
}

func (u *unheard) add(name string, encoded []byte) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.encoded[name] = encoded
}

func (u *unheard) hear(data []byte) {
	u.mu.Lock()
	defer u.mu.Unlock()
	maps.DeleteFunc(u.encoded, func(_ string, encoded []byte) bool { return bytes.Contains(data, encoded) })
}

func (u *unheard) left() []string {
	u.mu.Lock()
	defer u.mu.Unlock()
	return slices.Sorted(maps.Keys(u.encoded))
}
