package mgmt

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"

	"github.com/leveret/leveret/mgmt/internal/form"
)

// Routes ignore what they do not know, as RabbitMQ's do. A wish for a dry run
// is the exception: whoever sends it counts on nothing being changed.

// dryRunParameter is matched against the raw query, since a parser drops a pair that is malformed.
var dryRunParameter = regexp.MustCompile(`(?i)(?:^|[&;?])(dry[-_]?run|preview)(?:$|[=&;])`)

// refuseDryRun refuses a change that asks for a dry run that its route does not have.
func refuseDryRun(route route, r *http.Request) error {
	isPreview := strings.HasSuffix(route.pattern, "/preview")
	if route.hasDryRun || isPreview || r.Method == http.MethodGet || r.Method == http.MethodHead {
		return nil
	}
	if found := dryRunParameter.FindStringSubmatch(r.URL.RawQuery); found != nil {
		return noDryRun(found[1])
	}
	if r.Method == http.MethodDelete && r.ContentLength != 0 {
		return refuseDryRunInBody(r)
	}
	return nil
}

// refuseDryRunInBody is for a request whose handler reads no body. It leaves the body to be read again.
func refuseDryRunInBody(r *http.Request) error {
	ahead := bufio.NewReader(r.Body)
	r.Body = io.NopCloser(ahead)
	start, _ := ahead.Peek(ahead.Size()) // a shorter body ends early
	var fields dryRunFields
	_ = json.Unmarshal(start, &fields) // any other body is ignored, as in RabbitMQ
	return fields.refuse()
}

// dryRunFields are for the body of an act that has a preview.
type dryRunFields struct {
	Preview form.Bool
	DryRun  form.Bool `json:"dry_run"`
}

func (f dryRunFields) refuse() error {
	switch {
	case bool(f.Preview):
		return noDryRun("preview")
	case bool(f.DryRun):
		return noDryRun("dry_run")
	}
	return nil
}

func noDryRun(name string) error {
	return fmt.Errorf("this request does not take %s there, and nothing was done: to preview a policy, an edit or a take-back, "+
		`POST to its path with /preview added; a repair takes "preview": true in its body`, name)
}
