package auth

import (
	"encoding/base64"
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/leveret/leveret/vhost"
)

func TestPasswords(t *testing.T) {
	exported := func(a Algorithm, hash string) Password {
		raw, err := base64.StdEncoding.DecodeString(hash)
		if err != nil {
			t.Fatal(err)
		}
		return Password{a, string(raw)}
	}
	for right, p := range map[string]Password{
		"admin-secret":   exported(SHA256, "hLJ84sPKH7kZzzTsyekpEDTLW0EFswoBw1kVC3u5USZ052AW"),
		"monitör-secret": exported(SHA512, "5xtbCVf9TkSbPSMGPHYqn9iS7KhO3uT//hPJt1DS90EO9jMplFrw822dBXR3FMyqvq5VtZ33/aDotM78pXYzvbIMG6o="),
		"old":            exported(MD5, "kI3GCiLuI/5s1HdmKKVUmAI7MJE="),
		"fresh":          NewPassword(SHA512, "fresh"),
	} {
		if !p.Matches(right) || p.Matches(right+" ") || p.Matches("") {
			t.Errorf("%s: the hash of %q does not match just that", p.Algorithm, right)
		}
	}
	if (Password{}).Matches("") || (Password{}).Matches("salt") || NewPassword(SHA256, "").Matches("") {
		t.Error("a user without a password can log in")
	}
}

func TestRoles(t *testing.T) {
	for tag, want := range map[string]string{
		Administrator: "true true true true false", Policymaker: "true true false false false",
		Monitoring: "true false true false false", Management: "true false false false false",
		Impersonator: "false false false false true", "other": "false false false false false",
	} {
		u := User{Tags: []string{tag}}
		if got := fmt.Sprint(u.Is(Management), u.Is(Policymaker), u.Is(Monitoring), u.Is(Administrator), u.Is(Impersonator)); got != want {
			t.Errorf("%s: got %s, want %s", tag, got, want)
		}
	}
}

func TestGrant(t *testing.T) {
	g, err := NoGrant("a.b").With(&Permission{Configure: "", Write: "^(?!amq)", Read: "der"})
	if err != nil {
		t.Fatal(err)
	}
	if g.May(vhost.Configure, "q") || !g.May(vhost.Write, "q") || g.May(vhost.Write, "amq.topic") || !g.May(vhost.Read, "orders") {
		t.Error("the patterns do not decide")
	}
	narrowed, err := g.WithTopic(TopicPermission{User: "a.b", VHost: "v", Exchange: "x", Write: `^{vhost}\.{username}$`})
	if err != nil {
		t.Fatal(err)
	}
	if may := narrowed.TopicKeys(vhost.Write, "x"); !may("v.a.b") || may("v.axb") {
		t.Error("a user's name is not taken as text")
	}
	if narrowed.TopicKeys(vhost.Write, "y") != nil || g.TopicKeys(vhost.Write, "x") != nil || NoGrant("u").May(vhost.Read, "q") {
		t.Error("a grant reaches beyond what it was given")
	}
	if _, err := g.With(&Permission{Read: "("}); err == nil {
		t.Error("a bad pattern is accepted")
	}
}

func TestThrottle(t *testing.T) {
	var throttle throttle
	now, from := time.Unix(1e9, 0), netip.MustParseAddr("192.0.2.1")
	for i, step := range []struct {
		user   string
		failed bool
		millis time.Duration
	}{
		{"u", false, 0}, {"u", true, 100}, {"u", true, 100}, {"u", true, 200}, {"u", true, 400}, {"other", false, 0},
		{"u", true, 800}, {"u", true, 1600}, {"u", true, 2000}, {"u", false, 2000}, {"u", false, 0},
	} {
		if got := throttle.delay(step.user, from, step.failed, now); got != step.millis*time.Millisecond {
			t.Errorf("step %d waits %v, want %d ms", i, got, step.millis)
		}
	}
	for i := range 2 * maxStreaks {
		throttle.delay(fmt.Sprint(i), from, true, now)
	}
	if len(throttle.streaks) > maxStreaks {
		t.Errorf("%d streaks are kept", len(throttle.streaks))
	}
}
