//go:build unix

package conformance

import (
	"os/signal"
	"syscall"
	"testing"
)

func TestSignals(t *testing.T) {
	t.Parallel()
	for name, sig := range map[string]syscall.Signal{"SIGINT": syscall.SIGINT, "SIGTERM": syscall.SIGTERM, "SIGHUP": syscall.SIGHUP} {
		if signal.Ignored(sig) && sig == syscall.SIGHUP {
			continue // under nohup, the node inherits that
		}
		run(t, name+" closes clients with 320 and exits 0", func(t *testing.T) {
			p := startNode(t, t.TempDir())
			clients := []*client{p.connect(t), p.connect(t)}
			clients[0].consume(clients[0].queue())
			must(t, p.stopWith(sig))
			for _, c := range clients {
				receive(t, c.tap.closes, "connection.close").check(t, connectionError(320, noMethod, "broker forced connection closure"))
			}
		})
	}
	run(t, "clients that never answer do not hold up the exit", func(t *testing.T) {
		p := startNode(t, t.TempDir())
		p.socket(t)
		p.socket(t).greet()
		r := p.socket(t).handshake(usualCapabilities, usualTuning)
		must(t, p.stopWith(syscall.SIGTERM))
		r.wantClose(connectionError(320, noMethod, ""))
		r.wantHangUp()
	})
	run(t, "an orderly stop remembers exactly what was acked and delivered", func(t *testing.T) {
		dir := t.TempDir()
		p := startNode(t, dir)
		c := p.connect(t)
		q := c.queue()
		c.fill(q, "held", "acked", "requeued", "fresh")
		_, acked, requeued := c.get(q), c.get(q), c.get(q)
		must(t, acked.Ack(false))
		must(t, requeued.Reject(true))
		c.awaitReady(q, 2)
		must(t, p.stopWith(syscall.SIGTERM))

		c = startNode(t, dir).connect(t)
		for _, body := range []string{"held", "requeued", "fresh"} {
			equal(t, "redelivered of "+body, c.take(q, body).Redelivered, body != "fresh")
		}
		c.wantBodies(q)
	})
}
