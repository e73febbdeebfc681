package broker

import (
	"strings"
	"testing"
)

// A program's Config has not been through the checks of flags and files.
func TestCheckNamesWhatIsWrong(t *testing.T) {
	for want, c := range map[string]Config{
		"sha1":   {PasswordAlgorithm: "sha1"},
		"SCRAM":  {Login: Login{Mechanisms: []string{"PLAIN", "SCRAM"}}},
		"stream": {DefaultQueueType: "stream"},
	} {
		if err := c.Check(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gives %v", want, err)
		}
	}
	noError(t, Config{PasswordAlgorithm: "sha512", Login: Login{Identity: Identity{From: "common_name"}}, AMQPTLS: TLS{VerifyPeer: true}}.Check())
}
