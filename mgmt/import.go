package mgmt

import (
	"io"
	"net/http"

	"github.com/leveret/leveret/mgmt/internal/messages"
	"github.com/leveret/leveret/vhost"
)

// importMessages asks for no permission in the vhost, and takes any user-id:
// an administrator could give itself both.
func importMessages(r *request, q *vhost.Queue) (int, any) {
	// A client that is still sending would see a reset instead of the answer.
	defer func() { _, _ = io.Copy(io.Discard, r.Body) }()
	if _, err := q.VHost().Queue(q.Name(), 0); err != nil {
		return failed(err)
	}
	if reason := r.api.Server.Alarm(); reason != "" {
		return unavailable("no messages are taken while a node is " + reason)
	}
	receipt, err := messages.Import(r.api.Server, q, r.Body)
	if err != nil {
		return unavailable(reasonOf(err))
	}
	return http.StatusOK, receipt
}
