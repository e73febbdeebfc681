package mgmt

import (
	"io"
	"net/http"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/mgmt/internal/form"
	"github.com/leveret/leveret/mgmt/internal/messages"
	"github.com/leveret/leveret/mgmt/internal/object"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/session"
	"github.com/leveret/leveret/vhost"
)

func (a *api) publish(r *request, v *vhost.VHost) (int, any) {
	name := r.exchangeName("name")
	if _, found := v.Exchange(name); !found {
		return missing("exchange_not_found")
	}
	if reason := a.Hub.Alarm(); reason != "" {
		return unavailable("publishers are blocked, as a node is " + reason)
	}
	var p messages.Publication
	if err := r.decode(&p); err != nil {
		return badRequest(err)
	}
	if !p.IsComplete() {
		return badRequest(form.Missing("routing_key, properties, payload and payload_encoding"))
	}
	if !r.mayEnter(v.Name()) {
		return noEntry()
	}
	visit := r.visit(v)
	defer visit.End(queue.Restore)
	routed, err := p.Publish(visit, name)
	if err != nil {
		return badRequest(err) // even for want of a permission, as in RabbitMQ
	}
	return http.StatusOK, object.Object{"routed", routed}
}

func getMessages(r *request, v *vhost.VHost) (int, any) {
	if v.FindQueue(r.path("name")) == nil {
		return missing("queue_not_found")
	}
	var order messages.Order
	if err := r.decode(&order); err != nil {
		return badRequest(err)
	}
	if !order.IsComplete() {
		return badRequest(form.Missing("ackmode, count and encoding"))
	}
	if !r.mayEnter(v.Name()) {
		return noEntry()
	}
	visit := r.visit(v)
	answer, err := order.Get(visit, r.api.Store, r.path("name"))
	if err != nil {
		visit.End(queue.Restore)
		return failed(err)
	}
	return http.StatusOK, answer
}

// importMessages asks for no permission in the vhost, and takes any user-id:
// an administrator could give itself both.
func importMessages(r *request, q *vhost.Queue) (int, any) {
	// A client that is still sending would see a reset instead of the answer.
	defer func() { _, _ = io.Copy(io.Discard, r.Body) }()
	if _, err := q.VHost().Queue(q.Name(), 0); err != nil {
		return failed(err)
	}
	if reason := r.api.Hub.Alarm(); reason != "" {
		return unavailable("no messages are taken while a node is " + reason)
	}
	receipt, err := r.api.Hub.Import(q, r.Body)
	if err != nil {
		return unavailable(amqp.Reason(err))
	}
	return http.StatusOK, receipt
}

func (r *request) visit(v *vhost.VHost) *session.Visit {
	return r.api.Hub.Visit(r.Context(), r.principal, v, r.RemoteAddr)
}
