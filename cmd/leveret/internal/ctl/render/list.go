package render

import (
	"bytes"
	"io"
	"strings"
	"text/tabwriter"
)

// Format is a value of --formatter.
type Format string

// The formats. Only AsPrettyTable is not meant for scripts.
const (
	AsTable       Format = "table"
	AsPrettyTable Format = "pretty_table"
	AsCSV         Format = "csv"
	AsJSON        Format = "json"
)

// Formats lists them all.
var Formats = []string{string(AsTable), string(AsJSON), string(AsCSV), string(AsPrettyTable)}

// List gathers rows. They are printed together, so that an answer that breaks
// off never passes for a shorter list.
type List struct {
	Format  Format
	Columns []string
	// Header puts the columns' names above the first row, if there is one.
	Header bool

	text bytes.Buffer
}

// Add takes a value for each column: decoded JSON, a number or a Both.
func (l *List) Add(values []any) {
	if l.Format == AsJSON {
		l.addObject(values)
		return
	}
	if l.Header && l.text.Len() == 0 {
		l.addLine(l.Columns)
	}
	cells := make([]string, len(values))
	for i, v := range values {
		cells[i] = Text(cell(v))
		if _, isText := v.(string); isText && l.Format == AsCSV {
			cells[i] = defuse(cells[i])
		}
	}
	l.addLine(cells)
}

// formulaStarts has the wide forms too, which some spreadsheets take for the plain ones.
const formulaStarts = "=+-@＝＋－＠"

// defuse keeps a spreadsheet from running a client's text as a formula, which quotes do not.
func defuse(text string) string {
	if strings.IndexAny(strings.TrimSpace(text), formulaStarts) == 0 {
		return "'" + text
	}
	return text
}

func (l *List) addLine(cells []string) {
	line := strings.Join(cells, "\t")
	if l.Format == AsCSV {
		line = join(cells, ",", func(s string) string { return `"` + strings.ReplaceAll(s, `"`, `""`) + `"` })
	}
	l.text.WriteString(line + "\n")
}

func (l *List) addObject(values []any) {
	if l.text.Len() > 0 {
		l.text.WriteByte(',')
	}
	fields := make([]string, len(values))
	for i, v := range values {
		if both, ok := v.(Both); ok {
			v = both.JSON
		} else if v == nil {
			v = ""
		}
		fields[i] = `"` + l.Columns[i] + `":` + JSON(v)
	}
	l.text.WriteString("{" + strings.Join(fields, ",") + "}\n")
}

// Print writes the list.
func (l *List) Print(w io.Writer) error {
	var from io.Reader = &l.text
	switch {
	case l.Format == AsJSON && l.text.Len() == 0:
		from = strings.NewReader("[]\n")
	case l.Format == AsJSON:
		from = io.MultiReader(strings.NewReader("[\n"), from, strings.NewReader("]\n"))
	case l.Format == AsPrettyTable:
		aligned := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
		if _, err := io.Copy(aligned, from); err != nil {
			return err
		}
		return aligned.Flush()
	}
	_, err := io.Copy(w, from)
	return err
}
