package mgmt

import (
	"cmp"
	"net/http"
	"slices"
	"time"

	"github.com/leveret/leveret/auth"
	"github.com/leveret/leveret/mgmt/internal/diagnose"
	"github.com/leveret/leveret/mgmt/internal/explain"
	"github.com/leveret/leveret/mgmt/internal/form"
	"github.com/leveret/leveret/mgmt/internal/graph"
	"github.com/leveret/leveret/mgmt/internal/view"
	"github.com/leveret/leveret/session"
	"github.com/leveret/leveret/vhost"
)

func (a *api) diagnosisRoutes() (all []route) {
	for pattern, handle := range map[string]handler{
		"GET /api/attention":                         inVHosts(withDoctor(a.listAttention)),
		"GET /api/attention/{vhost}":                 inVHosts(withDoctor(a.listAttention)),
		"GET /api/channel-errors":                    inVHosts(withDoctor(listChannelErrors)),
		"GET /api/channel-errors/{vhost}":            inVHosts(withDoctor(listChannelErrors)),
		"GET /api/unroutable":                        inVHosts(withDoctor(listUnroutable)),
		"GET /api/unroutable/{vhost}":                inVHosts(withDoctor(listUnroutable)),
		"GET /api/queues/{vhost}/{name}/diagnosis":   onQueue(withDoctor(diagnoseQueue)),
		"GET " + consumerPath:                        onConsumer(withDoctor(diagnoseConsumer)),
		"POST /api/exchanges/{vhost}/{name}/explain": inVHost(a.explainRoute),
		"GET /api/queues/{vhost}/{name}/graph":       onQueue(graphOfQueue),
		"GET /api/exchanges/{vhost}/{name}/graph":    inVHost(graphOfExchange),
	} {
		all = append(all, route{pattern: pattern, role: auth.Management, handle: handle}.listing(allQueues))
	}
	return all
}

func withDoctor[T any](handle func(*request, diagnose.Doctor, T) (int, any)) func(*request, T) (int, any) {
	const year = 365 * 24 * time.Hour
	return func(r *request, subject T) (int, any) {
		millis, err := form.Number(r.URL.Query(), "stuck_after", diagnose.UsualStuckAfter.Milliseconds(), 1, year.Milliseconds())
		if err != nil {
			return badRequest(err)
		}
		doctor := diagnose.Doctor{
			Hub: r.api.Hub, Cluster: r.api.Cluster, Now: r.api.Hub.Clock.Now(), StuckAfter: time.Duration(millis) * time.Millisecond, Sees: r.mayReach,
		}
		return handle(r, doctor, subject)
	}
}

func (a *api) listAttention(r *request, d diagnose.Doctor, hosts []*vhost.VHost) (int, any) {
	node := diagnose.Node{Alarms: a.Monitor.Alarms(), CertificatesExpire: map[string]time.Time{}}
	for _, l := range a.Listeners() {
		if !l.CertificateExpires.IsZero() && r.user.Is(auth.Monitoring) {
			node.CertificatesExpire[l.Protocol] = l.CertificateExpires
		}
	}
	if r.user.Is(auth.Monitoring) {
		node.Links, _ = a.Links.Statuses()
		node.Concerns = a.Concerns
	}
	node.Trouble = a.Store.Trouble()
	node.ShowsOwnDamage = r.user.Is(auth.Monitoring)
	if r.vhostName() == "" {
		node.ClosedVHosts = int64(len(r.vhosts(func(name string) bool { return r.maySee(name) && !r.mayManage(name) })))
	}
	return http.StatusOK, d.Attention(node, hosts).With(answersElsewhere[diagnose.Attention](r))
}

func listChannelErrors(r *request, d diagnose.Doctor, hosts []*vhost.VHost) (int, any) {
	return listInOrder(r, d.ChannelErrors(hosts), d.DescribeError)
}

func listUnroutable(r *request, d diagnose.Doctor, hosts []*vhost.VHost) (int, any) {
	all := d.Unroutable(hosts)
	if query := r.URL.Query(); query.Has("exchange") {
		wanted := cmp.Or(query.Get("exchange"), "amq.default")
		all = slices.DeleteFunc(all, func(u session.Unroutable) bool { return cmp.Or(u.Exchange, "amq.default") != wanted })
	}
	return listInOrder(r, all, d.DescribeUnroutable)
}

func diagnoseQueue(r *request, d diagnose.Doctor, q *vhost.Queue) (int, any) {
	r.refresh()
	return http.StatusOK, d.Queue(q).With(answersElsewhere[diagnose.Queue](r))
}

func diagnoseConsumer(_ *request, d diagnose.Doctor, c view.Consumer) (int, any) {
	return http.StatusOK, d.Consumer(c)
}

func (a *api) explainRoute(r *request, v *vhost.VHost) (int, any) {
	var question explain.Question
	if err := r.decode(&question); err != nil {
		return badRequest(err)
	}
	answer, err := explain.Route(v, r.actor(v), r.exchangeName("name"), question, a.Hub.Limits.Nesting)
	if err != nil {
		return failed(err)
	}
	return http.StatusOK, answer
}

func graphOfQueue(r *request, q *vhost.Queue) (int, any) {
	return graphAround(r, q.VHost(), vhost.End{Name: q.Name()})
}

func graphOfExchange(r *request, v *vhost.VHost) (int, any) {
	x, found := v.Exchange(r.exchangeName("name"))
	if !found {
		return notFound()
	}
	return graphAround(r, v, vhost.End{Name: x.Name, IsExchange: true})
}

func graphAround(r *request, v *vhost.VHost, centre vhost.End) (int, any) {
	depth, err := form.Number(r.URL.Query(), "depth", graph.UsualDepth, 1, graph.MaxDepth)
	if err != nil {
		return badRequest(err)
	}
	return http.StatusOK, graph.Around(v, centre, int(depth))
}
