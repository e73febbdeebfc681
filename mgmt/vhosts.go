package mgmt

import (
	"cmp"
	"errors"
	"net/http"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/amqp/tablejson"
	"github.com/leveret/leveret/auth"
	"github.com/leveret/leveret/mgmt/internal/form"
	"github.com/leveret/leveret/mgmt/internal/listing"
	"github.com/leveret/leveret/topology"
	"github.com/leveret/leveret/vhost"
	"github.com/leveret/leveret/vhost/setting"
)

func (a *api) vhostRoutes() []route {
	const one = " /api/vhosts/{vhost}"
	return []route{
		{pattern: "GET /api/vhosts", role: auth.Management, handle: listVHosts, lists: shortList},
		{pattern: "GET" + one, role: auth.Administrator, handle: inVHost(getVHost)},
		{pattern: "PUT" + one, role: auth.Administrator, handle: a.putVHost},
		{pattern: "DELETE" + one, role: auth.Administrator, handle: a.deleteVHost},
		{pattern: "POST" + one + "/deletion/protection", role: auth.Administrator, handle: inVHost(protectVHost)},
		{pattern: "DELETE" + one + "/deletion/protection", role: auth.Administrator, handle: inVHost(protectVHost)},
		// A vhost runs for as long as its node does.
		{pattern: "POST" + one + "/start/{node}", role: auth.Administrator, handle: ofVHost(onNode(noContent))},
	}
}

func listVHosts(r *request) (int, any) {
	return list(r, listing.List[*vhost.VHost]{
		Items: r.vhosts(r.maySee), Render: r.view.VHost, Place: func(v *vhost.VHost) (string, string) { return "", v.Name() },
	})
}

func getVHost(r *request, v *vhost.VHost) (int, any) { return http.StatusOK, r.view.VHost(v) }

func (a *api) putVHost(r *request) (int, any) {
	var body struct {
		Description  *string
		Tags         *tablejson.Tags
		Tracing      *form.Bool
		Protected    *form.Bool         `json:"protected_from_deletion"`
		QueueType    *setting.QueueType `json:"default_queue_type"`
		OldQueueType *setting.QueueType `json:"defaultqueuetype"`
	}
	if err := r.decode(&body); err != nil {
		return badRequest(err)
	}
	c := topology.PutVHost{
		Name: r.path("vhost"), Description: body.Description, Tags: (*[]string)(body.Tags),
		Tracing: (*bool)(body.Tracing), Protected: (*bool)(body.Protected), DefaultQueueType: cmp.Or(body.QueueType, body.OldQueueType),
	}
	if c.DefaultQueueType != nil && *c.DefaultQueueType == "undefined" { // how RabbitMQ 3 shows none
		*c.DefaultQueueType = ""
	}
	existed, err := r.do(c)
	if err == nil && !existed && !a.trusted { // as in RabbitMQ, its maker may use it
		_, err = r.do(topology.SetPermission{User: r.user.Name, VHost: c.Name, Configure: ".*", Write: ".*", Read: ".*"})
	}
	return stored(existed, err)
}

func (a *api) deleteVHost(r *request) (int, any) {
	existed, err := r.do(topology.DeleteVHost{Name: r.path("vhost")})
	if coded, ok := errors.AsType[*amqp.Error](err); ok && coded.Code == amqp.PreconditionFailed {
		return http.StatusPreconditionFailed, problem{"precondition_failed", coded.Detail}
	}
	return removed(existed, err)
}

func protectVHost(r *request, v *vhost.VHost) (int, any) {
	return changed(r.do(topology.PutVHost{Name: v.Name(), Protected: new(r.Method == http.MethodPost)}))
}
