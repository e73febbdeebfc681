package auth

import (
	"encoding/base64"
	"errors"
	"net/netip"
	"testing"
)

func TestCheck(t *testing.T) {
	// The worked example of RabbitMQ's hashing: the salt 908DC60A and "test12".
	hash, err := base64.StdEncoding.DecodeString("kI3GCqW5JLMJa4iX1lo7X4D6XbYqlLgxIs30+P6tENUV2POR")
	if err != nil {
		t.Fatal(err)
	}
	guest := NewUser(Guest, Guest)
	for _, tc := range []struct {
		rule           string
		user           User
		password, from string
		want           error
	}{
		{"RabbitMQ's hash", User{"app", string(hash)}, "test12", "192.0.2.1", nil},
		{"a wrong password", User{"app", string(hash)}, "test13", "192.0.2.1", ErrBadCredentials},
		{"an unknown user", User{}, "", "127.0.0.1", ErrBadCredentials},
		{"guest on loopback", guest, Guest, "127.0.0.2", nil},
		{"guest on IPv6 loopback", guest, Guest, "::1", nil},
		{"guest on mapped loopback", guest, Guest, "::ffff:127.0.0.1", nil},
		{"guest from elsewhere", guest, Guest, "192.0.2.1", ErrNotLoopback},
	} {
		if got := tc.user.Check(tc.password, netip.MustParseAddr(tc.from)); !errors.Is(got, tc.want) {
			t.Errorf("%s: got %v, want %v", tc.rule, got, tc.want)
		}
	}
}
