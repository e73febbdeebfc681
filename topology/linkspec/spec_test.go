package linkspec

import (
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"
)

func TestURIs(t *testing.T) {
	for _, tc := range []struct{ text, shown, host, user, password, vhost string }{
		{"amqp://", "amqp://", "", "", "", "/"},
		{"amqp:///a%2Fb", "amqp:///a%2Fb", "", "", "", "a/b"},
		{"amqp://ann@/shop", "amqp:///shop", "", "ann", "", "shop"},
		{"amqp://h", "amqp://h", "h:5672", "guest", "guest", "/"},
		{"AMQPS://h/?password=hush", "amqps://h/", "h:5671", "guest", "guest", "/"},
		{"amqp://u:hu%2Fsh+@[::1]:1/%2f", "amqp://[::1]:1/%2f", "[::1]:1", "u", "hu/sh+", "/"},
		{"amqp://u:hush@hush@h", "amqp://h", "h:5672", "u", "hush@hush", "/"},
	} {
		u, err := ParseURI(tc.text)
		if got := []string{tc.text, fmt.Sprintf("%+v", u), u.Host, u.User, u.Password, u.VHost}; err != nil ||
			!reflect.DeepEqual(got, []string{tc.text, tc.shown, tc.host, tc.user, tc.password, tc.vhost}) {
			t.Errorf("got %q and %v, want %q", got, err, tc)
		}
	}
}

func TestOptionsOfAURI(t *testing.T) {
	u, err := ParseURI("amqps://h?heartbeat=3&connection_timeout=500&auth_mechanism=external&certfile=/c&password=a+b&server_name_indication=n&depth=2")
	if err != nil || u.Heartbeat != 3*time.Second || u.ConnectTimeout != time.Second/2 || fmt.Sprint(u.Mechanisms) != "[external]" ||
		*u.TLS != (TLS{CertFile: "/c", KeyFile: "/c", KeyPassword: "a+b", ServerName: "n"}) {
		t.Errorf("got %#v and %v", u, err)
	}
}

func TestABadURIIsRefusedAndNotQuoted(t *testing.T) {
	for _, text := range []string{
		"amqp", "http://u:hush@h", "amqp://u:hush/hush@h", "amqp://u:1/hush@h", "amqp://u:1?hush@h", "amqp://u:1#hush@h", "amqp://u:hush", "amqp://u:hush%@h",
		"amqp://u:hush hush@h", "amqp://u:hush@:5672", "amqp://u:hush@h:65536", "amqps://", "amqp://h/a/hush", "amqp://h?heartbeat=hush", "amqp://h?frame_max=1",
		"amqp://h?auth_mechanism=hush", "amqps://h?verify=hush", "amqps://h?keyfile=hush", "amqp://h?a=%hush", "amqp://h/" + strings.Repeat("hush", 64),
	} {
		if _, err := ParseURI(text); err == nil || strings.Contains(err.Error(), "hush") {
			t.Errorf("%s: %v", text, err)
		}
	}
}

func shovelWith(more string) string {
	return `{"src-uri":"amqp://","dest-uri":["amqp://"],"src-queue":"q"` + more + `}`
}

func TestABadShovelNamesItsKey(t *testing.T) {
	for more, want := range map[string]string{
		`"src-uri":[]`: "src-uri must", `"dest-uri":null`: "dest-uri must", `"dest-uri":["amqp://",1]`: "dest-uri must", `"dest-uri":"h"`: "dest-uri must",
		`"src-queue":""`: "src-queue cannot be empty", `"src-exchange":"x"`: "src-queue and src-exchange", `"dest-queue":"q","dest-exchange":""`: "dest-queue and dest-exchange",
		`"src-queu":"q"`: "src-queu is not a known key", `"ack-mode":"never"`: "ack-mode must be one of on-confirm", `"dest-exchange-key":5`: "dest-exchange-key must",
		`"prefetch-count":65536`: "prefetch-count must", `"src-prefetch-count":1.5`: "src-prefetch-count must", `"reconnect-delay":-1`: "reconnect-delay must",
		`"src-delete-after":"5"`: "src-delete-after must", `"delete-after":-1`: "delete-after must", `"delete-after":1,"ack-mode":"no-ack"`: "delete-after cannot",
		`"dest-protocol":"amqp10","dest-address":"a"`: "dest-protocol cannot be amqp10", `"src-protocol":"mqtt"`: "src-protocol must",
		`"add-forward-headers":"yes"`: "add-forward-headers must", `"src-queue-args":3`: "src-queue-args must",
		`"dest-queue-args":{"x-max-length":"a"}`: "dest-queue-args has an x-max-length", `"src-consumer-args":{"x-priority":"a"}`: "src-consumer-args has an x-priority",
		`"publish-properties":{"headers":{}}`:          "publish-properties is not valid: headers",
		`"dest-publish-properties":{"expiration":"a"}`: "dest-publish-properties is not valid: expiration",
		`"dest-publish-properties":{"priority":256}`:   "dest-publish-properties is not valid: priority",
	} {
		if err := Check(Shovel, shovelWith(","+more)); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", more, err, want)
		}
	}
	for value, want := range map[string]string{`3`: "the value must", `{}`: "src-uri must", `{"src-uri":"amqp://","dest-uri":"amqp://"}`: "src-queue or src-exchange"} {
		if err := Check(Shovel, value); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", value, err, want)
		}
	}
}

func TestOldSpellingsMeanTheSameAndYieldToNewOnes(t *testing.T) {
	const old = `,"prefetch-count":5,"delete-after":7,"add-forward-headers":true,"add-timestamp-header":true,"publish-properties":{"type":"t"}`
	a, errA := ParseShovel(shovelWith(old))
	b, errB := ParseShovel(shovelWith(strings.NewReplacer(`"pre`, `"src-pre`, `"del`, `"src-del`, `"add`, `"dest-add`, `"pub`, `"dest-pub`).Replace(old)))
	if errA != nil || errB != nil || !reflect.DeepEqual(a, b) || a.Prefetch != 5 || a.DeleteAfter != 7 || !a.AddForwardHeaders || !a.AddTimestamp || a.Properties["type"] != "t" {
		t.Errorf("got %+v, %v and %+v, %v", a, errA, b, errB)
	}
	if s, err := ParseShovel(shovelWith(old + `,"src-delete-after":"never"`)); err != nil || s.DeleteAfter != Never {
		t.Errorf("got %d and %v", s.DeleteAfter, err)
	}
}
