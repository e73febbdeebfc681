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
	// Queues are those for which a health check failed.
	Queues []Object `json:"queues"`
	// Protocols and Ports are the listeners that a health check found instead.
	Protocols []string `json:"protocols"`
	Ports     []int    `json:"ports"`
}

func (r *Refusal) Error() string { return cmp.Or(r.Reason, r.Kind) }

// alwaysThere tells a missing thing from a wrong path prefix, under which all is missing.
var alwaysThere = API("whoami")

func (n *Node) refused(path Path, answer *http.Response) error {
	if !n.IsLocal() && (answer.StatusCode == http.StatusNotFound || answer.StatusCode == http.StatusMethodNotAllowed) {
		if path == alwaysThere {
			return &Refusal{Reason: fmt.Sprintf("there is no management API at %s; check the URL's port and path prefix", n.Where)}
		}
		if err := n.Get(alwaysThere, nil); err != nil {
			return err
		}
	}
	r := &Refusal{Status: answer.StatusCode}
	_ = json.NewDecoder(io.LimitReader(answer.Body, maxRefusalBytes)).Decode(r) // a proxy's page has only its status
	if r.Error() == "" {
		r.Reason = fmt.Sprintf("%s answered HTTP %s", n.Where, answer.Status)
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

// IsMissing reports whether the API said that there is no such thing.
func IsMissing(err error) bool { return Status(err) == http.StatusNotFound }
