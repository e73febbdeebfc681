package mgmt

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/leveret/leveret/auth"
	"github.com/leveret/leveret/mgmt/internal/form"
	"github.com/leveret/leveret/mgmt/internal/repair"
	"github.com/leveret/leveret/vhost"
)

// Repairs is the jobs that outlast their requests. All handlers of a node share
// one, which must be closed before the topology is.
type Repairs struct{ jobs repair.Jobs }

// Close ends the jobs, and waits for them.
func (r *Repairs) Close() { r.jobs.Close() }

// How long a request waits for its job to end.
const (
	usualWaitSeconds = 10
	maxWaitSeconds   = 60
)

func repairRoutes() (routes []route) {
	add := func(pattern string, handle handler) {
		routes = append(routes, route{pattern: pattern, role: auth.Management, handle: handle})
	}
	for _, kind := range sourceKinds {
		messages := " /api/" + kind + "s/{vhost}/{name}/messages"
		add("POST"+messages+"/delete", onSource(kind, startRepair(repair.Delete)))
		add("POST"+messages+"/move", onSource(kind, startRepair(repair.Move)))
		add("GET"+messages+"/download", onSource(kind, startRepair(repair.Download)))
		add("POST"+messages+"/download", onSource(kind, startRepair(repair.Download)))
	}
	add("POST /api/queues/{vhost}/{name}/replay", onSource("queue", startRepair(repair.Replay)))
	add("DELETE /api/exchanges/{vhost}/{name}/contents", onSource("exchange", purgeWaiting))
	add("GET /api/repairs", inVHosts(listRepairs))
	add("GET /api/repairs/{vhost}", inVHosts(listRepairs))
	add("GET /api/repairs/{vhost}/{id}", inVHost(followRepair))
	add("DELETE /api/repairs/{vhost}/{id}", inVHost(followRepair))
	return routes
}

func purgeWaiting(r *request, s repair.Source) (int, any) {
	if err := form.OnlyParameters(r.URL.Query()); err != nil {
		return badRequest(err)
	}
	_, err := s.Queue.Purge()
	return changed(true, err)
}

func (r *request) wait(usual int64) (time.Duration, error) {
	seconds, err := form.Number(r.URL.Query(), "wait", usual, 0, maxWaitSeconds)
	return time.Duration(seconds) * time.Second, err
}

func (r *request) order() (order repair.Order, err error) {
	if r.Method != http.MethodPost {
		return repair.OrderOf(r.URL.Query())
	}
	err = cmp.Or(form.OnlyParameters(r.URL.Query(), "wait"), form.DecodeKnown(r.Body, &order))
	return order, err
}

func startRepair(action repair.Action) sourceHandler {
	return func(r *request, s repair.Source) (int, any) {
		order, err := r.order()
		if err != nil {
			return badRequest(err)
		}
		wait, err := r.wait(usualWaitSeconds)
		if err != nil {
			return badRequest(err)
		}
		if order.Preview && r.api.Cluster != nil {
			r.api.Cluster.Refresh() // a target's room goes by the counts that its leader reports
		}
		job, err := repair.New(action, s, order, r.api.Log)
		if err != nil {
			return failed(err)
		}
		if action == repair.Download && !order.Preview {
			return r.download(job, s.Name)
		}
		if err := r.api.Repairs.jobs.Start(job); err != nil {
			return failed(err)
		}
		return r.answerRepair(job.Wait(r.Context(), wait))
	}
}

func (r *request) answerRepair(report repair.Report) (int, any) {
	if report.State == repair.Running {
		r.answer.Set("Location", r.api.PathPrefix+"/api/repairs/"+url.PathEscape(report.VHost)+"/"+report.ID)
		return http.StatusAccepted, report
	}
	gone := report.Missing()
	if len(gone) > 0 && report.Done == 0 && !report.Preview {
		return missing(fmt.Sprintf("nothing was replayed: no queue '%s' in vhost '%s'", strings.Join(gone, "', '"), report.VHost))
	}
	return http.StatusOK, report
}

func (r *request) download(job *repair.Job, name string) (int, any) {
	var write func(io.Writer) error
	if r.Method != http.MethodHead {
		var err error
		write, err = r.api.Repairs.jobs.Download(r.Context(), job)
		if err != nil {
			return failed(err)
		}
		r.answer.Set("X-Repair-Id", job.Report().ID)
	}
	return r.attach(name+".jsonl", "application/x-ndjson", write)
}

func (r *request) mayFollow(report repair.Report, hosts ...*vhost.VHost) bool {
	return (report.User == r.user.Name || r.user.Is(auth.Administrator)) &&
		slices.ContainsFunc(hosts, func(v *vhost.VHost) bool { return v.Name() == report.VHost })
}

func listRepairs(r *request, hosts []*vhost.VHost) (int, any) {
	reports := []any{}
	for _, job := range r.api.Repairs.jobs.List() {
		if report := job.Report(); r.mayFollow(report, hosts...) {
			reports = append(reports, report)
		}
	}
	for _, report := range r.elsewhere() {
		reports = append(reports, report)
	}
	return http.StatusOK, reports
}

func followRepair(r *request, v *vhost.VHost) (int, any) {
	wait, err := r.wait(0)
	if err != nil {
		return badRequest(err)
	}
	for _, job := range r.api.Repairs.jobs.List() {
		if report := job.Report(); report.ID != r.path("id") || !r.mayFollow(report, v) {
			continue
		}
		if r.Method == http.MethodDelete {
			job.Cancel()
			wait = usualWaitSeconds * time.Second
		}
		return http.StatusOK, job.Wait(r.Context(), wait)
	}
	if node := r.holderOf(r.api.routePath(r.Request)); node != 0 {
		return r.passOn(node)
	}
	return notFound()
}
