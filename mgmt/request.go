package mgmt

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/internal/auth"
	"github.com/leveret/leveret/vhost"
)

// request is a request whose user has the role that its route needs.
type request struct {
	*http.Request
	api    *api
	user   *auth.User
	answer http.Header
}

func (r *request) path(name string) string {
	value, _ := url.PathUnescape(r.PathValue(name)) // EscapedPath is always valid
	return value
}

func (r *request) decode(into any) error {
	if err := json.NewDecoder(r.Body).Decode(into); err != nil {
		return fmt.Errorf("the body is not the JSON that this route takes: %w", err)
	}
	return nil
}

// mayEnter reports whether the user has any permission in a vhost.
func (r *request) mayEnter(vhost string) bool {
	_, has := r.api.Topology.Grant(r.user.Name, vhost).Permission()
	return has || r.api.trusted
}

// actor is the user, for a vhost's own checks.
func (r *request) actor(v *vhost.VHost) vhost.Actor {
	if r.api.trusted {
		return operator{}
	}
	return r.api.Topology.Grant(r.user.Name, v.Name())
}

// localOperator is RabbitMQ's name, in events, for whoever uses its command line.
const localOperator = "rmq-cli"

// operator is whoever can reach the trusted handler.
type operator struct{}

func (operator) Name() string                                    { return localOperator }
func (operator) May(vhost.Right, string) bool                    { return true }
func (operator) TopicKeys(vhost.Right, string) func(string) bool { return nil }

type problem struct {
	Error  string `json:"error"`
	Reason string `json:"reason"`
}

func notFound() (int, any) { return http.StatusNotFound, problem{"Object Not Found", "Not Found"} }

func notAuthorized(reason string) (int, any) {
	return http.StatusUnauthorized, problem{"not_authorized", reason}
}

func badRequest(err error) (int, any) {
	reason := err.Error()
	if coded := (*amqp.Error)(nil); errors.As(err, &coded) {
		reason = coded.Detail
	}
	return http.StatusBadRequest, problem{"bad_request", reason}
}
