package mgmt

import (
	"fmt"
	"strings"
	"testing"

	"github.com/leveret/leveret/auth"
	"github.com/leveret/leveret/topology"
)

func TestALinkReachesOnlyWhatItsAuthorMay(t *testing.T) {
	t.Parallel()
	n := startNode(t)
	n.do(topology.PutVHost{Name: "/"}, topology.PutVHost{Name: "other"})
	n.addUser("ann", "home", auth.Policymaker)
	shovel := func(more string) string {
		return `{"value":{"src-queue":"q","src-uri":"amqp:///home","dest-uri":"amqp:///home",` + more + `}}`
	}
	for _, tc := range []struct{ user, component, body, refusal string }{
		{"ann", "shovel", shovel(`"dest-queue":"r"`), ""},
		{"ann", "shovel", shovel(`"src-uri":"amqp://"`), `src-uri names vhost \"/\"`},
		{"ann", "shovel", shovel(`"dest-uri":["amqp:///home","amqp:///other"]`), `dest-uri names vhost \"other\"`},
		{"ann", "shovel", shovel(`"src-uri":"amqp://administrator@/other"`), `src-uri names vhost`},
		{"ann", "shovel", shovel(`"src-uri":"amqp:///not-yet"`), `src-uri names vhost`},
		{"ann", "shovel", shovel(`"src-uri":"amqp://h/other","src-protocol":"local"`), `src-uri names vhost`},
		{"ann", "shovel", shovel(`"dest-uri":"amqps://h?certfile=/c"`), "dest-uri names a key"},
		{"ann", "federation-upstream", `{"value":{"uri":"amqp:///other"}}`, "uri names vhost"},
		{admin, "shovel", shovel(`"src-uri":"amqp:///other"`), ""},
	} {
		w := n.send(tc.user, "PUT", fmt.Sprintf("/api/parameters/%s/home/it", tc.component), tc.body)
		if (w.Code == 400) != (tc.refusal != "") || w.Code > 400 || !strings.Contains(w.Body.String(), tc.refusal) {
			t.Errorf("%s sets %s: %d %s", tc.user, tc.body, w.Code, w.Body)
		}
	}
}
