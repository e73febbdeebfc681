package mgmt

import (
	"cmp"
	"errors"
	"io"
	"mime"
	"net/http"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/vhost/backend"
)

// problem is the body of an error, as RabbitMQ has it.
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
	return errors.Is(err, backend.ErrNoLeader) || ok && coded.Code == amqp.InternalError
}

// failed gives an error the status that matches its reply code.
func failed(err error) (int, any) {
	if coded, ok := errors.AsType[*amqp.Error](err); ok && !isOutOfReach(err) {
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

// changed answers a request for which it does not matter what was there before.
func changed(_ bool, err error) (int, any) {
	if err != nil {
		return failed(err)
	}
	return http.StatusNoContent, nil
}

func noAccessToVHost() (int, any) { return notAuthorized("User not authorised to access virtual host") }

// attach answers with a file. It cuts the connection if write fails, so that a part does not pass for the whole.
func (r *request) attach(name, contentType string, write func(io.Writer) error) (int, any) {
	r.answer.Set("Content-Type", contentType)
	r.answer.Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": name}))
	if r.Method == http.MethodHead {
		return http.StatusOK, nil
	}
	return http.StatusOK, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if write(flushingWriter{w}) != nil {
			panic(http.ErrAbortHandler)
		}
	})
}

type flushingWriter struct{ http.ResponseWriter }

func (w flushingWriter) Write(p []byte) (int, error) {
	n, err := w.ResponseWriter.Write(p)
	return n, cmp.Or(err, http.NewResponseController(w.ResponseWriter).Flush())
}
