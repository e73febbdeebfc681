package linkspec

import (
	"reflect"
	"strings"
	"testing"
	"time"
)

func TestBadFederationNamesItsKey(t *testing.T) {
	for value, want := range map[string]string{
		`"max-hops": 0`:                  "max-hops must be a whole number from 1 to 32767",
		`"max-hops": 1.5`:                "max-hops must be",
		`"max_hops": 2`:                  "max_hops is not a known key",
		`"expires": 0`:                   "expires must be",
		`"message-ttl": "60000"`:         "message-ttl must be",
		`"prefetch-count": 65536`:        "prefetch-count must be",
		`"reconnect-delay": -1`:          "reconnect-delay must be",
		`"ack-mode": "never"`:            "ack-mode must be one of on-confirm, on-publish, no-ack",
		`"trust-user-id": "true"`:        "trust-user-id must be true or false",
		`"exchange": 7`:                  "exchange must be a string",
		`"queue": null`:                  "queue must be a string",
		`"consumer-tag": []`:             "consumer-tag must be a string",
		`"queue-type": "stream"`:         "queue-type must be one of classic, quorum",
		`"resource-cleanup-mode": "yes"`: "resource-cleanup-mode must be one of default, never",
		`"bind-nowait": 1`:               "bind-nowait must be true or false",
		`"channel-use-mode": "both"`:     "channel-use-mode must be one of multiple, single",
	} {
		if err := Check(Upstream, `{"uri": "amqp://", `+value+`}`); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("an upstream with %s: %v, want %s", value, err, want)
		}
		if err := Check(UpstreamSet, `[{"upstream": "a"}, {"upstream": "b", `+value+`}]`); err == nil || !strings.HasPrefix(err.Error(), "in entry 2, "+want) {
			t.Errorf("a set with %s: %v, want %s", value, err, want)
		}
	}
	for _, tc := range [][3]string{
		{Upstream, `{}`, "uri must be"},
		{UpstreamSet, `{"upstream": "a"}`, "the value must be a list"},
		{UpstreamSet, `null`, "the value must be a list"},
		{UpstreamSet, `["a"]`, "in entry 1, the value must be a JSON object"},
		{UpstreamSet, `[{}]`, "in entry 1, upstream must name"},
		{UpstreamSet, `[{"upstream": "a", "uri": "amqp:///other"}]`, "in entry 1, uri is not a known key"},
	} {
		if err := Check(tc[0], tc[1]); err == nil || !strings.HasPrefix(err.Error(), tc[2]) {
			t.Errorf("%s %s: %v, want %s", tc[0], tc[1], err, tc[2])
		}
	}
}

func TestSetOverridesUpstream(t *testing.T) {
	members, err := ParseUpstreamSet(`[{"upstream": "a", "max-hops": 3, "trust-user-id": false, "queue": "q"}]`)
	if err != nil {
		t.Fatal(err)
	}
	got, err := ParseUpstream("home", members[0].Override(
		`{"uri": ["amqp://", "amqp://127.0.0.1", "amqp://127.0.0.1/%2f"], "max-hops": 2, "trust-user-id": true, "message-ttl": 0, "reconnect-delay": 0}`))
	if err != nil {
		t.Fatal(err)
	}
	for i, want := range []string{"home", "home", "/"} {
		if got.URIs[i].VHost != want {
			t.Errorf("%s leads to vhost %q, want %q", got.URIs[i], got.URIs[i].VHost, want)
		}
	}
	want := Federation{URIs: got.URIs, AckMode: OnConfirm, Prefetch: 1000, ReconnectDelay: time.Second, Queue: "q", MaxHops: 3, Expires: -1, QueueType: "classic"}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}
