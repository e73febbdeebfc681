package ctl

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"

	"github.com/leveret/leveret/cmd/leveret/internal/ctl/remote"
	"github.com/leveret/leveret/cmd/leveret/internal/ctl/render"
)

// maxDefinitionsBytes stops an endless input. The node has a limit of its own.
const maxDefinitionsBytes = 1 << 30

func definitionVerbs() []verb {
	format := option{name: "format", value: "FORMAT"}
	return []verb{
		{name: "export_definitions", args: "FILE", about: "write users, vhosts, policies and topology as JSON; - is standard output", run: exportDefinitions,
			timeout: longTimeout, options: []option{format, {name: "for-rabbitmq", about: "leave out what RabbitMQ would refuse, and say what"}}},
		{name: "import_definitions", args: "[FILE]", about: "apply all of such a file, or of standard input, or none of it", run: importDefinitions,
			timeout: longTimeout, options: []option{
				format, {name: "skip-if-unchanged"}, {name: "dry-run", about: "print what would change, and change nothing"},
				{name: "pause-links", about: "pause the shovels and upstreams that it adds"},
				{"expect", "", "FINGERPRINT", "import only if the difference is still the one that a dry run showed"},
			}},
	}
}

func (c *call) needJSONFormat() error {
	if !strings.EqualFold(c.option("format", "json"), "json") {
		return failf(exitData, "--format must be json")
	}
	return nil
}

func exportDefinitions(c *call) error {
	if err := c.needJSONFormat(); err != nil {
		return err
	}
	file, path := c.args[0], remote.API("definitions")
	if file != "-" {
		c.banner(`Exporting definitions in JSON to a file at "%s" ...`, file)
	}
	if c.on("for-rabbitmq") {
		path = path.With("for", "rabbitmq")
	}
	var definitions map[string]json.RawMessage
	if err := c.node.Get(path, &definitions); err != nil {
		return err
	}
	var leftOut []string
	if list, listed := definitions["left_out"]; listed {
		if err := json.Unmarshal(list, &leftOut); err != nil {
			return fmt.Errorf("cannot read what was left out: %w", err)
		}
		delete(definitions, "left_out")
	}
	for _, what := range leftOut {
		c.write(c.Stderr, "Left out: "+redact(what))
	}
	text := render.JSON(definitions)
	if file == "-" {
		return c.answer(definitions, text)
	}
	err := writePrivately(file, func(w io.Writer) error {
		_, err := io.WriteString(w, text+"\n")
		return err
	})
	if err != nil {
		return failf(exitData, "cannot write %s: %v", file, err)
	}
	return nil
}

func (c *call) readDefinitions() ([]byte, error) {
	from := c.Stdin
	if len(c.args) == 0 || c.args[0] == "-" {
		c.banner("Importing definitions in JSON from standard input ...")
	} else {
		c.banner(`Importing definitions in JSON from a file at "%s" ...`, c.args[0])
		f, err := os.Open(c.args[0])
		if err != nil {
			return nil, err
		}
		defer func() { _ = f.Close() }()
		from = f
	}
	text, err := io.ReadAll(io.LimitReader(from, maxDefinitionsBytes+1))
	switch {
	case err != nil:
		return nil, err
	case len(text) == 0:
		return nil, errors.New("the input is empty")
	case len(text) > maxDefinitionsBytes:
		return nil, errors.New("the input is over 1 GiB")
	}
	return text, nil
}

func importDefinitions(c *call) error {
	if err := c.needJSONFormat(); err != nil {
		return err
	}
	text, err := c.readDefinitions()
	if err != nil {
		return failf(exitData, "cannot read the definitions: %v", err)
	}
	path := remote.API("definitions").With("report", "true")
	if c.on("dry-run") {
		path = remote.API("definitions").With("dry_run", "true")
	}
	if c.on("pause-links") {
		path = path.With("pause_links", "true")
	}
	if c.has("expect") {
		path = path.With("expect", c.options["expect"])
	}
	var report importReport
	err = c.node.Do(http.MethodPost, path, text, &report)
	switch remote.Status(err) {
	case http.StatusBadRequest, http.StatusConflict, http.StatusRequestEntityTooLarge:
		return failf(exitData, "%v", err).advise("Nothing was imported.")
	}
	if err != nil {
		return err
	}
	return c.printImport(report)
}

type importReport struct {
	Fingerprint      string
	Changes, Notices []string
	Effects          []json.RawMessage `json:"policy_effects"`
}

func (c *call) printImport(report importReport) error {
	if c.json() {
		result := fields{"changes": append([]string{}, report.Changes...), "notices": append([]string{}, report.Notices...)}
		if len(report.Effects) > 0 {
			result["policy_effects"] = report.Effects
		}
		if report.Fingerprint != "" && len(report.Changes) > 0 {
			result["fingerprint"] = report.Fingerprint
		}
		return c.result(result)
	}
	for _, notice := range report.Notices {
		c.write(c.Stderr, "Notice: "+redact(notice))
	}
	if !c.on("dry-run") {
		c.banner("Imported. Changes: %d.", len(report.Changes))
		return nil
	}
	c.write(c.Stdout, report.Changes...)
	for _, effect := range report.Effects {
		var p policyPreview
		if err := json.Unmarshal(effect, &p); err != nil {
			return failf(exitSoftware, "cannot read the node's answer: %v", err)
		}
		c.write(c.Stdout, fmt.Sprintf("Effect of the policies in vhost '%s':", p.VHost))
		c.write(c.Stdout, p.lines()...)
	}
	c.banner("Dry run: nothing was imported. Changes: %d.", len(report.Changes))
	if report.Fingerprint != "" && len(report.Changes) > 0 && !c.quiet() {
		c.write(c.Stderr, "To import just this difference, repeat the command with --expect "+report.Fingerprint+" in place of --dry-run.")
	}
	return nil
}
