package ctl

import (
	"encoding/json"
	"fmt"
	"net/http"

	"github.com/leveret/leveret/internal/ctl/remote"
)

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

type policyPreview struct {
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
	return andMore(lines, "", p.Total-len(p.Items))
}

func (k policyKind) preview(c *call, body fields) error {
	if err := c.needVHost(exitData, c.vhost()); err != nil {
		return err
	}
	c.banner("Dry run: nothing is changed.")
	return orMissing(tell(c, http.MethodPost, remote.API(k.collection, c.vhost(), c.args[0], "preview"), body, policyPreview.lines), noParameter())
}
