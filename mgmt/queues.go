package mgmt

import (
	"cmp"
	"errors"
	"net/http"
	"strings"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/amqp/tablejson"
	"github.com/leveret/leveret/auth"
	"github.com/leveret/leveret/mgmt/internal/form"
	"github.com/leveret/leveret/mgmt/internal/listing"
	"github.com/leveret/leveret/mgmt/internal/object"
	"github.com/leveret/leveret/vhost"
	"github.com/leveret/leveret/vhost/forecast"
)

func (a *api) queueRoutes() []route {
	const one = " /api/queues/{vhost}/{name}"
	const quorum = " /api/queues/quorum/{vhost}/{name}"
	return []route{
		{pattern: "GET /api/queues", role: auth.Management, handle: inVHosts(listQueues), lists: allQueues},
		{pattern: "GET /api/queues/{vhost}", role: auth.Management, handle: inVHosts(listQueues), lists: allQueues},
		{pattern: "GET /api/queues/detailed", role: auth.Management, handle: inVHosts(listQueueDetails), lists: allQueues},
		{pattern: "GET" + one, role: auth.Management, handle: onQueue(getQueue), lists: allClients},
		{pattern: "PUT" + one, role: auth.Management, handle: inVHost(putQueue)},
		{pattern: "PATCH" + one, role: auth.Management, handle: onQueue(editQueue)},
		{pattern: "POST" + one + "/preview", role: auth.Management, handle: onQueue(previewEdit), holds: streamMemory},
		{pattern: "DELETE" + one, role: auth.Management, handle: onQueue(deleteQueue)},
		{pattern: "DELETE" + one + "/contents", role: auth.Management, handle: onQueue(purgeQueue)},
		{pattern: "POST" + one + "/get", role: auth.Management, handle: inVHost(getMessages), holds: streamMemory},
		{pattern: "POST" + one + "/import", role: auth.Administrator, handle: onQueue(importMessages), streamed: true},
		{pattern: "POST" + one + "/actions", role: auth.Administrator, handle: onQueue(refuse("there is no action on a queue"))},
		{pattern: "GET" + quorum + "/status", role: auth.Management, handle: onQueue(a.listReplicas)},
		{pattern: "POST" + quorum + "/replicas/add", role: auth.Administrator, handle: onQueue(refuse(byCount))},
		{pattern: "DELETE" + quorum + "/replicas/delete", role: auth.Administrator, handle: onQueue(refuse(byCount))},
	}
}

const byCount = "replicas are not placed one by one: in a cluster, set their number with the policy key target-group-size"

func refuse(reason string) func(*request, *vhost.Queue) (int, any) {
	return func(*request, *vhost.Queue) (int, any) { return badRequest(errors.New(reason)) }
}

func onQueue(handle func(*request, *vhost.Queue) (int, any)) handler {
	return inVHost(func(r *request, v *vhost.VHost) (int, any) {
		if q := v.FindQueue(r.path("name")); q != nil {
			return handle(r, q)
		}
		return notFound()
	})
}

func queuesIn(hosts []*vhost.VHost) (all []*vhost.Queue) {
	for _, v := range hosts {
		all = append(all, v.Queues()...)
	}
	return all
}

func listQueuesAs(r *request, hosts []*vhost.VHost, render func(*vhost.Queue) object.Object) (int, any) {
	r.refresh()
	return list(r, listing.List[*vhost.Queue]{
		Items: queuesIn(hosts), Render: render, Field: r.view.QueueField,
		Place: func(q *vhost.Queue) (string, string) { return q.VHost().Name(), q.Name() },
	})
}

func listQueues(r *request, hosts []*vhost.VHost) (int, any) {
	return listQueuesAs(r, hosts, r.view.Queue)
}

func listQueueDetails(r *request, hosts []*vhost.VHost) (int, any) {
	return listQueuesAs(r, hosts, r.view.QueueDetail)
}

func getQueue(r *request, q *vhost.Queue) (int, any) {
	r.refresh()
	return http.StatusOK, r.view.QueueDetail(q)
}

func putQueue(r *request, v *vhost.VHost) (int, any) {
	var d declaration
	name := r.path("name")
	if err := cmp.Or(r.decode(&d), checkText("name", name)); err != nil {
		return badRequest(err)
	}
	switch {
	case strings.Trim(name, "\r\n") == "":
		return badRequest(errors.New("a queue needs a name"))
	case bool(d.Exclusive):
		return badRequest(errors.New("an exclusive queue needs an AMQP connection to own it"))
	}
	result, err := v.DoAs(r.actor(v), vhost.DeclareQueue{
		Name: name, Durable: bool(d.Durable), AutoDelete: bool(d.AutoDelete), Arguments: amqp.Table(d.Arguments),
	})
	if err == nil {
		result.Queue.Declared() // as over AMQP, it renews x-expires, and waits a moment for a leader
	}
	return stored(result.Existed, err)
}

type editBody struct {
	Arguments *tablejson.Table
	dryRunFields
}

func (r *request) readEdit(q *vhost.Queue) (vhost.EditQueue, editBody, error) {
	var body editBody
	if err := r.decode(&body); err != nil {
		return vhost.EditQueue{}, body, err
	}
	if body.Arguments == nil {
		return vhost.EditQueue{}, body, form.Missing("arguments")
	}
	return vhost.EditQueue{Name: q.Name(), Arguments: amqp.Table(*body.Arguments), Owner: r.owner(q)}, body, nil
}

func editQueue(r *request, q *vhost.Queue) (int, any) {
	edit, body, err := r.readEdit(q)
	if err := cmp.Or(err, body.refuse()); err != nil {
		return badRequest(err)
	}
	return changed(r.doIn(q.VHost(), edit))
}

func previewEdit(r *request, q *vhost.Queue) (int, any) {
	edit, _, err := r.readEdit(q)
	if err != nil {
		return badRequest(err)
	}
	prospect, err := forecast.ProspectOfEdit(q, r.actor(q.VHost()), edit)
	if err != nil {
		return failed(err)
	}
	return r.lossPreview(q, prospect)
}

// owner lets the local operator, as rabbitmqctl does, reach even an exclusive queue.
func (r *request) owner(q *vhost.Queue) vhost.Owner {
	if r.api.trusted {
		return q.Info().Owner
	}
	return 0
}

func deleteQueue(r *request, q *vhost.Queue) (int, any) {
	return removed(r.doIn(q.VHost(), vhost.DeleteQueue{Name: q.Name(), IfUnused: r.flag("if-unused"), IfEmpty: r.flag("if-empty"), Owner: r.owner(q)}))
}

func purgeQueue(r *request, q *vhost.Queue) (int, any) {
	q, err := q.VHost().ReadableQueue(r.actor(q.VHost()), q.Name(), r.owner(q))
	if err == nil {
		_, err = q.Purge()
	}
	return changed(true, err)
}
