package mgmt

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"maps"
	"mime"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/leveret/leveret/auth"
	"github.com/leveret/leveret/mgmt/export"
	"github.com/leveret/leveret/mgmt/internal/preview"
)

func (a *api) definitionRoutes() (all []route) {
	for _, path := range []string{"/api/definitions", "/api/definitions/{vhost}", "/api/all-configuration"} {
		all = append(all,
			route{pattern: "GET " + path, role: auth.Administrator, handle: a.exportDefinitions, holds: allMemory},
			route{pattern: "POST " + path, role: auth.Administrator, handle: a.importDefinitions, largeBody: true})
	}
	return all
}

func (a *api) exportDefinitions(r *request) (int, any) {
	query := r.URL.Query()
	if target := query.Get("for"); target != "" && target != "rabbitmq" {
		return badRequest(fmt.Errorf(`"for" must be rabbitmq, not %.40q`, target))
	}
	document, err := export.Export(a.Topology, export.Scope{VHost: r.path("vhost"), ForRabbitMQ: query.Get("for") != "", Cluster: a.Hub.ClusterName()})
	if err != nil {
		return badRequest(errors.New("vhost_not_found"))
	}
	if name := query.Get("download"); name != "" {
		r.answer.Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": name}))
	}
	return http.StatusOK, document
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
	if tooLarge := (*http.MaxBytesError)(nil); errors.As(err, &tooLarge) {
		return badRequest(fmt.Errorf("the definitions exceed management.http.max_body_size, %d bytes", tooLarge.Limit))
	} else if err != nil {
		return badRequest(err)
	}
	if query := r.URL.Query(); query.Has("expect") {
		o.Approve = r.expect(query.Get("expect"))
	}
	report, err := export.Import(a.Topology, text, o)
	if errors.Is(err, errOtherDifference) {
		return http.StatusConflict, problem{"conflict", err.Error()}
	}
	if err != nil {
		return badRequest(err)
	}
	if o.DryRun {
		d, err := r.difference(report)
		if err != nil {
			return failed(err)
		}
		return http.StatusOK, d
	}
	a.Log.Info().Str("user", o.By).Int("changes", len(report.Changes)).Int("notices", len(report.Notices)).Msg("imported definitions")
	for _, notice := range report.Notices[:min(len(report.Notices), maxLoggedNotices)] {
		a.Log.Warn().Str("notice", notice).Msg("imported definitions")
	}
	if wantsReport {
		return http.StatusOK, report
	}
	return http.StatusNoContent, nil
}

const maxLoggedNotices = 100

// difference is the answer to an import's dry run.
type difference struct {
	export.Report
	// Effects are those of the file's policies on the queues and exchanges that are there already.
	Effects     []preview.Preview `json:"policy_effects"`
	Fingerprint string            `json:"fingerprint"`
}

func (r *request) difference(report export.Report) (difference, error) {
	d := difference{Report: report, Effects: []preview.Preview{}}
	digested := slices.Clone(report.Digest)
	for _, name := range slices.Sorted(maps.Keys(report.Policies)) {
		v := r.api.Topology.VHost(name)
		if v == nil {
			continue
		}
		p, err := preview.Policies(v, report.Policies[name], nil, r.forecast)
		if err != nil {
			return d, err
		}
		d.Effects = append(d.Effects, p)
		digested = binary.BigEndian.AppendUint64(digested, p.Digest)
	}
	sum := sha256.Sum256(digested)
	d.Fingerprint = hex.EncodeToString(sum[:fingerprintBytes])
	return d, nil
}

const fingerprintBytes = 12

var errOtherDifference = errors.New("the broker or the file has changed since the difference was shown: look at the difference again")

// expect approves an import that has the difference which a dry run showed.
func (r *request) expect(fingerprint string) func(export.Report) error {
	return func(report export.Report) error {
		d, err := r.difference(report)
		if err == nil && d.Fingerprint != fingerprint {
			return errOtherDifference
		}
		return err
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
		if *into, err = strconv.ParseBool(strings.Join(values, ",")); err != nil {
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
	for err == nil {
		part, next := form.NextPart()
		if err = next; err == nil && part.FormName() == "file" {
			return io.ReadAll(part)
		}
	}
	if errors.Is(err, io.EOF) {
		return nil, errors.New(`the form has no part named "file"`)
	}
	return nil, fmt.Errorf("cannot read the form: %w", err)
}
