package conformance

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
)

func nested(depth int) table {
	t := table{}
	for range depth - 1 {
		t = table{"k": t}
	}
	return t
}

func TestLimits(t *testing.T) {
	t.Parallel()
	run(t, "frames and channels", func(t *testing.T) {
		r := startNode(t, t.TempDir(), "--frame-max", "8KiB", "--channel-max", "3").socket(t)
		r.greet()
		r.login(usualCapabilities, "guest")
		equal(t, "offer", r.tune(tuning{}), tuning{channelMax: 3, frameMax: 8192, heartbeat: 60})
		r.frameMax = 8192
		r.open()
		r.openChannel(3)
		r.send(4, channelOpen, "")
		r.wantClose(connectionError(530, channelOpen, "channel 4 is above the negotiated channel_max (3)"))
	})
	run(t, "a larger login", func(t *testing.T) {
		conf := filepath.Join(t.TempDir(), "rabbitmq.conf")
		must(t, os.WriteFile(conf, []byte("initial_frame_max = 65536\n"), 0o600))
		node := startNode(t, t.TempDir(), "--config", conf)
		r := node.socket(t)
		r.greet()
		r.write(paddedLogin(node.broker, 65000))
		r.tune(usualTuning)
		r.open()
	})
	run(t, "frames as large as can be offered", func(t *testing.T) {
		r := startNode(t, t.TempDir(), "--frame-max", "1MiB").socket(t).handshake(usualCapabilities, tuning{frameMax: 1 << 20})
		q, part := r.tempQueue(), string(noise(1<<20-frameOverhead))
		for _, parts := range []int{1, 3} {
			r.write(publishFrame(1, q), headerFrame(1, parts*len(part), []byte{0, 0}))
			for range parts {
				r.write(bodyFrame(1, part))
			}
			if _, body := r.get(q); body != strings.Repeat(part, parts) {
				t.Errorf("a body of %d frames came back changed", parts)
			}
		}
	})
	run(t, "connections", func(t *testing.T) {
		p := startNode(t, t.TempDir(), "--max-connections", "2")
		first, second := p.connect(t), p.connect(t)
		r := p.socket(t)
		r.greet()
		r.login(usualCapabilities, "guest")
		r.tune(usualTuning)
		r.send(0, connectionOpen, "/", "", false)
		r.wantClose(connectionError(530, connectionOpen, "connection refused: node connection limit (2) is reached"))
		first.roundTrip()
		must(t, second.conn.Close())
		p.connect(t).roundTrip()
	})
	run(t, "consumers", func(t *testing.T) {
		c := startNode(t, t.TempDir(), "--max-consumers-per-channel", "2").connect(t)
		q := c.queue()
		c.consume(q)
		c.consume(q)
		c.refused(second(c.Consume(q, "", false, false, false, false, nil)),
			connectionError(530, basicConsume, "reached maximum (2) of consumers per channel"))
	})
	run(t, "a transaction", func(t *testing.T) {
		p := startNode(t, t.TempDir(), "--max-transaction-size", "100kB")
		c := p.connect(t)
		q, body := c.queue(), string(noise(40_000))
		must(t, c.Tx())
		for range 2 { // a commit starts the count again
			must(t, c.send("", q, text(body)))
			must(t, c.send("", q, text(body)))
			must(t, c.TxCommit())
		}
		for range 3 {
			_ = c.send("", q, text(body)) // fails too if the close overtakes it
		}
		c.refused(nil, channelError(406, basicPublish, "the transaction holds more than the configured max of 100000 bytes"))
		p.connect(t).wantBodies(q, body, body, body, body)
	})
	for depth, flags := range map[int][]string{64: nil, 5: {"--max-table-depth", "5"}, 200: {"--max-table-depth", "200"}} {
		run(t, fmt.Sprint("tables ", depth, " deep"), func(t *testing.T) {
			p := startNode(t, t.TempDir(), flags...)
			c, limit := p.connect(t), fmt.Sprint("limit of ", depth)
			q := c.queue(nested(depth))
			c.publish("", q, withHeaders("deep", nested(depth)))
			equal(t, "ready", c.inspect(q).Messages, 1)               // the client cannot read one this deep
			_ = c.send("", q, withHeaders("deeper", nested(depth+1))) // fails too if the close overtakes it
			wantMentions(t, c.refused(nil, connectionError(501, basicPublish, "")), limit)
			c = p.connect(t)
			wantMentions(t, c.refused(c.declare(q, nested(depth+1)), connectionError(501, queueDeclare, "")), limit)
		})
	}
	run(t, "the handshake", func(t *testing.T) {
		p := startNode(t, t.TempDir(), "--handshake-timeout", "1s")
		c, silent, halfway := p.connect(t), p.socket(t), p.socket(t)
		halfway.greet()
		silent.wantHangUp()
		halfway.wantHangUp()
		c.roundTrip()
		p.awaitLog(t, "the handshake took longer than the limit of 1s")
	})
	run(t, "a large frame before login", func(t *testing.T) {
		r := startNode(t, t.TempDir()).socket(t)
		r.greet()
		r.write([]byte{1, 0, 0, 0, 1, 0, 0}) // announces 64 kB, and sends none of it
		r.wantClose(connectionError(501, noMethod, ""))
	})
	run(t, "a consumer without a prefetch holds a share of the budget", func(t *testing.T) {
		const share = 32 << 20 / 512
		c := startNode(t, t.TempDir(), "--memory-budget", "32MiB").connect(t)
		q := c.queue()
		for range share {
			must(t, c.send("", q, message{}))
		}
		must(t, c.send("", q, message{Body: []byte("one more")}))
		c.awaitReady(q, share+1)
		s := c.consume(q)
		var last amqp.Delivery
		for range share {
			last = s.next()
		}
		equal(t, "ready", c.inspect(q).Messages, 1)
		must(t, last.Ack(false))
		s.want("one more")
	})
	run(t, "more half-sent bodies than memory has room for", func(t *testing.T) {
		p := startNode(t, t.TempDir(), "--memory-budget", "32MiB")
		c, r := p.connect(t), p.socket(t).handshake(usualCapabilities, usualTuning)
		const channels, size, part = 40, 300_000, 50_000
		q := c.queue()
		var bodies []string
		for i := range uint16(channels) {
			bodies = append(bodies, string(noise(size)))
			r.openChannel(i + 2)
			r.write(publishFrame(i+2, q), headerFrame(i+2, size, []byte{0, 0}))
		}
		for at := 0; at < size; at += part {
			for i, body := range bodies {
				r.write(bodyFrame(uint16(i+2), body[at:at+part]))
			}
		}
		r.roundTrip(1)
		c.wantBodies(q, bodies...)
	})
}

