package ctl

import (
	"encoding/json"
	"fmt"
	"net/http"

	"github.com/leveret/leveret/cmd/leveret/internal/ctl/remote"
)

var dryRunOfLoss = option{name: "dry-run", about: "say how many messages it would remove, and change nothing"}

type settingInForce struct {
	Value  json.RawMessage
	Source string
}

func (s *settingInForce) String() string {
	if s == nil {
		return "unset"
	}
	return fmt.Sprintf("%s (%s)", s.Value, s.Source)
}

// losses is what an act would remove.
type losses struct {
	Summary string
	Total   int
	Queues  []struct{ Name, Summary string }
}

// lossPreview is the preview of an act on one queue.
type lossPreview struct{ Loss losses }

func (p lossPreview) lines() []string { return []string{p.Loss.Summary} }

// previewLoss is the dry run of an act whose preview is at path.
func (c *call) previewLoss(path remote.Path, body fields) error {
	c.banner("Dry run: nothing is changed.")
	return tell(c, http.MethodPost, path, body, lossPreview.lines)
}

func (l losses) lines() (lines []string) {
	if l.Total > 1 {
		lines = append(lines, l.Summary)
	}
	for _, q := range l.Queues {
		lines = append(lines, fmt.Sprintf("In queue '%s': %s", q.Name, q.Summary))
	}
	return andMore(lines, "", l.Total-len(l.Queues))
}

type policyPreview struct {
	Loss           losses
	VHost, Summary string
	Total          int
	Items          []struct {
		Kind, Name string
		Settings   []struct {
			Key           string
			Before, After *settingInForce
		}
		Ignored []struct{ Key, Reason string }
	}
}

func (p policyPreview) lines() []string {
	lines := []string{p.Summary}
	for _, item := range p.Items {
		lines = append(lines, fmt.Sprintf("%s '%s'", item.Kind, item.Name))
		for _, s := range item.Settings {
			lines = append(lines, fmt.Sprintf("  %s: %v -> %v", s.Key, s.Before, s.After))
		}
		for _, ignored := range item.Ignored {
			lines = append(lines, fmt.Sprintf("  %s is ignored. %s", ignored.Key, ignored.Reason))
		}
	}
	return append(andMore(lines, "", p.Total-len(p.Items)), p.Loss.lines()...)
}

func (k policyKind) preview(c *call, body fields) error {
	if err := c.needVHost(exitData, c.vhost()); err != nil {
		return err
	}
	c.banner("Dry run: nothing is changed.")
	return orMissing(tell(c, http.MethodPost, remote.API(k.collection, c.vhost(), c.args[0], "preview"), body, policyPreview.lines), noParameter())
}
