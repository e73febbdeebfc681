package mgmt

import (
	"slices"

	"github.com/leveret/leveret/auth"
	"github.com/leveret/leveret/link"
	"github.com/leveret/leveret/mgmt/internal/listing"
	"github.com/leveret/leveret/mgmt/internal/view"
	"github.com/leveret/leveret/vhost"
)

func federationRoutes() []route {
	all := listFederation()
	down := listFederation(link.Starting, link.Running)
	return []route{
		{pattern: "GET /api/federation-links", role: auth.Monitoring, handle: all, lists: shortList},
		{pattern: "GET /api/federation-links/{vhost}", role: auth.Monitoring, handle: all, lists: shortList},
		{pattern: "GET /api/federation-links/state/down", role: auth.Monitoring, handle: down, lists: shortList},
		{pattern: "GET /api/federation-links/{vhost}/state/down", role: auth.Monitoring, handle: down, lists: shortList},
		{pattern: "DELETE /api/federation-links/vhost/{vhost}/{id}/{node}/restart", role: auth.Policymaker, handle: onAllNodes(inVHost(restartFederationLink))},
	}
}

func listFederation(except ...link.State) handler {
	return func(r *request) (int, any) {
		if r.namesMissingVHost() {
			return notFound()
		}
		all := slices.DeleteFunc(r.links(link.Exchange, link.Queue), func(s link.Status) bool { return slices.Contains(except, s.State) })
		slices.SortFunc(all, func(a, b link.Status) int { return a.Compare(b.ID) })
		return list(r, listing.List[link.Status]{
			Items: all, Render: view.FederationLink, Place: func(s link.Status) (string, string) { return s.VHost, s.Target },
			Alias: func(s link.Status) string { return s.Name },
		})
	}
}

// restartFederationLink ignores the node in the path, as the link may have moved.
func restartFederationLink(r *request, v *vhost.VHost) (int, any) {
	chosen := func(id link.ID) bool {
		return id.Kind != link.Shovel && id.VHost == v.Name() && view.FederationID(id) == r.path("id")
	}
	if !slices.ContainsFunc(slices.Concat(r.api.Links.Statuses()), func(s link.Status) bool { return chosen(s.ID) }) {
		return notFound()
	}
	r.api.Links.Restart(chosen)
	return noContent(r)
}
