package topology

import (
	"strings"
	"testing"

	"github.com/leveret/leveret/auth"
)

func TestReroutingDeadLettersNeedsWriteOnTheirExchange(t *testing.T) {
	n := startNode(t)
	n.do(declare("own", "x-dead-letter-exchange", "", "x-dead-letter-routing-key", "dead"))
	who, err := auth.NoGrant("u").With(&auth.Permission{Configure: "^own$", Write: "^own$", Read: "^own$"})
	n.must(err)
	for _, key := range []any{"forbidden", nil} {
		if _, err := n.DoAs(who, edit("own", "x-dead-letter-routing-key", key)); err == nil || !strings.Contains(err.Error(), "amq.default") {
			t.Errorf("a key of %v gave %v, want a refusal", key, err)
		}
	}
	_, err = n.DoAs(who, edit("own", "x-max-length", 5))
	n.must(err)
}
