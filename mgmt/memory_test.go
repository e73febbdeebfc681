package mgmt

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
)

func TestStalledUploadHoldsUpNobodyForLong(t *testing.T) {
	t.Parallel()
	n := startNode(t)
	n.declare("q", "")
	web := httptest.NewServer(n.handler)
	defer web.Close()
	const path = "/api/exchanges/home/amq.default/publish"
	message := func(size int) string {
		return `{"routing_key":"q","properties":{},"payload_encoding":"string","payload":"` + strings.Repeat("x", size) + `"}`
	}

	stalled, err := net.Dial("tcp", web.Listener.Addr().String())
	n.must(err)
	defer func() { n.must(stalled.Close()) }()
	login := newRequest(admin, "POST", path, "").Header.Get("Authorization")
	_, err = fmt.Fprintf(stalled, "POST %s HTTP/1.1\r\nHost: node\r\nAuthorization: %s\r\nContent-Length: 9000000\r\nExpect: 100-continue\r\n\r\n", path, login)
	n.must(err)
	answers := bufio.NewReader(stalled)
	nextAnswer := func() string {
		answer, err := http.ReadResponse(answers, nil)
		n.must(err)
		text, err := io.ReadAll(answer.Body)
		n.must(err)
		return answer.Status + " " + string(text)
	}
	if got := nextAnswer(); !strings.HasPrefix(got, "100") { // so it has its memory
		t.Fatalf("the upload is answered with %s", got)
	}

	n.want(http.StatusOK, "POST", path, message(10))
	n.want(http.StatusOK, "POST", path, message(2<<20))
	if got := nextAnswer(); !strings.Contains(got, "under 1 MB a second") {
		t.Errorf("the stalled upload is answered with %s", got)
	}
	n.awaitCount("q", "messages", 2)
}

// stalledReader takes nothing of an answer until it is let go.
type stalledReader struct {
	*httptest.ResponseRecorder
	stalled func()
	letGo   <-chan struct{}
}

func (r stalledReader) Write(data []byte) (int, error) {
	r.stalled()
	<-r.letGo
	return r.ResponseRecorder.Write(data)
}

// stall returns once the answer has begun. The reader goes on when end is called.
func stall(h http.Handler, path string) (end func()) {
	stalled, letGo := make(chan struct{}), make(chan struct{})
	var running sync.WaitGroup
	running.Go(func() {
		reader := stalledReader{httptest.NewRecorder(), sync.OnceFunc(func() { close(stalled) }), letGo}
		h.ServeHTTP(reader, newRequest(admin, "GET", path, ""))
	})
	<-stalled
	return func() {
		close(letGo)
		running.Wait()
	}
}

// wantAtOnce sends a request that will not wait for memory.
func (n *testNode) wantAtOnce(h http.Handler, status int, path string) {
	n.t.Helper()
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	w := httptest.NewRecorder()
	h.ServeHTTP(w, newRequest(admin, "GET", path, "").WithContext(ended))
	if w.Code != status {
		n.t.Errorf("GET %s: status %d, want %d", path, w.Code, status)
	}
}

func TestListsKeepToTheirShare(t *testing.T) {
	t.Parallel()
	n := startNode(t)
	n.declare("q", "")
	n.RequestMemory = NewRequestMemory(2 * leastListMemory) // so any list is as large as a list can be
	api, metrics := NewHandler(n.Node), NewMetricsHandler(n.Node)
	for _, path := range []string{
		"/api/queues", "/api/queues/home", "/api/queues/detailed", "/api/queues/home/q", "/api/exchanges", "/api/bindings",
		"/api/exchanges/home/amq.default/bindings/source", "/api/connections", "/api/channels", "/api/consumers", "/api/attention",
		"/api/users", "/api/permissions", "/api/policies", "/api/vhosts", "/api/definitions", "/metrics/per-object", "/metrics/detailed",
	} {
		endFirst := stall(api, path)
		n.wantAtOnce(api, http.StatusOK, "/api/queues")

		endSecond := stall(metrics, "/metrics/per-object")
		n.wantAtOnce(api, http.StatusServiceUnavailable, path)
		for _, free := range []string{"/healthz", "/api/health/checks/alarms", "/api/overview", "/metrics"} {
			n.wantAtOnce(api, http.StatusOK, free)
		}
		endFirst()
		endSecond()
		n.wantAtOnce(api, http.StatusOK, path)
	}
}

func TestListIsChargedForItsRows(t *testing.T) {
	t.Parallel()
	n := startNode(t)
	a := &api{Node: n.Node}
	queues, bindings, clients := allQueues(a), allBindings(a), allClients(a)
	n.declare("q", "")
	n.want(http.StatusCreated, "POST", "/api/bindings/home/e/amq.fanout/q/q", "{}")
	ch, err := n.dial(admin, "home").Channel()
	n.must(err)
	_, err = ch.Consume("q", "", false, false, false, false, nil)
	n.must(err)
	got := [3]int64{allQueues(a) - queues, allBindings(a) - bindings, allClients(a) - clients}
	if want := [3]int64{queueRow + 3*clientRow, 2 * routingRow, 3 * clientRow}; got != want {
		t.Errorf("the lists of queues, bindings and clients grew by %v, want %v", got, want)
	}
	n.must(ch.Close())
	n.want(http.StatusNoContent, "DELETE", "/api/queues/home/q", "")
	if allBindings(a) != bindings || allClients(a) != clients+clientRow {
		t.Error("what has gone is still charged")
	}
}
