package mgmt

import (
	"encoding/json"
	"errors"
	"net"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/leveret/leveret/vhost"
)

func TestPaths(t *testing.T) {
	t.Parallel()
	n := startNode(t)
	n.want(201, "PUT", "/api/vhosts/%2F", "")
	n.want(201, "PUT", "/api/queues/%2f/a%2Fb%20%25+..", "")
	n.wantBody("/api/queues/%2F/a%2Fb%20%25+../?columns=name,vhost", `{"name":"a/b %+..","vhost":"/"}`)
	n.want(200, "HEAD", "/api/overview", "")
	n.wantBody("/api/exchanges/%2F//?columns=name", `{"name":""}`)
	if w := n.send("", "POST", "/api/queues/home/q", ""); w.Code != 405 || w.Header().Get("Allow") != "HEAD, GET, PUT, PATCH, DELETE, OPTIONS" {
		t.Errorf("a wrong method gives %d and %v", w.Code, w.Header())
	}
	if body := n.want(404, "GET", "/api/nothing", ""); body != `{"error":"Object Not Found","reason":"Not Found"}`+"\n" {
		t.Errorf("an unknown path gives %s", body)
	}
	n.PathPrefix = "/mq"
	n.handler = NewHandler(n.Node)
	n.want(200, "GET", "/mq/api/whoami", "")
	n.want(405, "DELETE", "/mq/api/nothing", "") // as in RabbitMQ
	n.want(405, "DELETE", "/mq/metrics", "")
	for _, method := range []string{"GET", "PUT", "POST", "PATCH", "DELETE"} {
		n.want(404, method, "/wrong/api/vhosts/home", "")
		n.want(404, method, "/mq/mq/api/vhosts/home", "")
	}
}

func TestBadBodiesNameTheirFault(t *testing.T) {
	t.Parallel()
	n := startNode(t)
	n.furnish()
	long := strings.Repeat("x", 256)
	for _, tc := range [][4]string{
		{"PUT", "queues/home/" + long, "", "255 bytes"},
		{"PUT", "queues/home/%FF", "", "UTF-8"},
		{"PUT", "queues/home/%0A", "", "needs a name"},
		{"PUT", "exchanges/home/" + long, "", "255 bytes"},
		{"POST", "bindings/home/e/it/q/it", `{"routing_key":"` + long + `"}`, "routing key"},
		{"PUT", "queues/home/q", `[]`, "JSON object"},
		{"PUT", "queues/home/q", `{} {}`, "not the JSON"},
		{"PUT", "queues/home/q", `{"durable":"yes"}`, "true or false"},
		{"PUT", "queues/home/q", `{"exclusive":true}`, "connection"},
		{"PUT", "queues/home/q", strings.Repeat(" ", 1<<20+1), "limit of 1048576"},
		{"PATCH", "queues/home/it", `{}`, "arguments"},
		{"PATCH", "queues/home/it", `{"arguments":{"x-queue-type":"classic"}}`, "x-queue-type"},
		{"PUT", "users/u", `{"password":12345,"tags":""}`, "cannot be a JSON number"},
		{"PUT", "vhost-limits/home/max-queues", `{"value":"many"}`, "integer"},
		{"PUT", "parameters/vhost-limits/home/limits", `{"value":{"max-fun":1}}`, "max-fun"},
		{"PUT", "nodes/" + nodeName + "/limits", `{"mem_fraction":1.5}`, "0 to 1"},
		{"POST", "queues/home/it/get", order("ack_requeue_true", -1), "negative"},
	} {
		if reason := n.want(400, tc[0], "/api/"+tc[1], tc[2]); !strings.Contains(reason, tc[3]) {
			t.Errorf("%s %.40s: %s does not mention %q", tc[0], tc[1], reason, tc[3])
		}
	}
}

// An edit can empty a queue, so it is refused where a purge is.
func TestEditOfAnExclusiveQueue(t *testing.T) {
	t.Parallel()
	n := startNode(t)
	n.inHome(vhost.DeclareQueue{Name: "own", Exclusive: true, Owner: 7})
	n.want(400, "DELETE", "/api/queues/home/own/contents", "")
	if reason := n.want(400, "PATCH", "/api/queues/home/own", `{"arguments":{"x-max-length":0}}`); !strings.Contains(reason, "exclusive") {
		t.Errorf("the refusal does not give the cause: %s", reason)
	}
}

