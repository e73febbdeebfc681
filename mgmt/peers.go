package mgmt

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"

	"github.com/leveret/leveret/cluster/mesh"
	"github.com/leveret/leveret/mgmt/internal/object"
	"github.com/leveret/leveret/mgmt/internal/peers"
	"github.com/leveret/leveret/vhost"
)

// NewPeerHandler returns the routes for the cluster's other members, which say
// for whom they ask. It answers for this node alone, and passes nothing on.
func NewPeerHandler(node Node) http.Handler {
	forUser := (&api{Node: node, forPeers: true}).handler()
	forOperator := (&api{Node: node, forPeers: true, trusted: true}).handler()
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, operator := peers.Sender(r); operator {
			forOperator.ServeHTTP(w, r)
		} else {
			forUser.ServeHTTP(w, r)
		}
	})
}

// asksPeers reports whether the answer is to cover other nodes too.
func (r *request) asksPeers() bool { return r.api.Cluster != nil && !r.api.forPeers }

// refresh makes the counts of queues that other nodes lead current.
func (r *request) refresh() {
	if r.asksPeers() {
		r.api.Cluster.Refresh()
	}
}

func (r *request) caller() peers.Caller {
	return peers.Caller{Cluster: r.api.Cluster, Ticket: r.principal.Ticket, Operator: r.api.trusted, Header: r.Header}
}

// passOn has another member answer the request.
func (r *request) passOn(to mesh.NodeID) (int, any) {
	return http.StatusOK, r.caller().PassOn(to, r.api.routePath(r.Request)+"?"+r.URL.RawQuery, writeUnanswered)
}

func writeUnanswered(w http.ResponseWriter, err error) {
	status, body := unavailable("the node that has this does not answer: " + err.Error())
	startJSON(w, status)
	_ = json.NewEncoder(w).Encode(body) // fails only if the client has gone
}

// atLeader is for a request that needs the messages of a queue which is not led here.
func (r *request) atLeader(q *vhost.Queue) (int, any) {
	where := r.api.Cluster.Locate(q)
	if r.asksPeers() && where.Leader != 0 && where.LeaderName != r.api.Hub.NodeName {
		return r.passOn(where.Leader)
	}
	return unavailable("the queue has no leader just now")
}

// holderOf returns another member at which a path exists, or 0.
func (r *request) holderOf(path string) mesh.NodeID {
	if r.asksPeers() {
		for _, answer := range r.caller().AskAll(r.Context(), http.MethodGet, path) {
			if answer.Err == nil {
				return answer.From.ID
			}
		}
	}
	return 0
}

// gather returns the others' objects at a target, and names in a header those that are up and gave none.
func (r *request) gather(as peers.Caller, target string) (all []object.Object) {
	for _, answer := range as.AskAll(r.Context(), http.MethodGet, target) {
		switch body := answer.Body.(type) {
		case []object.Object:
			all = append(all, body...)
		case object.Object:
			all = append(all, body)
		default:
			r.answer.Add("X-Leveret-Unanswered", answer.From.Name)
		}
	}
	return all
}

// elsewhere returns the others' answers to this same request, whole and in no order.
func (r *request) elsewhere() []object.Object {
	if !r.asksPeers() {
		return nil
	}
	query := r.URL.Query()
	for _, name := range []string{"page", "sort", "sort_reverse", "columns"} {
		query.Del(name)
	}
	return r.gather(r.caller(), r.api.routePath(r.Request)+"?"+query.Encode())
}

// answersElsewhere is elsewhere, for an answer that has a type.
func answersElsewhere[T any](r *request) (all []T) {
	for _, o := range r.elsewhere() {
		var answer T
		if err := o.Decode(&answer); err != nil {
			r.api.Log.Warn().Err(err).Msg("cannot read another node's answer")
		} else {
			all = append(all, answer)
		}
	}
	return all
}

// onAllNodes repeats a change that has no body on the others, once it has succeeded here.
func onAllNodes(handle handler) handler {
	return func(r *request) (int, any) {
		status, body := handle(r)
		if status != http.StatusNoContent || !r.asksPeers() {
			return status, body
		}
		var failures []string
		for _, answer := range r.caller().AskAll(r.Context(), r.Method, r.api.routePath(r.Request)) {
			if answer.Err != nil {
				failures = append(failures, fmt.Sprintf("not done on node %s: %v", answer.From.Name, answer.Err))
			}
		}
		if failures != nil {
			return unavailable(strings.Join(failures, "; "))
		}
		return status, body
	}
}
