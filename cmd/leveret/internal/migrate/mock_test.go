package migrate

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/leveret/leveret/cmd/leveret/internal/ctl/remote"
)

// rabbit has a Leveret's API answer as RabbitMQ's does. Its statistics, if it keeps any, say 0 and no policy for good.
type rabbit struct {
	version      string
	noStatistics bool
	// editCount may change a queue's own answer, or return false to leave it out.
	editCount func(row object) bool
	// samples are the history of any queue.
	samples object

	t       *testing.T
	behind  *node
	editing sync.Mutex
}

func (p *pair) fromRabbit(r *rabbit) {
	r.t, r.behind = p.t, p.from
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: p.from.http.Host})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		status, body := r.answer(request.URL)
		if status == 0 {
			proxy.ServeHTTP(w, request)
			return
		}
		if rows, isList := body.([]object); isList {
			body = withColumns(rows, request.URL.Query().Get("columns"))
		}
		w.WriteHeader(status)
		_ = json.NewEncoder(w).Encode(body) // the run reports what it cannot read
	}))
	p.t.Cleanup(server.Close)
	p.From = at(p.t, server.URL).As(p.From.Login())
	p.tick = 30 * time.Millisecond
}

// withColumns gives [] for a row that has none of them.
func withColumns(rows []object, columns string) []any {
	all := []any{}
	for _, row := range rows {
		kept := object{}
		for name := range strings.SplitSeq(columns, ",") {
			if value, has := row[name]; has {
				kept[name] = value
			}
		}
		if len(kept) == 0 {
			all = append(all, []any{})
		} else {
			all = append(all, kept)
		}
	}
	return all
}

func (r *rabbit) get(path string, into any) {
	if err := r.behind.api.Get(remote.API(path), into); err != nil {
		r.t.Error(err)
	}
}

// answer returns 0 for what it leaves to the Leveret.
func (r *rabbit) answer(u *url.URL) (status int, body any) {
	if u.Query().Has("lengths_age") {
		return http.StatusOK, r.samples
	}
	switch strings.TrimPrefix(u.Path, "/api/") {
	case "overview":
		return http.StatusOK, r.overview()
	case "definitions":
		return http.StatusOK, r.definitions()
	case "queues":
		return http.StatusOK, r.queues(u.Query())
	case "nodes":
		up := object{"name": "rabbit@up", "running": true}
		if !r.noStatistics {
			up["enabled_plugins"] = []string{"rabbitmq_shovel"}
		}
		return http.StatusOK, []object{up, {"name": "rabbit@down", "running": false}}
	case "health/checks/protocol-listener/none":
		return http.StatusServiceUnavailable, object{"reason": "No active listener", "protocols": []string{"mqtt", "http", "amqp"}}
	case "health/checks/port-listener/0":
		httpPort, _ := strconv.Atoi(r.behind.http.Port())
		amqpPort, _ := strconv.Atoi(r.behind.amqp.Port())
		return http.StatusServiceUnavailable, object{"reason": "No active listener", "ports": []int{httpPort, amqpPort}}
	}
	return 0, nil
}

func (r *rabbit) overview() (o object) {
	r.get("overview", &o)
	o["product_name"], o["product_version"], o["rabbitmq_version"] = "RabbitMQ", r.version, r.version
	if r.noStatistics {
		o["disable_stats"] = true
		delete(o, "listeners")
	}
	return o
}

// definitions have no types before version 4, as if a default had given each.
func (r *rabbit) definitions() (d object) {
	r.get("definitions", &d)
	d["rabbit_version"], d["rabbitmq_version"] = r.version, r.version
	if strings.HasPrefix(r.version, "3.") {
		for _, q := range d["queues"].([]any) {
			delete(q.(object)["arguments"].(object), "x-queue-type")
		}
	}
	return d
}

func (r *rabbit) queues(query url.Values) (rows []object) {
	r.editing.Lock()
	defer r.editing.Unlock()
	var all []object
	r.get("queues", &all)
	asked := query.Get("enable_queue_totals") == "true" && (r.noStatistics || query.Get("disable_stats") == "true")
	for _, q := range all {
		row := object{}
		for _, name := range strings.Fields("vhost name type state auto_delete exclusive arguments") {
			row[name] = q[name]
		}
		for _, name := range strings.Fields("messages messages_ready messages_unacknowledged") {
			if asked && q["type"] != "stream" {
				row[name] = q[name]
			} else if !r.noStatistics {
				row[name] = 0
			}
		}
		if asked {
			row["policy"] = q["policy"]
		} else if !r.noStatistics {
			row["effective_policy_definition"] = object{}
		}
		if !asked || r.editCount == nil || r.editCount(row) {
			rows = append(rows, row)
		}
	}
	return rows
}