func TestEditAndDetail(t *testing.T) {
	t.Parallel()
	before := time.Now()
	n := startWithQueue(t, `{"x-max-length":5,"x-message-ttl":60000}`, "a", "b", "c")
	n.want(201, "PUT", "/api/policies/home/p", `{"pattern":"q","definition":{"expires":90000,"max-length-bytes":50}}`)
	n.want(201, "PUT", "/api/parameters/operator_policy/home/o", `{"value":{"pattern":"q","definition":{"expires":99000,"max-length-bytes":40}}}`)
	n.want(204, "PATCH", "/api/queues/home/q", `{"arguments":{"x-max-length":2,"x-message-ttl":null}}`)
	n.wantLength("q", 2)
	n.wantBody("/api/queues/home/q?columns=arguments,policy,operator_policy,effective_policy_definition,settings",
		`{"arguments":{"x-max-length":2,"x-queue-type":"classic"},"policy":"p","operator_policy":"o",`+
			`"effective_policy_definition":{"expires":90000,"max-length-bytes":40},"settings":{"expires":{"value":90000,"source":"policy"},`+
			`"max-length":{"value":2,"source":"edit"},"max-length-bytes":{"value":40,"source":"operator policy"},`+
			`"queue-type":{"value":"classic","source":"argument"}}}`)
	var detail struct {
		Age     int64 `json:"oldest_message_age"`
		Arrived int64 `json:"head_message_timestamp"`
	}
	n.must(json.Unmarshal([]byte(n.want(200, "GET", "/api/queues/home/q", "")), &detail))
	if detail.Age > time.Since(before).Milliseconds()+1 || detail.Arrived < before.Unix() || detail.Arrived > time.Now().Unix() {
		t.Errorf("the oldest message: %+v", detail)
	}
	n.want(204, "DELETE", "/api/queues/home/q/contents", "")
	n.wantBody("/api/queues?columns=oldest_message_age", `[{"oldest_message_age":null}]`)
}

func TestLocationNamesTheBinding(t *testing.T) {
	t.Parallel()
	n := startWithQueue(t, "{}")
	const ends = "/api/bindings/home/e/amq.direct/q/"
	for body, want := range map[string]string{
		`{}`: "~", `{"routing_key":"a.b_c/#"}`: "a.b_c%2F%23", `{"routing_key":"~ +"}`: "%7E+%2B",
		`{"arguments":{"a":1}}`: "~PyMyfvynUn_i", `{"routing_key":"k","arguments":{"a":1}}`: "k~PyMyfvynUn_i",
	} {
		location := n.send(admin, "POST", ends+"q", body).Header().Get("Location")
		if key, err := url.QueryUnescape(strings.TrimPrefix(location, "q/")); err != nil || key != want {
			t.Errorf("%s: Location %s, want the key %s", body, location, want)
		}
		n.wantBody(ends+location+"?columns=properties_key", `{"properties_key":"`+want+`"}`)
		n.want(204, "DELETE", ends+location, "")
		n.wantBody(ends+"q", "[]")
	}
}

func TestPutKeepsWhatItDoesNotName(t *testing.T) {
	t.Parallel()
	n := startNode(t)
	const user, check = "/api/users/u", "/api/users/u/authenticate"
	n.want(201, "PUT", user, `{"password":"one","tags":["a"]}`)
	n.want(204, "PUT", user, `{"tags":"b,protected"}`)
	n.want(204, "POST", check, `{"password":"one"}`)
	n.want(400, "DELETE", user, "")
	n.want(400, "POST", "/api/users/bulk-delete", `{"users":["u"]}`)
	n.handler = NewTrustedHandler(n.Node)
	n.want(204, "PUT", user, `{"password":"two"}`)
	n.want(403, "POST", check, `{"password":"one"}`)
	n.wantBody(user+"?columns=tags", `{"tags":["b","protected"]}`)
	n.want(204, "PUT", user, `{"password_hash":""}`)
	n.want(403, "POST", check, `{"password":"two"}`)

	n.want(204, "PUT", "/api/vhosts/home", `{"description":"d","tags":"x"}`)
	n.want(204, "PUT", "/api/vhosts/home", `{"tracing":true}`)
	n.wantBody("/api/vhosts/home?columns=description,tags,tracing", `{"description":"d","tags":["x"],"tracing":true}`)
}

