package conformance

import (
	"bytes"
	"io"
	"mime/multipart"
	"net/http"
	"os"
	"testing"
)

// someRoutes are definitions under which "x" routes to the queue.
func someRoutes(queue string) object {
	return object{
		"exchanges": []object{{"name": "x", "type": "topic", "durable": true, "auto_delete": false, "arguments": object{}}},
		"queues":    []object{{"name": queue, "durable": true, "auto_delete": false, "arguments": object{"x-max-length": 1}}},
		"bindings":  []object{{"source": "x", "destination": queue, "destination_type": "queue", "routing_key": "#", "arguments": object{}}},
	}
}

// upload sends a file as a browser's form does, and returns the status.
func (b broker) upload(t *testing.T, path, part string, file []byte) int {
	t.Helper()
	var body bytes.Buffer
	form := multipart.NewWriter(&body)
	must(t, form.WriteField("note", "not the file"))
	w, err := form.CreateFormFile(part, "definitions.json")
	must(t, err)
	must(t, second(w.Write(file)))
	must(t, form.Close())
	resp, err := httpClient.Post(b.httpURL+path, form.FormDataContentType(), &body)
	must(t, err)
	must(t, resp.Body.Close())
	return resp.StatusCode
}

func TestDefinitionsOfAVHost(t *testing.T) {
	t.Parallel()
	run(t, "an export moves to another vhost", func(t *testing.T) {
		from, to := newTenant(t, &shared), newTenant(t, &shared)
		shared.wantStatus(t, http.StatusNoContent, "POST", "/api/definitions/"+from.vhost, someRoutes("q"))
		resp, err := httpClient.Get(shared.httpURL + "/api/definitions/" + from.vhost + "?download=mine.json")
		must(t, err)
		file, err := io.ReadAll(resp.Body)
		must(t, err)
		must(t, resp.Body.Close())
		equal(t, "the file's name", resp.Header.Get("Content-Disposition"), "attachment; filename=mine.json")
		equal(t, "status", shared.upload(t, "/api/definitions/"+to.vhost, "file", file), http.StatusNoContent)
		c := to.admin()
		c.publish("x", "k", text("dropped"), text("kept"))
		c.wantBodies("q", "kept")
	})
	run(t, "a queue with other arguments is kept", func(t *testing.T) {
		o := newTenant(t, &shared)
		c := o.admin()
		must(t, c.declare("q"))
		shared.wantStatus(t, http.StatusNoContent, "POST", "/api/definitions/"+o.vhost, someRoutes("q"))
		c.publish("x", "k", text("a"), text("b"))
		c.wantBodies("q", "a", "b")
	})
	run(t, "refusals", func(t *testing.T) {
		o := newTenant(t, &shared).permitAll()
		o.put("/api/users/"+o.user, object{"password": o.password, "tags": "policymaker,monitoring"})
		for _, path := range []string{"/api/definitions", "/api/definitions/" + o.vhost} {
			o.broker().wantStatus(t, http.StatusUnauthorized, "GET", path, nil)
			o.broker().wantStatus(t, http.StatusUnauthorized, "POST", path, object{})
		}
		shared.wantStatus(t, http.StatusBadRequest, "GET", "/api/definitions/"+unique("vhost"), nil)
		shared.wantStatus(t, http.StatusNotFound, "POST", "/api/definitions/"+unique("vhost"), object{})
		shared.wantStatus(t, http.StatusBadRequest, "POST", "/api/definitions/"+o.vhost, object{"bindings": someRoutes("q")["bindings"]})
		equal(t, "status", shared.upload(t, "/api/definitions/"+o.vhost, "file", []byte("{")), http.StatusBadRequest)
	})
	run(t, "a dry run, and a failure, change nothing", func(t *testing.T) {
		differs(t, "there is no dry run, and an import stops halfway")
		o := newTenant(t, &shared)
		path := "/api/definitions/" + o.vhost
		faulty := someRoutes("q")
		faulty["bindings"] = someRoutes("other")["bindings"]
		wantMentions(t, shared.wantStatus(t, http.StatusBadRequest, "POST", path, faulty)["reason"].(string), "bindings[0]", "no queue 'other'")
		for _, slip := range []string{"?dryrun=true", "?dry_run=yes", "?dry_run", "?dry_run=true;report=true", "?dry_run=%zz", "?dry_run=false&dry_run=true"} {
			shared.wantStatus(t, http.StatusBadRequest, "POST", path+slip, someRoutes("q"))
		}
		equal(t, "status", shared.upload(t, path, "other", []byte("{}")), http.StatusBadRequest)
		dry := shared.wantStatus(t, http.StatusOK, "POST", path+"?dry_run=true", someRoutes("q"))
		equal(t, "changes", len(dry["changes"].([]any)), 3)
		equal(t, "the effects of its policies", len(dry["policy_effects"].([]any)), 0)
		delete(dry, "policy_effects") // only a dry run has them
		delete(dry, "fingerprint")
		equal(t, "the report", shared.wantStatus(t, http.StatusOK, "POST", path+"?report=true", someRoutes("q")), dry)
		equal(t, "the next", shared.wantStatus(t, http.StatusOK, "POST", path+"?report=true", someRoutes("q")), object{"changes": []any{}, "notices": []any{}})
	})
}

func TestDefinitionsSample(t *testing.T) {
	t.Parallel()
	acrossRestarts(t, "its application runs", func(t *testing.T, n *node, _ *client) {
		file, err := os.ReadFile("../testdata/samples/definitions-4.2.json")
		must(t, err)
		// Its links name a broker that is not this test's.
		equal(t, "status", n.upload(t, "/api/definitions?pause_links=true", "file", file), http.StatusNoContent)
		n.restart()
		app := (&tenant{t, &n.broker, "shop", "shop-app", "shop-secret"}).connect()
		app.publish("orders", "order.created.eu", text("order"))
		app.wantBodies("orders.created", "order")
		app.refused(app.send("orders", "refund", text("")), channelError(403, basicPublish, "write access to topic 'refund'"))

		(&tenant{t, &n.broker, "shop", "monitor", "monitör-secret"}).broker().awaitSamples(t, "/metrics", samples{"queues": 14})
		equal(t, "left out", n.wantStatus(t, http.StatusOK, "GET", "/api/definitions?for=rabbitmq", nil)["left_out"], any([]any{
			`"federation-upstream" parameter "shop" in vhost "analytics", which is paused: RabbitMQ would start it`,
			`"shovel" parameter "export-orders" in vhost "shop", which is paused: RabbitMQ would start it`,
		}))
	})
}
