package mgmt

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/leveret/leveret/auth"
	"github.com/leveret/leveret/mgmt/internal/repair"
	"github.com/leveret/leveret/topology"
)

// summary gives the state, the count done, the reasons for the rest, and the targets.
func summary(r repair.Report) string {
	text, sum := fmt.Sprint(r.State, " ", r.Done), r.Done
	for i, count := range []int64{r.Left.InUse, r.Left.Gone, r.Left.NotDeadLetter, r.Left.NoTarget, r.Left.Refused} {
		if sum += count; count > 0 {
			text += fmt.Sprint(" ", strings.Fields("in_use gone not_dead_letter no_target refused")[i], " ", count)
		}
	}
	for _, target := range r.Targets {
		text += fmt.Sprint(" ", target.Queue, map[bool]string{false: "?"}[target.Exists], " ", target.Messages)
	}
	if sum != r.Matched {
		text += fmt.Sprint(", yet matched ", r.Matched)
	}
	return text
}

func (n *testNode) wantRepair(path, body, want string) repair.Report {
	n.t.Helper()
	report := decoded[repair.Report](n, n.want(http.StatusOK, "POST", "/api/"+path+"?wait=60", body))
	if got := summary(report); got != want {
		n.t.Errorf("%s %.80s: got %q, want %q", path, body, got, want)
	}
	return report
}

// startRepair returns the path of a job that has done something, and goes on.
func (n *testNode) startRepair(user, path, body string) string {
	n.t.Helper()
	w := n.send(user, "POST", "/api/"+path+"?wait=0", body)
	if w.Code != http.StatusAccepted {
		n.t.Fatalf("%s: status %d: %s", path, w.Code, w.Body)
	}
	job := w.Header().Get("Location")
	n.await("the repair has begun", func() bool { return n.report("GET", job).Done > 0 })
	return job
}

func (n *testNode) report(method, job string) repair.Report {
	return decoded[repair.Report](n, n.want(http.StatusOK, method, job, ""))
}

const toDead = `"x-dead-letter-exchange":"","x-dead-letter-routing-key":"dead"`

func TestDeletingChosenMessages(t *testing.T) {
	t.Parallel()
	n := startNode(t)
	n.declare("q", toDead)
	n.declare("dead", "")
	numbers := n.fill("q", 2000, nil)
	const remove = "queues/home/q/messages/delete"
	all := n.browse("queues/home/q", "count=500&truncate=0")
	sameNumber, _, _ := strings.Cut(all[7].ID, "-")
	ids := fmt.Sprintf(`{"ids":[%q,%q,%q,%q,%q]}`, all[1999].ID, all[1].ID, all[1000].ID, all[1].ID, sameNumber+"-5")
	n.wantRepair(remove, ids, "done 3 gone 1")
	n.wantRepair(remove, ids, "done 0 gone 4")
	preview := n.wantRepair(remove, `{"match":{"body":"015"},"preview":true}`, "done 112")
	if preview.Total != 1997 || preview.Scanned != 1997 || preview.Bytes != 112*505 || !strings.Contains(n.log.String(), `"user":"administrator"`) {
		t.Errorf("the preview is %+v, and the log %s", preview, n.log.String())
	}
	n.publish("amq.default", "q", "{}", "015")
	n.wantRepair(remove, fmt.Sprintf(`{"match":{"body":"015"},"until":%d}`, preview.Until), "done 112")
	n.wantRepair(remove, `{"all":true,"limit":2}`, "done 2")
	numbers = slices.DeleteFunc(numbers[3:1999], func(s string) bool { return s == "01000" || strings.Contains(s, "015") })
	if got := payloads(n.browse("queues/home/q", "count=500&truncate=5")); got != strings.Join(numbers, " ")+" 015" {
		t.Errorf("the queue holds %.100s… of %d bytes", got, len(got))
	}
	if got := n.browse("queues/home/q", "truncate=5&offset=1700")[0].Payload; got != numbers[1700] {
		t.Errorf("past the gaps, an offset leads to %s, want %s", got, numbers[1700])
	}
	n.wantHolds("dead", "")
}

