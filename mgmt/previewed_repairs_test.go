package mgmt

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/leveret/leveret/auth"
)

func (n *testNode) publishLetters(queue, letters string) {
	n.t.Helper()
	n.publish("amq.default", queue, "{}", strings.Fields(letters)...)
}

func TestARepairKeepsToItsPreview(t *testing.T) {
	t.Parallel()
	for _, tc := range []struct{ name, action, choice, done, moved string }{
		{"delete", "delete", `"all":true`, "done 2", ""},
		{"by state", "delete", `"match":{"state":"ready"}`, "done 2", ""},
		{"with a limit", "delete", `"all":true,"limit":2`, "done 2", ""},
		{"move", "move", `"all":true,"to":{"queue":"to"}`, "done 2 to 2", "d e"},
	} {
		for _, by := range []string{"preview_id", "until"} {
			t.Run(tc.name+" by "+by, func(t *testing.T) {
				n := startNode(t)
				n.declare("q", "")
				n.declare("to", "")
				n.publishLetters("q", "a b c d e")
				ch := n.channel()
				for range 3 {
					n.take(ch, "q")
				}
				path := "queues/home/q/messages/" + tc.action
				preview := decoded[map[string]any](n, n.want(http.StatusOK, "POST", "/api/"+path, `{"preview":true,`+tc.choice+`}`))
				n.must(ch.Close())
				n.awaitCount("q", "messages_ready", 5)
				n.publishLetters("q", "f")
				bound := map[string]any{"preview_id": preview["id"], "until": preview["until"]}[by]
				n.wantRepair(path, fmt.Sprintf(`{%s,%q:"%v"}`, tc.choice, by, bound), tc.done)
				n.wantHolds("q", "a b c f")
				n.wantHolds("to", tc.moved)
			})
		}
	}
}

func TestAReplayKeepsToItsPreview(t *testing.T) {
	t.Parallel()
	n := startNode(t)
	n.declare("dead", "")
	n.declare("q", toDead+`,"x-max-length":0`)
	n.publishLetters("q", "a b")
	n.awaitCount("dead", "messages", 2)
	n.want(http.StatusNoContent, "PATCH", "/api/queues/home/q", `{"arguments":{"x-max-length":null}}`)
	ch := n.channel()
	n.take(ch, "dead")
	preview := n.wantRepair("queues/home/dead/replay", `{"preview":true}`, "done 1 in_use 1 q 1")
	n.must(ch.Close())
	n.awaitCount("dead", "messages_ready", 2)
	n.wantRepair("queues/home/dead/replay", fmt.Sprintf(`{"preview_id":%q}`, preview.ID), "done 1 q 1")
	n.wantHolds("dead", "a")
}

func TestARepairIsRefusedWithoutItsOwnPreview(t *testing.T) {
	t.Parallel()
	n := startNode(t)
	n.declare("q", "")
	n.addUser("bob", "home", auth.Management)
	n.publishLetters("q", "a b")
	const remove = "/api/queues/home/q/messages/delete"
	id := n.wantRepair(remove[len("/api/"):], `{"all":true,"preview":true}`, "done 2").ID
	same := fmt.Sprintf(`{"all":true,"preview_id":%q}`, id)
	for _, body := range []string{`{"all":true,"preview_id":"unknown"}`, `{"all":true,"preview_id":""}`, fmt.Sprintf(`{"match":{"body":"a"},"preview_id":%q}`, id)} {
		wantText(t, n.want(http.StatusBadRequest, "POST", remove, body), "preview it again")
	}
	if w := n.send("bob", "POST", remove, same); w.Code != http.StatusBadRequest {
		t.Errorf("another user's preview gives %d", w.Code)
	}
	n.wantHolds("q", "a b")
	n.want(http.StatusNoContent, "DELETE", "/api/queues/home/q", "")
	n.declare("q", "")
	n.publishLetters("q", "c d")
	n.want(http.StatusBadRequest, "POST", remove, same)
	n.wantHolds("q", "c d")
}

