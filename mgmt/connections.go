package mgmt

import (
	"cmp"
	"errors"
	"net/http"
	"net/url"
	"slices"

	"github.com/leveret/leveret/auth"
	"github.com/leveret/leveret/mgmt/internal/listing"
	"github.com/leveret/leveret/session"
)

func connectionRoutes() []route {
	return []route{
		{pattern: "GET /api/connections", role: auth.Management, handle: listConnections, lists: allClients},
		{pattern: "GET /api/vhosts/{vhost}/connections", role: auth.Management, handle: ofVHost(listConnections), lists: allClients},
		{pattern: "DELETE /api/vhosts/{vhost}/connections", role: auth.Administrator, handle: onAllNodes(ofVHost(closeConnections))},
		{pattern: "GET /api/connections/{name}", role: auth.Management, handle: onConnection(getConnection), lists: shortList},
		{pattern: "DELETE /api/connections/{name}", role: auth.Management, handle: onConnection(closeConnection)},
		{pattern: "GET /api/connections/{name}/channels", role: auth.Management, handle: onConnection(listChannelsOf), lists: shortList},
		{pattern: "GET /api/connections/{name}/sessions", role: auth.Management, handle: onConnection(listSessions)},
		{pattern: "GET /api/connections/username/{user}", role: auth.Management, handle: onUsersConnections(listTheseConnections), lists: allClients},
		{pattern: "DELETE /api/connections/username/{user}", role: auth.Management, handle: onAllNodes(onUsersConnections(closeTheseConnections))},
	}
}

// mayReach reports whether the request may see, or with DELETE close, a user's connections.
func (r *request) mayReach(user string) bool {
	return user == r.user.Name || r.user.Is(auth.Administrator) || r.user.Is(auth.Monitoring) && r.Method != http.MethodDelete
}

func notYours() (int, any) { return notAuthorized("User not authorised to access object") }

// connections returns those that the user may see, in one vhost or with "" in all.
func (r *request) connections(vhost string) []session.Connection {
	return slices.DeleteFunc(r.api.Hub.Connections(), func(c session.Connection) bool {
		return vhost != "" && c.VHost() != vhost || !r.mayReach(c.User())
	})
}

func onConnection(handle func(*request, session.Connection) (int, any)) handler {
	return func(r *request) (int, any) { return r.withConnection(r.path("name"), handle) }
}

// withConnection does not tell those who may reach only their own whether another's exists.
func (r *request) withConnection(name string, handle func(*request, session.Connection) (int, any)) (int, any) {
	for _, c := range r.connections("") {
		if c.Name() == name {
			return handle(r, c)
		}
	}
	if node := r.holderOf("/api/connections/" + url.PathEscape(name)); node != 0 {
		return r.passOn(node)
	}
	if !r.mayReach("") {
		return notYours()
	}
	return notFound()
}

func onUsersConnections(handle func(*request, []session.Connection) (int, any)) handler {
	return func(r *request) (int, any) {
		user := r.path("user")
		if !r.mayReach(user) {
			return notYours()
		}
		return handle(r, slices.DeleteFunc(r.connections(r.vhostName()), func(c session.Connection) bool { return c.User() != user }))
	}
}

func listConnections(r *request) (int, any) {
	return listTheseConnections(r, r.connections(r.vhostName()))
}

func listTheseConnections(r *request, connections []session.Connection) (int, any) {
	return listOfAllNodes(r, listing.List[session.Connection]{
		Items: connections, Render: r.view.Connection, Place: func(c session.Connection) (string, string) { return c.VHost(), c.Name() },
		Alias: func(c session.Connection) string { return cmp.Or(clientName(c), c.Name()) },
	}, "vhost", "name")
}

func clientName(c session.Connection) string {
	name, _ := c.Info().ClientProperties.Get("connection_name")
	text, _ := name.(string)
	return text
}

func getConnection(r *request, c session.Connection) (int, any) {
	return http.StatusOK, r.view.Connection(c)
}

func closeConnection(r *request, c session.Connection) (int, any) {
	return closeTheseConnections(r, []session.Connection{c})
}

func closeConnections(r *request) (int, any) {
	return closeTheseConnections(r, r.connections(r.vhostName()))
}

func closeTheseConnections(r *request, connections []session.Connection) (int, any) {
	for _, c := range connections {
		r.api.Log.Info().Str("user", r.user.Name).Str("connection", c.Name()).Msg("closing a connection on request")
		c.Close(cmp.Or(r.Header.Get("X-Reason"), "Closed via management plugin"))
	}
	return noContent(r)
}

func listSessions(*request, session.Connection) (int, any) {
	return badRequest(errors.New("connection does not use AMQP 1.0"))
}