func TestBadRepairsChangeNothing(t *testing.T) {
	t.Parallel()
	n := startNode(t)
	n.declare("q", "")
	n.declare("log", `"x-queue-type":"stream"`)
	n.want(http.StatusCreated, "PUT", "/api/exchanges/home/inner", `{"internal":true}`)
	n.publish("amq.default", "q", "{}", "kept")
	for _, tc := range []struct {
		status             int
		path, body, reason string
	}{
		{400, "q/messages/delete", "", "all"},
		{400, "q/messages/delete", `{"match":{"search":""}}`, "no condition"},
		{400, "q/messages/delete", `{"all":true,"mach":{"body":"x"}}`, "mach"},
		{400, "q/messages/delete", `{"match":{"state":"ready","bdy":"x"}}`, "bdy"},
		{400, "q/messages/delete", `{"all":true,"match":{"body":"x"}}`, "beside"},
		{400, "q/messages/delete", `{"all":true} {"preview":true}`, "JSON"},
		{400, "q/messages/delete?preview=true", `{"all":true}`, "preview"},
		{400, "q/messages/delete?wait=61", `{"all":true}`, "wait"},
		{400, "q/messages/delete", `{"all":true,"limit":0}`, "limit"},
		{400, "q/messages/delete", `{"all":true,"rate":-1}`, "rate"},
		{400, "q/messages/delete", `{"all":true,"to":{"queue":"q"}}`, "only for a move"},
		{400, "q/messages/delete", `{"ids":["first"]}`, "id of a message"},
		{400, "q/replay", `{"ids":[]}`, "ids"},
		{400, "q/replay", `{"all":false}`, "all"},
		{400, "q/replay", `null`, "null"},
		{400, "q/replay", `{"ids":null}`, "ids cannot be null"},
		{400, "q/replay", `{"match":null}`, "match cannot be null"},
		{400, "q/messages/delete", `{"match":{"state":"ready","body":null}}`, "body cannot be null"},
		{400, "q/messages/delete", `{"all":true,"limit":null}`, "limit cannot be null"},
		{400, "q/messages/delete", `{"all":true,"preview":null}`, "preview cannot be null"},
		{400, "q/messages/move", `{"all":true}`, "to"},
		{400, "q/messages/move", `{"all":true,"to":{"queue":"q","exchange":"amq.topic"}}`, "to"},
		{400, "q/messages/move", `{"all":true,"to":{"exchange":"amq.fanout","routing_key":"` + strings.Repeat("k", 256) + `"}}`, "255"},
		{401, "q/messages/move", `{"all":true,"to":{"exchange":"inner"}}`, "internal"},
		{404, "q/messages/move", `{"all":true,"to":{"queue":"typo"}}`, "no queue 'typo'"},
		{404, "q/messages/move", `{"all":true,"to":{"exchange":"typo"}}`, "no exchange 'typo'"},
		{400, "log/messages/delete", `{"all":true}`, "stream"},
	} {
		if got := n.want(tc.status, "POST", "/api/queues/home/"+tc.path, tc.body); !strings.Contains(got, tc.reason) {
			t.Errorf("%s %s: %s", tc.path, tc.body, got)
		}
	}
	n.wantHolds("q", "kept")
	n.want(http.StatusNotFound, "GET", "/api/queues/home/typo", "")
}

func TestMoving(t *testing.T) {
	t.Parallel()
	n := startNode(t)
	n.declare("q", "")
	n.declare("dead", "")
	n.declare("once", `"x-message-deduplication":true`)
	n.declare("full", `"x-max-length":1,"x-overflow":"reject-publish-dlx",`+toDead)
	n.declare("log", `"x-queue-type":"stream"`)
	n.declareDelaying("later", "once")
	const marked = `{"headers":{"x-deduplication-header":"same","x-delay":3600000}}`
	n.publish("amq.default", "q", marked, "a", "b", "c", "d")
	n.publish("amq.default", "once", marked, "original")
	const move = "queues/home/q/messages/move"

	n.wantRepair(move, `{"match":{"body":"a"},"to":{"queue":"q"}}`, "done 1 q 1")
	n.wantRepair(move, `{"all":true,"to":{"queue":"q"}}`, "done 4 q 4")
	n.wantRepair(move, `{"all":true,"to":{"exchange":"amq.direct"}}`, "done 0 no_target 4")
	n.wantRepair(move, `{"all":true,"to":{"queue":"log"},"preview":true}`, "done 4 log 4")
	n.wantRepair(move, `{"all":true,"to":{"queue":"full"}}`, "done 1 refused 3 full 1")
	n.wantHolds("q", "c d a")
	n.wantHolds("full", "b")
	n.wantHolds("dead", "")
	n.wantRepair(move, `{"all":true,"limit":1,"to":{"exchange":"amq.default","routing_key":"log"}}`, "done 1 log 1")
	n.wantHolds("log", "c")
	n.wantRepair(move, `{"all":true,"to":{"exchange":"later","routing_key":"new"}}`, "done 2 once 2")
	n.wantHolds("once", "original d a")
	if d := n.browse("queues/home/once", "")[1]; d.Exchange != "later" || d.RoutingKey != "new" {
		t.Errorf("the moved message is %+v", d)
	}

	large := strings.Repeat("large", 1<<20)
	n.publish("amq.default", "q", `{"delivery_mode":2}`, large)
	n.wantRepair(move, `{"all":true,"to":{"queue":"dead"}}`, "done 1 dead 1")
	if d := n.take(n.channel(), "dead"); string(d.Body) != large || d.Redelivered || d.RoutingKey != "q" {
		t.Errorf("the large message came with %d bytes and the key %s", len(d.Body), d.RoutingKey)
	}
}

