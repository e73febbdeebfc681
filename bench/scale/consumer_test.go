package main

import (
	"slices"
	"strings"
	"testing"

	"github.com/leveret/leveret/amqp"
)

func TestConsumerCatchesBadDeliveries(t *testing.T) {
	const size = 10000
	var sent tally
	var good [][]byte
	for seq := range uint64(3) {
		l := label{stream: 7, size: size, seq: seq}
		sent.add(l)
		good = append(good, l.appendPart(nil, 0, size))
	}
	damaged := slices.Clone(good[1])
	damaged[size-1] ^= 1

	for _, tc := range []struct {
		fault  string
		bodies [][]byte
		want   string
	}{
		{"none", good, ""},
		{"a flipped bit", [][]byte{good[0], damaged, good[2]}, "damaged"},
		{"a short body", [][]byte{good[0], good[1][:size-1], good[2]}, "9999 bytes"},
		{"a swap", [][]byte{good[1], good[0], good[2]}, "came after"},
		{"a repeat", [][]byte{good[0], good[1], good[1]}, "came after"},
		{"a loss", [][]byte{good[0], good[2]}, "lost or repeated"},
	} {
		var frames []byte
		for i, body := range tc.bodies {
			frames = amqp.AppendDeliver(frames, channel, "c", uint64(i+1), false, nil, nil)
			frames = amqp.AppendContentHeader(frames, channel, uint64(len(body)), transient.Append(nil))
			frames = amqp.AppendBody(frames, channel, body, amqp.FrameMinSize)
		}
		_, err := runTrial(t.Context(), options{}, func(run *trial) {
			c := &consumer{conn: &conn{t: run, unread: frames}}
			for range tc.bodies {
				c.next()
			}
			run.wantSame(sent, c.received)
		})
		if (err == nil) != (tc.want == "") || err != nil && !strings.Contains(err.Error(), tc.want) {
			t.Errorf("with %s: got the error %v, want %q", tc.fault, err, tc.want)
		}
	}
}
