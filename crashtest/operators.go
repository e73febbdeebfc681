package crashtest

import (
	"errors"
	"fmt"
	"net/http"
)

// These rows change and read settings while the others work.

var edits = Row{Name: "edits and operator policies", clients: []session{(*worker).edit}}

var tenants = Row{Name: "vhosts, users and limits", clients: []session{(*worker).hostTenant}}

var definitions = Row{Name: "exporting and importing definitions", Delicate: true, clients: []session{(*worker).importDefinitions}}

var watching = Row{Name: "monitoring and browsing", clients: []session{(*worker).watch}}

// edit changes how any queue keeps its messages, and not what it promises.
func (w *worker) edit() error {
	q := oneOf(w.rand, w.lasting...)
	if q.log == nil && w.oneIn(2) {
		return w.Do(http.MethodPatch, "queues/%2F/"+q.name, object{"arguments": object{"x-queue-mode": oneOf[any](w.rand, "lazy", "default", nil)}})
	}
	const path = "operator-policies/%2F/generous"
	if w.oneIn(3) {
		return w.remove(path)
	}
	pattern := oneOf(w.rand, ".*", "^"+q.name+"$", `^(?!amq\.)`)
	return w.Do(http.MethodPut, path, object{"pattern": pattern, "apply-to": "queues", "definition": object{"max-length": 1 << 30}})
}

// hostTenant sets a vhost up, and takes it down with a message in it.
func (w *worker) hostTenant() error {
	queue := w.uniqueName("orders")
	all := object{"configure": ".*", "write": ".*", "read": ".*"}
	for _, step := range []struct {
		method, path string
		body         object
	}{
		{http.MethodPut, "vhosts/tenant", object{"tracing": w.oneIn(2), "default_queue_type": oneOf(w.rand, "classic", "quorum")}},
		{http.MethodPut, "vhost-limits/tenant/max-queues", object{"value": 1000}},
		{http.MethodPut, "users/tenant", object{"password": "secret", "tags": "management"}},
		{http.MethodPut, "user-limits/tenant/max-connections", object{"value": 10}},
		{http.MethodPut, "permissions/tenant/tenant", all},
		{http.MethodPut, "permissions/tenant/guest", all},
		{http.MethodPut, "topic-permissions/tenant/tenant", object{"exchange": "amq.topic", "write": ".*", "read": ".*"}},
		{http.MethodPut, "global-parameters/motto", object{"value": "stay up"}},
		{http.MethodPut, "queues/tenant/" + queue, object{"durable": true}},
		{http.MethodPost, "exchanges/tenant/amq.default/publish", object{
			"routing_key": queue, "payload": "paid", "payload_encoding": "string", "properties": object{"delivery_mode": 2},
		}},
		{http.MethodDelete, "global-parameters/motto", nil},
		{http.MethodDelete, "topic-permissions/tenant/tenant", nil},
		{http.MethodDelete, "permissions/tenant/tenant", nil},
		{http.MethodDelete, "users/tenant", nil},
		{http.MethodDelete, "vhosts/tenant", nil},
	} {
		if err := w.Do(step.method, step.path, step.body); err != nil {
			return err
		}
		if w.oneIn(4) {
			if err := w.pause(); err != nil {
				return err
			}
		}
	}
	return nil
}

// importDefinitions adds a queue, an exchange and a binding in one commit, and wants the export to have them.
func (w *worker) importDefinitions() error {
	name := w.uniqueName("defined")
	w.delicate()
	err := w.Do(http.MethodPost, "definitions/%2F", object{
		"queues":    []object{{"name": name, "durable": true}},
		"exchanges": []object{{"name": name, "type": "topic", "durable": true, "auto_delete": true}},
		"bindings":  []object{{"source": name, "destination": name, "destination_type": "queue", "routing_key": "#"}},
	})
	if err != nil {
		return err
	}
	var export struct{ Bindings []struct{ Source string } }
	if _, err := w.Ask(http.MethodGet, "definitions", nil, &export); err != nil {
		return err
	}
	for _, b := range export.Bindings {
		if b.Source == name {
			return errors.Join(w.pause(), w.Do(http.MethodDelete, "queues/%2F/"+name, nil))
		}
	}
	return fmt.Errorf("the export lacks the binding of %s", name)
}

func (w *worker) watch() error {
	q := "queues/%2F/" + oneOf(w.rand, w.lasting...).name
	path := oneOf(w.rand,
		"overview", "nodes", "queues", "exchanges", "connections", "channels", "consumers", "links", "attention",
		q, q+"/diagnosis", q+"/messages?count=5&truncate=100", q+"/messages?reverse=true&count=5&truncate=100")
	return w.Do(http.MethodGet, path, nil)
}