func TestReplay(t *testing.T) {
	t.Parallel()
	n := startNode(t)
	n.declare("dead", "")
	ch := n.channel()
	for _, queue := range []string{"orders", "mail", "gone"} {
		n.declare(queue, toDead+`,"x-message-deduplication":true`)
		n.want(http.StatusCreated, "POST", "/api/bindings/home/e/amq.topic/q/"+queue, `{"routing_key":"`+queue+`.*"}`)
		for _, body := range []string{queue + "1", queue + "2"} {
			n.publish("amq.topic", queue+".new", `{"headers":{"x-deduplication-header":"`+body+`"}}`, body)
			n.must(n.take(ch, queue).Reject(false))
		}
	}
	n.awaitCount("dead", "messages", 6)
	n.declare("bystander", "")
	n.want(http.StatusCreated, "POST", "/api/bindings/home/e/amq.topic/q/bystander", `{"routing_key":"#"}`)
	n.publish("amq.default", "dead", `{"headers":{"x-death":[{"queue":"orders"}]}}`, "forged")
	n.want(http.StatusNoContent, "DELETE", "/api/queues/home/gone", "")
	if all := n.browse("queues/home/dead", "search=forged"); all[0].ReplayTo != "" || n.browse("queues/home/dead", "body=mail")[0].ReplayTo != "mail" {
		t.Errorf("the listing has %+v", all)
	}

	const replay, result = "queues/home/dead/replay", "done 4 not_dead_letter 1 no_target 2 gone? 2 mail 2 orders 2"
	n.wantRepair(replay, `{"preview":true}`, result)
	n.wantHolds("orders", "")
	n.wantRepair(replay, "{}", result)
	n.wantHolds("dead", "gone1 gone2 forged")
	n.wantHolds("mail", "mail1 mail2")
	n.wantHolds("bystander", "")
	if got := n.want(http.StatusNotFound, "POST", "/api/"+replay, "{}"); !strings.Contains(got, "no queue 'gone'") {
		t.Errorf("a replay to a queue that is gone: %s", got)
	}
	d := n.take(ch, "orders")
	if n.must(d.Reject(false)); string(d.Body) != "orders1" || d.Exchange != "amq.topic" || d.RoutingKey != "orders.new" {
		t.Errorf("the replayed message is %+v", d)
	}
	n.awaitCount("dead", "messages", 4)
	if history := fmt.Sprint(n.browse("queues/home/dead", "body=orders")[0].Properties.Headers["x-death"]); strings.Count(history, "count:") != 1 || !strings.Contains(history, "count:2") {
		t.Errorf("after a second death the history is %s", history)
	}
}

func TestReplayEndsThoughItsMessagesDieAgain(t *testing.T) {
	t.Parallel()
	n := startNode(t)
	n.declare("dead", "")
	n.declare("q", toDead+`,"x-message-ttl":1`)
	n.fill("q", 3000, nil)
	n.awaitCount("dead", "messages", 3000)
	n.wantRepair("queues/home/dead/replay", "{}", "done 3000 q 3000")
	n.awaitCount("dead", "messages", 3000)
}

