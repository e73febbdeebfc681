package mgmt

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"time"

	"github.com/leveret/leveret/auth"
	"github.com/leveret/leveret/link"
	"github.com/leveret/leveret/mgmt/internal/listing"
	"github.com/leveret/leveret/mgmt/internal/object"
	"github.com/leveret/leveret/mgmt/internal/view"
	"github.com/leveret/leveret/topology"
	"github.com/leveret/leveret/topology/linkspec"
	"github.com/leveret/leveret/vhost"
)

func (a *api) linkRoutes() []route {
	const parameter = " /api/parameters/{component}/{vhost}/{name}"
	const oneShovel = " /api/shovels/vhost/{vhost}/{name}"
	return []route{
		{pattern: "GET /api/links", role: auth.Monitoring, handle: listLinksOfKinds, lists: shortList},
		{pattern: "GET /api/links/{vhost}", role: auth.Monitoring, handle: listLinksOfKinds, lists: shortList},
		{pattern: "PUT" + parameter + "/paused", role: auth.Policymaker, handle: inVHost(pauseLinks)},
		{pattern: "DELETE" + parameter + "/paused", role: auth.Policymaker, handle: inVHost(pauseLinks)},
		{pattern: "POST" + parameter + "/restart", role: auth.Policymaker, handle: onAllNodes(inVHost(restartLinks))},
		{pattern: "GET" + parameter + "/backlog", role: auth.Policymaker, handle: inVHost(getBacklog)},
		{pattern: "DELETE" + parameter + "/leftovers", role: auth.Policymaker, handle: giveUpLeftovers},
		{pattern: "DELETE" + parameter + "/leftovers/contents", role: auth.Policymaker, handle: inVHost(purgeLeftovers)},
		{pattern: "GET /api/shovels", role: auth.Monitoring, handle: listShovels, lists: shortList},
		{pattern: "GET /api/shovels/{vhost}", role: auth.Monitoring, handle: listShovels, lists: shortList},
		{pattern: "GET" + oneShovel, role: auth.Monitoring, handle: inVHost(getShovel)},
		{pattern: "DELETE" + oneShovel, role: auth.Policymaker, handle: inVHost(deleteShovel)},
		{pattern: "DELETE" + oneShovel + "/restart", role: auth.Monitoring, handle: onAllNodes(inVHost(restartLinks))},
	}
}

// links returns the whole cluster's that the request and its user reach, of some kinds or of all.
func (r *request) links(kinds ...string) []link.Status {
	return slices.DeleteFunc(r.linksAndCleanups(kinds...), func(s link.Status) bool { return s.State == link.Deleting })
}

// linksAndCleanups adds the links that are gone, and have failed to delete their queues.
func (r *request) linksAndCleanups(kinds ...string) []link.Status {
	all, others := r.api.Links.Statuses()
	if r.asksPeers() && len(others) > 0 {
		r.updateFromPeers(others)
	}
	if !r.api.forPeers {
		all = append(all, others...)
	}
	return slices.DeleteFunc(all, func(s link.Status) bool {
		if s.State == link.Deleting && s.Error == "" {
			return true
		}
		inScope := r.vhostName() == "" || s.VHost == r.vhostName()
		ofKind := len(kinds) == 0 || slices.Contains(kinds, s.Kind)
		return !inScope || !ofKind || !r.mayManage(s.VHost)
	})
}

// updateFromPeers replaces what is known here of other nodes' links by what those say.
func (r *request) updateFromPeers(links []link.Status) {
	running := map[link.ID]link.Status{}
	for _, o := range r.gather(r.caller(), "/api/links") {
		var s link.Status
		if err := o.Decode(&s); err == nil {
			running[s.ID] = s
		}
	}
	for i, known := range links {
		if s, runs := running[known.ID]; runs {
			links[i] = s
		}
	}
}

func listLinksOfKinds(r *request) (int, any) {
	return listStatuses(r, view.Link, r.linksAndCleanups(r.URL.Query()["kind"]...))
}

