package ctl

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"
	"time"

	"github.com/leveret/leveret/cmd/leveret/internal/ctl/remote"
	"github.com/leveret/leveret/cmd/leveret/internal/ctl/render"
)

// call is one run of a verb.
type call struct {
	Environment
	tool    Tool
	verb    verb
	args    []string
	options map[string]string
	// repeated has every value of each option, where options has the last.
	repeated map[string][]string
	timeout  time.Duration
	node     *remote.Node

	answered bool  // it has printed its outcome
	writeErr error // the first failure to print
}

// fields is a JSON object.
type fields = map[string]any

func (c *call) format() render.Format {
	return render.Format(c.option("formatter", string(render.AsTable)))
}

func (c *call) json() bool { return c.format() == render.AsJSON }

func (c *call) quiet() bool {
	return c.on("quiet") || c.on("silent") || c.json() || c.format() == render.AsCSV
}

// write prints lines, each kept to one line of plain text.
func (c *call) write(to io.Writer, lines ...string) {
	for _, line := range lines {
		_, err := io.WriteString(to, render.Text(line)+"\n")
		c.writeErr = cmp.Or(c.writeErr, err)
	}
}

var urlPassword = regexp.MustCompile(`(:\\?/\\?/[^:/@\s"]*:)[^\s"]*@`)

var keyPassword = regexp.MustCompile(`((?:[?&]|\\u0026)password=)[^\s"&]*`)

// redact hides the passwords of URLs, such as a shovel's.
func redact(s string) string {
	s = urlPassword.ReplaceAllString(s, "$1****@")
	return keyPassword.ReplaceAllString(s, "$1****")
}

// banner says what is about to be done, or comments on it, unless a script is reading.
func (c *call) banner(format string, args ...any) {
	if !c.quiet() {
		c.write(c.Stdout, redact(fmt.Sprintf(format, args...)))
	}
}

// nodeBanner prints a banner whose format takes the node's name first, and returns that name.
func (c *call) nodeBanner(format string, args ...any) (string, error) {
	name, err := c.node.Name()
	if err == nil {
		c.banner(format, append([]any{name}, args...)...)
	}
	return name, err
}

// answer prints the outcome, as object for --formatter json and else as lines.
func (c *call) answer(object any, lines ...string) error {
	c.answered = true
	if c.json() {
		lines = []string{render.JSON(object)}
	}
	c.write(c.Stdout, lines...)
	return nil
}

// say answers with a sentence.
func (c *call) say(format string, args ...any) error {
	text := fmt.Sprintf(format, args...)
	return c.answer(fields{"message": text}, text)
}

// result is answer, with the fields that mark a success added to object.
func (c *call) result(object fields, lines ...string) error {
	object["result"] = "ok"
	if c.json() && c.node != nil {
		// The work is done, so a login that it has just ended is no failure.
		object["node"], _ = c.node.Name()
	}
	return c.answer(object, lines...)
}

// newList starts the answer of a verb that lists.
func (c *call) newList(columns []string, header bool) *render.List {
	c.answered = true
	wanted := header || c.on("table-headers") || c.format() != render.AsTable
	refused := c.on("silent") || c.on("no-table-headers")
	return &render.List{Format: c.format(), Columns: columns, Header: wanted && !refused}
}

// tell prints the node's answer as it is for --formatter json, and else in words.
func tell[T any](c *call, method string, path remote.Path, body any, inWords func(T) []string) error {
	for _, name := range []string{"stuck-after", "depth"} {
		if c.has(name) {
			path = path.With(strings.ReplaceAll(name, "-", "_"), c.options[name])
		}
	}
	var raw json.RawMessage
	err := c.node.Do(method, path, body, &raw)
	if remote.Status(err) == http.StatusBadRequest {
		return failf(exitData, "%v", err)
	}
	if err != nil {
		return err
	}
	var answer T
	if err := json.Unmarshal(raw, &answer); err != nil {
		return failf(exitSoftware, "cannot read the node's answer: %v", err)
	}
	return c.answer(raw, inWords(answer)...)
}

func andMore(lines []string, indent string, more int) []string {
	if more > 0 {
		return append(lines, fmt.Sprintf("%s... and %d more", indent, more))
	}
	return lines
}
