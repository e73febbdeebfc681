package mgmt

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func TestStalledUploadHoldsUpNobodyForLong(t *testing.T) {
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