func listShovels(r *request) (int, any) { return listStatuses(r, view.Shovel, r.links(link.Shovel)) }

func listStatuses(r *request, render func(link.Status) object.Object, all []link.Status) (int, any) {
	if r.namesMissingVHost() {
		return notFound()
	}
	slices.SortFunc(all, func(a, b link.Status) int { return a.Compare(b.ID) })
	return list(r, listing.List[link.Status]{Items: all, Render: render, Place: func(s link.Status) (string, string) { return s.VHost, s.Name }})
}

// backlogPatience bounds the counting at other brokers.
const backlogPatience = 5 * time.Second

// getBacklog says how many messages deleting a parameter would delete.
func getBacklog(r *request, v *vhost.VHost) (int, any) {
	component, name := r.path("component"), r.path("name")
	if _, exists := r.api.Topology.Parameter(v.Name(), component, name); !exists {
		return notFound()
	}
	ctx, cancel := context.WithTimeout(r.Context(), backlogPatience)
	defer cancel()
	backlogs := r.api.Links.Backlogs(ctx, func(s link.Spec) bool {
		if component == linkspec.UpstreamSet {
			// The link of an exchange moves its backlog first, as its upstream stays.
			return s.VHost == v.Name() && s.Set == name && s.Kind == link.Queue
		}
		return s.VHost == v.Name() && s.Component() == component && s.Name == name
	})
	pending := map[link.ID]int64{}
	for _, s := range r.linksAndCleanups() {
		pending[s.ID] = s.Pending
	}
	var messages int64
	var uncounted string
	kept := []string{}
	for _, b := range backlogs {
		if b.Deletes {
			messages += b.Ready + pending[b.ID]
		}
		if b.Shelf != "" {
			kept = append(kept, b.Shelf)
		}
		if b.Err != nil {
			uncounted = b.Err.Error()
		}
	}
	return http.StatusOK, object.Object{"messages", messages, "uncounted", uncounted, "kept_queues", kept}
}

// giveUpLeftovers needs neither the parameter nor its vhost, as both may be deleted.
func giveUpLeftovers(r *request) (int, any) {
	if !r.mayManage(r.vhostName()) {
		return noAccessToVHost()
	}
	return removed(r.api.Links.GiveUp(r.namesLink))
}

// purgeLeftovers deletes what waits upstream for an upstream's links that are gone.
func purgeLeftovers(r *request, _ *vhost.VHost) (int, any) {
	return removed(r.api.Links.Purge(r.namesLink))
}

// namesLink reports whether a link is one of the parameter in the request's path.
func (r *request) namesLink(id link.ID) bool {
	return id.VHost == r.vhostName() && id.Component() == r.path("component") && id.Name == r.path("name")
}

func getShovel(r *request, _ *vhost.VHost) (int, any) {
	for _, s := range r.links(link.Shovel) {
		if s.Name == r.path("name") {
			return http.StatusOK, view.Shovel(s)
		}
	}
	return notFound()
}

func deleteShovel(r *request, v *vhost.VHost) (int, any) {
	return removed(r.do(topology.ClearParameter{VHost: v.Name(), Component: linkspec.Shovel, Name: r.path("name")}))
}

func pauseLinks(r *request, v *vhost.VHost) (int, any) {
	return removed(r.do(topology.PauseParameter{VHost: v.Name(), Component: r.path("component"), Name: r.path("name"), Paused: r.Method == http.MethodPut}))
}

func restartLinks(r *request, v *vhost.VHost) (int, any) {
	component, name := cmp.Or(r.path("component"), linkspec.Shovel), r.path("name")
	if _, exists := r.api.Topology.Parameter(v.Name(), component, name); !exists || !linkspec.Runs(component) {
		return notFound()
	}
	r.api.Links.Restart(func(id link.ID) bool { return id.VHost == v.Name() && id.Component() == component && id.Name == name })
	return noContent(r)
}
