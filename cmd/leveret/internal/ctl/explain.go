package ctl

import (
	"cmp"
	"fmt"
	"net/http"

	"github.com/leveret/leveret/cmd/leveret/internal/ctl/remote"
	"github.com/leveret/leveret/cmd/leveret/internal/ctl/render"
)

type explanation struct {
	Summary string
	Queues  []string
	Steps   []struct {
		Exchange, Type, Summary string
		Count                   int `json:"binding_count"`
		Bindings                []explainedBinding
	}
}

type explainedBinding struct {
	Destination, Reason string
	Kind                string `json:"destination_type"`
	Matched             bool
	NearMiss            bool `json:"near_miss"`
}

func (b explainedBinding) verdict() string {
	switch {
	case b.Matched:
		return "yes"
	case b.NearMiss:
		return "near"
	}
	return "no"
}

func (e explanation) lines() []string {
	lines := []string{e.Summary}
	for _, step := range e.Steps {
		lines = append(lines, fmt.Sprintf("Exchange '%s' (%s): %s", exchangeInPath(step.Exchange), step.Type, step.Summary))
		for _, b := range step.Bindings {
			lines = append(lines, fmt.Sprintf("  %-4s %s '%s': %s", b.verdict(), b.Kind, b.Destination, b.Reason))
		}
		if len(step.Bindings) > 0 {
			lines = andMore(lines, "  ", step.Count-len(step.Bindings))
		}
	}
	return append(lines, "Queues: "+render.JSON(e.Queues))
}

func exchangeInPath(name string) string { return cmp.Or(name, "amq.default") }

func explainRoute(c *call) error {
	body := fields{"routing_key": c.args[1]}
	if len(c.args) > 2 {
		headers, err := parseJSON(c.args[2])
		if err != nil {
			return err
		}
		body["headers"] = headers
	}
	path := remote.API("exchanges", c.vhost(), exchangeInPath(c.args[0]), "explain")
	err := tell(c, http.MethodPost, path, body, explanation.lines)
	return orMissing(err, failf(exitData, "No such exchange was found: '%s' in vhost '%s'", c.args[0], c.vhost()))
}

type routeGraph struct {
	Nodes []struct {
		ID      string
		Missing bool
		More    int
	}
	Edges []struct {
		From, To, Kind string
		Key            *string `json:"routing_key"`
		Arguments      map[string]any
	}
}

func (g routeGraph) lines() (lines []string) {
	for _, e := range g.Edges {
		label := e.Kind
		if e.Key != nil {
			label += " '" + *e.Key + "'"
		}
		if len(e.Arguments) > 0 {
			label += " " + render.JSON(e.Arguments)
		}
		lines = append(lines, fmt.Sprintf("%s -> %s (%s)", e.From, e.To, label))
	}
	for _, node := range g.Nodes {
		if node.Missing {
			lines = append(lines, node.ID+" does not exist")
		} else if node.More > 0 {
			lines = append(lines, fmt.Sprintf("%s has %d more", node.ID, node.More))
		}
	}
	if len(lines) == 0 {
		return []string{"No binding, alternate exchange or dead-letter path leads to or from it."}
	}
	return lines
}

func showRoutes(c *call) error {
	kind, name := c.args[0], c.args[1]
	if kind != "queue" && kind != "exchange" {
		return c.misused("KIND must be queue or exchange")
	}
	if kind == "exchange" {
		name = exchangeInPath(name)
	}
	err := tell(c, http.MethodGet, remote.API(kind+"s", c.vhost(), name, "graph"), nil, routeGraph.lines)
	return orMissing(err, failf(exitData, "No such %s was found: '%s' in vhost '%s'", kind, name, c.vhost()))
}
