// Package remote sends requests to a node's management API, through the
// control socket in its data folder or to a URL. No error of its making holds
// the URL's password.
package remote

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/leveret/leveret/broker/control"
	"github.com/leveret/leveret/internal/textfile"
)

const (
	maxAnswerBytes  = 1 << 30
	maxRefusalBytes = 64 << 10
	maxCABytes      = 16 << 20

	maxIdleConnections = 64
)

// Node is a way to one node. Only Name and Running are not safe for concurrent use.
type Node struct {
	// Where says which node is meant, for messages.
	Where string
	// Host is the URL's, and empty for the control socket.
	Host string

	client *http.Client
	base   string
	login  *url.Userinfo
	name   string
}

// Local returns the node that runs on a data folder. Each request may take timeout.
func Local(dataDir string, timeout time.Duration) *Node {
	client := *control.Client(dataDir)
	client.Timeout = timeout
	return &Node{Where: dataDir, client: &client, base: control.URL}
}

// At returns the node whose HTTP listener is at address. If caFile is not
// empty, its certificates are trusted instead of the system's.
func At(address, caFile string, timeout time.Duration) (*Node, error) {
	u, err := url.Parse(strings.TrimSpace(address))
	// An unescaped /, ? or # in a password makes its start the port, and its
	// rest a path. Parse's own error quotes the whole URL.
	if err != nil || u.Hostname() == "" || u.Scheme != "http" && u.Scheme != "https" ||
		strings.Contains(u.EscapedPath(), "@") || u.RawQuery != "" || strings.Contains(u.Fragment, "@") {
		return nil, errors.New("the URL must look like https://USER:PASSWORD@HOST:15672, with any /, ?, # or % in the password percent-encoded")
	}
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, MaxIdleConnsPerHost: maxIdleConnections}
	if caFile != "" {
		if u.Scheme != "https" {
			return nil, errors.New("a CA file needs an https URL")
		}
		roots, err := ReadRoots(caFile)
		if err != nil {
			return nil, err
		}
		transport.TLSClientConfig = &tls.Config{RootCAs: roots}
	}
	base := u.Scheme + "://" + u.Host + strings.TrimSuffix(strings.TrimRight(u.EscapedPath(), "/"), "/api")
	// Following a redirect would turn a change into a GET that succeeds.
	stay := func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	client := &http.Client{Transport: transport, Timeout: timeout, CheckRedirect: stay}
	return &Node{Where: base, Host: u.Hostname(), client: client, base: base, login: u.User}, nil
}

