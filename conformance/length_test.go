package conformance

import "testing"

var rejectPublish = table{"x-overflow": "reject-publish"}

func TestDropHead(t *testing.T) {
	t.Parallel()
	for _, tc := range []struct {
		name             string
		args             table
		sent, kept, dead []string
	}{
		{"length", table{"x-max-length": 2}, numbered(5), []string{"3", "4"}, numbered(3)},
		{"named", table{"x-max-length": 1, "x-overflow": "drop-head"}, numbered(2), []string{"1"}, []string{"0"}},
		{"length 0", table{"x-max-length": 0}, numbered(2), nil, numbered(2)},
		{"bytes, up to the limit", table{"x-max-length-bytes": 6}, []string{"aa", "bb", "cc"}, []string{"aa", "bb", "cc"}, nil},
		{"bytes, as many as it takes", table{"x-max-length-bytes": 6}, []string{"aa", "bb", "cc", "dddd"}, []string{"cc", "dddd"}, []string{"aa", "bb"}},
		{"bytes, a message too large", table{"x-max-length-bytes": 3}, []string{"a", "large"}, nil, []string{"a", "large"}},
		{"both limits", table{"x-max-length": 2, "x-max-length-bytes": 4}, []string{"a", "b", "c", "dddd"}, []string{"dddd"}, []string{"a", "b", "c"}},
	} {
		onBothTypes(t, tc.name, func(t *testing.T, kind table) {
			c := connect(t)
			q, dead := c.deadLettering(kind, tc.args)
			c.fill(q, tc.sent...)
			c.wantBodies(q, tc.kept...)
			c.wantBodies(dead, tc.dead...)
		})
	}
	onBothTypes(t, "counts bodies only", func(t *testing.T, kind table) {
		c := connect(t)
		q := c.queue(kind, table{"x-max-length-bytes": 8})
		c.publish("", q, everyProperty(), everyProperty())
		c.wantBodies(q, "body", "body")
	})
	onBothTypes(t, "counts ready messages only", func(t *testing.T, kind table) {
		c := connect(t)
		q, dead := c.deadLettering(kind, table{"x-max-length": 2})
		c.fill(q, "held")
		d := c.get(q)
		c.fill(q, "a", "b")
		c.awaitReady(q, 2)
		c.wantBodies(dead)
		must(t, d.Reject(true)) // back at the head of a full queue
		c.wantBodies(dead, "held")
		c.wantBodies(q, "a", "b")
	})
	run(t, "a waiting consumer gets a burst longer than the limit", func(t *testing.T) {
		c, r := connect(t), dialRaw(t)
		q := c.queue(table{"x-max-length": 0})
		s := c.consume(q)
		var burst []byte
		for _, body := range numbered(20) {
			burst = append(burst, publishBytes(1, q, noProperties, body)...)
		}
		r.write(burst)
		s.want(numbered(20)...)
	})
}

func TestRejectPublish(t *testing.T) {
	t.Parallel()
	for name, limit := range map[string]table{"length": {"x-max-length": 2}, "bytes": {"x-max-length-bytes": 2}} {
		onBothTypes(t, name+" admits exactly the limit", func(t *testing.T, kind table) {
			if isQuorum(kind) {
				differs(t, "RabbitMQ's quorum queues admit one more")
			}
			c := connect(t)
			q, dead := c.deadLettering(kind, limit, rejectPublish)
			c.fill(q, "a", "b")
			c.wantNack("", q, text("c"))
			c.take(q, "a") // unacknowledged, which makes room
			c.fill(q, "d")
			c.wantNack("", q, text("e"))
			c.wantBodies(q, "b", "d")
			c.wantBodies(dead)
		})
	}
	run(t, "a quorum queue nacks when it is full and keeps what it acked", func(t *testing.T) {
		c := connect(t)
		q := c.queue(quorum, rejectPublish, table{"x-max-length": 2})
		var acked []string
		for _, body := range numbered(10) {
			if c.startPublish("", q, text(body)).Wait() {
				acked = append(acked, body)
			}
		}
		if len(acked) != 2 && len(acked) != 3 {
			t.Fatalf("acked %q with a limit of 2", acked)
		}
		c.wantBodies(q, acked...)
	})
	run(t, "refuses a message that would cross the byte limit", func(t *testing.T) {
		c := connect(t)
		q := c.queue(rejectPublish, table{"x-max-length-bytes": 4})
		c.fill(q, "aa")
		c.wantNack("", q, text("bbb"))
		c.fill(q, "cc")
		c.wantBodies(q, "aa", "cc")
	})
	run(t, "leaves other queues their copies, and returns nothing", func(t *testing.T) {
		c := connect(t)
		x := c.exchange("fanout")
		full, other := c.queue(rejectPublish, table{"x-max-length": 1}), c.boundQueue(x, "")
		c.bind(full, x, "")
		c.fill(full, "first")
		c.wantNack(x, "", text("m"))
		c.wantBodies(other, "m")

		r := dialRaw(t)
		r.write(methodFrame(1, confirmSelect, true), methodFrame(1, basicPublish, reserved, "", full, bits(true)), headerFrame(1, 0, noProperties))
		equal(t, "nacked tag", r.expect(1, basicNack).uint64(), 1)
	})
	run(t, "is silent without confirms", func(t *testing.T) {
		r, q := dialRaw(t), connect(t).queue(rejectPublish, table{"x-max-length": 1})
		r.write(publishBytes(1, q, noProperties, "kept"), publishBytes(1, q, noProperties, "dropped"))
		_, body := r.get(q)
		equal(t, "body", body, "kept")
		r.wantEmpty(q)
	})
	run(t, "lets a requeue go over the limit", func(t *testing.T) {
		c := connect(t)
		q := c.queue(rejectPublish, table{"x-max-length": 1})
		c.fill(q, "held")
		d := c.get(q)
		c.fill(q, "ready")
		must(t, d.Reject(true))
		c.wantBodies(q, "held", "ready")
	})
	onBothTypes(t, "-dlx nacks and dead-letters", func(t *testing.T, kind table) {
		if isQuorum(kind) {
			differs(t, "RabbitMQ's quorum queues treat reject-publish-dlx as drop-head")
		}
		c := connect(t)
		q, dead := c.deadLettering(kind, table{"x-max-length": 1, "x-overflow": "reject-publish-dlx"})
		c.fill(q, "kept")
		c.wantNack("", q, text("refused"))
		wantDeaths(t, c.take(dead, "refused"), death("maxlen", q, "", 1, q))
		c.wantBodies(q, "kept")
	})
}
