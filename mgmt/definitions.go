package mgmt

import (
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/leveret/leveret/auth"
	"github.com/leveret/leveret/mgmt/export"
)

func (a *api) definitionRoutes() (all []route) {
	for _, path := range []string{"/api/definitions", "/api/definitions/{vhost}", "/api/all-configuration"} {
		all = append(all,
			route{pattern: "GET " + path, role: auth.Administrator, handle: a.exportDefinitions, holds: allMemory},
			route{pattern: "POST " + path, role: auth.Administrator, handle: a.importDefinitions, largeBody: true, hasDryRun: true})
	}
	return all
}

func (a *api) exportDefinitions(r *request) (int, any) {
	query := r.URL.Query()
	if target := query.Get("for"); target != "" && target != "rabbitmq" {
		return badRequest(fmt.Errorf(`"for" must be rabbitmq, not %.40q`, target))
	}
	file, err := export.Export(a.Topology, export.Scope{VHost: r.path("vhost"), ForRabbitMQ: query.Get("for") != "", Cluster: a.Hub.ClusterName()})
	if err != nil {
		return badRequest(errors.New("vhost_not_found"))
	}
	if name := query.Get("download"); name != "" {
		r.answer.Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": name}))
	}
	r.keepMemory(file.Memory())
	return http.StatusOK, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		startJSON(w, http.StatusOK)
		if file.Write(w) != nil {
			panic(http.ErrAbortHandler) // so that a part does not pass for the whole
		}
	})
}

func (a *api) importDefinitions(r *request) (int, any) {
	o := export.Options{VHost: r.path("vhost"), By: r.user.Name, PasswordAlgorithm: a.PasswordAlgorithm}
	if o.VHost != "" && a.Topology.VHost(o.VHost) == nil {
		return missing("vhost_not_found")
	}
	var wantsReport bool
	if err := readImportSwitches(r, map[string]*bool{"dry_run": &o.DryRun, "report": &wantsReport, "pause_links": &o.PauseLinks}); err != nil {
		return badRequest(err)
	}
	text, err := uploadedDefinitions(r.Request)
	if tooLarge, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return badRequest(fmt.Errorf("the definitions exceed management.http.max_body_size, %d bytes", tooLarge.Limit))
	}
	if err != nil {
		return badRequest(err)
	}
	if query := r.URL.Query(); query.Has("expect") {
		o.Approve = r.expect(query.Get("expect"))
	}
	report, err := export.Import(a.Topology, text, o)
	if errors.Is(err, export.ErrOtherDifference) {
		return http.StatusConflict, problem{"conflict", err.Error()}
	}
	if err != nil {
		return badRequest(err)
	}
	if o.DryRun {
		d, _, err := r.difference(report)
		if err != nil {
			return failed(err)
		}
		return http.StatusOK, d
	}
	a.logImport(o.By, report)
	if wantsReport {
		return http.StatusOK, report
	}
	return http.StatusNoContent, nil
}

func (a *api) logImport(user string, report export.Report) {
	const maxNotices = 100
	a.Log.Info().Str("user", user).Int("changes", len(report.Changes)).Int("notices", len(report.Notices)).Msg("imported definitions")
	for _, notice := range report.Notices[:min(len(report.Notices), maxNotices)] {
		a.Log.Warn().Str("notice", notice).Msg("imported definitions")
	}
}

// readImportSwitches is strict, since a mistyped dry run would be a real import.
func readImportSwitches(r *request, switches map[string]*bool) error {
	query, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return fmt.Errorf("cannot read the query: %w", err)
	}
	query.Del("expect") // which is no switch
	for name, values := range query {
		into := switches[name]
		if into == nil {
			return fmt.Errorf("an import takes dry_run, expect, pause_links and report, not %.40q", name)
		}
		*into, err = strconv.ParseBool(strings.Join(values, ","))
		if err != nil {
			return fmt.Errorf("%s must be true or false, not %.40q", name, strings.Join(values, ","))
		}
	}
	return nil
}

// uploadedDefinitions returns the body, or a form's part named file.
func uploadedDefinitions(r *http.Request) ([]byte, error) {
	form, err := r.MultipartReader()
	if errors.Is(err, http.ErrNotMultipart) {
		return io.ReadAll(r.Body)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read the form: %w", err)
	}
	for {
		part, err := form.NextPart()
		switch {
		case errors.Is(err, io.EOF):
			return nil, errors.New(`the form has no part named "file"`)
		case err != nil:
			return nil, fmt.Errorf("cannot read the form: %w", err)
		case part.FormName() == "file":
			return io.ReadAll(part)
		}
	}
}