// ReadRoots returns the certificates in a CA file.
func ReadRoots(file string) (*x509.CertPool, error) {
	text, err := textfile.Read(file, maxCABytes)
	if err != nil {
		return nil, fmt.Errorf("cannot read the CA file: %w", err)
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(text) {
		return nil, fmt.Errorf("the CA file %s holds no PEM certificate", file)
	}
	return roots, nil
}

// IsLocal reports whether requests go through the control socket.
func (n *Node) IsLocal() bool { return n.Host == "" }

// Login returns the URL's user and password, or nil.
func (n *Node) Login() *url.Userinfo { return n.login }

// As returns a way to the same node under another login.
func (n *Node) As(login *url.Userinfo) *Node {
	other := *n
	other.login = login
	return &other
}

// Close hangs up.
func (n *Node) Close() { n.client.CloseIdleConnections() }

// Running reports whether the node serves clients. It needs no login, and
// costs the node next to nothing.
func (n *Node) Running() (bool, error) {
	var answer struct {
		Name, Status string
		Running      bool
	}
	if !n.IsLocal() {
		err := n.Get(Path{text: "/healthz"}, &answer)
		return answer.Status == "ok", err
	}
	err := n.Get(Path{text: "/ping"}, &answer)
	n.name = answer.Name
	return answer.Running, err
}

// Name returns what the node calls itself.
func (n *Node) Name() (string, error) {
	if n.name != "" {
		return n.name, nil
	}
	if n.IsLocal() {
		_, err := n.Running() // which notes the name
		return n.name, err
	}
	var overview struct{ Node string }
	if err := n.Get(API("overview").With("columns", "node"), &overview); err != nil {
		return "", err
	}
	n.name = cmp.Or(overview.Node, n.Where) // only a user who may monitor is told
	return n.name, nil
}

// SetRunning starts or stops serving clients. It works only on a local node.
func (n *Node) SetRunning(running bool) error {
	path := Path{text: "/stop_app"}
	if running {
		path.text = "/start_app"
	}
	return n.Do(http.MethodPost, path, nil, nil)
}

// Join has the node join the cluster of the member at an address. It works only on a local node.
func (n *Node) Join(address string) error {
	return n.Do(http.MethodPost, Path{text: "/join_cluster"}, map[string]string{"address": address}, nil)
}

// Get decodes what is at path.
func (n *Node) Get(path Path, into any) error { return n.Do(http.MethodGet, path, nil, into) }

// Put sends body as JSON.
func (n *Node) Put(path Path, body any) error { return n.Do(http.MethodPut, path, body, nil) }

// Delete removes what is at path.
func (n *Node) Delete(path Path) error { return n.Do(http.MethodDelete, path, nil, nil) }

// Do sends body, as it is if it is a []byte and else as JSON, and decodes the
// answer. Either may be nil. Numbers of no stated type become json.Number.
func (n *Node) Do(method string, path Path, body, into any) error {
	return n.exchange(method, path, body, func(d *json.Decoder) error {
		if into == nil {
			return nil
		}
		return d.Decode(into)
	})
}

// Object is one item of a list.
type Object map[string]any

// Text returns the value under a key such as "queue.name", or "" if it is no string.
func (o Object) Text(key string) string {
	s, _ := o.Value(key).(string)
	return s
}

// Value returns the value under a key such as "queue.name", or nil.
func (o Object) Value(key string) any {
	outer, inner, nested := strings.Cut(key, ".")
	if !nested {
		return o[key]
	}
	child, _ := o[outer].(map[string]any)
	return Object(child).Value(inner)
}

// Each visits the items of a list, decoding one at a time.
func (n *Node) Each(path Path, visit func(Object)) error {
	return n.exchange(http.MethodGet, path, nil, func(d *json.Decoder) error {
		open, err := d.Token()
		if err != nil {
			return err
		}
		if open != json.Delim('[') {
			return errors.New("it is not a list")
		}
		for d.More() {
			var item Object
			if err := d.Decode(&item); err != nil {
				return err
			}
			visit(item)
		}
		_, err = d.Token()
		return err
	})
}

// Copy is Do for an answer of any length, which it writes as it comes.
func (n *Node) Copy(method string, path Path, body any, to io.Writer) error {
	return n.send(method, path, body, func(answer io.Reader) error {
		_, err := io.Copy(to, answer)
		return err
	})
}

func (n *Node) exchange(method string, path Path, body any, read func(*json.Decoder) error) error {
	return n.send(method, path, body, func(answer io.Reader) error {
		d := json.NewDecoder(io.LimitReader(answer, maxAnswerBytes))
		d.UseNumber()
		return read(d)
	})
}

func (n *Node) send(method string, path Path, body any, read func(io.Reader) error) error {
	request, err := n.request(method, path, body)
	if err != nil {
		return err
	}
	answer, err := n.client.Do(request)
	if err != nil {
		if outer, ok := errors.AsType[*url.Error](err); ok {
			err = outer.Err
		}
		return &Unreachable{n.Where, err}
	}
	defer func() { _ = answer.Body.Close() }()
	if answer.StatusCode >= http.StatusMultipleChoices {
		return n.refused(path, answer)
	}
	if err := read(answer.Body); err != nil {
		return fmt.Errorf("cannot read the answer from %s: %w", n.Where, err)
	}
	return nil
}

func (n *Node) request(method string, path Path, body any) (*http.Request, error) {
	if path.err != nil {
		return nil, path.err
	}
	text, raw := body.([]byte)
	if !raw && body != nil {
		var err error
		text, err = json.Marshal(body)
		if err != nil {
			return nil, err
		}
	}
	request, err := http.NewRequest(method, n.base+path.text, bytes.NewReader(text))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	if path.reason != "" {
		request.Header.Set("X-Reason", path.reason)
	}
	if n.login != nil {
		password, _ := n.login.Password()
		request.SetBasicAuth(n.login.Username(), password)
	}
	return request, nil
}
