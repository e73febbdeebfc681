package conformance

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
)

// A party is one of the two brokers, and what the placeholders of a step mean there.
type party struct {
	broker
	names *strings.Replacer
}

// parityRoles are the tags of the test's users, from the least to the most able.
// A stranger has no permission in the test's vhost.
var parityRoles = []string{
	"", "stranger-management", "stranger-policymaker", "stranger-monitoring", "management", "monitoring", "policymaker",
	"stranger-administrator", "administrator",
}

func TestParity(t *testing.T) {
	httpURL := os.Getenv("REFERENCE_HTTP_URL")
	if httpURL == "" {
		t.Skip("needs a RabbitMQ, and REFERENCE_HTTP_URL is not set")
	}
	uri, err := amqp.ParseURI(os.Getenv("REFERENCE_AMQP_URL"))
	must(t, err)
	name := unique("parity")
	ours, theirs := joinParity(t, shared, name), joinParity(t, broker{uri, strings.TrimSuffix(httpURL, "/")}, name)

	requests, fields := 0, 0
	for _, step := range paritySteps() {
		roles := append([]string{"nobody"}, parityRoles...)
		if step.as != "" {
			roles = []string{step.as}
		}
		for _, role := range roles {
			got, want := ours.send(t, name, role, step), theirs.send(t, name, role, step)
			requests++
			if got.status != want.status {
				t.Errorf("%s %s %s as %q: status %d %.200s, but RabbitMQ gives %d %.200s",
					step.verb, step.path, step.body, role, got.status, got.body, want.status, want.body)
				continue
			}
			if !strings.Contains(step.body, `"arguments"`) && got.header.Get("Location") != want.header.Get("Location") {
				t.Errorf("%s %s: Location %q, but RabbitMQ gives %q", step.verb, step.path, got.header.Get("Location"), want.header.Get("Location"))
			}
			if got.status < 300 && role != "management" && role != roles[len(roles)-1] {
				continue
			}
			have := shapeOf(t, got.body, name)
			for path, kind := range shapeOf(t, want.body, name) {
				if fields++; have[path] != kind && (have[path] == "" || kind != "null") {
					t.Errorf("%s %s as %q: %s is %q, but RabbitMQ's is %s", step.verb, step.path, role, path, have[path], kind)
				}
			}
		}
	}
	t.Logf("compared %d answers and %d fields", requests, fields)
}

// joinParity makes a vhost with users and traffic, and waits until the statistics show it.
func joinParity(t *testing.T, b broker, name string) party {
	t.Helper()
	b.wantStatus(t, http.StatusCreated, "PUT", "/api/vhosts/"+name, object{})
	t.Cleanup(func() { b.wantStatus(t, http.StatusNoContent, "DELETE", "/api/vhosts/"+name, nil) })
	for _, role := range parityRoles {
		tag, isStranger := strings.CutPrefix(role, "stranger-")
		b.wantStatus(t, http.StatusCreated, "PUT", "/api/users/"+name+role, object{"password": name, "tags": tag})
		t.Cleanup(func() { b.wantStatus(t, http.StatusNoContent, "DELETE", "/api/users/"+name+role, nil) })
		if !isStranger {
			b.wantStatus(t, http.StatusCreated, "PUT", "/api/permissions/"+name+"/"+name+role,
				object{"configure": "^(?!forbidden)", "write": "^(?!forbidden)", "read": "^(?!forbidden)"})
		}
	}
	b.wantStatus(t, http.StatusCreated, "PUT", "/api/queues/"+name+"/forbidden", object{"durable": true})
	b.wantStatus(t, http.StatusCreated, "PUT", "/api/exchanges/"+name+"/forbidden", object{"type": "fanout"})

	app := b
	app.uri.Username, app.uri.Password, app.uri.Vhost = name+"management", name, name
	// Not connect, whose connections do not last as long as this test may.
	conn, err := amqp.Dial(app.uri.String())
	must(t, err)
	t.Cleanup(func() { _ = conn.Close() }) // a step closes it
	ch, err := conn.Channel()
	must(t, err)
	must(t, ch.Confirm(false))
	for queue, kind := range map[string]string{"busy": "classic", "quorum": "quorum", "own": "classic"} {
		must(t, second(ch.QueueDeclare(queue, queue != "own", false, queue == "own", false, table{"x-queue-type": kind})))
		deliveries, err := ch.Consume(queue, queue, false, false, false, false, nil)
		must(t, err)
		must(t, ch.Publish("", queue, false, false, text("one")))
		receive(t, deliveries, "a delivery")
	}
	connection := url.PathEscape(fmt.Sprintf("%s -> %s", conn.LocalAddr(), conn.RemoteAddr()))
	for path, field := range map[string]string{
		"/api/queues/" + name + "/busy": "message_stats", "/api/queues/" + name + "/quorum": "messages", "/api/queues/" + name + "/own": "memory",
		"/api/connections/" + connection: "recv_oct", "/api/channels/" + connection + "%20(1)": "message_stats",
	} {
		eventually(t, func() error {
			if _, answer := b.request(t, "GET", path, nil); answer[field] == nil {
				return fmt.Errorf("%s has no %s", path, field)
			}
			return nil
		})
	}
	node := b.wantStatus(t, http.StatusOK, "GET", "/api/overview", nil)["node"].(string)
	return party{b, strings.NewReplacer("$V", name, "$NODE", node, "$CONNECTION", connection, "$PORT", strconv.Itoa(b.uri.Port))}
}

