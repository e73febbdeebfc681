package conformance

import (
	"encoding/json"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"testing"
)

// object is a JSON object. Decoded numbers are float64.
type object = map[string]any

// An idle connection would hold up a node's orderly stop.
var httpClient = &http.Client{Timeout: patience, Transport: &http.Transport{DisableKeepAlives: true}}

// oneRequest lets one request at a time through to RabbitMQ, where changes to
// two policies can race and leave a queue with a policy that was deleted.
var oneRequest sync.Mutex

func (b broker) needsHTTP(t *testing.T) {
	t.Helper()
	if b.httpURL == "" {
		t.Skip("needs the HTTP API, and AMQP_HTTP_URL is not set")
	}
}

// as returns the broker with other HTTP credentials, or with none.
func (b broker) as(t *testing.T, user *url.Userinfo) broker {
	t.Helper()
	b.needsHTTP(t)
	u, err := url.Parse(b.httpURL)
	must(t, err)
	u.User = user
	b.httpURL = u.String()
	return b
}

type response struct {
	status int
	header http.Header
	body   []byte
}

// call sends any text, and returns whatever comes back.
func (b broker) call(t *testing.T, verb, path, body string) response {
	t.Helper()
	b.needsHTTP(t)
	if onRabbitMQ {
		oneRequest.Lock()
		defer oneRequest.Unlock()
	}
	req, err := http.NewRequest(verb, b.httpURL+path, strings.NewReader(body))
	must(t, err)
	req.Header.Set("Content-Type", "application/json")
	resp, err := httpClient.Do(req)
	must(t, err)
	data, err := io.ReadAll(resp.Body)
	must(t, err)
	must(t, resp.Body.Close())
	return response{resp.StatusCode, resp.Header, data}
}

// request returns the status, and the body if there is one.
func (b broker) request(t *testing.T, verb, path string, body object) (int, object) {
	t.Helper()
	var payload strings.Builder
	if body != nil {
		must(t, json.NewEncoder(&payload).Encode(body))
	}
	resp := b.call(t, verb, path, payload.String())
	var answer object
	if len(resp.body) > 0 {
		if err := json.Unmarshal(resp.body, &answer); err != nil {
			t.Fatalf("%s %s: status %d with the body %q: %v", verb, path, resp.status, resp.body, err)
		}
	}
	return resp.status, answer
}

func (b broker) wantStatus(t *testing.T, want int, verb, path string, body object) object {
	t.Helper()
	status, answer := b.request(t, verb, path, body)
	if status != want {
		t.Fatalf("%s %s: status %d, want %d; the answer is %v", verb, path, status, want, answer)
	}
	return answer
}
