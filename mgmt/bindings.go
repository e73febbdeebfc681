package mgmt

import (
	"cmp"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/amqp/tablejson"
	"github.com/leveret/leveret/auth"
	"github.com/leveret/leveret/mgmt/internal/listing"
	"github.com/leveret/leveret/mgmt/internal/view"
	"github.com/leveret/leveret/vhost"
)

func (a *api) bindingRoutes() []route {
	all := []route{
		{pattern: "GET /api/bindings", role: auth.Management, handle: inVHosts(listAllBindings), lists: allBindings},
		{pattern: "GET /api/bindings/{vhost}", role: auth.Management, handle: inVHosts(listAllBindings), lists: allBindings},
		{pattern: "GET /api/queues/{vhost}/{destination}/bindings", role: auth.Management, handle: inVHost(toQueue.listIncoming), lists: shortList},
		{pattern: "GET /api/exchanges/{vhost}/{destination}/bindings/destination", role: auth.Management, handle: inVHost(toExchange.listIncoming), lists: shortList},
		{pattern: "GET /api/exchanges/{vhost}/{source}/bindings/source", role: auth.Management, handle: inVHost(listOutgoing), lists: allBindings},
	}
	for letter, to := range map[string]destinationKind{"q": toQueue, "e": toExchange} {
		ends := " /api/bindings/{vhost}/e/{source}/" + letter + "/{destination}"
		all = append(all,
			route{pattern: "GET" + ends, role: auth.Management, handle: inVHost(to.listBetween), lists: shortList},
			route{pattern: "POST" + ends, role: auth.Management, handle: inVHost(to.bind)},
			route{pattern: "GET" + ends + "/{key}", role: auth.Management, handle: to.onBinding(getBinding)},
			route{pattern: "DELETE" + ends + "/{key}", role: auth.Management, handle: to.onBinding(unbind)})
	}
	return all
}

// destinationKind has the handlers of the routes that exist once for queues and once for exchanges.
type destinationKind uint8

const (
	toQueue destinationKind = iota
	toExchange
)

// name returns the destination that the path names.
func (to destinationKind) name(r *request) string {
	if to == toExchange {
		return r.exchangeName("destination")
	}
	return r.path("destination")
}

// defaultBindings are those that the default exchange implies.
func defaultBindings(queues ...*vhost.Queue) []vhost.Binding {
	all := make([]vhost.Binding, len(queues))
	for i, q := range queues {
		all[i] = vhost.Binding{Destination: q.Name(), Key: q.Name()}
	}
	return all
}

func (to destinationKind) incoming(r *request, v *vhost.VHost) []vhost.Binding {
	bindings := v.BindingsTo(to.name(r), to == toExchange)
	if q := v.FindQueue(to.name(r)); q != nil && to == toQueue {
		return append(bindings, defaultBindings(q)...)
	}
	return bindings
}

func (to destinationKind) between(r *request, v *vhost.VHost) []vhost.Binding {
	source := r.exchangeName("source")
	return slices.DeleteFunc(to.incoming(r, v), func(b vhost.Binding) bool { return b.Source != source })
}

func listBindings(r *request, hosts []*vhost.VHost, in func(*vhost.VHost) []vhost.Binding) (int, any) {
	var all []view.Binding
	for _, v := range hosts {
		bindings := in(v)
		all = slices.Grow(all, len(bindings))
		for i := range bindings {
			all = append(all, view.Binding{VHost: v.Name(), Binding: &bindings[i]})
		}
	}
	return list(r, listing.List[view.Binding]{Items: all, Render: view.Binding.Describe, Place: view.Binding.Place})
}

func listBindingsIn(r *request, v *vhost.VHost, bindings []vhost.Binding) (int, any) {
	return listBindings(r, []*vhost.VHost{v}, func(*vhost.VHost) []vhost.Binding { return bindings })
}

func listAllBindings(r *request, hosts []*vhost.VHost) (int, any) {
	return listBindings(r, hosts, func(v *vhost.VHost) []vhost.Binding { return append(defaultBindings(v.Queues()...), v.Bindings()...) })
}

func listOutgoing(r *request, v *vhost.VHost) (int, any) {
	if source := r.exchangeName("source"); source != "" {
		return listBindingsIn(r, v, v.BindingsFrom(source))
	}
	return listBindingsIn(r, v, defaultBindings(v.Queues()...))
}

func (to destinationKind) listIncoming(r *request, v *vhost.VHost) (int, any) {
	return listBindingsIn(r, v, to.incoming(r, v))
}

func (to destinationKind) listBetween(r *request, v *vhost.VHost) (int, any) {
	return listBindingsIn(r, v, to.between(r, v))
}

func (to destinationKind) bind(r *request, v *vhost.VHost) (int, any) {
	var body struct {
		Key       string `json:"routing_key"`
		Arguments tablejson.Table
	}
	if err := cmp.Or(r.decode(&body), checkText("routing key", body.Key)); err != nil {
		return badRequest(err)
	}
	b := vhost.Binding{
		Source: r.exchangeName("source"), Destination: to.name(r), ToExchange: to == toExchange, Key: body.Key, Arguments: amqp.Table(body.Arguments),
	}
	if _, err := r.doIn(v, vhost.Bind{Binding: b}); err != nil {
		return failed(err)
	}
	// Terraform unescapes the last segment as a query, and others as a path.
	escape := func(s string) string { return strings.ReplaceAll(url.QueryEscape(s), "+", "%20") }
	r.answer.Set("Location", escape(b.Destination)+"/"+escape(view.PropertiesKey(b)))
	return http.StatusCreated, nil
}

func (to destinationKind) onBinding(handle func(*request, *vhost.VHost, vhost.Binding) (int, any)) handler {
	return inVHost(func(r *request, v *vhost.VHost) (int, any) {
		for _, b := range to.between(r, v) {
			if view.HasPropertiesKey(b, r.path("key")) {
				return handle(r, v, b)
			}
		}
		return notFound()
	})
}

func getBinding(_ *request, v *vhost.VHost, b vhost.Binding) (int, any) {
	return http.StatusOK, view.Binding{VHost: v.Name(), Binding: &b}.Describe()
}

func unbind(r *request, v *vhost.VHost, b vhost.Binding) (int, any) {
	return removed(r.doIn(v, vhost.Unbind{Binding: b}))
}
