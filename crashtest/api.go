package crashtest

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
)

// API is one node's HTTP API.
type API struct {
	Context context.Context
	Site    Site
	Node    Node
}

// object is a JSON object.
type object = map[string]any

type statusError struct {
	request string
	status  int
	body    []byte
}

func (e *statusError) Error() string { return fmt.Sprintf("%s: %d %s", e.request, e.status, e.body) }

func hasStatus(err error, status int) bool {
	var failed *statusError
	return errors.As(err, &failed) && failed.status == status
}

// Do makes a request under /api/. Any status but a success is an error.
func (a API) Do(method, path string, body any) error {
	_, err := a.Ask(method, path, body, nil)
	return err
}

// remove is a DELETE of something that may be gone already.
func (a API) remove(path string) error {
	err := a.Do(http.MethodDelete, path, nil)
	if hasStatus(err, http.StatusNotFound) {
		return nil
	}
	return err
}

// Ask sends bytes as they are and any other body as JSON, and decodes the answer unless into is nil.
func (a API) Ask(method, path string, body, into any) (status int, err error) {
	data, isRaw := body.([]byte)
	if !isRaw && body != nil {
		if data, err = json.Marshal(body); err != nil {
			return 0, err
		}
	}
	request, err := http.NewRequestWithContext(a.Context, method, "http://"+a.Node.HTTP+"/api/"+path, bytes.NewReader(data))
	if err != nil {
		return 0, err
	}
	request.SetBasicAuth("guest", "guest")
	transport := &http.Transport{
		DialContext:       func(ctx context.Context, _, address string) (net.Conn, error) { return a.Site.Dial(ctx, address) },
		DisableKeepAlives: true, DisableCompression: true,
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return 0, fmt.Errorf("%s %s: %w", method, path, err)
	}
	answer, err := io.ReadAll(response.Body)
	switch err := errors.Join(err, response.Body.Close()); {
	case err != nil:
		return 0, err
	case response.StatusCode >= http.StatusMultipleChoices:
		return response.StatusCode, &statusError{method + " " + path, response.StatusCode, answer}
	case into == nil:
		return response.StatusCode, nil
	}
	return response.StatusCode, json.Unmarshal(answer, into)
}

func (a API) putPolicy(name, applyTo string, definition map[string]any) error {
	return a.Do(http.MethodPut, "policies/%2F/"+name, object{"pattern": "^" + name + "$", "apply-to": applyTo, "definition": definition})
}
