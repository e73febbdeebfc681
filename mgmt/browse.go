package mgmt

import (
	"io"
	"net/http"
	"net/url"
	"strconv"

	"github.com/leveret/leveret/auth"
	"github.com/leveret/leveret/mgmt/internal/browse"
	"github.com/leveret/leveret/mgmt/internal/repair"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost"
	"github.com/leveret/leveret/vhost/setting"
)

type sourceHandler func(*request, repair.Source) (int, any)

// onSource admits those who may read the path's queue or exchange.
func browseRoutes() (all []route) {
	for _, kind := range sourceKinds {
		messages := "GET /api/" + kind + "s/{vhost}/{name}/messages"
		all = append(all,
			route{pattern: messages, role: auth.Management, handle: onSource(kind, listMessages), holds: pageMemory},
			route{pattern: messages + "/{id}", role: auth.Management, handle: onSource(kind, onMessage(getMessage)), holds: pageMemory},
			route{pattern: messages + "/{id}/body", role: auth.Management, handle: onSource(kind, onMessage(getBody)), holds: streamMemory})
	}
	return all
}

// sourceKinds are what can hold messages.
var sourceKinds = []string{"queue", "exchange"}

// onSource admits those who may read the path's queue or exchange, and has its leader answer.
func onSource(kind string, handle sourceHandler) handler {
	return inVHost(func(r *request, v *vhost.VHost) (int, any) {
		// URL.Query would drop a condition that it cannot parse, and so choose too much.
		if _, err := url.ParseQuery(r.URL.RawQuery); err != nil {
			return badRequest(err)
		}
		s := r.queueSource(v)
		if kind == "exchange" {
			s = r.exchangeSource(v)
		}
		_, q, err := s.Reopen()
		if err != nil {
			return failed(err)
		}
		if r.api.Cluster != nil && q.Local() == nil {
			return r.atLeader(q)
		}
		s.Queue = q
		return handle(r, s)
	})
}

func (r *request) queueSource(v *vhost.VHost) repair.Source {
	name := r.path("name")
	reader := &browse.Reader{Blobs: r.api.Store, Queue: name}
	var owner vhost.Owner
	if q := v.FindQueue(name); q != nil {
		owner = r.owner(q)
		reader.Stream = q.Info().Type == setting.Stream
	}
	reopen := func() (vhost.Actor, *vhost.Queue, error) {
		who := r.actor(v)
		q, err := v.ReadableQueue(who, name, owner)
		return who, q, err
	}
	return repair.Source{Type: "queue", Name: name, Reader: reader, Reopen: reopen}
}

func (r *request) exchangeSource(v *vhost.VHost) repair.Source {
	name := r.exchangeName("name")
	reopen := func() (vhost.Actor, *vhost.Queue, error) {
		who := r.actor(v)
		q, err := v.ReadableDelayed(who, name)
		return who, q, err
	}
	return repair.Source{Type: "exchange", Name: name, Reader: &browse.Reader{Blobs: r.api.Store}, Reopen: reopen}
}

func listMessages(r *request, s repair.Source) (int, any) {
	query, err := s.Reader.QueryOf(r.URL.Query())
	if err != nil {
		return badRequest(err)
	}
	return http.StatusOK, s.Reader.Page(r.Context(), s.Queue, query)
}

func onMessage(handle func(*request, *browse.Reader, *queue.Browsed) (int, any)) sourceHandler {
	return func(r *request, s repair.Source) (int, any) {
		var id browse.ID
		if err := id.UnmarshalText([]byte(r.path("id"))); err != nil {
			return badRequest(err)
		}
		if m, found := browse.Find(s.Queue, id); found {
			return handle(r, s.Reader, &m)
		}
		return missing(browse.ErrGone.Error())
	}
}

func getMessage(r *request, reader *browse.Reader, m *queue.Browsed) (int, any) {
	look, err := browse.LookOf(r.URL.Query())
	if err != nil {
		return badRequest(err)
	}
	shown, _, err := reader.Show(m, look)
	if err != nil {
		return missing(err.Error())
	}
	return http.StatusOK, shown
}

// getBody never gives the message's own content type, which a browser might run.
func getBody(r *request, reader *browse.Reader, m *queue.Browsed) (int, any) {
	var c record.Content
	m.Message.Open(&c)
	r.answer.Set("Content-Length", strconv.FormatUint(c.BodySize(), 10))
	return r.attach(browse.IDOf(m).String()+".bin", "application/octet-stream", func(w io.Writer) error {
		_, err := io.Copy(w, reader.Body(&c))
		return err
	})
}
