package export

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/amqp/tablejson"
	"github.com/leveret/leveret/topology"
	"github.com/leveret/leveret/vhost"
)

func inRoot(c vhost.Command) topology.Command { return topology.InVHost{VHost: "/", Command: c} }

// The parts sort otherwise once they are quoted, or are on either side of the quote.
func TestBindingsAreInTheOrderOfTheirStrings(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	parts := []string{"", "a", "b", " ", "!", "#", `"`, `\`, "\t", "\x7f", "é", "è", "\u200b", "<", "]"}
	text := func() string { return parts[random.IntN(len(parts))] + parts[random.IntN(len(parts))] }
	var commands []topology.Command
	var names []string
	for _, part := range parts[:9] {
		name := "n" + part
		names = append(names, name)
		commands = append(commands, inRoot(vhost.DeclareQueue{Name: name}), inRoot(vhost.DeclareExchange{Name: name, Type: "direct"}))
	}
	arguments := []amqp.Table{nil, nil, nil, {{Name: "n", Value: int32(1)}}, {{Name: "n", Value: int64(1)}}, {{Name: "n", Value: int64(10)}}, {{Name: "<", Value: "é"}}}
	wanted := map[string]bool{}
	for range 10_000 {
		b := vhost.Binding{
			Source: names[random.IntN(len(names))], Destination: names[random.IntN(len(names))], ToExchange: random.IntN(2) == 0,
			Key: text(), Arguments: arguments[random.IntN(len(arguments))],
		}
		commands = append(commands, inRoot(vhost.Bind{Binding: b}))
		e := binding{Source: b.Source, VHost: "/", Destination: b.Destination, Key: b.Key, Arguments: tablejson.Table(b.Arguments)}
		if b.ToExchange {
			e.DestinationType = "exchange"
		}
		wanted[e.String()] = true
	}
	n := startNode(t)
	n.must(n.DoAll("", commands...))

	got := n.export(Scope{}).Bindings
	if len(got) != len(wanted) {
		t.Fatalf("%d bindings are exported, want %d", len(got), len(wanted))
	}
	for i, want := range slices.Sorted(maps.Keys(wanted)) {
		if got[i].String() != want {
			t.Fatalf("at %d is the %s, want the %s", i, got[i], want)
		}
	}
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

func startNodeWithBindings(t *testing.T) *node {
	n := startNode(t)
	commands := []topology.Command{inRoot(vhost.DeclareQueue{Name: "q"})}
	for i := range 3000 {
		commands = append(commands, inRoot(vhost.Bind{Binding: vhost.Binding{Source: "amq.topic", Destination: "q", Key: fmt.Sprint(i)}}))
	}
	n.must(n.DoAll("", commands...))
	return n
}

// The reader itself changes the topology, which would hang if the export held a lock.
func TestAFileIsWrittenInPiecesWhileTheTopologyChanges(t *testing.T) {
	n := startNodeWithBindings(t)
	want := n.written(Scope{})
	f, err := Export(n.Topology, Scope{})
	n.must(err)
	var got bytes.Buffer
	n.must(f.Write(writerFunc(func(piece []byte) (int, error) {
		if len(piece) > writeBufferSize {
			t.Errorf("a piece has %d bytes", len(piece))
		}
		n.do(topology.DeleteVHost{Name: "/"})
		return got.Write(piece)
	})))
	if !bytes.Equal(got.Bytes(), want) {
		t.Errorf("the file has %d bytes that are not the %d from before the change", got.Len(), len(want))
	}
}

func TestAFileEndsAtItsReadersError(t *testing.T) {
	f, err := Export(startNodeWithBindings(t).Topology, Scope{})
	if err != nil {
		t.Fatal(err)
	}
	gone := errors.New("the reader is gone")
	writes := 0
	err = f.Write(writerFunc(func([]byte) (int, error) {
		writes++
		return 0, gone
	}))
	if !errors.Is(err, gone) || writes != 1 {
		t.Errorf("it returned %v after %d writes", err, writes)
	}
}
