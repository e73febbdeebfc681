package conformance

import (
	"net/http"
	"net/url"
	"strings"
	"testing"
)

// With -cluster, these ask a node that leads none of the queues.

func wantLoss(t *testing.T, path string, body object, want string) {
	t.Helper()
	loss, _ := shared.wantStatus(t, http.StatusOK, http.MethodPost, path, body)["loss"].(map[string]any)
	equal(t, "the loss", loss["summary"], any(want))
}

func TestPreviewsCountMessages(t *testing.T) {
	differs(t, "RabbitMQ has no previews")
	shared.needsHTTP(t)

	run(t, "an edit", func(t *testing.T) {
		c := connect(t)
		q := c.queue(table{"x-dead-letter-exchange": "absent"})
		c.fill(q, "aaaa", "b", "c", "d")
		edit := object{"x-max-length-bytes": 2}
		wantLoss(t, shared.queuePath(q)+"/preview", object{"arguments": edit},
			`2 messages will be destroyed at once. The dead-letter exchange "absent" does not exist.`)
		shared.edit(t, q, edit)
		c.awaitReady(q, 2)
		c.wantBodies(q, "c", "d")
	})

	run(t, "a full dead-letter target", func(t *testing.T) {
		c := connect(t)
		dead := c.queue(table{"x-max-length-bytes": 4})
		q := c.queue(deadLetterTo(dead))
		c.fill(dead, "xx", "yy")
		c.fill(q, "a", "b", "c")
		edit := object{"x-max-length": 1}
		wantLoss(t, shared.queuePath(q)+"/preview", object{"arguments": edit},
			`1 message will be destroyed at once. 2 messages will be dead-lettered at once. Queue "`+dead+`" cannot keep all the dead letters that reach it.`)
		shared.edit(t, q, edit)
		c.awaitReady(dead, 3)
		c.wantBodies(dead, "yy", "a", "b")
	})

	run(t, "a take-back", func(t *testing.T) {
		c := connect(t)
		q := c.queue()
		must(t, c.Qos(2, 0, false))
		s := c.consume(q)
		c.fill(q, "a", "b", "c")
		s.want("a", "b")
		shared.edit(t, q, object{"x-message-ttl": 1})
		c.awaitReady(q, 0) // so the two that are held are older still
		channel := c.conn.LocalAddr().String() + " -> " + c.conn.RemoteAddr().String() + " (1)"
		root, _, _ := strings.Cut(shared.queuePath(q), "queues/")
		wantLoss(t, root+"channels/"+url.PathEscape(channel)+"/consumers/"+s.tag+"/take-back/preview", object{}, "2 messages will be destroyed at once.")
	})

	run(t, "a move", func(t *testing.T) {
		c := connect(t)
		from, to := c.queue(), c.queue(table{"x-max-length": 3})
		c.fill(from, "a", "b", "c", "d")
		c.fill(to, "first")
		path := shared.queuePath(from) + "/messages/move"
		preview := shared.wantStatus(t, http.StatusOK, http.MethodPost, path, object{"all": true, "to": object{"queue": to}, "preview": true})
		c.wantBodies(to, "first")
		shared.wantStatus(t, http.StatusOK, http.MethodPost, path, object{"all": true, "to": object{"queue": to}, "preview_id": preview["preview_id"]})
		c.wantBodies(to, "a", "b")
		c.wantBodies(from, "c", "d")
	})
}
