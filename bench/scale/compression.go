package main

import (
	"fmt"
	"math/rand/v2"
	"time"
)

func compressionCases() (cases []benchCase) {
	for _, bodies := range []string{"json", "random"} {
		for _, codec := range []string{"none", "snappy", "minlz", "zstd"} {
			cases = append(cases, benchCase{
				compressionGroup, bodies + "-" + codec, "fill and drain 1,000,000 " + bodies + " bodies with --compression " + codec,
				func(t *trial) { fillAndDrain(t, bodies == "json") }, []string{"--compression", codec},
			})
		}
	}
	return cases
}

func fillAndDrain(t *trial, json bool) {
	if json {
		random := noise
		noise = orders(len(noise)) // cases run one at a time
		defer func() { noise = random }()
	}
	n, queue := t.scaled(1_000_000), t.newQueue(nil)
	p := t.newPublisher(fillWindow)
	t.note("fill rate", float64(n)/timed(func() { p.fill(n, newRoute("", queue, persistent, 1000)) }).Seconds(), "/s")
	t.pause(2 * time.Second)
	t.note("on disk", t.node.diskMB(), "MB")
	t.wantSame(p.sent, backlog{}.drain(t, queue, n))
	t.note("peak memory", t.node.takePeakMB(), "MB")
}

// orders returns JSON with the same keys throughout, and random ids and amounts.
func orders(size int) (text []byte) {
	states := []string{"created", "paid", "packed", "shipped", "returned"}
	for len(text) < size {
		text = fmt.Appendf(text, `{"order_id":"%016x%016x","customer":{"id":%d,"email":"user%d@example.com"},"status":%q,"created_at":%q,`+
			`"items":[{"sku":"SKU-%05d","quantity":%d,"price":%.2f,"currency":"EUR"}]}`,
			rand.Uint64(), rand.Uint64(), rand.IntN(1e6), rand.IntN(1e6), states[rand.IntN(len(states))],
			time.Unix(1.7e9+rand.Int64N(1e7), 0).UTC().Format(time.RFC3339), rand.IntN(1e5), 1+rand.IntN(5), rand.Float64()*200)
	}
	return text[:size]
}