func TestEachMessageIsInOnePlaceAfterAPowerCut(t *testing.T) {
	t.Parallel()
	files := vfs.NewCrashableMem()
	var cutting atomic.Bool
	var mu sync.Mutex
	var cuts []vfs.FS
	n := startNodeOn(t, errorfs.Wrap(files, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if cutting.Load() && (op.Kind == errorfs.OpFileSync || op.Kind == errorfs.OpFileSyncData) {
			mu.Lock()
			defer mu.Unlock()
			cuts = append(cuts, files.CrashClone(vfs.CrashCloneCfg{}))
		}
		return nil
	})))
	// The source keeps even transient messages, so the target has to.
	n.declare("from", `"x-queue-type":"quorum"`)
	n.declare("to", "")
	numbers := n.fill("from", 4000, func(i int, m *amqp091.Publishing) { m.DeliveryMode = uint8(1 + i%2) })
	cutting.Store(true)
	n.wantRepair("queues/home/from/messages/move", `{"all":true,"to":{"queue":"to"}}`, "done 4000 to 4000")
	cutting.Store(false)
	mu.Lock()
	disks := append(slices.Clone(cuts), files.CrashClone(vfs.CrashCloneCfg{}))
	mu.Unlock()
	moved, midway := 0, 0
	for i, disk := range disks {
		after := startNodeOn(t, disk)
		arrived := after.browse("queues/home/to", "count=500&truncate=5")
		if got := payloads(append(arrived, after.browse("queues/home/from", "count=500&truncate=5")...)); got != strings.Join(numbers, " ") {
			t.Errorf("cut %d leaves %d messages, of which %d are moved", i, len(strings.Fields(got)), len(arrived))
		}
		if moved = len(arrived); moved > 0 && moved < len(numbers) {
			midway++
		}
	}
	if midway == 0 || moved != len(numbers) {
		t.Errorf("%d cuts fell midway, and the one after the answer finds %d moved", midway, moved)
	}
}

func TestMovingBesideAConsumerRepeatsAndLosesNothing(t *testing.T) {
	t.Parallel()
	n := startNode(t)
	n.declare("from", "")
	n.declare("to", "")
	numbers := n.fill("from", 5000, nil)
	ch := n.channel()
	n.must(ch.Qos(20, 0, false))
	deliveries, err := ch.Consume("from", "", false, false, false, false, nil)
	n.must(err)
	var got []string
	var consumer sync.WaitGroup
	consumer.Go(func() {
		for d := range deliveries {
			if d.Ack(false) == nil {
				got = append(got, string(d.Body[:5]))
			}
		}
	})
	n.want(http.StatusOK, "POST", "/api/queues/home/from/messages/move?wait=60", `{"all":true,"to":{"queue":"to"}}`)
	n.awaitCount("from", "messages", 0)
	n.must(ch.Close())
	consumer.Wait()
	got = append(got, strings.Fields(payloads(n.browse("queues/home/to", "count=500&truncate=5")))...)
	if slices.Sort(got); !slices.Equal(got, numbers) {
		t.Errorf("%d messages were consumed or moved, of %d", len(got), len(numbers))
	}
}

func TestASlowRepairIsFollowedAndStopped(t *testing.T) {
	t.Parallel()
	n := startNode(t)
	n.declare("q", "")
	n.fill("q", 2000, nil)
	n.addUser("bob", "home", auth.Management)
	const move, slowly = "queues/home/q/messages/move", `{"all":true,"to":{"queue":"to"},"rate":20}`
	left := int64(2000)
	for _, tc := range []struct {
		want string
		stop func(job string)
	}{
		{"cancelled ", func(job string) {
			if n.send("bob", "DELETE", job, "").Code != http.StatusNotFound || n.send("bob", "GET", "/api/repairs", "").Body.String() != "[]\n" {
				t.Error("another user sees the repair")
			}
			n.send("ann", "DELETE", job, "")
		}},
		{"failed write access", func(string) { n.do(topology.SetPermission{User: "ann", VHost: "home", Read: ".*"}) }},
		{"failed read access", func(string) { n.do(topology.SetPermission{User: "ann", VHost: "home", Write: ".*"}) }},
		{"failed no queue 'to'", func(string) { n.want(http.StatusNoContent, "DELETE", "/api/queues/home/to", "") }},
		{"failed the node is stopping", func(string) { n.Repairs.Close() }},
	} {
		n.send(admin, "PUT", "/api/queues/home/to", "")
		n.addUser("ann", "home", auth.Management)
		job := n.startRepair("ann", move, slowly)
		tc.stop(job)
		r := n.report("GET", job+"?wait=60")
		// However slow the machine, a batch waits for those before it.
		if allowed := 20*(*r.EndedAt-r.StartedAt+1)/1000 + 2; !strings.HasPrefix(r.State+" "+r.Reason, tc.want) || r.Done > allowed {
			t.Errorf("want %q and at most %d done: %+v", tc.want, allowed, r)
		}
		left -= r.Done
		n.wantBody("/api/queues/home/q?columns=messages_ready", fmt.Sprintf(`{"messages_ready":%d}`, left))
	}
	if all := decoded[[]repair.Report](n, n.want(http.StatusOK, "GET", "/api/repairs/home", "")); len(all) != 5 || all[4].State != repair.Cancelled {
		t.Errorf("the list is %+v", all)
	}
}