func (p party) send(t *testing.T, name, role string, step parityStep) response {
	t.Helper()
	user := url.UserPassword(name+role, name)
	if role == "nobody" {
		user = nil
	}
	return p.as(t, user).call(t, step.verb, "/api/"+p.names.Replace(step.path), p.names.Replace(step.body))
}

// opaque are the fields whose contents are data, or Erlang's own.
var opaque = []string{
	"arguments", "client_properties", "cluster_state", "socket_opts", "cluster_tags", "value", "limits", "definition",
	"callbacks", "config_files", "log_files", "reason",
}

// unread are RabbitMQ's fields that Leveret lacks, and that none of rabbit-hole,
// Terraform, KEDA, Flower, Spring and rabbitmqadmin reads.
var unread = []string{
	"cached_segments", "cowboy_opts", "internal_owner", "internal_purpose", "message_bytes_dlx", "messages_ready_high", "messages_ready_normal",
	"messages_ready_returned", "open_files", "pending_raft_commands", "publishers", "ra_open_file_metrics", "reductions", "ssl_opts",
	"storage_version", "user_who_performed_action",
}

// shapeOf returns the JSON type at each path, leaving out what belongs to other vhosts.
func shapeOf(t *testing.T, body []byte, vhost string) map[string]string {
	t.Helper()
	shape := map[string]string{}
	var walk func(path, name string, value any)
	walk = func(path, name string, value any) {
		kind := strings.TrimPrefix(fmt.Sprintf("%T", value), "<nil>")
		switch v := value.(type) {
		case nil:
			kind = cmp.Or(shape[path], "null")
		case []any:
			for _, element := range v {
				if !slices.Contains(opaque, name) {
					walk(path+"[]", name, element)
				}
			}
		case object:
			if other, has := v["vhost"]; has && other != vhost {
				return
			}
			_, isQueue := v["durable"]
			for key, inner := range v {
				// Each of these is read on one kind of object only.
				elsewhere := key == "garbage_collection" && !isQueue || key == "idle_since" && isQueue || key == "protocol" && name == "contexts"
				if !elsewhere && !slices.Contains(opaque, name) && !slices.Contains(unread, strings.TrimSuffix(key, "_details")) {
					walk(path+"."+key, key, inner)
				}
			}
		}
		if path == "$.reason" || path == "$[].value" { // RabbitMQ's may be any Erlang term
			kind = "any"
		}
		shape[path] = kind
	}
	if len(body) > 0 {
		var value any
		must(t, json.Unmarshal(body, &value))
		walk("$", "", value)
	}
	return shape
}
