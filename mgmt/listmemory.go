package mgmt

import (
	"net/http"
	"strings"
)

// A list is written item by item, but first holds a row for each, to sort by.
// These are estimates of that, garbage included.
const (
	// leastListMemory also stands for the lists of what operators make by hand, such as users and policies.
	leastListMemory = 128 << 10
	queueRow        = 128
	forecastRow     = 2 << 10 // a queue in the preview of a policy
	routingRow      = 512     // an exchange or a binding
	clientRow       = 512     // a connection, a channel or a consumer
	seriesRow       = 1 << 10
	// Other members' clients arrive as decoded JSON, and their number is not known beforehand.
	gatheredRow       = 4 << 10
	leastGatherMemory = 4 << 20
	// A scrape has a compressor.
	scrapeMemory = 2 << 20
)

// listing sets lists, if the route is a GET.
func (r route) listing(lists func(*api) int64) route {
	if strings.HasPrefix(r.pattern, http.MethodGet) {
		r.lists = lists
	}
	return r
}

// listMemory leaves room for a second list, so that one slow reader holds up no other.
func (a *api) listMemory(route route) int64 {
	// The member that asks holds a part meanwhile. If this waited too, two members could wait for each other.
	if route.lists == nil || a.forPeers {
		return 0
	}
	return min(route.lists(a), a.RequestMemory.Half())
}

func (a *api) topologySize() (queues, exchanges, bindings int64) {
	for _, v := range a.Topology.VHosts() {
		q, x := v.Size()
		queues += int64(q)
		exchanges += int64(x)
		bindings += int64(v.BindingCount())
	}
	return queues, exchanges, bindings
}

func shortList(*api) int64 { return leastListMemory }

// allQueues includes the clients, as a queue shows its owner and its consumers.
func allQueues(a *api) int64 {
	queues, _, _ := a.topologySize()
	return queues*queueRow + allClients(a)
}

func allForecasts(a *api) int64 {
	queues, _, _ := a.topologySize()
	return streamMemory + queues*forecastRow
}

func allExchanges(a *api) int64 {
	_, exchanges, _ := a.topologySize()
	return leastListMemory + exchanges*routingRow
}

func allBindings(a *api) int64 {
	queues, _, bindings := a.topologySize()
	return leastListMemory + (queues+bindings)*routingRow
}

func allClients(a *api) int64 {
	clients := int64(a.Hub.ClientCount())
	if a.Cluster != nil {
		return leastGatherMemory + clients*int64(len(a.Cluster.Members()))*gatheredRow
	}
	return leastListMemory + clients*clientRow
}

func allSeries(a *api) int64 {
	queues, exchanges, _ := a.topologySize()
	return scrapeMemory + (queues+exchanges+int64(a.Hub.ClientCount()))*seriesRow
}

// totals is for an answer that only sums. It counts as small, so that monitoring never waits behind long lists.
func totals(a *api) int64 { return min(scrapeMemory, a.RequestMemory.Small()) }