func TestARepairStartsWhereAListingDoes(t *testing.T) {
	t.Parallel()
	n := startNode(t)
	n.declare("q", "")
	n.declare("to", "")
	numbers := n.fill("q", 3000, nil)
	n.declare("log", `"x-queue-type":"stream"`)
	n.fill("log", 10, nil)
	for query, want := range map[string][]string{
		"q/messages/download?offset=2997":                            numbers[2997:],
		"q/messages/download?offset=3000":                            nil,
		"q/messages/download?offset=2998&reverse=true":               numbers[:2],
		"q/messages/download?limit=2000&offset=5&reverse=true":       numbers[995:2995],
		"q/messages/download?limit=2&body=001&reverse=true":          {"01001", "02001"},
		"log/messages/download?stream_offset=7":                      numbers[7:10],
		"log/messages/download?stream_offset=7&reverse=true&limit=2": numbers[6:8],
	} {
		var got []string
		for line := range strings.Lines(n.want(http.StatusOK, "GET", "/api/queues/home/"+query, "")) {
			got = append(got, decoded[browsed](n, line).Payload[:5])
		}
		if fmt.Sprint(got) != fmt.Sprint(want) {
			t.Errorf("%s gives %.60s, want %.60s", query, fmt.Sprint(got), fmt.Sprint(want))
		}
	}

	// The head moves after the preview, and the offset still means the same messages.
	const move, choice = "queues/home/q/messages/move", `"all":true,"offset":2998,"to":{"queue":"to"}`
	preview := n.wantRepair(move, `{"preview":true,`+choice+`}`, "done 2 to 2")
	n.must(n.take(n.channel(), "q").Ack(false))
	n.awaitCount("q", "messages", 2999)
	n.wantRepair(move, fmt.Sprintf(`{%s,"preview_id":%q}`, choice, preview.ID), "done 2 to 2")
	n.wantRepair(move, `{"all":true,"reverse":true,"limit":2,"to":{"queue":"to"}}`, "done 2 to 2")
	if got := payloads(n.browse("queues/home/to", "truncate=5")); got != "02998 02999 02996 02997" {
		t.Errorf("the target holds %s", got)
	}
	for _, body := range []string{`{"all":true,"offset":-1}`, `{"all":true,"stream_offset":1}`, `{"ids":["1-1"],"offset":1}`} {
		wantText(t, n.want(http.StatusBadRequest, "POST", "/api/queues/home/q/messages/delete", body), "offset")
	}
}

func TestAPreviewCountsWhatTheTargetRefuses(t *testing.T) {
	t.Parallel()
	for _, tc := range []struct{ name, arguments, want string }{
		{"length", `"x-max-length":1505`, "done 1500 refused 500 to 1500"},
		{"length that rejects", `"x-max-length":10,"x-overflow":"reject-publish"`, "done 5 refused 1995 to 5"},
		{"bytes", `"x-max-length-bytes":4040`, "done 3 refused 1997 to 3"},
		{"TTL of 0", `"x-message-ttl":0`, "done 0 refused 2000"},
		{"stream", `"x-queue-type":"stream","x-max-length-bytes":4040`, "done 3 refused 1997 to 3"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			n := startNode(t)
			n.declare("q", "")
			n.declare("to", tc.arguments)
			n.fill("q", 2000, nil)
			n.fill("to", 5, nil)
			n.wantRepair("queues/home/q/messages/move", `{"all":true,"to":{"queue":"to"},"preview":true}`, tc.want)
			n.wantRepair("queues/home/q/messages/move", `{"all":true,"to":{"queue":"to"}}`, tc.want)
		})
	}
	n := startNode(t)
	n.declare("full", `"x-max-length":2`)
	n.publishLetters("full", "a b")
	n.wantRepair("queues/home/full/messages/move", `{"all":true,"to":{"queue":"full"},"preview":true}`, "done 2 full 2")
	n.wantRepair("queues/home/full/messages/move", `{"all":true,"to":{"queue":"full"}}`, "done 2 full 2")
}
