package main

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"time"
)

const browsePage = 50

type page struct {
	Items   []struct{ Payload []byte }
	Next    string
	Scanned int
}

// browseBacklog works on a queue that a restart has left on disk, with a gap at its head.
func browseBacklog(t *trial) {
	queue := t.newQueue(nil)
	count := max(t.scaled(10_000_000), 20*browsePage)
	p := t.newPublisher(fillWindow)
	p.fill(count, newRoute("", queue, persistent, 1000))
	p.close()
	messages := "queues/%2F/" + queue + "/messages"
	t.api(http.MethodPost, messages+"/delete", `{"all":true,"limit":1}`, new(any))
	t.node.kill()
	t.node.start()
	t.node.takePeakMB()

	for _, look := range []struct {
		name, query string
		first       int
	}{
		{"the far end", "reverse=true", count - 1},
		{"the far end by offset", fmt.Sprint("offset=", count-1-browsePage), count - browsePage},
		{"the middle", fmt.Sprint("offset=", count/2), count/2 + 1},
	} {
		var got page
		took := timed(func() { t.api(http.MethodGet, messages+"?encoding=base64&"+look.query, "", &got) })
		if len(got.Items) != browsePage || parseLabel(got.Items[0].Payload).seq != uint64(look.first) {
			t.failf("%s gives %d messages, and not %d from number %d on", look.name, len(got.Items), browsePage, look.first)
		}
		t.want(look.name, millis(took), "ms", under, 1000)
	}
	t.searchBesideDeliveries(messages, count-1)
	t.moveSome(messages, count/10)
	t.note("peak memory", t.node.takePeakMB(), "MB")
}

func (t *trial) searchBesideDeliveries(messages string, count int) {
	quiet := t.simpleFlow(nil, transient, 100)
	p, c := t.newPublisher(0), quiet.consumers[0]
	var searched atomic.Bool
	var trips []time.Duration
	wait := t.spawn(1, func(int) {
		for ; len(trips) == 0 || !searched.Load(); t.sleep(time.Millisecond) {
			trips = append(trips, roundTrip(p, quiet.routes, c))
		}
	})
	var scanned int
	var total, slowest time.Duration
	cursor := ""
	for !searched.Load() {
		var got page
		took := timed(func() { t.api(http.MethodGet, messages+"?search=in-no-message&cursor="+cursor, "", &got) })
		scanned += got.Scanned
		total += took
		slowest = max(slowest, took)
		cursor = got.Next
		searched.Store(cursor == "")
	}
	wait()
	if scanned != count {
		t.failf("a search looked at %d messages of %d", scanned, count)
	}
	t.note("search rate", float64(scanned)/total.Seconds(), "/s")
	t.want("its slowest request", millis(slowest), "ms", under, 1000)
	t.want("p99 latency of deliveries beside it", millis(percentile(trips, 99)), "ms", under, atOnceMillis)
}

func (t *trial) moveSome(messages string, count int) {
	target := t.newQueue(nil)
	var job struct {
		ID, State string
		Done      int
	}
	took := timed(func() {
		t.api(http.MethodPost, messages+"/move", fmt.Sprintf(`{"all":true,"limit":%d,"to":{"queue":%q}}`, count, target), &job)
		for before := -1; job.State == "running" && job.Done > before; {
			before = job.Done
			t.api(http.MethodGet, "repairs/%2F/"+job.ID+"?wait=60", "", &job)
		}
	})
	if job.State != "done" || job.Done != count {
		t.failf("the move is %s after %d messages of %d", job.State, job.Done, count)
	}
	t.dial().awaitReady(target, count)
	t.note("rate of moving a tenth", float64(count)/took.Seconds(), "/s")
}

func (t *trial) api(method, path, body string, into any) {
	answer := t.request(method, path, body)
	defer func() { _ = answer.Close() }()
	if into != nil {
		t.check(json.NewDecoder(answer).Decode(into))
	}
}

// request returns the body of a successful answer, which the caller closes.
func (t *trial) request(method, path, body string) io.ReadCloser {
	request, err := http.NewRequestWithContext(t.ctx, method, "http://"+t.node.http+"/api/"+path, strings.NewReader(body))
	t.check(err)
	request.SetBasicAuth(t.broker.user, t.broker.password)
	answer, err := (&http.Client{Timeout: stallLimit}).Do(request)
	t.check(err)
	if answer.StatusCode >= http.StatusMultipleChoices {
		_ = answer.Body.Close()
		t.failf("%s %s: %s", method, path, answer.Status)
	}
	return answer.Body
}
