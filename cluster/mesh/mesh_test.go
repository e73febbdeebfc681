package mesh

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/rs/zerolog"
)

func TestAPeerIsToldWhyItIsTurnedAway(t *testing.T) {
	network, err := Secure("127.0.0.1:0", "secret")
	if err != nil {
		t.Fatal(err)
	}
	m, err := Listen(network, LatestLevel, zerolog.Nop())
	if err != nil {
		t.Fatal(err)
	}
	defer m.Close()
	m.Start(Membership{Cluster: "ours", Self: 1, Changed: func(NodeID, bool) {}})
	m.SetPeers(nil, 2)
	m.RaiseLevel(SecondLevel)
	current := introduction{Knows: LatestLevel}
	for want, g := range map[string]greeting{
		"": {protocol, forPeer, "ours", 3, 1, 0, current},
		fmt.Sprintf("protocol %d, and this node %d", protocol, protocol+1): {protocol + 1, forPeer, "ours", 3, 1, 0, current},
		"upgrade that node": {protocol, forPeer, "ours", 3, 1, 0, introduction{}},
		"another cluster":   {protocol, forPeer, "theirs", 3, 1, 0, current},
		"removed this node": {protocol, forPeer, "ours", 2, 1, 0, current},
		"taken its address": {protocol, forPeer, "ours", 3, 2, 0, current},
	} {
		conn, err := network.Dial(t.Context(), m.listener.Addr().String())
		if err != nil {
			t.Fatal(err)
		}
		var a answer
		patient := Patient{conn, time.Minute}
		if err = Send(patient, g); err == nil {
			err = Receive(patient, &a)
		}
		if hangUp(conn); err != nil || !strings.Contains(a.Refusal, want) || want == "" && a.Refusal != "" {
			t.Errorf("%+v gets %+v, %v, want %q", g, a, err, want)
		}
	}
}
