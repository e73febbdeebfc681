package mgmt

import (
	"cmp"
	"io"
	"mime"
	"net/http"
	"net/url"
	"strconv"

	"github.com/leveret/leveret/mgmt/internal/browse"
	"github.com/leveret/leveret/mgmt/internal/repair"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost"
	"github.com/leveret/leveret/vhost/setting"
)

type sourceHandler func(*request, repair.Source) (int, any)

// onSource admits those who may read the path's queue or exchange.
func onSource(kind string, handle sourceHandler) handler {
	return inVHost(func(r *request, v *vhost.VHost) (int, any) {
		s := repair.Source{Type: kind, Name: r.path("name"), Reader: &browse.Reader{Blobs: r.api.Store}}
		var owner vhost.Owner
		if kind == "exchange" {
			s.Name = r.exchangeName("name")
		} else if q := v.FindQueue(s.Name); q != nil {
			owner, s.Reader.Stream = r.owner(q), q.Info().Type == setting.Stream
			s.Reader.Queue = s.Name
		}
		s.Reopen = func() (who vhost.Actor, q *vhost.Queue, err error) {
			if who = r.actor(v); kind == "exchange" {
				q, err = v.ReadableDelayed(who, s.Name)
			} else {
				q, err = v.ReadableQueue(who, s.Name, owner)
			}
			return who, q, err
		}
		// URL.Query would drop a condition that it cannot parse, and so choose too much.
		_, err := url.ParseQuery(r.URL.RawQuery)
		if err == nil {
			_, s.Queue, err = s.Reopen()
		}
		if err != nil {
			return failed(err)
		} else if r.api.Cluster != nil && s.Queue.Local() == nil {
			return r.atLeader(s.Queue)
		}
		return handle(r, s)
	})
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

// attach cuts the connection if write fails, so that a part does not pass for the whole.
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
