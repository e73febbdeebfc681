package main

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"time"
)

const (
	// otherTenantMillis is the longest that one vhost's change may keep another's confirm waiting.
	otherTenantMillis = 100
	// importSize keeps a file under the limit on a request's body.
	importSize = 100_000
	largeVHost = "large"
)

// tenants has one vhost make large changes, beside a publisher in another that waits for each confirm.
type tenants struct {
	*trial
	nodes []*node
	quiet *publisher
	route route
}

// withTenants gives a case its node, or a cluster of three.
func withTenants(run func(*tenants), clustered bool) func(*trial) {
	return func(t *trial) {
		nodes := []*node{t.node}
		if clustered {
			nodes = t.startCluster(3)
		}
		s := &tenants{trial: t, nodes: nodes, quiet: t.newPublisher(1), route: newRoute("", t.newQueue(nil), persistent, 100)}
		s.quiet.publish(s.route, 0) // by when its queue has a leader
		s.api(http.MethodPut, "vhosts/"+largeVHost, "{}", nil)
		s.api(http.MethodPut, "permissions/"+largeVHost+"/guest", `{"configure":".*","write":".*","read":".*"}`, nil)
		_, slowest := s.watch(func() { s.sleep(s.measure) })
		s.note("slowest confirm with no change", millis(slowest), "ms")
		run(s)
	}
}

// beside judges the other vhost's slowest confirm during a change.
func (s *tenants) beside(name string, change func()) {
	took, slowest := s.watch(change)
	s.note(name, took.Seconds(), "s")
	s.want("  another vhost's slowest confirm", millis(slowest), "ms", under, otherTenantMillis)
}

// watch publishes in the other vhost during a change, and for a second after it.
func (s *tenants) watch(change func()) (took, slowest time.Duration) {
	var ended atomic.Bool
	wait := s.spawn(1, func(int) {
		for ; !ended.Load(); s.sleep(time.Millisecond) {
			slowest = max(slowest, timed(func() { s.quiet.publish(s.route, 0) }))
		}
	})
	took = timed(change)
	s.sleep(time.Second)
	ended.Store(true)
	wait()
	return took, slowest
}

// importSection imports n entries, of which each is the format with the number of its file and its number there.
func (s *tenants) importSection(section string, n int, format string) {
	for first := 0; first < n; first += importSize {
		var entries []string
		for i := first; i < min(first+importSize, n); i++ {
			entries = append(entries, fmt.Sprintf(format, i/importSize, i%importSize))
		}
		s.api(http.MethodPost, "definitions/"+largeVHost, fmt.Sprintf(`{%q:[%s]}`, section, strings.Join(entries, ",")), nil)
	}
}

func (s *tenants) importBindings(n int) {
	s.api(http.MethodPut, "exchanges/"+largeVHost+"/t", `{"type":"topic","durable":true}`, nil)
	s.api(http.MethodPut, "queues/"+largeVHost+"/q", `{"durable":true}`, nil)
	s.importSection("bindings", n, `{"source":"t","destination":"q","destination_type":"queue","routing_key":"a.%d.%d"}`)
}

func (s *tenants) delete(name, path string) {
	s.beside(name, func() { s.api(http.MethodDelete, path, "", nil) })
}

func manyBindings(s *tenants) {
	const memoryMB = 321
	n := s.scaled(1_000_000)
	s.beside("import the bindings", func() { s.importBindings(n) })
	s.want("peak memory by then", mostPeakMB(s.nodes), "MB", atMost, memoryMB)
	s.beside("export them", func() { s.exportBindings(n) })
	s.want("peak memory of that", mostPeakMB(s.nodes), "MB", atMost, memoryMB)
	s.delete("delete their queue", "queues/"+largeVHost+"/q")
	s.note("peak memory of that, too", mostPeakMB(s.nodes), "MB")

	s.importBindings(n)
	s.delete("delete their exchange", "exchanges/"+largeVHost+"/t")
	s.importBindings(n)
	s.delete("delete their vhost", "vhosts/"+largeVHost)
}

func (s *tenants) exportBindings(want int) {
	body := s.request(http.MethodGet, "definitions/"+largeVHost, "")
	defer func() { _ = body.Close() }()
	var text strings.Builder
	_, err := io.Copy(&text, body)
	s.check(err)
	if got := strings.Count(text.String(), `"routing_key"`); got != want {
		s.failf("the export has %d bindings in place of %d", got, want)
	}
}

// queuesOfOneTenant gives each queue messages, so that the policy and the deletion have those to remove.
func queuesOfOneTenant(count int) func(*tenants) {
	return func(s *tenants) {
		n := s.scaled(count)
		s.beside("import the queues", func() { s.importSection("queues", n, `{"name":"q.%d.%d"}`) })
		s.broker.vhost = largeVHost
		routes := make([]route, n)
		for i := range routes {
			routes[i] = newRoute("", fmt.Sprintf("q.%d.%d", i/importSize, i%importSize), persistent, 100)
		}
		p := s.newPublisher(fillWindow)
		p.fill(2*n, routes...)
		s.beside("set a policy that trims them all", func() {
			s.api(http.MethodPut, "policies/"+largeVHost+"/p", `{"pattern":"^q","apply-to":"queues","definition":{"max-length":1}}`, nil)
		})
		p.awaitReady("q.0.0", 1)
		p.close()
		s.delete("delete their vhost", "vhosts/"+largeVHost)
	}
}
