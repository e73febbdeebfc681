package federation_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
)

func TestPoliciesChooseUpstreams(t *testing.T) {
	t.Parallel()
	s := leveret(t, "home")
	want := func(links ...string) {
		t.Helper()
		s.awaitList("federation-links", func(l object) string {
			return fmt.Sprint(l["upstream"], ":", l[fmt.Sprint("upstream_", l["type"])], ">", l[l["type"].(string)])
		}, links...)
	}
	s.setPolicy("x", "federation-upstream-set", "all")
	for _, name := range []string{"eu-1", "eu-2", "us"} {
		s.API("PUT", upstreamPath+name, object{"value": object{"uri": "amqp://", "exchange": name}})
	}
	want("eu-1:eu-1>x", "eu-2:eu-2>x", "us:us>x")
	s.setPolicy("x", "federation-upstream-pattern", "^eu-")
	want("eu-1:eu-1>x", "eu-2:eu-2>x")
	s.setPolicy("x", "federation-upstream-set", "some")
	want()
	s.awaitOwn("queues") // or one that is still there may pass for that of the next link
	s.API("PUT", "parameters/federation-upstream-set/$V/some", object{"value": []object{
		{"upstream": "us"}, {"upstream": "us", "exchange": "second"}, {"upstream": "us"}, {"upstream": "missing"},
	}})
	want("us:us>x", "us:second>x")
	// A URI with no vhost means this one.
	s.awaitOwn("queues", "federation: us -> home:x", "federation: second -> home:x")

	s.API("DELETE", "policies/$V/x", nil)
	s.Declare("stream", object{"x-queue-type": "stream"})
	s.API("PUT", upstreamPath+"us", object{"value": object{"uri": "amqp://", "exchange": "amq.fanout", "queue": "q"}})
	s.API("PUT", "policies/$V/wide", object{"pattern": `^(x|stream|amq\.rabbitmq.*|federation.*|)$`, "definition": object{"federation-upstream": "us"}})
	s.awaitOwn("queues", "federation: amq.fanout -> home:x")
	want("us:amq.fanout>x")

	for definition, reason := range map[*object]string{
		{"federation-upstream": "us", "federation-upstream-set": "all"}: "federation-upstream and federation-upstream-set together",
		{"federation-upstream-pattern": "("}:                            "federation-upstream-pattern",
	} {
		if status, answer := s.Request("PUT", "policies/$V/bad", object{"pattern": "", "definition": definition}); status != http.StatusBadRequest || !strings.Contains(string(answer), reason) {
			t.Errorf("%v: %d %s", *definition, status, answer)
		}
	}
}

func TestStatusAndRestart(t *testing.T) {
	t.Parallel()
	down, up := leveret(t, "down"), leveret(t, "up")
	down.federate("x", up, nil)
	down.setUpstream("locked", up, object{"uri": strings.Replace(up.URI(), ":guest@", ":hunter2@", 1), "reconnect-delay": 60})
	down.setPolicy("q", "federation-upstream", "locked")
	failed := down.awaitLink(object{"status": "error", "type": "queue", "queue": "q", "uri": "amqp://" + up.AMQP + "/" + up.VHost})
	if text := fmt.Sprint(failed); strings.Contains(text, "hunter2") || !strings.Contains(failed["error"].(string), "password") {
		t.Errorf("the status of a link that cannot log in: %s", text)
	}
	for _, path := range []string{"federation-links/state/down", "federation-links/$V/state/down"} {
		down.awaitList(path, func(l object) string { return l["upstream"].(string) }, "locked")
	}

	concerns := down.API("GET", "attention/$V", nil).(object)["items"].([]any)
	if text := fmt.Sprint(concerns); len(concerns) != 1 || !strings.Contains(text, "code:link_down kind:upstream name:locked") || strings.Contains(text, "hunter2") {
		t.Errorf("what needs attention: %s", text)
	}

	link := down.awaitLink(object{"upstream": "u"})
	restart := fmt.Sprintf("/%s/%s/restart", link["id"], link["node"])
	down.API("DELETE", "federation-links/vhost/$V"+restart, nil)
	up.awaitOwn("exchanges", down.linkQueue()+" A")
	for _, path := range []string{"%2F" + restart, "$V/0/node/restart"} {
		if status, _ := down.Request("DELETE", "federation-links/vhost/"+path, nil); status != http.StatusNotFound {
			t.Errorf("%s: %d", path, status)
		}
	}
}
