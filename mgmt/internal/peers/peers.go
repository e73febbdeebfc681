// Package peers sends management requests to the other members of a cluster,
// over connections on which both ends have proved the cluster's secret.
package peers

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"sync"
	"time"

	"github.com/leveret/leveret/auth"
	"github.com/leveret/leveret/cluster"
	"github.com/leveret/leveret/cluster/mesh"
	"github.com/leveret/leveret/mgmt/internal/object"
)

const (
	// A ticket's data, and its backend unless that is the internal one, which is all that the first release has.
	userHeader    = "X-Leveret-User"
	backendHeader = "X-Leveret-Backend"

	operatorHeader = "X-Leveret-Operator"

	askPatience = 5 * time.Second
	// answerPatience is longer than a request may ask to wait for a repair.
	answerPatience = 90 * time.Second
	watchInterval  = 250 * time.Millisecond
	maxAnswerBytes = 256 << 20
)

// Caller makes requests for a user who has logged in here, or for the local operator.
type Caller struct {
	Cluster  *cluster.Node
	Ticket   auth.Ticket
	Operator bool
	// Header is the client's. Little of it is sent on, and no login.
	Header http.Header
}

// Sender says for whom a member made a request. It must be believed only on a connection from a member.
func Sender(r *http.Request) (ticket auth.Ticket, operator bool) {
	ticket.Backend = cmp.Or(r.Header.Get(backendHeader), auth.InternalBackend)
	ticket.Data, _ = url.QueryUnescape(r.Header.Get(userHeader))
	return ticket, r.Header.Get(operatorHeader) != ""
}

func (c Caller) header() http.Header {
	h := http.Header{userHeader: {url.QueryEscape(c.Ticket.Data)}}
	if backend := c.Ticket.Backend; backend != "" && backend != auth.InternalBackend {
		h.Set(backendHeader, backend)
	}
	if c.Operator {
		h.Set(operatorHeader, "true")
	}
	for _, name := range []string{"Content-Type", "X-Vhost", "X-Reason"} {
		if value := c.Header.Get(name); value != "" {
			h.Set(name, value)
		}
	}
	return h
}

func (c Caller) transport(to mesh.NodeID) *http.Transport {
	return &http.Transport{
		DialContext:       func(ctx context.Context, _, _ string) (net.Conn, error) { return c.Cluster.DialHTTP(ctx, to) },
		DisableKeepAlives: true, DisableCompression: true, ResponseHeaderTimeout: answerPatience,
	}
}

// whileUp ends when the member is seen to be down, as a frozen one closes no connection.
func (c Caller) whileUp(ctx context.Context, id mesh.NodeID) (context.Context, func()) {
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		defer cancel()
		tick := time.NewTicker(watchInterval)
		defer tick.Stop()
		for slices.ContainsFunc(c.Cluster.Members(), func(m cluster.MemberStatus) bool { return m.ID == id && m.Up }) {
			select {
			case <-tick.C:
			case <-ctx.Done():
				return
			}
		}
	}()
	return ctx, cancel
}

const origin = "http://member"

// PassOn has a member answer a request, as if it were for target, an escaped path and query.
func (c Caller) PassOn(to mesh.NodeID, target string, failed func(http.ResponseWriter, error)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		address, err := url.Parse(origin + target)
		if err != nil {
			failed(w, err)
			return
		}
		ctx, cancel := c.whileUp(r.Context(), to)
		defer cancel()
		proxy := httputil.ReverseProxy{
			Transport: c.transport(to), FlushInterval: -1,
			Rewrite: func(p *httputil.ProxyRequest) {
				p.Out.URL = address
				p.Out.Header = c.header()
			},
			// The proxy adds the member's headers, which would double those that are set here.
			ModifyResponse: func(answer *http.Response) error {
				for name := range answer.Header {
					w.Header().Del(name)
				}
				return nil
			},
			ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) { failed(w, err) },
		}
		proxy.ServeHTTP(w, r.WithContext(ctx))
	})
}

// Answer is one member's. Body holds Objects, as object.Decoded gives them.
type Answer struct {
	From cluster.Member
	Body any
	Err  error
}

// AskAll sends a request with no body to each other member that is up.
func (c Caller) AskAll(ctx context.Context, method, target string) []Answer {
	others := slices.DeleteFunc(c.Cluster.Members(), func(m cluster.MemberStatus) bool { return m.Self || !m.Up })
	answers := make([]Answer, len(others))
	ctx, cancel := context.WithTimeout(ctx, askPatience)
	defer cancel()
	var asking sync.WaitGroup
	for i, m := range others {
		asking.Go(func() {
			body, err := c.ask(ctx, m.ID, method, target)
			answers[i] = Answer{m.Member, body, err}
		})
	}
	asking.Wait()
	return answers
}

// Post sends one member a question as JSON, and decodes its answer.
func (c Caller) Post(ctx context.Context, to mesh.NodeID, target string, question, answer any) error {
	text, err := json.Marshal(question)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, askPatience)
	defer cancel()
	return c.exchange(ctx, to, http.MethodPost, target, bytes.NewReader(text), answer)
}

func (c Caller) ask(ctx context.Context, to mesh.NodeID, method, target string) (body any, err error) {
	if err := c.exchange(ctx, to, method, target, nil, &body); err != nil {
		return nil, err
	}
	return object.Decoded(body), nil
}

func (c Caller) exchange(ctx context.Context, to mesh.NodeID, method, target string, body io.Reader, into any) error {
	ctx, cancel := c.whileUp(ctx, to)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, method, origin+target, body)
	if err != nil {
		return err
	}
	request.Header = c.header()
	answer, err := c.transport(to).RoundTrip(request)
	if err != nil {
		return err
	}
	defer func() { _ = answer.Body.Close() }()
	if answer.StatusCode >= http.StatusMultipleChoices {
		return fmt.Errorf("it answers %s", answer.Status)
	}
	d := json.NewDecoder(io.LimitReader(answer.Body, maxAnswerBytes))
	d.UseNumber()
	if err := d.Decode(into); err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	return nil
}