func TestBadSettings(t *testing.T) {
	t.Parallel()
	needsOwnNode(t)
	for flags, want := range map[string]string{
		"--memory-budget lots":           `--memory-budget must be a size from 1 byte, such as 4096, 50MB or 2GiB, not "lots"`,
		"--memory-budget 1MB":            "the memory budget must be at least 33554432, not 1000000",
		"--vm-memory-high-watermark 1.5": "a fraction up to 1",
		"--frame-max 100":                "frame max must be at least 4096",
		"--channel-max 70000":            "channel max must be at most 65535",
		"--max-connections -1":           "a whole number from 1",
		"--consumer-timeout 30":          "a duration such as 90s",
		"--default-queue-type fast":      "classic or quorum",
		"--log-level loud":               "debug, info, warn or error",
		"--no-such-flag":                 "no-such-flag",
		"stray":                          `unknown command or argument "stray"`,
	} {
		run(t, flags, func(t *testing.T) {
			out, err := leveret(serveArgs(t.TempDir(), strings.Fields(flags)...)...).CombinedOutput()
			if err == nil || strings.Count(string(out), "\n") != 1 {
				t.Fatalf("got %v and %q, want a failure and one line", err, out)
			}
			wantMentions(t, string(out), want)
		})
	}
}

func TestAlarmAtStart(t *testing.T) {
	t.Parallel()
	for reason, flags := range map[string][]string{
		"low on memory": {"--vm-memory-high-watermark", "0"},
		"low on disk":   {"--disk-free-limit", "4EiB"},
	} {
		run(t, reason+" blocks publishers and no one else", func(t *testing.T) {
			dir := t.TempDir()
			p := startNode(t, dir)
			c := p.connect(t)
			q := c.queue()
			c.fill(q, "before")
			must(t, p.stop())

			p = startNode(t, dir, flags...)
			equal(t, "health", p.wantStatus(t, http.StatusServiceUnavailable, "GET", "/api/health/checks/alarms", nil)["reason"], any(reason))
			publisher := p.socket(t).handshake(fields{"connection.blocked": field('t', true)}, usualTuning)
			owned := publisher.tempQueue()
			publisher.write(publishBytes(1, q, []byte{0, 0}, "blocked"))
			equal(t, "reason", publisher.expect(0, method{10, 60}).shortstr(), reason)
			p.connect(t).wantBodies(q, "before")

			// A blocked connection is not read, and still its end is noticed.
			must(t, publisher.conn.Close())
			p.awaitNoQueue(t, owned)
		})
	}
}