func TestRepairsAreBounded(t *testing.T) {
	t.Parallel()
	n := startNode(t)
	n.declare("q", "")
	for range 105 {
		n.wantRepair("queues/home/q/replay", "{}", "done 0")
	}
	n.fill("q", 2000, nil)
	for i := range 16 {
		n.startRepair(admin, "queues/home/q/messages/delete", fmt.Sprintf(`{"match":{"body":"0%02d"},"rate":1}`, i))
	}
	n.want(http.StatusServiceUnavailable, "POST", "/api/queues/home/q/replay", "{}")
	if all := decoded[[]repair.Report](n, n.want(http.StatusOK, "GET", "/api/repairs", "")); len(all) != 116 {
		t.Errorf("%d repairs are kept", len(all))
	}
}

func TestTopicPermissionsHoldForAMove(t *testing.T) {
	t.Parallel()
	n := startNode(t)
	n.declare("q", "")
	n.declare("to", "")
	n.want(http.StatusCreated, "POST", "/api/bindings/home/e/amq.topic/q/to", `{"routing_key":"#"}`)
	n.publish("amq.default", "q", "{}", "a")
	n.do(topology.SetTopicPermission{User: admin, VHost: "home", Exchange: "amq.topic", Write: "^mine"})
	n.wantRepair("queues/home/q/messages/move", `{"all":true,"to":{"exchange":"amq.topic"}}`, "failed 0")
	n.wantRepair("queues/home/q/messages/move", `{"all":true,"to":{"exchange":"amq.topic","routing_key":"mine"}}`, "done 1 to 1")
}

func TestADownloadCanBePublishedAgain(t *testing.T) {
	t.Parallel()
	n := startNode(t)
	n.declare("q", "")
	bodies := []string{"line\n\"one\"", "\xff\x00", zipped("packed"), strings.Repeat("large", 1<<19), ""}
	n.publish("amq.default", "q", `{"content_type":"a/b","headers":{"n":1}}`, bodies...)
	const download = "/api/queues/home/q/messages/download"
	all := n.browse("queues/home/q", "")
	for query, want := range map[string]int{"?body=packed": 1, "?limit=2": 2, "?ids=" + all[0].ID + "," + all[4].ID: 2, "?header=absent": 0} {
		if got := strings.Count(n.want(http.StatusOK, "GET", download+query, ""), "\n"); got != want {
			t.Errorf("%s gives %d lines, want %d", query, got, want)
		}
	}
	for _, query := range []string{"?ids=", "?serach=packed", "?preview=1"} {
		n.want(http.StatusBadRequest, "GET", download+query, "")
	}
	n.wantRepair(download[len("/api/"):], `{"preview":true}`, "done 5")
	lines := n.want(http.StatusOK, "POST", download, "")
	n.want(http.StatusNoContent, "DELETE", "/api/queues/home/q/contents", "")
	for line := range strings.Lines(lines) {
		n.want(http.StatusOK, "POST", publishPath, line)
	}
	ch := n.channel()
	for _, body := range bodies {
		if d := n.take(ch, "q"); string(d.Body) != body || d.ContentType != "a/b" || d.Headers["n"] != int64(1) {
			t.Errorf("%.20q came back as %.20q with %v", body, d.Body, d.Headers)
		}
	}
}

func TestACancelledDownloadIsCutOff(t *testing.T) {
	t.Parallel()
	n := startNode(t)
	n.declare("q", "")
	n.fill("q", 200, nil)
	server := httptest.NewServer(n.handler)
	defer server.Close()
	answer, err := http.Get(strings.Replace(server.URL, "//", "//"+admin+":"+password+"@", 1) + "/api/queues/home/q/messages/download?rate=1")
	n.must(err)
	defer func() { _ = answer.Body.Close() }()
	report := n.report("DELETE", "/api/repairs/home/"+answer.Header.Get("X-Repair-Id"))
	if _, err := io.ReadAll(answer.Body); err == nil || report.State != repair.Cancelled {
		t.Errorf("the download ends with %v, and as %+v", err, report)
	}
}
