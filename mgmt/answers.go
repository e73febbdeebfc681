package mgmt

import (
	"errors"
	"net/http"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/mgmt/internal/listing"
	"github.com/leveret/leveret/mgmt/internal/object"
	"github.com/leveret/leveret/topology"
	"github.com/leveret/leveret/vhost"
)

type problem struct {
	Error  string `json:"error"`
	Reason string `json:"reason"`
}

func notFound() (int, any) { return http.StatusNotFound, problem{"Object Not Found", "Not Found"} }

// missing is for something that the request needs, other than what its path names.
func missing(reason string) (int, any) { return http.StatusNotFound, problem{"not_found", reason} }

func notAuthorized(reason string) (int, any) {
	return http.StatusUnauthorized, problem{"not_authorised", reason}
}

// noEntry is for a user, even an administrator, who could not connect to the vhost.
func noEntry() (int, any) { return notAuthorized("Access refused.") }

// badRequest is for an error that the request is to blame for, unless the cluster is.
func badRequest(err error) (int, any) {
	if isOutOfReach(err) {
		return unavailable(amqp.Reason(err))
	}
	return http.StatusBadRequest, problem{"bad_request", amqp.Reason(err)}
}

// isOutOfReach reports whether a queue had no leader, or a change no majority.
func isOutOfReach(err error) bool {
	coded, ok := errors.AsType[*amqp.Error](err)
	return errors.Is(err, vhost.ErrNoLeader) || ok && coded.Code == amqp.InternalError
}

// failed gives an error the status that matches its reply code.
func failed(err error) (int, any) {
	if coded := (*amqp.Error)(nil); errors.As(err, &coded) && !isOutOfReach(err) {
		switch coded.Code {
		case amqp.NotFound:
			return missing(coded.Detail)
		case amqp.AccessRefused:
			return notAuthorized(coded.Detail)
		case amqp.ConnectionForced:
			return unavailable(coded.Detail)
		}
	}
	return badRequest(err)
}

func unavailable(reason string) (int, any) {
	return http.StatusServiceUnavailable, problem{"service_unavailable", reason}
}

func noContent(*request) (int, any) { return http.StatusNoContent, nil }

// stored answers a PUT.
func stored(existed bool, err error) (int, any) {
	if err == nil && !existed {
		return http.StatusCreated, nil
	}
	return changed(existed, err)
}

// removed answers a DELETE.
func removed(existed bool, err error) (int, any) {
	if err == nil && !existed {
		return notFound()
	}
	return changed(existed, err)
}

// changed answers a request to which it is all one what was there before.
func changed(_ bool, err error) (int, any) {
	if err != nil {
		return failed(err)
	}
	return http.StatusNoContent, nil
}

// do is for a command that the route's role permits.
func (r *request) do(c topology.Command) (existed bool, err error) {
	return r.api.Topology.Do(r.user.Name, c)
}

// doIn is for one that permissions cover.
func (r *request) doIn(v *vhost.VHost, c vhost.Command) (existed bool, err error) {
	result, err := v.DoAs(r.actor(v), c)
	return result.Existed, err
}

func list[T any](r *request, l listing.List[T]) (int, any) {
	answer, err := l.Answer(r.URL.Query())
	if wrong := (*listing.Error)(nil); errors.As(err, &wrong) {
		return http.StatusBadRequest, problem{wrong.Kind, wrong.Reason}
	}
	return http.StatusOK, answer
}

// listInOrder is for items that have their usual order already.
func listInOrder[T any](r *request, items []T, render func(T) object.Object) (int, any) {
	return list(r, listing.List[T]{Items: items, Render: render})
}

// listObjects is for a short list, in its usual order.
func listObjects(r *request, objects []object.Object) (int, any) {
	return listInOrder(r, objects, func(o object.Object) object.Object { return o })
}

func emptyList(r *request) (int, any) { return listObjects(r, nil) }
