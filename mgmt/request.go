package mgmt

import (
	"cmp"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"unicode/utf8"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/auth"
	"github.com/leveret/leveret/mgmt/internal/form"
	"github.com/leveret/leveret/mgmt/internal/share"
	"github.com/leveret/leveret/mgmt/internal/view"
	"github.com/leveret/leveret/topology"
	"github.com/leveret/leveret/vhost"
)

// request is a request whose user has the role that its route needs.
type request struct {
	*http.Request
	api       *api
	principal *auth.Principal
	user      *auth.User // the principal's account, as the request found it
	view      *view.View
	answer    http.Header
	writer    http.ResponseWriter // for serve; handleWithin replaces it with a timed one
	memory    *share.Part         // nil if it holds none
}

func (r *request) path(name string) string {
	value, _ := url.PathUnescape(r.PathValue(name)) // EscapedPath is always valid
	return value
}

// exchangeName reads a path value in which amq.default stands for the empty name.
func (r *request) exchangeName(name string) string {
	if value := r.path(name); value != "amq.default" {
		return value
	}
	return ""
}

func (r *request) flag(name string) bool { return r.URL.Query().Get(name) == "true" }

func (r *request) decode(into any) error { return form.Decode(r.Body, into) }

// vhostName is empty for a list that spans all vhosts.
func (r *request) vhostName() string { return cmp.Or(r.path("vhost"), r.Header.Get("X-Vhost")) }

// namesMissingVHost is for a list that needs no permission in the vhost.
func (r *request) namesMissingVHost() bool {
	return r.vhostName() != "" && r.api.Topology.VHost(r.vhostName()) == nil
}

// inVHost admits administrators, and those who may enter the path's vhost.
func inVHost(handle func(*request, *vhost.VHost) (int, any)) handler {
	return func(r *request) (int, any) {
		v := r.api.Topology.VHost(r.vhostName())
		switch {
		case v == nil && (r.Method == http.MethodGet || r.Method == http.MethodDelete):
			return notFound()
		case v == nil:
			return missing("vhost_not_found")
		case !r.mayManage(v.Name()):
			return noAccessToVHost()
		}
		return handle(r, v)
	}
}

// inVHosts gives a list the path's vhost, as inVHost does, or else all that it would admit the user to.
func inVHosts(handle func(*request, []*vhost.VHost) (int, any)) handler {
	inOne := inVHost(func(r *request, v *vhost.VHost) (int, any) { return handle(r, []*vhost.VHost{v}) })
	return func(r *request) (int, any) {
		if r.vhostName() != "" {
			return inOne(r)
		}
		return handle(r, r.vhosts(r.mayManage))
	}
}

func (r *request) vhosts(wanted func(name string) bool) []*vhost.VHost {
	return slices.DeleteFunc(r.api.Topology.VHosts(), func(v *vhost.VHost) bool { return !wanted(v.Name()) })
}

// mayManage reports whether the user may see what is in a vhost.
func (r *request) mayManage(vhost string) bool {
	return r.user.Is(auth.Administrator) || r.mayEnter(vhost)
}

// maySee reports whether the user may see a vhost's name, settings and totals.
func (r *request) maySee(vhost string) bool { return r.user.Is(auth.Monitoring) || r.mayEnter(vhost) }

// mayEnter reports whether the user has any permission in a vhost.
func (r *request) mayEnter(vhost string) bool {
	_, has := r.principal.Grant(vhost).Permission()
	return has
}

// actor is the user, for a vhost's own checks.
func (r *request) actor(v *vhost.VHost) vhost.Actor { return r.principal.Grant(v.Name()) }

// do is for a command that the route's role permits.
func (r *request) do(c topology.Command) (existed bool, err error) {
	return r.api.Topology.Do(r.user.Name, c)
}

// doIn is for one that permissions cover.
func (r *request) doIn(v *vhost.VHost, c vhost.Command) (existed bool, err error) {
	result, err := v.DoAs(r.actor(v), c)
	return result.Existed, err
}

// checkText refuses a name or a key that AMQP could not carry.
func checkText(what, text string) error {
	if len(text) > amqp.MaxShortString || !utf8.ValidString(text) {
		return fmt.Errorf("the %s must be at most %d bytes of UTF-8", what, amqp.MaxShortString)
	}
	return nil
}

// ofVHost is inVHost for a handler that does not need the vhost.
func ofVHost(handle handler) handler {
	return inVHost(func(r *request, _ *vhost.VHost) (int, any) { return handle(r) })
}
