package main

import (
	"regexp"
	"strings"
	"testing"

	"github.com/urfave/cli/v2"

	"github.com/leveret/leveret/broker"
)

func TestPerfFlags(t *testing.T) {
	node, err := broker.Start(broker.Config{DataDir: t.TempDir(), AMQPListen: "127.0.0.1:0", HTTPListen: "127.0.0.1:0"})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = node.Close() })
	url := "amqp://guest:guest@" + node.AMQPAddr().String() + "/"

	for _, tc := range []struct {
		flags string
		fails bool
		want  string
	}{
		{
			"--count 200 --publishers 2 --consumers 3 --queues 4 --size 64 --confirm 10 --persistent --queue-type quorum --prefetch 5", false,
			`(?s)publishers 2, consumers 3, queues 4 .* 64 bytes.*published +200 .*confirmed +200 .*received +200 `,
		},
		{"--duration 300ms --rate 1 --auto-ack", false, `published +1 .*\nreceived +1 `},
		{"--auto-ack --prefetch 5", true, "give only one"},
		{"--size 1", true, "the size must be from 8"},
		{"--rate fast", true, `invalid value "fast"`},
		{url, true, "^perf takes only flags[^@]*$"},
	} {
		var out strings.Builder
		app := &cli.App{Commands: []*cli.Command{perfCommand()}, Writer: &out}
		err := app.Run(append([]string{"leveret", "perf", "--url", url}, strings.Fields(tc.flags)...))
		got := out.String()
		if err != nil {
			got = err.Error()
		}
		if (err != nil) != tc.fails || !regexp.MustCompile(tc.want).MatchString(got) {
			t.Errorf("perf %s: got the error %v and the output %q, want %q", tc.flags, err, &out, tc.want)
		}
	}
}