func TestLimitsAreParametersToo(t *testing.T) {
	t.Parallel()
	n := startNode(t)
	n.want(204, "PUT", "/api/vhost-limits/home/max-connections", `{"value":1}`)
	n.want(204, "PUT", "/api/parameters/vhost-limits/home/limits", `{"value":{"max-queues":0}}`)
	n.wantBody("/api/vhost-limits", `[{"vhost":"home","value":{"max-queues":0}}]`)
	n.want(400, "PUT", "/api/queues/home/q", "")
	n.want(204, "DELETE", "/api/parameters/vhost-limits/home/limits", "")
	n.want(201, "PUT", "/api/queues/home/q", "")
}

func TestAStreamIsListedButGivesNoGet(t *testing.T) {
	t.Parallel()
	n := startWithQueue(t, `{"x-queue-type":"stream"}`)
	n.wantBody("/api/queues?columns=type,state", `[{"type":"stream","state":"running"}]`)
	n.want(400, "POST", getPath, order("ack_requeue_true", 1))
}

func TestClientsAreListedLiveAndClosed(t *testing.T) {
	t.Parallel()
	n := startNode(t)
	conn := n.dial(admin, "home")
	closed := conn.NotifyClose(make(chan *amqp091.Error, 1))
	ch, err := conn.Channel()
	n.must(err)
	_, err = ch.QueueDeclare("q", false, false, true, false, nil)
	n.must(errors.Join(err, ch.Qos(7, 0, false)))
	_, err = ch.Consume("q", "worker", false, true, false, false, nil)
	n.must(err)
	n.want(200, "POST", publishPath, publication("q", "{}", ""))
	n.wantBody("/api/queues/home/q?columns=messages_unacknowledged,owner_pid_details.id,exclusive_consumer_tag",
		`{"messages_unacknowledged":1,"owner_pid_details":{"id":1},"exclusive_consumer_tag":"worker"}`)
	n.wantBody("/api/consumers?columns=queue.name,prefetch_count,messages_unacknowledged", `[{"queue":{"name":"q"},"prefetch_count":7,"messages_unacknowledged":1}]`)
	n.wantBody("/api/channels?columns=consumer_count,message_stats.deliver_get", `[{"consumer_count":1,"message_stats":{"deliver_get":1}}]`)
	n.wantBody("/api/connections?columns=id,user,channels,ssl", `[{"id":1,"user":"administrator","channels":1,"ssl":false}]`)

	r := newRequest(admin, "DELETE", "/api/connections/username/"+admin, "")
	r.Header.Set("X-Reason", "100% done")
	n.handler.ServeHTTP(httptest.NewRecorder(), r)
	n.wantBody("/api/connections", "[]")
	if reason := <-closed; reason.Code != 320 || reason.Reason != "CONNECTION_FORCED - 100% done" {
		t.Errorf("closed with %v", reason)
	}
}

func TestCertificateCheck(t *testing.T) {
	t.Parallel()
	n := startNode(t)
	n.Listeners = func() []Listener { return []Listener{{"https", &net.TCPAddr{Port: 1}, time.Now().AddDate(0, 0, 10)}} }
	n.handler = NewHandler(n.Node)
	n.want(200, "GET", "/api/health/checks/certificate-expiration/1/weeks", "")
	n.want(503, "GET", "/api/health/checks/certificate-expiration/2/weeks", "")
	n.want(503, "GET", "/api/health/checks/ready-to-serve-clients", "")
}

func TestLoginsAreCounted(t *testing.T) {
	t.Parallel()
	n := startNode(t)
	n.want(204, "DELETE", "/api/auth/attempts/"+nodeName, "")
	n.dial(admin, "home")
	n.send("unknown", "GET", "/api/whoami", "")
	n.wantBody("/api/auth/attempts/"+nodeName+"?columns=protocol,auth_attempts,auth_attempts_failed",
		`[{"protocol":"amqp091","auth_attempts":1,"auth_attempts_failed":0},{"protocol":"http","auth_attempts":2,"auth_attempts_failed":1}]`)
}
