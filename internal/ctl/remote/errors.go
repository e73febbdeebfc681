package remote

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
)

// Unreachable is a request that got no answer.
type Unreachable struct {
	Where string
	Cause error
}

func (u *Unreachable) Error() string {
	return fmt.Sprintf("cannot reach a node at %s: %v", u.Where, u.Cause)
}

func (u *Unreachable) Unwrap() error { return u.Cause }

// Refusal is an answer other than success.
type Refusal struct {
	Status int    `json:"-"`
	Kind   string `json:"error"`
	Reason string `json:"reason"`
}

func (r *Refusal) Error() string { return cmp.Or(r.Reason, r.Kind) }

func readRefusal(answer *http.Response) error {
	r := &Refusal{Status: answer.StatusCode}
	_ = json.NewDecoder(io.LimitReader(answer.Body, maxRefusalBytes)).Decode(r) // a proxy's page has only its status
	if r.Error() == "" {
		r.Reason = fmt.Sprintf("the answer was HTTP %s; check the URL and its path prefix", answer.Status)
	}
	return r
}

// Status returns the HTTP status of a Refusal, and 0 for any other error.
func Status(err error) int {
	if r, ok := errors.AsType[*Refusal](err); ok {
		return r.Status
	}
	return 0
}

// IsMissing reports whether the API said that there is no such thing. A 404
// from anything else, such as a proxy, does not say so.
func IsMissing(err error) bool {
	r, ok := errors.AsType[*Refusal](err)
	return ok && r.Status == http.StatusNotFound && r.Kind != ""
}
