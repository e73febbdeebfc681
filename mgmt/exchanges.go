package mgmt

import (
	"cmp"
	"net/http"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/amqp/tablejson"
	"github.com/leveret/leveret/auth"
	"github.com/leveret/leveret/mgmt/internal/form"
	"github.com/leveret/leveret/mgmt/internal/listing"
	"github.com/leveret/leveret/mgmt/internal/object"
	"github.com/leveret/leveret/mgmt/internal/view"
	"github.com/leveret/leveret/vhost"
)

func (a *api) exchangeRoutes() []route {
	const one = " /api/exchanges/{vhost}/{name}"
	return []route{
		{pattern: "GET /api/exchanges", role: auth.Management, handle: inVHosts(listExchanges), lists: allExchanges},
		{pattern: "GET /api/exchanges/{vhost}", role: auth.Management, handle: inVHosts(listExchanges), lists: allExchanges},
		{pattern: "GET" + one, role: auth.Management, handle: inVHost(getExchange)},
		{pattern: "PUT" + one, role: auth.Management, handle: inVHost(putExchange)},
		{pattern: "DELETE" + one, role: auth.Management, handle: inVHost(deleteExchange)},
		{pattern: "POST" + one + "/publish", role: auth.Management, handle: inVHost(a.publish), largeBody: true},
	}
}

func listExchanges(r *request, hosts []*vhost.VHost) (int, any) {
	var all []view.Exchange
	for _, v := range hosts {
		for _, x := range v.Exchanges() {
			all = append(all, view.Exchange{VHost: v.Name(), ExchangeInfo: x})
		}
	}
	return list(r, listing.List[view.Exchange]{
		Items: all, Render: r.view.Exchange, Place: func(x view.Exchange) (string, string) { return x.VHost, x.Name },
	})
}

func getExchange(r *request, v *vhost.VHost) (int, any) {
	x, found := v.Exchange(r.exchangeName("name"))
	if !found {
		return notFound()
	}
	o := r.view.Exchange(view.Exchange{VHost: v.Name(), ExchangeInfo: x})
	return http.StatusOK, append(o, "incoming", []object.Object{}, "outgoing", []object.Object{})
}

// declaration is the body of a PUT of an exchange or a queue.
type declaration struct {
	Type       string
	Durable    form.Bool
	AutoDelete form.Bool `json:"auto_delete"`
	Internal   form.Bool
	Exclusive  form.Bool
	Arguments  tablejson.Table
}

func putExchange(r *request, v *vhost.VHost) (int, any) {
	name := r.exchangeName("name")
	d := declaration{Type: "direct"}
	if err := cmp.Or(r.decode(&d), checkText("name", name)); err != nil {
		return badRequest(err)
	}
	c := vhost.DeclareExchange{
		Name: name, Type: d.Type, Durable: bool(d.Durable), AutoDelete: bool(d.AutoDelete), Internal: bool(d.Internal), Arguments: amqp.Table(d.Arguments),
	}
	if err := c.CheckType(); err != nil {
		return badRequest(err)
	}
	return stored(r.doIn(v, c))
}

func deleteExchange(r *request, v *vhost.VHost) (int, any) {
	name := r.exchangeName("name")
	if _, found := v.Exchange(name); !found {
		return notFound()
	}
	return removed(r.doIn(v, vhost.DeleteExchange{Name: name, IfUnused: r.flag("if-unused")}))
}
